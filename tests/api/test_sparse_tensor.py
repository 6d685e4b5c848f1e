import copy

import numpy as np
import pytest
import scipy.sparse as sp
import sparse as pydata
import torch

import einloom as el
from tests.oracle import assert_matches, dense, stored, whole_numbers

RNG = np.random.default_rng(0)
A, B, D = (whole_numbers(RNG, (4, 5, 6), "f8", density) for density in (0.4, 0.4, 1))


def test_duplicates_add_up_and_zeros_stay():
    x = el.SparseTensor([[1, 0, 1, 1, 0], [1, 2, 1, 0, 2]], [2, 3, 4, 0, -3], (2, 3))
    assert (x.coords.tolist(), x.values.tolist()) == ([[0, 1, 1], [2, 0, 1]], [0, 0, 6])
    assert (x.shape, x.ndim, x.nnz, x.dtype) == ((2, 3), 2, 3, np.int64)
    assert (x - x).nnz == x.to_scipy().nnz == el.sparse(x.to_scipy()).nnz == 3


def test_it_owns_its_data_and_never_changes():
    matrix, values = sp.csr_array(np.eye(3)), np.arange(3.0)
    x = el.sparse(matrix)
    y, z = x.with_values(values), el.SparseTensor([[0, 1, 2]] * 2, values, (3, 3))
    matrix.data[:], matrix.indices[:], values[:] = 5, 0, 5
    x.to_scipy().data[:] = x.to_scipy().indices[:] = 0
    alias = x
    x += x
    assert_matches(alias, np.eye(3))
    assert_matches(y + z, np.diag([0.0, 2, 4]))
    assert_matches(copy.deepcopy(x), 2 * np.eye(3))
    for array in (x.coords, x.values):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize(
    ("coords", "values", "shape", "error", "message"),
    [
        ([[0, 3]], [1, 2], (3,), ValueError, "entry 1 has index 3"),
        ([[0], [-1]], [1], (3, 3), ValueError, "mode 1: entry 0 has index -1"),
        ([[0.5]], [1], (3,), TypeError, "must be integers"),
        ([[0, 1]], [1], (3,), ValueError, "2 coordinates"),
        ([[0, 1, 2]], [1], (3, 3, 3), ValueError, r"\(ndim, nnz\)"),
        ([[0]], [1], (-3,), ValueError, "extent"),
        ([[0]], ["a"], (3,), TypeError, "has type"),
    ],
)
def test_bad_entries_are_refused(coords, values, shape, error, message):
    with pytest.raises(error, match=message):
        el.SparseTensor(coords, values, shape)


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda a, b: a + b, (A != 0) | (B != 0)),
        (lambda a, b: a * b, (A != 0) & (B != 0)),
        (lambda a, b: np.logical_and(a, b), (A != 0) & (B != 0)),
        (lambda a, b: np.maximum(a, b), (A != 0) | (B != 0)),
        (lambda a, b: np.where(a > 1, b, a * b), (A != 0) | (B != 0)),
        (lambda a, b: a / (b * b + 1), A != 0),
        (lambda a, b: D * a, A != 0),
        (lambda a, b: 2.5 * a - a // 2, A != 0),
        (lambda a, b: a**3, A != 0),
        (lambda a, b: a > 0.5, A != 0),
        (lambda a, b: np.sin(a).astype("f4"), A != 0),
        (lambda a, b: (a * 1j).conj().imag, A != 0),
        (lambda a, b: a + b[:1], (A != 0) | (B[:1] != 0)),
        (lambda a, b: a[:, :1] * D, np.broadcast_to(A[:, :1] != 0, A.shape)),
        (lambda a, b: a.transpose(1, 2, 0), A.transpose(1, 2, 0) != 0),
        (lambda a, b: a.reshape(2, -1, 3), A.reshape(2, -1, 3) != 0),
        (lambda a, b: a[1, None, ::-2], A[1, None, ::-2] != 0),
        (lambda a, b: a[:, [3, -1, 3]], A[:, [3, -1, 3]] != 0),
        (lambda a, b: a.sum(axis=1), A.any(axis=1)),
        (lambda a, b: a.max(axis=np.int64(0)), A.any(axis=0)),
        (lambda a, b: a @ b.transpose(0, 2, 1), (A != 0) @ (B != 0).mT),
        (lambda a, b: a + 1, None),
        (lambda a, b: a + D, None),
        (lambda a, b: np.exp(a), None),
        (lambda a, b: a == b, None),
        (lambda a, b: a > -0.5, None),
        (lambda a, b: a @ D[0].T, None),
        (lambda a, b: D[0].T @ a, None),
        (lambda a, b: a.sum(axis=(0, 2)), None),
        (lambda a, b: np.mean(a), None),
        (lambda a, b: (-abs(a) - abs(b)).reshape(60, 2).max(axis=1), None),
        (lambda a, b: (a != 0).sum(), None),
        (lambda a, b: a[1, 2, -1], None),
    ],
)
def test_operators_give_numpys_values_and_the_stated_kind(function, pattern):
    for result in (function(el.sparse(A), el.sparse(B)), el.program(function)(el.sparse(A), el.sparse(B))):
        assert_matches(result, function(A, B))
        assert isinstance(result, el.SparseTensor) == (pattern is not None)
        if pattern is not None:
            np.testing.assert_array_equal(stored(result), pattern)


