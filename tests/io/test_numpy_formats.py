import zipfile

import numpy as np
import pytest
import scipy.sparse

from einloom.io import read

MATRIX = np.array([[1, 0, 0, 2, 0, 0], [0, 0, 3, 0, 0, 0], [0, 0, 0, 0, 0, 0], [4, 5, 0, 0, 0, 6]], np.float32)
CSR = {"format": b"csr", "shape": [2, 2], "data": [1.0, 2.0], "indices": [0, 1], "indptr": [0, 1, 2]}
OURS = {"einloom_version": 1, "shape": [2], "coords": [[1]], "values": [1.0]}


@pytest.mark.parametrize(
    "matrix",
    [
        *(scipy.sparse.coo_array(MATRIX).asformat(layout) for layout in ("coo", "csr", "csc", "dia")),
        scipy.sparse.csr_matrix(MATRIX),
        scipy.sparse.csr_array((3, 2)),
        scipy.sparse.bsr_array(MATRIX, blocksize=(2, 3)),
        scipy.sparse.bsr_array((4, 6), blocksize=(2, 3)),
        scipy.sparse.dia_array((np.arange(1, 16).reshape(3, 5), [-2, 0, 2]), shape=(3, 4)),
        scipy.sparse.csr_array(MATRIX[3]),
    ],
    ids=lambda matrix: f"{matrix.format} {matrix.shape}",
)
def test_scipy_layouts(tmp_path, matrix):
    scipy.sparse.save_npz(tmp_path / "x.npz", matrix)
    tensor = read(tmp_path / "x.npz")
    assert (tensor.dtype, tensor.to_dense().tolist()) == (matrix.dtype, matrix.toarray().tolist())


def test_scipy_coordinates_of_any_order(tmp_path):
    np.savez(tmp_path / "x.npz", format=b"coo", shape=[1, 1, 2], coords=[[0], [0], [1]], data=[7])
    assert read(tmp_path / "x.npz").to_dense().tolist() == [[[0, 7]]]


def test_one_array_of_any_name_and_byte_order(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", weights=MATRIX.astype(">f4"))
    array = read(tmp_path / "x.npz")
    assert (array.dtype, array.tolist()) == (np.float32, MATRIX.tolist())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (OURS | {"einloom_version": 2}, "version 2.*upgrade"),
        (OURS | {"coords": [[2]]}, ""),
        (OURS | {"coords": [[0.5]]}, "'coords' must be integers"),
        (OURS | {"values": [1.0, 2.0]}, ""),
        ({"einloom_version": 1}, "no array 'shape'"),
        (CSR | {"indices": [0, 10**9]}, ""),
        (CSR | {"indices": [0, -1]}, ""),
        (CSR | {"indices": [0]}, "1 indices for 2 values"),
        (CSR | {"indptr": [0, 10**9, 2]}, "pointers do not rise"),
        (CSR | {"indptr": [0, 2]}, "2 pointers for 2"),
        (CSR | {"format": b"bsr", "shape": [2, 8], "data": np.ones((2, 1, 4)), "indices": [0, 2**62]}, "outside"),
        (CSR | {"format": b"dia", "data": np.ones((2, 2)), "offsets": [0]}, "1 offsets for 2"),
        (CSR | {"format": b"lil"}, "no 'lil' layout"),
        ({"a": 1, "b": 2}, r"\['a', 'b'\]"),
        ({"a": np.array([{}])}, "pickled"),
        ({"a": np.array(["text"])}, "not numbers"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(ValueError, match=rf"x\.npz: .*{message}"):
        read(tmp_path / "x.npz")


def test_a_pickled_npy_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(ValueError, match=r"x\.npy: .*pickled"):
        read(tmp_path / "x.npy")


def test_a_header_that_promises_too_much_is_refused(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2**40, 2**40)})
    with pytest.raises(MemoryError, match=r"x\.npy: .* entries that it declares"):
        read(tmp_path / "x.npy")
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    with pytest.raises(MemoryError, match=r"x\.npz: .* entries that it declares"):
        read(tmp_path / "x.npz")
