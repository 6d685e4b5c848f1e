"""A repeated call skips most stages, so whatever changed since the first must still be seen."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from tests.oracle import assert_matches, dense


def matrix(seed, shape=(9, 9)):
    return sp.random_array(shape, density=0.4, format="csr", rng=seed)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, el.sparse])
@pytest.mark.parametrize("subscripts", ["ij,jk,jk->ik", "ij,ik,jk->ij", "ij,ij,ij->ij"])
def test_operands_may_change_in_any_way_between_calls(subscripts, kind):
    u, v = np.random.default_rng(0).random((2, 9, 9))
    variants = [u, v, u.T, u[::-1], u.astype(">f8"), u.view("i8") % 5, u.astype("f4"), u[:1], u]
    for seed, variant in enumerate(variants * 2):
        a = kind(matrix(seed))
        assert_matches(el.einsum(subscripts, a, variant, u), np.einsum(subscripts, dense(a), variant, u))


def test_one_tensor_passed_twice_is_not_taken_for_both_later():
    second = el.program(lambda _, b, u: b * u)
    x, y, u = el.sparse(matrix(0)), el.sparse(matrix(1)), np.arange(81.0).reshape(9, 9)
    for first, other in ((x, x), (x, x), (x, y), (y, x)):
        assert_matches(second(first, other, u), dense(other) * u)


def test_a_matrix_damaged_after_the_first_calls_is_refused():
    a, x = matrix(0), np.ones(9)
    for _ in range(3):
        el.einsum("ij,j->i", a, x)
    a.indices[3] = 9
    with pytest.raises(ValueError, match="index 9, out of range"):
        el.einsum("ij,j->i", a, x)
    a.indices[3], a.data = 8, a.data[:-1]
    with pytest.raises(ValueError, match="indptr"):
        el.einsum("ij,j->i", a, x)


def test_a_product_sampled_by_its_own_sparse_operand():
    a, w = matrix(0), np.random.default_rng(0).random((9, 9))
    assert_matches(el.program(lambda a, w: a * (a @ w))(a, w), dense(a) * (dense(a) @ w))


@pytest.mark.parametrize(("rows", "length", "width"), [(300, 200, 130), (6000, 5, 100), (500, 30, 1), (500, 30, 7)])
def test_inputs_large_enough_for_panels_prefetching_and_groups(rows, length, width, threads):
    a = sp.random_array((rows, rows), density=length / rows, format="csr", rng=0)
    u, v = np.random.default_rng(0).random((2, rows, width))
    for count in (1, 2, 2):
        threads(count)
        np.testing.assert_allclose(el.einsum("ij,jk->ik", a, v), a @ v)
        sampled, (i, j) = el.einsum("ij,ik,jk->ij", a, u, v), a.tocoo().coords
        np.testing.assert_allclose(sampled.data, a.data * np.einsum("ek,ek->e", u[i], v[j]))


def test_operators_with_a_number_or_an_axis_repeat_for_that_one_only():
    rng = np.random.default_rng(0)
    for _ in range(3):
        array = rng.random((6, 6)) * np.tri(6)
        x = el.sparse(array)
        for function in (lambda x: x > 0.25, lambda x: x > 0.75, lambda x: x + 1.0, lambda x: np.dot(x, np.tri(6))):
            assert_matches(function(x), function(array))
        for axis in (0, 1):
            assert_matches(np.linalg.norm(x, axis=axis), np.linalg.norm(array, axis=axis))
