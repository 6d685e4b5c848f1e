import numpy as np
import pytest

import einloom as el
from einloom.native.buffers import RECYCLED_FROM


@pytest.mark.parametrize(
    "subscripts", ["ijk,jb->ibk", "ijk,ia->ajk", "ijkl,kc->ijcl", "bshe,bthe->bhst", "bhst,bthe->bshe", "ijk,ijr->kr"]
)
def test_blas_reads_these_operands_where_they_lie(subscripts):
    terms, rng = subscripts.split("->")[0].split(","), np.random.default_rng(0)
    operands = [rng.random([24 + ord(index) % 7 for index in term]) for term in terms]
    result = el.einsum(subscripts, *operands)
    np.testing.assert_allclose(result, np.einsum(subscripts, *operands, optimize=True))
    assert result.flags.c_contiguous
    assert el.einsum_plan(subscripts, *operands).peak_bytes == result.nbytes


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("subscripts", "left"), [("ij,jk->ik", (1003, 37)), ("bij,jk->ibk", (3, 517, 37))])
def test_tall_products_in_panels_of_rows(subscripts, left, dtype, order, threads):
    threads(1)
    rng = np.random.default_rng(0)
    a, b = (np.asarray(rng.random(shape), dtype, order) for shape in (left, (37, 19)))
    np.testing.assert_allclose(el.einsum(subscripts, a, b), np.einsum(subscripts, a, b), rtol=1e-5)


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
