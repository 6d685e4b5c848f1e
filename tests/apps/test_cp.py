import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sparse as pydata
import torch
from scipy.optimize import nnls
from tensorly.decomposition import parafac

import einloom as el
from tests.apps.planted import dense_of, match, scattered, sparse_factors, true_fit


@pytest.mark.parametrize(
    ("name", "fit"), [("nycflights13", 0.213705), ("FB15k-237", 0.061483), ("movielens-small", 0.063158)]
)
def test_fits_are_those_of_pyttb_and_genten(data, name, fit):
    model = el.cp(el.read(data / f"tensors/{name}.tns.gz"), rank=16, max_iter=50, tol=0)
    assert model.fit == pytest.approx(fit, abs=1e-6) and model.iterations == 50


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("shape", [(50, 60), (20, 30, 25), (6, 11, 9, 14), (4, 3, 5, 2, 3, 4, 3, 2)])
@pytest.mark.parametrize("ridge", [0, 0.7])
def test_iterations_match_tensorlys(shape, dense, ridge):
    x = scattered(shape, 4000)
    start = [np.random.default_rng(mode).random((extent, 3)) for mode, extent in enumerate(shape)]
    model = el.cp(x.to_dense() if dense else x, 3, init=start, max_iter=4, tol=0, ridge=ridge)
    theirs = parafac(x.to_dense(), 3, 4, init=(np.ones(3), [f.copy() for f in start]), tol=0, l2_reg=ridge)
    np.testing.assert_allclose(model.to_dense(), theirs.to_tensor(), atol=1e-6)
    assert model.fit == pytest.approx(true_fit(model, x.to_dense()), abs=1e-9) == model.score(x)
    assert np.all(np.diff(model.weights) <= 0)
    np.testing.assert_allclose(
        [np.linalg.norm(factor, axis=0) * model.weights for factor in model.factors], [model.weights] * x.ndim
    )


@pytest.mark.parametrize("options", [{"restarts": 4}, {"init": "svd"}, {"nonnegative": True, "restarts": 4}])
@pytest.mark.parametrize("kind", [el.sparse, np.asarray, lambda x: el.sparse(x.astype(np.float32))])
def test_planted_factors_are_recovered(kind, options):
    planted = sparse_factors((200, 40, 30), 4)
    model = el.cp(x := kind(dense_of(planted)), 4, max_iter=200, tol=1e-7, **options)
    assert match(model.factors, planted) > 0.999 and model.fit > 0.995
    assert all(factor.dtype == x.dtype for factor in model.factors)


def test_restarts_keep_the_best():
    x, last = scattered((12, 13, 14), 300), {}
    model = el.cp(x, 3, restarts=5, callback=lambda step: last.update({step.restart: step.fit}))
    assert len(set(last.values())) == 5 and model.fit == max(last.values()) and last[0] == el.cp(x, 3).fit
    assert model.fit == pytest.approx(true_fit(model, x.to_dense()))


def test_non_negative_factors_solve_scipys_nnls():
    x = np.random.default_rng(0).normal(0.3, 1, (12, 9, 10))
    model = el.cp(el.sparse(x), 4, nonnegative=True, max_iter=1500, tol=0)
    a, b, c = model.factors
    design = np.einsum("ir,jr->ijr", a, b).reshape(-1, 4)
    assert min(factor.min() for factor in model.factors) == 0
    np.testing.assert_allclose(c * model.weights, [nnls(design, row)[0] for row in x.reshape(-1, 10).T], atol=1e-5)


@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("kind", [el.sparse, np.asarray])
def test_degenerate_input_gives_finite_factors(kind, nonnegative, init):
    one_entry = np.zeros((5, 1, 7))
    one_entry[2, 0, 3] = 1e-30
    for x, rank in ((np.ones((2, 3, 4)), 2), (np.ones((2, 3, 4)), 30), (one_entry, 4), (np.ones((3, 3), "f4"), 3)):
        model = el.cp(kind(x), rank, init=init, nonnegative=nonnegative)
        assert all(np.isfinite(factor).all() for factor in model.factors)
        assert min(model.fit, true_fit(model, x)) > (0.99 if x.dtype == np.float32 else 0.999)


