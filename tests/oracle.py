"""Operands for tests, and comparison with NumPy."""

import contextlib
import ctypes
import mmap
import sys
from unittest import mock

import numpy as np
import scipy.sparse as sp

import einloom as el
from einloom.native import chunks

DTYPES = ["f8", "f4", "c16", "c8", "i8", "i4", "i1", "u1", "?", "f2"]
DENSE_KINDS = ["c", "fortran", "strided", "reversed", "readonly", "bigendian", "unaligned", "broadcast"]
SPARSE_KINDS = ["tensor", "csr", "csc", "coo", "messy", "csr64"]


def dense(value):
    if isinstance(value, el.DistTensor):
        value = el.gather(value)
    if isinstance(value, el.SparseTensor | el.BlockTensor):
        return value.to_dense()
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def stored(value):
    """True at each stored entry of a sparse result."""
    tensor = el.sparse(value)
    return tensor.with_values(np.ones(tensor.nnz, bool)).to_dense()


def whole_numbers(rng, shape, dtype, density=1.0):
    """Small whole numbers, so that sums are exact in any order."""
    values = rng.integers(-2, 4, shape) + (1j * rng.integers(-2, 3, shape) if np.dtype(dtype).kind == "c" else 0)
    return np.asarray(values * (rng.random(shape) < density)).astype(dtype)


def at_end_of_page(array):
    """A copy with an unreadable page right behind it, so that a load past its end kills the process."""
    if sys.platform == "win32":
        return array
    size = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def as_kind(array, kind, rng):
    """The operand, and the plain array that it stands for."""
    if kind in SPARSE_KINDS and array.ndim:
        if kind == "tensor" or array.ndim != 2 or array.dtype == np.float16:
            return el.sparse(array), array
        if kind == "messy":
            return messy_csr(array, rng), array
        matrix = {"csc": sp.csc_array, "coo": sp.coo_array}.get(kind, sp.csr_array)(array)
        if kind == "csr64":
            matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
        return matrix, array
    if kind == "broadcast" and array.size and array.ndim:
        return (view := np.broadcast_to(array[:1], array.shape)), view.copy()
    operand = array.copy("F" if kind == "fortran" else "C")
    if kind == "strided":
        operand = np.stack([array, array], -1)[..., 0]
    elif kind == "reversed" and array.ndim:
        operand = np.flip(np.flip(array).copy())
    elif kind == "bigendian":
        operand = array.astype(array.dtype.newbyteorder(">"))
    elif kind == "unaligned":
        operand = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
        operand[...] = array
    operand.flags.writeable = kind != "readonly"
    return operand, array


def in_blocks(array, rng, density=0.6):
    """Cut at random, with some blocks absent: the operand, and the plain array that it stands for."""
    cuts = [np.sort(rng.integers(extent + 1, size=rng.integers(3))) for extent in array.shape]
    tiles = [np.diff(own, prepend=0, append=extent).tolist() for own, extent in zip(cuts, array.shape)]
    present = rng.random([len(own) for own in tiles]) < density
    kept = present[np.ix_(*(np.repeat(range(len(own)), own) for own in tiles))]
    return el.blocked(array, tiles, present), np.where(kept, array, 0)


def messy_csr(array, rng):
    """Every entry split in two, and each row shuffled."""
    rows, columns = np.nonzero(array)
    values = array[rows, columns]
    part = values if array.dtype == bool else np.ones_like(values)
    values = np.concatenate([values if array.dtype == bool else values - part, part])
    order = np.lexsort((rng.random(len(values)), np.tile(rows, 2)))
    pointers = 2 * np.searchsorted(rows, np.arange(len(array) + 1))
    return sp.csr_array((values[order], np.tile(columns, 2)[order], pointers), array.shape)


def assert_matches(result, expected):
    result, expected = dense(result), np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(result, expected)
        return
    tolerance = 200 * float(np.finfo(expected.dtype).eps) if expected.dtype != np.float16 else 0.01
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * scale)


@contextlib.contextmanager
def always_threaded(threads=3):
    """Cut even the smallest work into chunks for several threads."""
    el.set_num_threads(threads)  # a number that no other test uses, since launches are remembered for each
    try:
        with mock.patch.multiple(chunks, THREAD_SECONDS=1e-12, CHUNK_SECONDS=1e-12, CHUNKS_PER_THREAD=2):
            yield
    finally:
        el.set_num_threads(None)
