import warnings

import numpy as np
import ot
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import einloom as el

rng = np.random.default_rng(0)
EMBEDDINGS = rng.standard_normal((60, 8))
DOCUMENTS = rng.integers(1, 3, (90, 60)) * (rng.random((90, 60)) < rng.uniform(0.04, 0.2, (90, 1)))
DOCUMENTS[np.arange(90), np.arange(90) % 50] += 1
QUERIES = np.vstack([DOCUMENTS[3], rng.random((2, 60)) < 0.1, np.eye(60)[59]])


def by_pot(solve, queries=QUERIES, documents=DOCUMENTS):
    costs = cdist(EMBEDDINGS, EMBEDDINGS)
    pairs = ((q, d) for q in queries for d in documents)
    found = [solve(q[q > 0] / q.sum(), d[d > 0] / d.sum(), costs[q > 0][:, d > 0].copy()) for q, d in pairs]
    return np.reshape(found, (len(queries), -1))


@pytest.fixture(autouse=True)
def _converges():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*did not reach")
        yield


@pytest.mark.parametrize("reg", [2.0, 0.3])
def test_distances_equal_pots(reg):
    expected = by_pot(
        lambda *problem: ot.sinkhorn2(*problem, reg, numItermax=10**5, stopThr=1e-11), QUERIES[1:], DOCUMENTS[:30]
    )
    np.testing.assert_allclose(el.wmd(QUERIES[1:], sp.csr_array(DOCUMENTS[:30]), EMBEDDINGS, reg), expected, atol=1e-7)


@pytest.mark.parametrize("reg", [1e-3, 1e-6, 1e-300])
def test_where_the_kernel_underflows_the_cost_is_near_the_exact_one(reg):
    excess = el.wmd(QUERIES, DOCUMENTS, EMBEDDINGS, reg) - by_pot(ot.emd2)
    assert excess.min() > -2e-6 and excess.max() < reg + 2e-6


def test_without_a_tolerance_it_takes_exactly_so_many_iterations():
    def scaled(a, b, costs):
        kernel, u = np.exp(-costs / 0.5), a
        for _ in range(7):
            u = a / (kernel @ (b / (u @ kernel)))
        return u @ (kernel * costs) @ (b / (u @ kernel))

    np.testing.assert_allclose(el.wmd(QUERIES, DOCUMENTS, EMBEDDINGS, 0.5, tol=0, max_iter=7), by_pot(scaled), 1e-11)


def test_the_nearest_documents_are_those_of_the_full_search_with_fewer_solved(monkeypatch):
    from einloom.apps.wmd import newton

    corpus, solved, finished = np.vstack([DOCUMENTS, rng.random((400, 60)) < 0.1]), [], newton.finished
    every = el.wmd(QUERIES, corpus, EMBEDDINGS)
    monkeypatch.setattr(newton, "finished", lambda own, *rest: solved.append(own.shape[0]) or finished(own, *rest))
    distances, nearest = el.wmd(QUERIES, corpus, EMBEDDINGS, k=5)
    np.testing.assert_allclose(distances, np.sort(every)[:, :5], atol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(every, nearest, 1), distances, atol=1e-6)
    assert sum(solved) < every.size / 2


def test_a_word_is_at_0_from_itself_and_an_empty_row_infinitely_far():
    words, far = np.vstack([np.eye(60)[:3], np.zeros(60)]), (EMBEDDINGS + 1e6).astype("f4")
    found = el.wmd(words, sp.csr_array(([1, 1, 1, 0], [0, 1, 2, 5], range(5)), (4, 60)), far)
    assert not found.diagonal()[:3].any() and np.isposinf(found[3]).all() and np.isposinf(found[:, 3]).all()
    np.testing.assert_allclose(found[:3, :3], cdist(far[:3], far[:3]))
    assert np.isposinf(el.wmd(words, words[3:], far)).all()
    assert el.wmd(words[:1], words, far, k=9)[1].tolist() == [np.argsort(found[0]).tolist()]


def test_too_few_steps_give_a_warning_and_bad_input_an_error():
    with pytest.warns(UserWarning, match="did not reach tol"):
        el.wmd(QUERIES, DOCUMENTS, EMBEDDINGS, max_iter=3)
    for arguments, message in [
        ((QUERIES, -DOCUMENTS, EMBEDDINGS), "none may be negative"),
        ((QUERIES[:, :9], DOCUMENTS, EMBEDDINGS), "9 columns, but there are embeddings for 60"),
        ((QUERIES[0], DOCUMENTS, EMBEDDINGS), "must be a matrix"),
        ((QUERIES, DOCUMENTS, np.where(np.arange(60)[:, None] == 7, np.nan, EMBEDDINGS)), "word 7 is not finite"),
        ((QUERIES, DOCUMENTS, EMBEDDINGS, 0), "reg must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            el.wmd(*arguments)
