import numpy as np
import pytest

import einloom as el
from einloom.machine.host import host_caches
from einloom.native.buffers import RECYCLED_FROM
from tests.oracle import as_kind, at_end_of_page, whole_numbers

# Between them: packed, direct and streamed products, tails of vectors and of tiles, split sums, and tiny batches.
PRODUCTS = [
    ("abef,ijef->ijab", {"a": 13, "b": 11, "e": 29, "f": 23, "i": 5, "j": 7}),
    ("imae,mbej->ijab", {"i": 6, "j": 5, "m": 7, "a": 19, "b": 17, "e": 9}),
    ("ijk,jr->irk", {"i": 31, "j": 67, "k": 83, "r": 9}),
    ("ijk,ks->sij", {"i": 41, "j": 37, "k": 101, "s": 33}),
    ("mf,mafe->ae", {"m": 9, "f": 31, "a": 29, "e": 37}),
    ("imae,me->ia", {"i": 9, "m": 11, "a": 29, "e": 37}),
    ("ej,aie->aij", {"e": 43, "j": 3, "a": 50, "i": 21}),
    ("inef,mnef->mi", {"i": 7, "m": 6, "n": 19, "e": 37, "f": 41}),
    ("bshe,bthe->bhst", {"b": 3, "s": 21, "t": 35, "h": 2, "e": 18}),
    ("bij,bjk->bik", {"b": 1001, "i": 7, "j": 7, "k": 7}),
    ("bij,bmj->bim", {"b": 333, "i": 7, "j": 7, "m": 4}),
    ("bij,jk->ibk", {"b": 517, "i": 3, "j": 12, "k": 13}),
]


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize(("subscripts", "extents"), PRODUCTS, ids=[case[0] for case in PRODUCTS])
def test_products_in_any_layout_read_and_write_only_their_own(subscripts, extents, dtype, threads):
    rng, terms = np.random.default_rng(0), subscripts.replace("->", ",").split(",")
    a, b, c = (whole_numbers(rng, [extents[index] for index in term], dtype) for term in terms)
    expected, added = np.einsum(subscripts, a, b), el.program(lambda a, b, c: c - 2 * el.einsum(subscripts, a, b))
    for count in (1, 3):
        threads(count)
        np.testing.assert_array_equal(el.einsum(subscripts, *map(at_end_of_page, (a, b))), expected, strict=True)
        others = (as_kind(array, rng.choice(["fortran", "strided", "reversed"]), rng)[0] for array in (a, b, c))
        np.testing.assert_array_equal(added(*others), c - 2 * expected, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_sums_of_transposes(dtype, threads):
    def function(x, y):
        return x - x.transpose(1, 0, 2, 3) + 2 * y.transpose(2, 3, 1, 0) - x.transpose(0, 1, 3, 2)

    threads(3)
    rng = np.random.default_rng(0)
    x, y = (at_end_of_page(whole_numbers(rng, shape, dtype)) for shape in ((9, 9, 37, 37), (37, 37, 9, 9)))
    np.testing.assert_array_equal(el.program(function)(x, y), function(x, y), strict=True)


@pytest.mark.parametrize("subscripts", ["ijk,jb->ibk", "ijk,ia->ajk", "ijk,kc->cji", "ijk,ijr->kr", "ijk,jir->rk"])
def test_no_operand_or_result_is_copied_whole(subscripts, threads):
    threads(1)
    *operands, result = (el.spec([200] * len(term)) for term in subscripts.replace("->", ",").split(","))
    assert el.einsum_plan(subscripts, *operands).peak_bytes <= result.nbytes + host_caches().second


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 2), (4, 7), (7, 1), (16, 32)])
def test_batches_of_tiny_systems_match_lapack(rows, columns, dtype, threads):
    threads(3)
    rng, both = np.random.default_rng(0), el.program(lambda a, b: (np.linalg.solve(a, b), np.linalg.inv(a)))
    shuffled = np.eye(rows)[rng.permuted(np.tile(np.arange(rows), (5, 203, 1)), axis=-1)]  # so that rows are exchanged
    a = at_end_of_page((shuffled + rng.normal(size=shuffled.shape) / (8 * rows)).astype(dtype))
    b = at_end_of_page(rng.normal(size=(5, 203, columns, rows)).astype(dtype)).mT
    for matrices, sides in (a, b), (a.mT, at_end_of_page(b)), (a[::-1], b.astype(np.int16)):
        for result, expected in zip(both(matrices, sides), (np.linalg.solve(matrices, sides), np.linalg.inv(matrices))):
            np.testing.assert_allclose(result, expected, atol=200 * np.finfo(dtype).eps, strict=True)
    a[4, 202] = np.nan
    assert np.isnan(both(a, b)[0]).any(axis=(2, 3)).sum() == 1
    a[4, 202] = 0
    with pytest.raises(np.linalg.LinAlgError):
        both(a, b)


def test_a_block_is_recycled_only_when_no_view_of_it_is_left():
    ones, scaled = np.ones(RECYCLED_FROM // 4), el.program(lambda x, c: x * c)
    kept = [scaled(ones, 2.0)[::2], memoryview(scaled(ones, 3.0))]
    addresses = {scaled(ones, 4.0).ctypes.data for _ in range(5)}
    assert len(addresses) == 1
    assert [set(np.unique(each)) for each in kept] == [{2}, {3}]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(16, 1, 3), (101, 7, 9), (4099, 33, 33), (30_001, 70, 128)])
def test_thin_products_match_numpy(rows, inner, columns, dtype, threads):
    threads(3)
    rng = np.random.default_rng(0)
    a, b, c = (rng.random(shape).astype(dtype) for shape in ((rows, inner), (inner, columns), (rows, columns)))

    def products(a, b, c):
        return a @ b, b.T @ a.T, a.T @ c, c.T @ c, c.T @ c[::-1], c[::2] @ b.T

    for result, expected in zip(el.program(products)(a, b, c), products(*(x.astype(float) for x in (a, b, c)))):
        np.testing.assert_allclose(result, expected, rtol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("rows", [1, 5, 16, 67, 300])
def test_inverses_match_numpy_whether_or_not_a_matrix_is_positive_definite(rows):
    rng = np.random.default_rng(0)
    general = rng.normal(size=(6, rows, rows)) + 3 * rows**0.5 * np.eye(rows)
    matrices = np.concatenate([general @ general.mT, general, -general @ general.mT])[rng.permutation(18)]
    inverse = el.program(lambda a: np.linalg.inv(a))
    np.testing.assert_allclose(inverse(matrices), np.linalg.inv(matrices), atol=1e-12)
    np.testing.assert_allclose(inverse(matrices[0].T * 1j), np.linalg.inv(matrices[0].T * 1j), atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        inverse(np.zeros((rows, rows)))


@pytest.mark.parametrize("width", [8, 37, 128])
def test_a_thin_product_overwrites_only_an_intermediate_that_is_done_with(width):
    rng = np.random.default_rng(0)
    a, w = rng.random((3001, width)), rng.random((width, width))
    before = a.copy()

    def products(a, w):
        dead, alive, viewed = np.exp(a), np.sqrt(a), np.log(a + 1)
        view = viewed[::2]
        return dead @ w, np.exp(a.T / 2).T @ w, alive @ w, alive, viewed @ w, view + 1, a @ w

    for result, expected in zip(el.program(products)(a, w), products(a, w)):
        np.testing.assert_allclose(result, expected)
    assert np.array_equal(a, before)
