import numpy as np
import pytest
import torch

import einloom as el
from tests.cases import pick, random_einsum, random_equations, random_program
from tests.gpu.device import REAL, assert_matches, fetched, put, put_as_any, pytestmark  # noqa: F401
from tests.oracle import DTYPES, stored, whole_numbers
from tests.seeds import seeds
from tests.semirings import check_random_semiring


def is_sparse(result):
    return isinstance(result, el.SparseTensor) or result.layout != torch.strided


@pytest.mark.parametrize("seed", seeds(150 if REAL else 70))
def test_any_einsum_equals_numpys_and_has_the_pattern_that_it_has_on_the_cpu(seed):
    subscripts, operands, arrays = random_einsum(rng := np.random.default_rng(seed))
    sparse = pick(rng, [None, None, True, False])
    result = el.einsum(subscripts, *(put_as_any(operand, rng) for operand in operands), sparse=sparse)
    assert_matches(result, np.einsum(subscripts, *arrays))
    on_cpu = el.einsum(subscripts, *operands, sparse=sparse)
    assert is_sparse(result) == hasattr(on_cpu, "nnz")
    if is_sparse(result):
        np.testing.assert_array_equal(el.sparse(result).coords.cpu(), np.nonzero(stored(on_cpu)))


@pytest.mark.parametrize("seed", seeds(80 if REAL else 35))
def test_any_program_equals_numpys(seed):
    rng = np.random.default_rng(seed)
    function, operands, arrays = random_program(rng) if seed % 8 else random_equations(rng)
    results = el.program(function, reorder=seed % 3 > 0)(*(put_as_any(operand, rng) for operand in operands))
    for result, expected in zip(results, function(*arrays), strict=True):
        np.testing.assert_allclose(fetched(result), expected, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("dtype", [*DTYPES, "u2", "u8"])
def test_every_type_goes_through_every_kind_of_step(dtype):
    def function(a, b, x):
        return a @ x, a @ b, a + b, x.T @ x, a.real.max(axis=0), x.real.min(axis=1), x[::-2], a[1:, ::2]

    rng = np.random.default_rng(0)
    arrays = [whole_numbers(rng, (20, 20), dtype, density) for density in (0.2, 0.2, 1)]
    results = el.program(function)(*map(put, (el.sparse(arrays[0]), el.sparse(arrays[1]), arrays[2])))
    for result, expected in zip(results, function(*arrays), strict=True):
        assert_matches(result, expected)


UNARY = """negative absolute square sqrt exp log reciprocal sign floor ceil rint trunc sin cos tanh expm1 log1p log2
isnan isinf isfinite logical_not signbit arctan"""
BINARY = "add subtract multiply divide maximum minimum fmax hypot power arctan2 less equal not_equal logical_xor"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_values_behave_as_in_numpy(dtype):
    x = np.array([0, -0.0, 1, -1, 2.5, -0.5, np.inf, -np.inf, np.nan, np.finfo(dtype).tiny / 4], dtype)

    def function(x, y):
        return *(getattr(np, name)(x) for name in UNARY.split()), *(getattr(np, name)(x, y) for name in BINARY.split())

    y = x[:, None].copy()
    for name, result, expected in zip(
        [*UNARY.split(), *BINARY.split()], el.program(function)(put(x), put(y)), function(x, y)
    ):
        np.testing.assert_allclose(fetched(result), expected, 8 * np.finfo(dtype).eps, err_msg=name, strict=True)


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ij,ik->jk", "ij,j->i", "ij,jk->ijk", "ij,jk->"])
def test_nan_spreads_through_stored_entries_only(subscripts):
    rng = np.random.default_rng(1)
    mask = rng.random((23, 23)) < 0.1
    mask[:, 0] = mask[0] = False  # where lanes past an end would read
    nans = rng.random((23, 5)[: len(subscripts.split(",")[1].split("-")[0])]) < 0.03
    nans[0] = True
    result = el.einsum(subscripts, put(el.sparse(mask * 1.0)), put(np.where(nans, np.nan, 1)))
    np.testing.assert_array_equal(np.isnan(fetched(result)), np.einsum(subscripts, mask, nans))


def test_solves_and_selections_equal_numpys():
    def function(a, b, rows):
        values, vectors = np.linalg.eigh(a @ a.T)
        q, r = np.linalg.qr(b)
        return np.linalg.solve(a, b), np.linalg.inv(a), values, abs(vectors), q @ r, np.take(b, rows, axis=0)

    rng = np.random.default_rng(2)
    arrays = rng.random((6, 6)) + 3 * np.eye(6), rng.random((6, 3)), np.array([5, -1, 0, 0])
    for result, expected in zip(el.program(function)(*map(put, arrays)), function(*arrays), strict=True):
        np.testing.assert_allclose(fetched(result), expected, 1e-9, 1e-12)
    values, positions = el.topk(put(np.array([[1.0, 3, 3, -2]])), 3)
    assert (values.tolist(), positions.tolist()) == ([[3, 3, 1]], [[1, 2, 0]])


@pytest.mark.parametrize("sparse", [False, True])
def test_a_memory_limit_slices_a_contraction(sparse):
    def function(a, b):
        return np.exp(a @ b).sum(axis=1)

    rng = np.random.default_rng(3)
    a, b = rng.random((64, 8)) * (rng.random((64, 8)) < 0.4), rng.random((8, 64))
    operands = put(el.sparse(a) if sparse else a), put(b)
    program = el.program(function, memory_limit=12_000)
    assert program.plan(*operands).peak_bytes <= 12_000
    assert_matches(program(*operands), function(a, b))


@pytest.mark.parametrize("seed", seeds(30))
def test_any_einsum_over_a_semiring_equals_the_extreme_of_its_terms(seed):
    check_random_semiring(
        seed, put, lambda result: el.sparse(result).to("cpu") if is_sparse(result) else fetched(result)
    )
