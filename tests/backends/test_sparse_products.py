"""SpGEMM with each accumulator and under masks, sums and transposes, beside SciPy and NumPy."""

import re
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.backends.cpu.spgemm import matrices
from tests.oracle import always_threaded, assert_matches, stored, whole_numbers

RNG = np.random.default_rng(0)


def with_rows(lengths, width, dtype="f8", run=1):
    """Each row has that many runs of neighbouring columns."""
    rows = np.repeat(np.arange(len(lengths)), np.multiply(lengths, run))
    columns = (RNG.integers(0, width, len(rows) // run)[:, None] + np.arange(run)).ravel() % width
    matrix = sp.csr_array((np.ones(len(rows)), (rows, columns)), (len(lengths), width))
    return sp.csr_array((whole_numbers(RNG, matrix.nnz, dtype), matrix.indices, matrix.indptr), matrix.shape)


def assert_is_product(result, a, b, *mask):
    """With sorted indices, and with the entries that cancel."""
    ones = [sp.csr_array((np.ones(m.nnz), m.indices, m.indptr), m.shape) for m in (a, b, *mask)]
    pattern, values = ones[0] @ ones[1], a @ b
    if mask:
        pattern, values = pattern * ones[2], values * mask[0]
    pattern.sort_indices()
    assert np.array_equal(result.indptr, pattern.indptr)
    assert np.array_equal(result.indices, pattern.indices)
    assert result.dtype == values.dtype
    assert (result != values).nnz == 0


# From a few words of flags to three levels of them and hash tables; from single entries to groups.
@pytest.mark.parametrize(("width", "run"), [(50, 1), (3000, 1), (70_000, 1), (600_000, 1), (900, 9), (600_000, 20)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i1", "?"])
def test_rows_of_every_length_with_and_without_a_mask(width, run, dtype):
    a = with_rows([0, 1, 2, 3, 1, 2, 8, 0, 40, 300] * 12, 400, dtype)
    b = with_rows(RNG.choice([0, 1, 3, 9, 30, 2500 // run], 400, p=[0.1, 0.2, 0.2, 0.2, 0.1, 0.2]), width, dtype, run)
    mask = sp.csr_array(
        with_rows(RNG.choice([0, 2, 400], 120), width, dtype) + b[:120].multiply(np.arange(120)[:, None] % 2 > 0)
    )
    with always_threaded():
        assert_is_product(el.einsum("ij,jk->ik", a, b), a, b)
        assert_is_product(el.einsum("ij,jk,ik->ik", a, b, mask), a, b, mask)


def test_many_short_rows_of_a_wide_matrix_with_64_bit_indices():
    a, b = (with_rows(RNG.integers(0, 9, 300_000), 300_000) for _ in range(2))
    b.indices, b.indptr = b.indices.astype(np.int64), b.indptr.astype(np.int64)
    with mock.patch.object(matrices, "host_caches", lambda: mock.Mock(second=0)):
        assert_is_product(el.einsum("ij,jk->ik", a, b), a, b)


@pytest.mark.parametrize("mask", [False, True])
def test_infinity_spreads_through_stored_entries_only(mask):
    b = sp.csr_array(np.kron(RNG.random((30, 12)) < 0.4, np.ones((1, 5))))
    a = sp.csr_array(np.ones((30, 30)))
    a[3, 4] = np.inf
    result = el.einsum("ij,jk,ik->ik", a, b, sp.csr_array(np.ones((30, 60)))) if mask else el.einsum("ij,jk->ik", a, b)
    np.testing.assert_array_equal(result.toarray(), (a @ b).toarray())


@pytest.mark.parametrize(
    "subscripts",
    [
        "ij,jk,ik->ik",
        "ij,jk,ik->",
        "ij,jk,ik->i",
        "ik,ij,kj->ki",
        "ji,jk,ki->ik",
        "bij,bjk,bik->bik",
        "ibj,jkb,kbi->b",
        "aij,jkl,aikl->aikl",
        "ijl,jlk,ik->ik",
        "i,k,ik->ik",
    ],
)
def test_a_mask_is_applied_inside_products_of_any_order(subscripts):
    extents = {"a": 4, "b": 3, "i": 21, "j": 22, "k": 23, "l": 5}
    terms, output = subscripts.split("->")
    arrays = [whole_numbers(RNG, [extents[x] for x in term], "f8", 0.25) for term in terms.split(",")]
    result = el.einsum(subscripts, *map(el.sparse, arrays))
    assert_matches(result, np.einsum(subscripts, *arrays))
    if len(output) > 1:
        assert np.array_equal(stored(result), np.einsum(subscripts, *(array != 0 for array in arrays)))
    assert "SpGEMM, masked" in str(el.einsum_plan(subscripts, *map(el.sparse, arrays))) or terms == "i,k,ik"


def star(leaves):
    """Its square is dense. One more edge closes one triangle."""
    edges = sp.coo_array(
        (np.ones(leaves + 1), (np.r_[np.zeros(leaves, int), 1], np.r_[1 : leaves + 1, 2])), (leaves + 1,) * 2
    )
    return sp.csr_array(edges + edges.T)


def test_a_masked_product_takes_memory_for_its_mask_only():
    a, count = star(200_000), el.program(lambda a: (a * (a @ a)).sum())
    assert el.einsum("ij,jk,ik->", star(5), star(5), star(5)) == 6
    tracemalloc.start()
    assert el.einsum("ij,jk,ik->", a, a, a) == count(a) == 6
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * a.nnz


def test_a_product_that_cannot_fit_is_refused_with_its_size():
    a = star(600_000)
    with pytest.raises(MemoryError, match=r"a sparse product with ([\d,]+) entries needs .* TiB") as error:
        el.einsum("ij,jk->ik", a, a)
    assert re.search(r"with ([\d,]+) entries", str(error.value))[1] == f"{600_000**2 + 5:,}"


@pytest.mark.parametrize(("name", "triangles"), [("email-Enron.txt.gz", 727_044), ("bcsstk16.mtx.gz", 1_512_964)])
def test_published_triangle_counts(data, name, triangles):
    matrix = el.read(data / "matrices" / name)
    edges = matrix.coords[:, matrix.coords[0] != matrix.coords[1]]
    a = el.SparseTensor(edges, np.ones(edges.shape[1], np.int64), matrix.shape)
    assert el.einsum("ij,jk,ik->", a, a, a) == 6 * triangles


def test_half_precision_merges():
    a, b = (whole_numbers(RNG, (9, 8), "f2", 0.5) for _ in range(2))
    assert_matches(el.einsum("ab,ab->ab", el.sparse(a), el.sparse(b)), a * b)
    assert_matches(el.sparse(a) + el.sparse(b).T.T, a + b)


@pytest.mark.parametrize("shape", [(30_000,), (90, 80), (9, 40, 30), (5, 6, 7, 8, 9)])
def test_sums_products_and_transposes_on_several_threads(shape):
    a, b = (whole_numbers(RNG, shape, "f8", density) for density in (0.4, 0.05))
    order = tuple(RNG.permutation(len(shape))) if len(shape) > 2 else None
    with always_threaded():
        x, y = el.sparse(a), el.sparse(b)
        results = [x + y, x * y, x.transpose(order), (x * y).sum(axis=-1), (x * y) + y]
    for result, expected in zip(results, [a + b, a * b, a.transpose(order), (a * b).sum(axis=-1), a * b + b]):
        assert_matches(result, expected)
    for result, pattern in zip(results, [(a != 0) | (b != 0), a * b != 0, a.transpose(order) != 0]):
        assert np.array_equal(result.coords, np.nonzero(pattern))
