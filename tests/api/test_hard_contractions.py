"""Inputs of the kinds that have broken other libraries."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from tests.oracle import DENSE_KINDS, always_threaded, as_kind, assert_matches, dense, messy_csr, whole_numbers

FORMATS = [el.sparse, sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.lil_array, sp.dok_array]
EXPRESSIONS = {
    "spmv": lambda a: el.einsum("ij,j->i", a, np.ones(a.shape[1])),
    "spmm": lambda a: el.einsum("ij,jk->ik", a, np.ones((a.shape[1], 33))),
    "transposed": lambda a: el.einsum("ij,ik->jk", a, np.ones((a.shape[0], 5))),
    "sddmm": lambda a: el.einsum("ij,ik,jk->ij", a, np.ones((a.shape[0], 4)), np.ones((a.shape[1], 4))),
    "spgemm": lambda a: el.einsum("ij,kj->ik", a, a),
    "transpose": lambda a: el.einsum("ij->ji", a),
    "square": lambda a: el.einsum("ij,ij->", a, a),
    "exp": el.program(lambda a: np.exp(a)),
    "scale": el.program(lambda a: a * 2),
    "slice": el.program(lambda a: a[1:]),
    "max": el.program(lambda a: a.max(axis=1)),
    "normalise": el.program(lambda a: a / (1 + (a * a).sum(axis=1, keepdims=True))),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_unsorted_and_duplicate_columns_give_the_dense_answer(name, rng):
    array = whole_numbers(rng, (9, 11), "f8", 0.5)
    matrix = messy_csr(array, rng)
    before = [part.copy() for part in (matrix.indptr, matrix.indices, matrix.data)]
    assert_matches(EXPRESSIONS[name](matrix), EXPRESSIONS[name](array))
    for part, copy in zip((matrix.indptr, matrix.indices, matrix.data), before):
        np.testing.assert_array_equal(part, copy)


def test_boolean_duplicates_add_up_before_they_are_promoted():
    matrix = sp.csr_array((np.array([True, True]), [0, 0], [0, 2]), (1, 1))
    assert el.einsum("ij,j->i", matrix, np.array([1.5])) == 1.5


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_matrix_edited_in_place_is_read_afresh(name):
    matrix = sp.csr_array(np.eye(4, 5))
    EXPRESSIONS[name](matrix)
    matrix.data[0], matrix.indices[1] = 7, 4
    assert_matches(EXPRESSIONS[name](matrix), EXPRESSIONS[name](matrix.toarray()))


@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize(
    ("array", "position", "value", "message"),
    [
        ("indices", 17, 40, "entry 17 has index 40"),
        ("indices", 39, 2**31 - 1, "out of range"),
        ("indices", 3, -1, "entry 3 has index -1"),
        ("indptr", 20, 3, "indptr decreases"),
        ("indptr", 20, -(2**31), "indptr decreases"),
        ("indptr", 20, 2**30, "indptr decreases"),
        ("indptr", 40, 41, "indptr runs from"),
        ("indptr", 0, -1, "indptr runs from"),
    ],
)
def test_a_damaged_matrix_is_refused(name, array, position, value, message):
    matrix = sp.csr_array(np.eye(40))
    getattr(matrix, array)[position] = value
    with always_threaded(), pytest.raises(ValueError, match=f"operand [01]: .*{message}"):
        EXPRESSIONS[name](matrix)


@pytest.mark.parametrize("kind", DENSE_KINDS)
@pytest.mark.parametrize("dtype", ["f4", "c16", "i2"])
def test_large_dense_operands_in_any_memory_layout(kind, dtype, rng):
    a = whole_numbers(rng, (300, 400), dtype, 0.2)
    b, plain = as_kind(whole_numbers(rng, (400, 37), dtype), kind, rng)
    assert_matches(el.einsum("ij,jk->ik", sp.csr_array(a), b), a @ plain)
    assert_matches(el.einsum("ij,jk->ik", a, b), a @ plain)
    assert_matches(el.einsum("jk,jk->k", b, b), (plain * plain).sum(0, dtype))


def test_out_may_be_strided_wider_or_an_input(rng):
    a, b = whole_numbers(rng, (6, 6), "i1", 0.5) * 40, whole_numbers(rng, (6, 6), "i1")
    expected, frame = a.astype(int) @ b, np.full((8, 12), -7)
    out = frame[1:7, ::2]
    assert el.einsum("ij,jk->ik", sp.csr_array(a), b, out=out) is out
    np.testing.assert_array_equal(out, expected)
    out[...] = -7
    assert (frame == -7).all()
    wide = b.astype(int)
    el.einsum("ij,jk->ik", sp.csr_array(a), wide, out=wide)
    np.testing.assert_array_equal(wide, expected)


def test_out_is_untouched_when_the_call_fails():
    matrix, out = sp.csr_array(np.eye(4)), np.full(4, 9.0)
    matrix.indices[3] = 4
    with pytest.raises(ValueError, match="out of range"):
        el.einsum("ij,j->i", matrix, np.ones(4), out=out)
    assert (out == 9).all()


@pytest.mark.parametrize("left", FORMATS)
@pytest.mark.parametrize("right", FORMATS[:4])
def test_nan_times_an_absent_entry_is_absent(left, right):
    product = el.einsum("ij,jk->ik", left(np.array([[np.nan, 1], [2, 3]])), right(np.array([[0.0, 0], [0, 1]])))
    np.testing.assert_array_equal(dense(product), [[0, 1], [0, 3]])


def test_a_matrix_with_no_entries_gives_zeros_every_time():
    for _ in range(3):
        result = el.einsum("ij,jk->ik", sp.csr_array((3, 10)), np.full((10, 4), np.nan))
        np.testing.assert_array_equal(result, np.zeros((3, 4)))
        result[...] = 1


@pytest.mark.parametrize("kind", [np.asarray, el.sparse])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("abc,a,b->c", [(1, 1, 0), (1,), (1,)]),
        ("t...i,ti->t...", [(10, 2), (1, 2)]),
        ("obk,ijk->ioj", [(2, 3, 4), (5, 6, 4)]),
        ("abc,abc->", [(3, 4, 5)] * 2),
        ("ijk,jkl->ijkl", [(2, 3, 4), (3, 4, 5)]),
        ("a,c,d,db,ab,cb,ac,cd,ad,b->dbc", [(2,)] * 3 + [(2, 2)] * 6 + [(2,)]),
        ("iij,jkk->ik", [(3, 3, 4), (4, 5, 5)]),
    ],
)
def test_awkward_subscripts(subscripts, shapes, kind, rng):
    arrays = [whole_numbers(rng, shape, "f8") for shape in shapes]
    assert_matches(el.einsum(subscripts, *map(kind, arrays)), np.einsum(subscripts, *arrays))


def test_the_interleaved_form_takes_more_indices_than_there_are_letters(rng):
    matrices = [rng.random((3, 3)) / 2 for _ in range(70)]
    arguments = [x for n, m in enumerate(matrices) for x in (el.sparse(m) if n % 3 else m, [n, n + 1])]
    assert_matches(el.einsum(*arguments), np.linalg.multi_dot(matrices))
    assert_matches(el.einsum(matrices[0], [..., 1], matrices[1], [1, 0], [0, ...]), (matrices[0] @ matrices[1]).T)


def test_a_sparse_reduction_lists_each_index_once():
    x = el.SparseTensor([[0, 2, 2, 4], [1, 0, 2, 2]], [1, 2, 5, 3], (5, 4))
    result = el.einsum("ij->j", x, sparse=True)
    assert (result.coords.tolist(), result.values.tolist()) == ([[0, 1, 2]], [2, 1, 8])


def test_eight_long_modes_take_memory_in_proportion_to_the_entries(rng):
    shape = (2500, 75000, 9000, 40000, 2500, 75000, 30000, 60000)
    coords = np.array([rng.integers(n, size=75000) for n in shape])
    x = el.SparseTensor(coords, rng.random(75000), shape)
    factors = [rng.random((n, 4)) for n in shape]
    rows = x.values[:, None] * np.prod([f[c] for f, c in zip(factors[:-1], x.coords)], axis=0)
    expected = np.zeros_like(factors[-1])
    np.add.at(expected, x.coords[-1], rows)
    subscripts = "abcdefgh,ar,br,cr,dr,er,fr,gr->hr"
    assert_matches(el.einsum(subscripts, x, *factors[:-1]), expected)
    assert el.einsum_plan(subscripts, x, *factors[:-1]).peak_bytes < 400 * x.nnz
    gram = el.einsum("abcdefgh,ibcdefgh->ai", x, x)
    assert_matches(el.einsum("aa->a", gram), np.bincount(x.coords[0], x.values**2, shape[0]))
    assert_matches((x + x.T.T * 2 + el.SparseTensor(coords[:, :9], np.ones(9), shape)).sum(), 3 * x.values.sum() + 9)


def test_extents_past_32_bits():
    far = 2**40
    x = el.SparseTensor([[0, far - 1, far - 1], [far - 1, 5, far - 1]], [2, 3, 4], (far, far))
    square = x @ x
    assert square.coords.tolist() == [[0, 0, far - 1, far - 1], [5, far - 1, 5, far - 1]]
    assert square.values.tolist() == [6, 8, 12, 16]
    assert (x + x.T).sum() == 18
    assert (x[1:, 5:6].nnz, x[far - 1, 5]) == (1, 3)


def test_operands_are_promoted_before_any_sum():
    small = np.full((1, 300), 100, np.int8)
    assert el.einsum("ij,i->", el.sparse(small), np.ones(1, np.int32)) == 30000
    assert el.einsum("ij,i->", small, np.ones(1, np.int32)) == 30000
    # The inner product wraps around in int8, and no merge with the outer one may change that.
    nested = el.program(lambda a, b: el.einsum("i,i->", el.einsum("ij->i", a), b))
    assert nested(small, np.ones(1)) == np.einsum("ij->", small)
    assert el.einsum("i,i->", el.sparse(np.array([2**62 + 1])), np.array([1])) == 2**62 + 1


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (
            ("ij,jk->ik", np.ones((2, 300)), np.ones((299, 2))),
            {},
            ValueError,
            "'j' is 300 in operand 0 but 299 in operand 1",
        ),
        (("ii->i", np.ones((2, 3))), {}, ValueError, "'i' is both 2 and 3 in operand 0"),
        (("ij,jk->ik", np.ones((2, 2))), {}, ValueError, "name 2 operands, but 1"),
        (("ijk", np.ones((2, 2))), {}, ValueError, "operand 0 has 2 modes"),
        (("ij->k", np.ones((2, 2))), {}, ValueError, "'k' is in no operand"),
        (("ij->ii", np.ones((2, 2))), {}, ValueError, "twice in the output"),
        (("i1->i", np.ones((2, 2))), {}, ValueError, "unexpected '1'"),
        (("i..->i", np.ones((2, 2))), {}, ValueError, "unexpected '.'"),
        (("...i->i", np.ones((2, 2))), {}, ValueError, "needs '...' too"),
        ((), {}, ValueError, "at least one operand"),
        ((np.ones(2), np.ones(2)), {}, TypeError, "list of integers"),
        (("i", np.array(["a"])), {}, TypeError, "operand 0 has type <U1"),
        (("i", None), {}, TypeError, "not NoneType"),
        (("i", np.ma.ones(2)), {}, TypeError, "masked arrays"),
        (("i", np.ones(2)), {"dtype": int}, TypeError, "cannot be cast"),
        (("i", np.ones(2)), {"out": np.ones(3)}, ValueError, r"out= has shape \(3,\)"),
        (("i", np.ones(2)), {"out": np.ones(2, int)}, TypeError, "cannot hold"),
        (("i", el.spec(2)), {}, TypeError, "no data"),
        (("i,j,k->ijk", *[np.ones(10**5)] * 3), {}, MemoryError, r"float64\[100000, 100000, 100000\], of 7.11 PiB"),
    ],
)
def test_a_mistake_gets_an_error_that_names_it(arguments, options, error, message):
    with pytest.raises(error, match=message):
        el.einsum(*arguments, **options)


def test_a_sparse_product_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("einloom.machine.memory.total_memory", lambda: 10**8)
    column = sp.csr_array(np.ones((5000, 1)))
    with pytest.raises(MemoryError, match="25,000,000 entries"):
        el.einsum("ij,kj->ik", column, column)


@pytest.mark.parametrize(("corner", "expected"), [(0, 0), (3, np.nan)])
def test_an_empty_diagonal_times_nan_is_absent(corner, expected):
    a, poisoned = el.sparse(np.array([[0, 0], [2.0, corner]])), np.array([np.nan, 1])
    np.testing.assert_equal(el.einsum("aa,->", a, np.nan), expected)
    np.testing.assert_equal(el.einsum("aa,b->b", a, poisoned), [expected, corner])
    np.testing.assert_equal(el.einsum("b,aa->", el.sparse(poisoned), a), expected)
