"""Arrays of more than 2^31 entries. They take up to 11 GB, so these run only if EINLOOM_TEST_LARGE is set."""

import os

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el

pytestmark = pytest.mark.skipif("EINLOOM_TEST_LARGE" not in os.environ, reason="EINLOOM_TEST_LARGE is not set")

SIDE = 46_501  # its square is 2^31 + 14.9 million
RNG = np.random.default_rng(0)


def random_bytes(*shape):
    count = np.prod(shape, dtype=np.int64)
    return RNG.bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count].reshape(shape)


def test_a_dense_operand():
    a, x = random_bytes(SIDE, SIDE), random_bytes(SIDE)
    np.testing.assert_array_equal(el.einsum("ij,j->i", a, x), np.einsum("ij,j->i", a, x))
    np.testing.assert_array_equal(el.einsum("ij->j", a), a.sum(axis=0, dtype=np.uint8))
    picks = sp.csr_array((x[:3], ([0, 1, 1], [SIDE - 1, 0, SIDE - 2])), (2, SIDE))
    np.testing.assert_array_equal(el.einsum("ij,jk->ik", picks, a), picks @ a)
    result = el.program(lambda a, x: a * x + a)(a, x)
    assert all(np.array_equal(row, own * x + own) for row, own in zip(result, a, strict=True))


def test_the_result_of_a_dense_product():
    a, b = RNG.integers(9, size=(2, SIDE, 9)).astype(np.float32)
    result = el.einsum("ik,jk->ij", a, b)
    np.testing.assert_array_equal(result[::-97], a[::-97] @ b.T)


def test_a_sparse_operand():
    matrix, values, x = sp.csr_array((SIDE, 2 * SIDE), dtype=np.uint8), random_bytes(SIDE, SIDE), random_bytes(2 * SIDE)
    matrix.indptr, matrix.data = SIDE * np.arange(SIDE + 1, dtype=np.int64), values.reshape(-1)
    matrix.indices = np.tile(2 * np.arange(SIDE, dtype=np.int32), SIDE)  # SciPy's constructor would double their size
    np.testing.assert_array_equal(el.einsum("ij,j->i", matrix, x), np.einsum("ij,j->i", values, x[::2].copy()))
    np.testing.assert_array_equal(el.einsum("ij->j", matrix)[::2], values.sum(axis=0, dtype=np.uint8))
