from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el

rng = np.random.default_rng(0)
RATINGS = rng.integers(-1, 6, (30, 20)) * (rng.random((30, 20)) < 0.3) * 1.0
RATINGS[4] = RATINGS[:, 7] = 0
LABELS = {"user": [f"u{n}" for n in range(30)], "item": np.arange(20) + 100}
LABELLED = el.SparseTensor(np.nonzero(RATINGS), RATINGS[RATINGS != 0], RATINGS.shape, LABELS)


def problem(ratings, implicit):
    """The weight and the target of every pair, and each row's ridge."""
    if implicit:
        return np.where(ratings, 2 * abs(ratings), 1), ratings > 0, np.full(len(ratings), 0.3)
    return ratings != 0, ratings - RATINGS[RATINGS != 0].mean(), 0.3 * np.maximum((ratings != 0).sum(1), 1)


def best_rows(ratings, others, implicit):
    rows = zip(*problem(ratings, implicit))
    return np.array(
        [np.linalg.solve(others.T * w @ others + ridge * np.eye(4), others.T @ (w * t)) for w, t, ridge in rows]
    )


@pytest.mark.parametrize("implicit", [True, False])
def test_each_side_solves_its_least_squares_and_the_fit_is_that_of_the_objective(implicit):
    steps = []
    model = el.als(
        sp.csr_array(RATINGS),
        4,
        implicit=implicit,
        ridge=0.3,
        alpha=2,
        max_iter=4,
        steps=5,
        callback=lambda step: steps.append(step.model),
    )
    np.testing.assert_allclose(model.user_factors, best_rows(RATINGS, steps[-2].item_factors, implicit), atol=1e-7)
    np.testing.assert_allclose(model.item_factors, best_rows(RATINGS.T, model.user_factors, implicit), atol=1e-7)
    (weights, targets, ridges), (users, items) = problem(RATINGS, implicit), model.factors
    loss = (
        (weights * (targets - users @ items.T) ** 2).sum()
        + ridges @ (users**2).sum(1)
        + problem(RATINGS.T, implicit)[2] @ (items**2).sum(1)
    )
    assert (
        model.fit == pytest.approx(1 - np.sqrt(loss / (weights * targets**2).sum())) == model.score(el.sparse(RATINGS))
    )
    np.testing.assert_allclose(model.to_dense(), users @ items.T + (not implicit) * RATINGS[RATINGS != 0].mean())
    model.add_users(el.sparse(RATINGS[2:6]))
    np.testing.assert_allclose(model.user_factors[30:], best_rows(RATINGS[2:6], items, implicit), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"ridge": 0}, {"implicit": False}])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_more_factors_than_the_identity_has_rows_stay_finite(options, dtype):
    model = el.als(sp.eye_array(10, dtype=dtype), 15, max_iter=40, tol=0, **options)
    assert all(np.isfinite(own).all() and own.dtype == dtype for own in model.factors)


def test_recommendations_leave_out_what_was_seen_and_what_is_not_allowed():
    model = el.als(LABELLED, 4)
    scores = np.where(RATINGS[1], -np.inf, model.to_dense()[1])
    assert model.recommend("u1", 5).items.tolist() == (100 + np.argsort(-scores)[:5]).tolist()
    allowed = 100 + np.flatnonzero(RATINGS[1] == 0)[:3]
    assert sorted(model.recommend("u1", among=allowed).items) == allowed.tolist()
    some = model.recommend(["u1", "u4", "u1"], 4, among=np.arange(119, 104, -1).repeat(2))[2]
    assert some.items.tolist() == (105 + np.argsort(-scores[5:])[:4]).tolist()
    assert not len(model.recommend("u1", among=[]).items)
    assert [len(own.items) for own in model.recommend(["u1", "u4"], 50)] == [(RATINGS[1] == 0).sum(), 20]
    assert len(model.recommend("u1", 50, exclude_seen=False).items) == 20
    units = model.item_factors / np.linalg.norm(model.item_factors, axis=1, keepdims=True).clip(1e-300)
    np.testing.assert_allclose(model.similar_items(103, 4).scores, np.sort(units @ units[3])[-2:-6:-1])
    with pytest.raises(ValueError, match="no label 'nobody' in 'user'"):
        model.recommend("nobody")


def test_a_new_user_with_labels_is_saved_and_resumed(tmp_path):
    path, options = tmp_path / "model.npz", {"rank": 4, "tol": 0, "implicit": False}
    el.als(LABELLED, max_iter=2, checkpoint=path, **options)
    model = el.als(LABELLED, max_iter=4, checkpoint=path, **options)
    np.testing.assert_array_equal(model.item_factors, el.als(LABELLED, max_iter=4, **options).item_factors)
    model.add_users(el.SparseTensor([[0, 0], [0, 1]], [5.0, 1], (1, 2), {"user": ["new"], "item": [105, 999]})).save(
        path
    )
    ranking = el.load_model(path).recommend("new", 30)
    assert sorted(ranking.items) == sorted({*range(100, 120)} - {105})
    np.testing.assert_allclose(ranking.scores, model.predict(user="new", item=ranking.items))


def test_a_model_of_version_1_opens():
    model = el.load_model(Path(__file__).with_name("als-version-1.npz"))
    assert (model.shape, model.labels.modes, model.implicit) == ((30, 20), ("user", "item"), True)
    assert model.score(LABELLED) == pytest.approx(model.fit)
    assert not RATINGS[1, model.recommend("u1").items - 100].any()
