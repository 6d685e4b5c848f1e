import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from einloom.api.tensor import SparseTensor
from einloom.io import read, write

DTYPES = "bool int8 uint8 int16 uint32 int64 uint64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905


def awkward(dtype):
    """Eight values at the edges of a type."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([1, 0, 1, 1, 0, 0, 1, 1], dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, info.max - 1, 0, 1, 2, 3, 4], dtype)
    info = np.finfo(dtype)
    parts = np.array([info.max, info.smallest_subnormal, 0.1, -0.0, 0.0, -np.inf, -np.nan, np.nan], info.dtype)
    return np.stack([parts, np.roll(parts, 1)], axis=1).view(dtype).ravel() if dtype.kind == "c" else parts


def bits(array):
    return array.shape, array.dtype, array.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("suffix", [".tns", ".mtx", ".npz", ".TNS.GZ", ".Mtx.gz", ".npz.gz"])
def test_sparse_keeps_bits_type_stored_zeros_and_empty_slices(tmp_path, suffix, dtype):
    coords, values = np.array([range(8), [1, 0] * 4]), awkward(dtype)
    write(tmp_path / f"x{suffix}", SparseTensor(coords, values, (11, 5)))
    back = read(str(tmp_path / f"x{suffix}"))
    assert (back.shape, back.coords.tolist(), bits(back.values)) == ((11, 5), coords.tolist(), bits(values))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mtx", ".tns", ".npy.gz", ".npz.gz"])
def test_dense_keeps_bits_and_type(tmp_path, suffix, dtype):
    array = awkward(dtype).reshape(2, 4).T[::-1]
    write(tmp_path / f"x{suffix}", array)
    back = read(tmp_path / f"x{suffix}")
    if suffix == ".tns":
        stored, back = back, np.zeros(back.shape, back.dtype)
        back[tuple(stored.coords)] = stored.values
    assert bits(back) == bits(array)


@pytest.mark.parametrize("shape", [(3,), (0,), (3, 1), (0, 3), (3, 0), (1, 1)])
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mtx"])
def test_thin_arrays_keep_their_shape(tmp_path, suffix, shape):
    write(tmp_path / f"x{suffix}", np.ones(shape, np.int16))
    assert bits(read(tmp_path / f"x{suffix}")) == bits(np.ones(shape, np.int16))


@pytest.mark.parametrize("suffix", [".tns", ".mtx", ".npz"])
@pytest.mark.parametrize(
    ("coords", "shape"), [([[], []], (4, 5)), ([[], []], (0, 5)), ([[2]], (7,)), ([[2**53 + 1], [3]], (2**62, 2**40))]
)
def test_empty_thin_and_vast_sparse_tensors(tmp_path, suffix, coords, shape):
    write(tmp_path / f"x{suffix}", SparseTensor(np.array(coords, np.int64), np.ones(len(coords[0]), "F"), shape))
    back = read(tmp_path / f"x{suffix}")
    assert (back.shape, back.dtype, back.coords.tolist()) == (shape, np.complex64, coords)


def test_many_entries_cross_the_blocks_of_text(tmp_path):
    array = np.random.default_rng(0).random((40, 30, 35))
    write(tmp_path / "x.tns", array)
    assert bits(read(tmp_path / "x.tns").to_dense()) == bits(array)


def test_other_libraries_read_what_we_write(tmp_path):
    matrix = scipy.sparse.csc_array(np.array([[0, 0.1, 0], [0.1, 0, 0], [0, 0, 0]], np.float32))
    for name in ("x.mtx", "x.tns.gz", "x.npz"):
        write(tmp_path / name, matrix)
    assert np.array_equal(scipy.io.mmread(tmp_path / "x.mtx", spmatrix=False).toarray(), matrix.toarray())
    assert gzip.decompress((tmp_path / "x.tns.gz").read_bytes()) == (
        b"# einloom shape=3x3 dtype=float32 entries=2\n1 2 0.10000000149011612\n2 1 0.10000000149011612\n"
    )
    with np.load(tmp_path / "x.npz") as archive:
        assert {name: archive[name].tolist() for name in archive} == {
            "einloom_version": 1,
            "shape": [3, 3],
            "coords": [[0, 1], [1, 0]],
            "values": matrix.data.tolist(),
        }