def test_the_svd_start_of_a_dense_tensor_needs_less_memory_than_the_tensor():
    x = np.random.default_rng(0).random((512, 3, 3, 512))
    el.cp(x, 4, init="svd", max_iter=1)
    tracemalloc.start()
    model = el.cp(x, 4, init="svd", max_iter=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes and model.fit == pytest.approx(true_fit(model, x))


def test_other_libraries_arrays_give_the_same_model():
    x = (10 * scattered((9, 8), 40).to_dense()).round()
    expected = el.cp(x, 2).to_dense()
    for other in (sp.csc_array(x), pydata.COO(x), torch.tensor(x), x.astype(int), x.tolist(), np.asfortranarray(x)):
        np.testing.assert_allclose(el.cp(other, 2).to_dense(), expected, atol=1e-7)


def observed(noise, share, seed=0):
    rng = np.random.default_rng(seed)
    whole = dense_of([rng.normal(0.5, 1, (extent, 3)) for extent in (40, 35, 30)])
    known = rng.random(whole.shape) < share
    values = whole[known] + noise * rng.normal(size=known.sum())
    return el.SparseTensor(np.nonzero(known), values, whole.shape), whole, known


@pytest.mark.parametrize("seed", range(3))
def test_completion_recovers_the_absent_entries(seed):
    x, whole, known = observed(0, 0.1, seed)
    model = el.cp(x, 3, completion=True, tol=1e-8, max_iter=200, restarts=3)
    np.testing.assert_allclose(model.predict(np.nonzero(~known)), whole[~known], atol=1e-3)


def test_completion_with_too_high_a_rank_does_not_overfit():
    x, whole, known = observed(0.5, 0.1)
    model = el.cp(x, 12, completion=True, holdout=0.2, max_iter=100)
    assert 0.45 < model.holdout_error < 0.65
    assert np.sqrt(np.mean((model.to_dense() - whole)[~known] ** 2)) < 0.3


@pytest.mark.parametrize("gram_bytes", [1 << 20, 900])
def test_completion_with_a_ridge_solves_each_row_on_its_own_entries(gram_bytes, monkeypatch):
    monkeypatch.setattr("einloom.apps.observed.GRAM_BYTES", gram_bytes)
    x, whole, known = observed(0.1, 0.1)
    factors = [np.random.default_rng(mode).random((extent, 3)) for mode, extent in enumerate(x.shape)]
    held = el.SparseTensor(np.nonzero(~known), whole[~known], x.shape)
    model = el.cp(x, 3, completion=True, ridge=0.3, init=factors, max_iter=1, holdout=held)
    for mode, factor in enumerate(factors):
        rows = np.prod([own[x.coords[m]] for m, own in enumerate(factors) if m != mode], axis=0)
        for row in range(len(factor)):
            own = x.coords[mode] == row
            factor[row] = np.linalg.solve(rows[own].T @ rows[own] + 0.3 * np.eye(3), rows[own].T @ x.values[own])
    np.testing.assert_allclose(model.to_dense(), expected := dense_of(factors), atol=1e-6)
    assert model.fit == pytest.approx(1 - np.linalg.norm(expected[known] - x.values) / np.linalg.norm(x.values))
    assert model.holdout_error == pytest.approx(np.sqrt(np.mean((expected - whole)[~known] ** 2)))


@pytest.mark.parametrize("options", [{}, {"ridge": 0}, {"nonnegative": True}])
def test_completion_of_almost_nothing_is_finite(options):
    x = el.SparseTensor([[0, 0, 5], [1, 2, 2], [0, 0, 3]], [1.0, 0.0, 2.0], (7, 4, 5))
    assert np.isfinite(el.cp(x, 6, completion=True, **options).to_dense()).all()


def test_completion_of_ratings_beats_their_mean(data):
    ratings = el.read(data / "tensors/movielens-small.tns.gz")
    assert el.cp(ratings, 8, completion=True, holdout=0.1, max_iter=20).holdout_error < 0.9 * ratings.values.std()


@pytest.mark.parametrize("kind", [el.sparse, np.asarray])
@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"ridge": 0.01}])
def test_a_stream_ends_within_two_per_cent_of_a_refit(kind, options):
    planted = sparse_factors((40, 100, 30), 4)
    x = dense_of(planted) * np.random.default_rng(1).normal(1, 0.2, (40, 100, 30))
    model = el.cp(kind(x[:, :30]), 4, init="svd", **options)
    for start in range(30, 100, 10):
        assert model.update(kind(x[:, start : start + 10]), mode=1) is model
    assert true_fit(model, x) > 0.98 * el.cp(kind(x), 4, init="svd", **options).fit > 0.7
    assert model.fit == pytest.approx(true_fit(model, x), abs=0.005)


