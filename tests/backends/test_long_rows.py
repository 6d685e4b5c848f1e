"""A row that holds much of a matrix is split among threads."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.backends.cpu import launch
from tests.oracle import always_threaded, assert_matches, dense, messy_csr

RNG = np.random.default_rng(0)
ROWS, COLUMNS = 60, 2500
S = RNG.uniform(1, 2, (ROWS, COLUMNS)) * (RNG.random((ROWS, COLUMNS)) < 1 / ROWS)
S[[0, 31]], S[7] = RNG.uniform(1, 2, (2, COLUMNS)), 0
U, V = RNG.random((ROWS, 20)), RNG.random((COLUMNS, 20))

JOBS = {
    "spmv": lambda s, u, v: s @ v[:, 0],
    "spmm": lambda s, u, v: s @ v,
    "layer": lambda s, u, v: np.sqrt(s @ v) * u,
    "sddmm": lambda s, u, v: s * (u @ v.T),
    "fused": lambda s, u, v: (s * (u @ v.T)) @ v,
    "two passes": lambda s, u, v: (s * s.sum(axis=1, keepdims=True)) ** 2 @ v,
    "normalised": lambda s, u, v: s / (s.sum(axis=1, keepdims=True) + 1),
    "maximum": lambda s, u, v: (s * (u @ v.T)).max(axis=1),
    "loss": lambda s, u, v: (s * np.log(u @ v.T)).sum(),
}


@pytest.fixture
def split():
    """Records the kernels that were cut into pieces."""
    with (
        always_threaded(5),
        mock.patch.object(launch, "SPLIT_FROM", 0),
        mock.patch.object(launch, "long_row_kernels", wraps=launch.long_row_kernels) as planned,
    ):
        yield planned


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("kind", [sp.csr_array, el.sparse, lambda s: messy_csr(s, RNG)], ids=["csr", "tensor", "messy"])
def test_the_answer_is_numpys_with_the_same_bits_every_time(name, kind, split):
    program, s = el.program(JOBS[name]), kind(S)
    assert_matches(first := program(s, U, V), JOBS[name](S, U, V))
    assert split.called
    if isinstance(s, el.SparseTensor):
        s.tune(program, U, V, seconds=0.05)
    assert all(dense(program(s, U, V)).tobytes() == dense(first).tobytes() for _ in range(20))


def test_a_matrix_of_long_rows_alone_needs_no_layout(split):
    x = el.sparse(S[[0, 31]]).tune("ij,jk->ik", V, seconds=0.01)
    assert_matches(x @ V, S[[0, 31]] @ V)
    assert "layout: CSR" in str(el.einsum_plan("ij,jk->ik", x, V))


def test_a_sparse_result_with_a_dense_tail(split):
    x = el.sparse(np.pad(S, ((40_000, 0), (0, 0))))
    result = el.einsum("ij,jk->ik", x, V, sparse=True)
    assert split.called
    assert_matches(result.to_dense()[40_000:], S @ V)


@pytest.mark.parametrize("name", ["spmm", "sddmm"])
def test_a_bad_index_in_a_long_row_is_refused(name, split):
    s = sp.csr_array(S)
    s.indices[COLUMNS // 2] = COLUMNS
    with pytest.raises(ValueError, match="out of range"):
        el.program(JOBS[name])(s, U, V)


def test_a_duplicate_at_any_cut_between_pieces_is_added_up(split):
    program = el.program(JOBS["two passes"])
    for cut in range(COLUMNS // 10, COLUMNS, COLUMNS // 10):
        s = sp.csr_array(S)
        s.indices[cut] -= 1
        assert_matches(program(s, U, V), JOBS["two passes"](s.toarray(), U, V))
