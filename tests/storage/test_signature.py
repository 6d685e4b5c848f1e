import numpy as np
import pytest
import scipy.sparse as sp

from einloom.storage.cutting import Ordering
from einloom.storage.levels import Compressed

RNG = np.random.default_rng(0)


def ordering(matrix, reordered=False):
    matrix = sp.csr_array(matrix)
    return Ordering(Compressed(matrix.indptr, matrix.indices), matrix.shape[1], reordered, None)


def active_columns(pattern, height, shift=0):
    padded = np.pad(pattern, ((shift, -(len(pattern) + shift) % height), (0, 0)))
    return padded.reshape(-1, height, pattern.shape[1]).any(axis=1).sum()


@pytest.mark.parametrize("height", [1, 2, 3, 8, 50, 400])
def test_the_gaps_give_the_active_columns_of_every_height(height):
    pattern = RNG.random((1200, 300)) < RNG.random(300) ** 6
    mean = np.mean([active_columns(pattern, height, shift) for shift in range(height)])
    assert ordering(pattern).signature.segments(height) == pytest.approx(mean, rel=1e-9 if height <= 8 else 0.02)


@pytest.mark.parametrize("capacity", [30, 100, 500])
def test_misses_are_near_those_of_a_simulated_cache(capacity):
    pattern, cache, misses = RNG.random((3000, 1500)) < 0.05 * RNG.random(1500) ** 5, {}, 0
    for column in np.nonzero(pattern)[1].tolist():
        misses += cache.pop(column, True)
        cache[column] = False
        if len(cache) > capacity:
            del cache[next(iter(cache))]
    assert ordering(pattern).signature.misses(capacity) == pytest.approx(misses, rel=0.15)


def test_reordering_brings_shuffled_clusters_back_together():
    clusters = np.kron(np.eye(40), np.ones((16, 30))) * (RNG.random((640, 1200)) < 0.7) > 0
    shuffled = np.pad(clusters, ((0, 9), (0, 0)))[RNG.permutation(649)]
    rows = ordering(shuffled, reordered=True).rows
    assert sorted(rows) == list(range(649))
    assert active_columns(shuffled[rows], 16) == active_columns(clusters, 16)