def test_absent_entries_survive_any_factor_or_divisor():
    x, y = el.sparse(np.array([1.0, 0, 2, 0])), el.sparse(np.array([0.0, 0, 4, 5]))
    np.testing.assert_array_equal(dense(x / y), [np.inf, 0, 0.5, 0])
    np.testing.assert_array_equal(dense(x / 0.0), [np.inf, 0, np.inf, 0])
    np.testing.assert_array_equal(dense(x * np.nan), [np.nan, 0, np.nan, 0])
    np.testing.assert_array_equal(1 / x, [1, np.inf, 0.5, np.inf])


@pytest.mark.parametrize("function", [np.exp, lambda v: 1 / v + 2, lambda v: np.where(v > 1, np.cos(v), 3)])
def test_map_touches_stored_entries_only(function):
    with np.errstate(divide="ignore"):
        expected = np.where(A != 0, function(A), 0)
    assert_matches(el.sparse(A).map(function), expected)
    assert_matches(el.program(lambda x: x.map(function))(el.sparse(A)), expected)


def test_a_result_is_of_its_operands_library():
    a, m = A[0], sp.csc_array(A[0])
    assert type(el.einsum("ij,kj->ik", m, sp.coo_matrix(a))) is sp.csr_array
    assert type(el.einsum("ij,ij->ij", m, a)) is sp.csr_array
    assert type(el.einsum("ij,kj->ik", m, el.sparse(a))) is el.SparseTensor
    assert type(el.einsum("ij,kj->ijk", m, m)) is el.SparseTensor
    assert type(el.einsum("ij,kj->ik", m, a)) is type(el.einsum("ij,ij->i", m, m)) is np.ndarray
    assert type(el.einsum("i,j,j->ij", el.sparse(a[0]), el.sparse(a[1]), a[2])) is np.ndarray  # not linked
    assert_matches(m @ el.sparse(a.T), a @ a.T)
    result = el.einsum("ij->ij", m.tocsr())
    result.check_format(full_check=True)
    assert result.has_canonical_format
    assert_matches(result.T @ result + sp.eye_array(6), a.T @ a + np.eye(6))


@pytest.mark.parametrize("convert", [pydata.COO.from_numpy, pydata.GCXS.from_numpy, sp.bsr_array, sp.dia_array])
def test_other_sparse_formats(convert):
    assert_matches(el.einsum("ij,kj->ik", convert(A[0]), D[0]), A[0] @ D[0].T)
    assert_matches(el.sparse(convert(A[0])), A[0])


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
def test_pytorch_operands_give_pytorch_results(layout):
    a, d = torch.tensor(A[0]), torch.tensor(D[0])
    operand = a if layout == torch.strided else a.to_sparse(layout=layout)
    torch.testing.assert_close(el.einsum("ij,kj->ik", operand, d), a @ d.T)
    torch.testing.assert_close(el.einsum("ij,ij->ji", operand, D[0]).to_dense(), (a * d).T)
    el.einsum("ij,kj->ik", operand, d.requires_grad_()).sum().backward()
    torch.testing.assert_close(d.grad, a.sum(0).expand_as(d))
