"""The ways that only operands of some thousand entries take, or only unsorted lists of coordinates."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from tests.cases import pick
from tests.oracle import always_threaded, assert_matches, at_end_of_page, dense, stored, whole_numbers
from tests.seeds import seeds


def listed(array, rng):
    """In no order, with a third of the entries split in two."""
    coords = np.argwhere(array)
    values, twice = array[*coords.T], np.flatnonzero(rng.random(len(coords)) < 0.3)
    parts = values[twice] if array.dtype == bool else np.ones_like(values[twice])
    values[twice] = parts if array.dtype == bool else values[twice] - parts
    order = rng.permutation(len(values) + len(twice))
    coords = np.vstack([coords, coords[twice]])[order].T.astype(pick(rng, ["i4", "i8"]))
    own = sp.coo_array((np.append(values, parts)[order], tuple(coords)), array.shape)
    own.coords, own.data = tuple(map(at_end_of_page, coords)), at_end_of_page(own.data)
    return own


def permuted(array, rng):
    order = rng.permutation(array.ndim)
    margin = int(rng.random() < 0.4)  # for a view whose rows lie apart
    whole = at_end_of_page(np.pad(array.transpose(order), (margin, 0), constant_values=1))
    return whole[(slice(margin, None),) * array.ndim].transpose(np.argsort(order))


@pytest.mark.parametrize("seed", seeds(40))
def test_einsums_on_lists_and_on_any_memory_order(seed):
    rng = np.random.default_rng(seed)
    extents = dict(
        zip(rng.permutation(list("abcd")), (pick(rng, [70, 301]), pick(rng, [19, 40]), rng.integers(2, 10), 3))
    )
    terms = [
        "".join(rng.permutation(list("abcd"))[: rng.integers(1 if n else 3, 5)]) for n in range(rng.integers(1, 4))
    ]
    used = sorted(set("".join(terms)))
    subscripts = f"{','.join(terms)}->{''.join(rng.permutation(used)[: rng.integers(len(used) + 1)])}"
    dtype, is_sparse = pick(rng, ["f8", "f8", "f4", "c16", "i8", "i1", "?"]), rng.random(len(terms)) < 0.6 * (seed % 2)
    densities = [pick(rng, [0.002, 0.05, 0.5]) if own else 1 for own in is_sparse]
    arrays = [whole_numbers(rng, [extents[i] for i in term], dtype, own) for term, own in zip(terms, densities)]
    operands = [(listed if own else permuted)(array, rng) for array, own in zip(arrays, is_sparse)]
    expected = np.einsum(subscripts, *arrays)
    assert_matches(result := el.einsum(subscripts, *operands), expected)
    if sp.issparse(result) or isinstance(result, el.SparseTensor):
        patterns = (array != 0 if own else np.ones(array.shape, bool) for array, own in zip(arrays, is_sparse))
        np.testing.assert_array_equal(stored(result), np.einsum(subscripts, *patterns))
    if seed % 4 < 2:
        with always_threaded():
            assert_matches(el.einsum(subscripts, *operands), expected)


@pytest.mark.parametrize("subscripts", ["ij,j->i", "ij,j->ij", "ij,j->"])
@pytest.mark.parametrize(("mode", "index"), [(0, 4), (0, -1), (1, 5), (1, -(2**31))])
def test_a_listed_entry_out_of_range_is_named(subscripts, mode, index):
    matrix = sp.coo_array(np.ones((4, 5)))
    matrix.coords[mode][7] = index
    with pytest.raises(ValueError, match=f"operand 0, mode {mode}: entry 7 has index {index}"):
        el.einsum(subscripts, matrix, np.ones(5))


def test_duplicates_in_a_list_add_up_before_a_square_or_a_cast():
    twice = sp.coo_array((np.array([100, 100, 3], "i1"), ([0, 0, 1], [1, 1, 0])), (2, 2))
    assert el.einsum("ij,j->i", twice, np.ones(2)).tolist() == (twice.toarray() @ np.ones(2)).tolist() == [-56, 3]
    twice = sp.coo_array((twice.data.astype(float), twice.coords))
    assert el.program(lambda a: (a * a).sum(axis=1))(twice).tolist() == [40_000, 9]
    assert el.program(lambda a: a.max(axis=1))(twice).tolist() == [200, 3]


def test_an_entry_that_is_looked_up_and_absent_stops_nan():
    large = el.SparseTensor([[0, 0, 1], [0, 1, 1], [0, 1, 0]], [np.nan, 2.0, np.inf], (2, 2, 2))
    small = el.SparseTensor([[1], [1]], [3.0], (2, 2))
    assert el.einsum("ijk,jk->i", large, small).tolist() == [6, 0]
    result = el.einsum("ijk,jk->ij", large, small)
    assert (result.coords.tolist(), result.values.tolist()) == ([[0], [1]], [6])


@pytest.mark.parametrize("seed", seeds(40))
def test_slices_and_takes_of_a_sparse_tensor(seed):
    rng = np.random.default_rng(seed)
    shape = [pick(rng, [1, 4, 23, 60]) for _ in range(rng.integers(1, 4))]
    array = whole_numbers(rng, shape, pick(rng, ["f8", "f8", "c16", "i1"]), pick(rng, [0.002, 0.1, 0.9]))
    tensor = el.sparse(array)

    def part(extent):
        ends = [pick(rng, [None, int(rng.integers(-extent - 1, extent + 2))]) for _ in range(2)]
        return pick(rng, [slice(None), int(rng.integers(extent)), *[slice(*ends, pick(rng, [1, 1, 3, -1, -2]))] * 2])

    key, axis = tuple(map(part, shape)), int(rng.integers(len(shape)))
    wanted = rng.integers(-shape[axis], shape[axis], pick(rng, [(9,), (9,), (2, 3), (0,)]))
    for result, expected in (tensor[key], array[key]), (tensor.take(wanted, axis), array.take(wanted, axis)):
        assert_matches(result, expected)
        if expected.ndim:
            np.testing.assert_array_equal(result.coords, np.nonzero(expected))
            assert_matches(result.sum(axis=-1), expected.sum(axis=-1))


@pytest.mark.parametrize(
    ("dtype", "axis", "k"), [("f8", 1, 5), ("f8", 0, 1), ("f4", 1, 32), ("u1", 0, 7), ("i8", 1, 3)]
)
def test_the_few_largest_with_ties_and_nan(dtype, axis, k):
    rng = np.random.default_rng(k)
    array = rng.integers(0, 40, (61, 83)).astype(dtype)
    array[5], array[:, 5] = np.arange(83), np.arange(61)
    if dtype[0] == "f":
        array[rng.random(array.shape) < 0.2], array[3, :-2], array[:, 9] = np.nan, np.nan, -np.inf
    expected = np.argsort(-array.astype(float), axis, kind="stable").take(range(k), axis)
    np.testing.assert_array_equal(el.topk(array, k, axis)[1], expected)


@pytest.mark.parametrize("dtype", ["f4", "c8", "c16"])
@pytest.mark.parametrize(
    ("subscripts", "rows"), [("ij,kj->ik", 1), ("ij,kj->ik", 2), ("ji,jk->ik", 1), ("ji,jk->ik", 2)]
)
def test_long_rows_times_few_vectors(dtype, subscripts, rows):
    rng = np.random.default_rng(rows)
    shapes = [(13, 1031), (rows, 1031)] if subscripts[0] == "i" else [(13, 1031), (13, rows)]
    a, b = (at_end_of_page(whole_numbers(rng, shape, dtype)) for shape in shapes)
    assert_matches(el.einsum(subscripts, a, b), np.einsum(subscripts, a, b))


@pytest.mark.parametrize("format", ["bsr", "dia", "lil", "dok"])
def test_scipys_other_formats(format):
    array = np.triu(np.tril(whole_numbers(np.random.default_rng(0), (12, 8), "f8"), 2), -3)
    assert_matches(el.einsum("ij,ik->jk", sp.csr_array(array).asformat(format), array), array.T @ array)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f4", ">f8", "f2"])
def test_slices_in_a_program(order, dtype):
    def stencil(a, b):
        inner = a[1:-1, 2:] + a[:0:-1, :-2][1:] * a[2:, 1:-1]
        return inner, (b[::2, None, 3:, 1:] * b[1::2, None, :-3, :-1]).sum(axis=2), b[:, 1, 2:] - b[:, :-2, 0].max()

    rng = np.random.default_rng(0)
    a, b = (whole_numbers(rng, shape, dtype).copy(order) for shape in [(75, 83), (34, 40, 37)])
    for result, expected in zip(el.program(stencil)(a, b), stencil(a, b)):
        assert_matches(result, expected)


def test_the_extremes_and_the_sum_of_a_whole_tensor():
    full = -1 - np.arange(5000.0).reshape(50, 100)
    for array in full, np.triu(full):
        tensor = el.sparse(array)
        assert [dense(own) for own in (tensor.max(), tensor.min(), tensor.sum())] == [
            array.max(),
            array.min(),
            array.sum(),
        ]


def test_a_small_mask_is_not_spread_over_a_dense_operand():
    rng = np.random.default_rng(0)
    large, small = whole_numbers(rng, (30, 40, 9, 8), "f8", 0.01), whole_numbers(rng, (9, 8), "f8", 0.3)
    weights = whole_numbers(rng, (30, 40), "f8")
    expected = np.einsum("cbad,ad,cb->cb", large, small, weights)
    assert_matches(el.einsum("cbad,ad,cb->cb", el.sparse(large), el.sparse(small), weights), expected)
    specs = el.spec((300, 4000, 90, 8), nnz=4_000_000), el.spec((90, 8), nnz=20), el.spec((300, 4000))
    assert el.einsum_plan("cbad,ad,cb->cb", *specs).peak_bytes < 200 * 4_000_000


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("width", [7, 13, 32])
def test_a_large_operand_that_is_turned_for_a_walk(dtype, width):
    rng = np.random.default_rng(width)
    matrix, wide = whole_numbers(rng, (40, 5003), dtype, 0.4), at_end_of_page(whole_numbers(rng, (width, 5003), dtype))
    for own in wide, wide[::-1, ::-1]:
        assert_matches(el.einsum("ij,kj->ik", sp.csr_array(matrix), own), matrix @ own.T)