def test_a_completion_model_takes_new_slices():
    x, whole, _ = observed(0.01, 0.2)
    model = el.cp(x[..., :25], 3, completion=True).update(x[..., 25:])
    np.testing.assert_allclose(model.to_dense(), whole, atol=0.1)


def test_new_slices_are_matched_by_their_labels():
    model = el.cp(el.SparseTensor([[0, 1], [0, 0]], [1.0, 2.0], (2, 1), {"who": ["a", "b"], "day": [1]}), 1)
    new = el.SparseTensor([[0, 0, 0], [0, 1, 2]], [6.0, 3.0, 0.3], (1, 3), {"day": [2], "who": ["b", "a", "c"]})
    model.update(new, "day")
    assert model.labels["who"].tolist() == ["a", "b", "c"] and model.labels["day"].tolist() == [1, 2]
    np.testing.assert_allclose(model.predict(who=["a", "b", "c"], day=2), [3, 6, 0.3], atol=0.05)
    with pytest.raises(ValueError, match="has the slice 2 of 'day' already"):
        model.update(new, "day")
    assert model.shape == (3, 2)


NAN = el.SparseTensor([[0, 1], [2, 0]], [1.0, np.nan], (2, 3), {"user": ["a", "b"], "item": [7, 8, 9]})
ONES = np.ones((2, 3))


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (NAN, {}, r"nan at \(1, 0\), where user is 'b', item is 7"),
        (np.array([[1, 2], [np.inf, -np.inf]]), {}, r"inf at \(1, 0\), and 1 more"),
        (0 * ONES, {}, "nothing to fit"),
        (el.sparse(np.ones((0, 3))), {}, "nothing to fit"),
        (1e200 * ONES, {}, "too large"),
        (1j * ONES, {}, "real numbers"),
        (np.ones(3), {}, "two modes"),
        (ONES, {"rank": 0}, "rank must be 1 or more"),
        (ONES, {"rank": 2.5}, "rank must be a whole number"),
        (ONES, {"init": "nvecs"}, "init must be"),
        (ONES, {"init": [np.ones((2, 2))] * 2}, r"factor 1 of init must have the shape \(3, 2\)"),
        (ONES, {"ridge": -1}, "ridge"),
        (ONES, {"holdout": 0.1}, "needs completion"),
        (ONES, {"completion": True}, "needs a sparse tensor"),
        (el.sparse(ONES), {"completion": True, "holdout": 0.01}, "splits the 6 entries"),
    ],
)
def test_mistakes_are_named(tensor, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        el.cp(tensor, **{"rank": 2} | options)


def test_factors_that_cannot_fit_in_memory_are_refused():
    with pytest.raises(MemoryError, match="model of rank 8"):
        el.cp(el.SparseTensor([[0], [0], [0]], [1.0], (2**40, 2, 2)), 8)


def test_a_fit_that_starts_near_zero_is_not_taken_for_converged():
    model = el.cp(scattered((30_000, 20_000, 3_000), 200_000), 4)
    assert model.history[1] - model.history[0] < 1e-5 and model.fit > 10 * model.history[1]
