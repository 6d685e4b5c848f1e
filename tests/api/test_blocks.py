import contextlib
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import einloom as el
from tests.cases import WITH_BLOCKS, random_einsum, random_program
from tests.oracle import always_threaded, assert_matches, dense, in_blocks, stored


def as_entries(operands):
    return [el.sparse(each) if isinstance(each, el.BlockTensor) else each for each in operands]


@given(st.integers(0, 2**32), st.booleans())
def test_any_einsum_equals_numpys_and_stores_what_single_entries_would(seed, threaded):
    subscripts, operands, arrays = random_einsum(np.random.default_rng(seed), **WITH_BLOCKS)
    with always_threaded() if threaded else contextlib.nullcontext():
        result = el.einsum(subscripts, *operands)
    assert_matches(result, np.einsum(subscripts, *arrays))
    if isinstance(result, el.BlockTensor):
        np.testing.assert_array_equal(stored(result), stored(el.einsum(subscripts, *as_entries(operands))))


@given(st.integers(0, 2**32))
def test_any_program_equals_numpy(seed):
    function, operands, arrays = random_program(np.random.default_rng(seed), **WITH_BLOCKS)
    for result, expected in zip(el.program(function)(*operands), function(*arrays)):
        np.testing.assert_allclose(dense(result), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("subscripts", ["ijab,abkl->ijkl", "iajb,jbkc->ckai", "ijab,ijab->", "ijab,ijcb->ac"])
def test_large_uneven_tiles_that_do_not_match(subscripts, dtype):
    rng = np.random.default_rng(0)
    shapes = [[17 + ord(index) % 9 for index in term] for term in subscripts.split("->")[0].split(",")]
    operands, arrays = zip(*(in_blocks(rng.random(shape).astype(dtype), rng) for shape in shapes))
    assert_matches(el.einsum(subscripts, *operands), np.einsum(subscripts, *arrays, optimize=True))


@pytest.fixture
def diagonal():
    return el.BlockTensor({(0, 0): np.full((2, 2), 2.0), (1, 1): np.full((3, 3), 3.0)}, [(2, 3), (2, 3)])


def test_the_kind_of_a_result(diagonal):
    matrix = np.ones((5, 5))
    for result in (diagonal @ diagonal, diagonal + diagonal.T, diagonal * matrix, diagonal / matrix, np.sin(diagonal)):
        assert list(result.blocks) == [(0, 0), (1, 1)]
    for result in (diagonal @ matrix, diagonal + 1, np.exp(diagonal), diagonal.sum(axis=0)):
        assert type(result) is np.ndarray
    assert diagonal[1:, ::-1].tiles == ((1, 3), (3, 2))
    assert isinstance(diagonal @ sp.eye_array(5), el.SparseTensor) and isinstance(diagonal > 2, el.SparseTensor)


def test_tiles_of_a_result_are_cut_wherever_an_operand_cuts_them(diagonal):
    other = el.blocked(np.ones((5, 5)), [(1, 4), (5,)])
    assert (diagonal + other).tiles == ((1, 1, 3), (2, 3)) and (diagonal @ other).tiles == ((2, 3), (5,))


def test_only_matching_blocks_are_multiplied(diagonal):
    assert el.einsum_plan("ij,jk->ik", diagonal, diagonal).flops == 2 * (2**3 + 3**3)


def test_nan_spreads_through_present_blocks_only(diagonal):
    vector = np.array([np.nan, 1, 1, 1, 1])
    np.testing.assert_array_equal(diagonal @ vector, [np.nan, np.nan, 9, 9, 9])
    assert (diagonal / np.where(diagonal.to_dense() > 0, 1.0, 0.0)).to_dense().tolist() == diagonal.to_dense().tolist()


def test_many_tiles_take_memory_that_follows_the_blocks():
    count = 20_000
    matrix = el.BlockTensor({(n, n * 7 % count): np.full((2, 2), n) for n in range(count)}, [[2] * count] * 2)
    vector = np.arange(2.0 * count)
    reference = el.sparse(matrix).to_scipy()
    np.testing.assert_allclose((matrix @ matrix.T + matrix) @ vector, (reference @ reference.T + reference) @ vector)


def test_it_is_immutable_and_owns_its_data(diagonal):
    block = np.ones((2, 2))
    tensor = el.BlockTensor({(0, 0): block}, [(2,), (2, 1)])
    block[:] = 5
    assert tensor.to_dense().sum() == 4 and not np.shares_memory((+tensor).values, tensor.values)
    with pytest.raises(ValueError, match="read-only"):
        tensor.blocks[0, 0][0, 0] = 2
    assert np.array_equal(pickle.loads(pickle.dumps(diagonal)).to_dense(), diagonal.to_dense())
    assert diagonal.map(np.sqrt).values.tolist() == np.sqrt(diagonal.values).tolist()


def test_empty_tiles_are_dropped_and_integers_become_floats():
    tensor = el.BlockTensor({(2,): [1, 2], (1,): []}, [(1, 0, 2)])
    assert (tensor.tiles, list(tensor.blocks), tensor.dtype) == (((1, 2),), [(1,)], np.float64)


def test_files_pytorch_and_out_take_it(diagonal, tmp_path):
    torch = pytest.importorskip("torch")
    el.write(tmp_path / "x.npz", diagonal)
    assert np.array_equal(el.read(tmp_path / "x.npz").to_dense(), diagonal.to_dense())
    masked = el.einsum("ij,ij->ij", diagonal, torch.ones(5, 5, dtype=torch.float64))
    assert np.array_equal(masked.to_dense().numpy(), diagonal.to_dense())
    assert np.array_equal(el.einsum("ij->ji", diagonal, out=np.ones((5, 5))), diagonal.to_dense().T)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            lambda: el.BlockTensor({(0, 0): np.ones((2, 3))}, [(2,), (2,)]),
            ValueError,
            r"block \(0, 0\) has shape \(2, 3\)",
        ),
        (lambda: el.BlockTensor({(0, 1): np.ones((2, 2))}, [(2,), (2,)]), ValueError, r"no block \(0, 1\)"),
        (lambda: el.BlockTensor({(-1,): np.ones(2)}, [(2,)]), ValueError, "no block"),
        (lambda: el.BlockTensor({}, [(2, -1)]), ValueError, "extent must be"),
        (lambda: el.BlockTensor({}, (2, 3)), TypeError, "lengths of the tiles"),
        (lambda: el.BlockTensor(np.ones((2, 2)), [(2,), (2,)]), TypeError, "el.blocked"),
        (lambda: el.BlockTensor({(0,): [1j]}, [(1,)], float), TypeError, "complex128"),
        (lambda: el.blocked(np.ones((4, 4)), [(2, 2), (2, 1)]), ValueError, r"shape \(4, 3\), not .*\(4, 4\)"),
        (lambda: el.blocked(sp.eye_array(2), [(2,), (2,)]), ValueError, "need a dense array"),
        (lambda: el.blocked(np.ones(4), [(2, 2)], [True]), ValueError, "one for each block"),
        (
            lambda: el.blocked(np.ones((2, 2)), [(2,)] * 2) @ el.blocked(np.ones(3), [(3,)]),
            ValueError,
            "extents differ",
        ),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
