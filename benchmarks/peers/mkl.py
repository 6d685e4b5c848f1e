"""Intel MKL's inspector-executor routines, from the `mkl` wheel, after hints and `mkl_sparse_optimize`."""

import ctypes
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import scipy.sparse as sp

from benchmarks.peers import native
from benchmarks.peers.native import check, pointer
from benchmarks.timing import Contender

# PyTorch holds another MKL. It must bind its symbols before this one makes the same names global.
with suppress(ImportError):
    import torch  # noqa: F401

NO_TRANSPOSE, BASE_ZERO, ROW_MAJOR, AGGRESSIVE_MEMORY = 10, 0, 101, 81  # from mkl_spblas.h
GNU_THREADING = 3  # from mkl_service.h: shares PyTorch's OpenMP runtime, where Intel's would clash with AOCL's


class Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


class Version(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int * 4), ("texts", ctypes.c_char_p * 4))


GENERAL = Description(type=20, mode=42, diag=50)

library = native.load_library("mkl", "libmkl_rt.so")
library.MKL_Set_Threading_Layer(GNU_THREADING)
library.MKL_Set_Dynamic(0)
version = Version()
library.MKL_Get_Version(ctypes.byref(version))
VERSION = f"{'.'.join(map(str, version.numbers[:3]))}, code path for {version.texts[2].decode()}"


def csr_handle(a: sp.csr_array) -> ctypes.c_void_p:
    create = library[f"mkl_sparse_{native.PRECISIONS[a.dtype][0]}_create_csr"]
    arrays = map(pointer, (a.indptr, a.indptr[1:], a.indices, a.data))
    return native.handle(create, library.mkl_sparse_destroy, BASE_ZERO, *a.shape, *arrays)


def matrices(a: sp.csr_array, hint: str, *details: int) -> dict[str, ctypes.c_void_p]:
    """`a` as it is, and inspected. Inspection sometimes picks a slower format."""
    plain, optimized = csr_handle(a), csr_handle(a)
    check(library[f"mkl_sparse_set_{hint}_hint"](optimized, NO_TRANSPOSE, GENERAL, *details, native.EXPECTED_CALLS))
    check(library.mkl_sparse_set_memory_hint(optimized, AGGRESSIVE_MEMORY))
    check(library.mkl_sparse_optimize(optimized))
    return {f"{hint}, optimized": optimized, f"{hint}, plain": plain}


def spmv(a: sp.csr_array, x: np.ndarray) -> Iterator[Contender]:
    letter, scalar = native.PRECISIONS[a.dtype]
    for mode, matrix in matrices(a, "mv").items():
        head = (NO_TRANSPOSE, scalar(1), matrix, GENERAL, pointer(x), scalar(0))
        yield native.contender(mode, library[f"mkl_sparse_{letter}_mv"], head, (), x, a.shape[0])


def spmm(a: sp.csr_array, b: np.ndarray) -> Iterator[Contender]:
    (letter, scalar), width = native.PRECISIONS[a.dtype], b.shape[1]
    for mode, matrix in matrices(a, "mm", ROW_MAJOR, width).items():
        head = (NO_TRANSPOSE, scalar(1), matrix, GENERAL, ROW_MAJOR, pointer(b), width, width, scalar(0))
        yield native.contender(mode, library[f"mkl_sparse_{letter}_mm"], head, (width,), b, a.shape[0])
    if width == 1:
        yield from spmv(a, b)


def spgemm(a: sp.csr_array, b: sp.csr_array) -> Iterator[Contender]:
    """The result stays in MKL's handle."""
    letter, scalar = native.PRECISIONS[a.dtype]
    left, right = (csr_handle(matrix) for matrix in (a, b))

    def call() -> ctypes.c_void_p:
        def multiply(result: object) -> int:
            return library.mkl_sparse_spmm(NO_TRANSPOSE, left, right, result)

        check(library.mkl_sparse_order(product := native.handle(multiply, library.mkl_sparse_destroy)))
        return product

    def exported() -> sp.csr_array:
        numbers = [ctypes.c_int() for _ in range(3)]
        starts, stops, columns, values = arrays = [ctypes.POINTER(kind)() for kind in (*[ctypes.c_int] * 3, scalar)]
        check(library[f"mkl_sparse_{letter}_export_csr"](product := call(), *map(ctypes.byref, numbers + arrays)))
        rows, view = a.shape[0], np.ctypeslib.as_array
        pointers = np.append(view(starts, (rows,)), nnz := stops[rows - 1])
        result = sp.csr_array((view(values, (nnz,)), view(columns, (nnz,)), pointers), (rows, b.shape[1]), copy=True)
        del product
        return result

    yield Contender(call, "spmm, order", exported)
