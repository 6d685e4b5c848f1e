import importlib
import tracemalloc

import numpy as np
import pytest
import pyttb

import einloom as el
from tests.apps.planted import scattered, sparse_factors, true_fit


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("shape", "ranks"), [((30, 200, 25), (4, 3, 5)), ((9, 12, 7, 10), (3, 2, 4, 2))])
def test_iterations_match_pyttbs(shape, ranks, dense):
    x = scattered(shape, 4000)
    start = [np.linalg.qr(np.random.default_rng(0).random(own))[0] for own in zip(shape, ranks)]
    model = el.tucker(x.to_dense() if dense else x, ranks, init=start, max_iter=3, tol=0)
    theirs, _, figures = pyttb.tucker_als(pyttb.tensor(x.to_dense()), list(ranks), 0, 3, init=start, printitn=0)
    np.testing.assert_allclose(model.to_dense(), theirs.full().data, atol=1e-7)
    assert model.fit == pytest.approx(figures["fit"]) == model.score(x)
    for factor in model.factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-12)
    np.testing.assert_allclose(model.predict(x), model.to_dense()[tuple(x.coords)])


@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("limits", [{}, {"EXACT_UP_TO": 0}, {"STORED_UP_TO": 0, "STORED_FOR_EACH": 0}])
def test_a_planted_model_is_recovered_with_exact_iterative_and_implicit_steps(limits, init, monkeypatch):
    module = importlib.import_module("einloom.apps.tucker")
    monkeypatch.setattr(module, "sweep", el.program(module.sweep.__wrapped__))
    for name, value in limits.items():
        monkeypatch.setattr(module, name, value)
    core = np.random.default_rng(0).normal(size=(3, 3, 3, 3))
    x = np.einsum("abcd,ia,jb,kc,ld->ijkl", core, *sparse_factors((150, 20, 14, 12), 3), optimize=True)
    model = el.tucker(el.sparse(x), 3, init=init, tol=1e-9)
    assert min(model.fit, true_fit(model, x)) > 1 - 1e-6


@pytest.mark.parametrize("order", [2, 6, 8])
def test_the_fit_rises_in_any_order(order):
    x = scattered((4,) * order, 3000)
    model = el.tucker(x, 2, max_iter=4, tol=0)
    assert np.all(np.diff(model.history) > -1e-12) and model.fit == pytest.approx(true_fit(model, x.to_dense()))


@pytest.mark.parametrize("ranks", [(2, 3, 4), (2, 1, 4), (1, 1, 1)])
def test_rank_deficient_data_gives_orthonormal_factors(ranks):
    model = el.tucker(el.sparse(np.ones((2, 3, 9))), ranks)
    np.testing.assert_allclose(model.to_dense(), 1)
    for factor, rank in zip(model.factors, ranks):
        np.testing.assert_allclose(factor.T @ factor, np.eye(rank), atol=1e-12)


def test_memory_follows_the_entries_and_the_factors():
    x = scattered((30_000, 20_000, 10_000, 5_000), 20_000)
    el.tucker(x, 8, max_iter=1)
    tracemalloc.start()
    model = el.tucker(x, 8, init="svd", max_iter=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 and model.fit > 0  # one projection of the first mode would take 123 MB


@pytest.mark.parametrize(
    ("ranks", "message"),
    [((6, 2, 2), "rank 6 of mode 0 is above its extent, 5"), ((2, 2), "3 modes"), (0, "1 or more")],
)
def test_bad_ranks_are_named(ranks, message):
    with pytest.raises(ValueError, match=message):
        el.tucker(np.ones((5, 6, 7)), ranks)
