"""AMD's AOCL-Sparse, from the `aoclda` wheel, after hints and `aoclsparse_optimize`."""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.peers import native
from benchmarks.peers.native import check, pointer
from benchmarks.processes import process_threads
from benchmarks.timing import Contender

# Only the wheel's extension module knows where the libraries beneath AOCL-Sparse are, so it is loaded first. Without
# deep binding, AOCL would fork threads in its own OpenMP runtime but ask PyTorch's for their numbers.
native.load_library("aoclda", "_aoclda.", getattr(os, "RTLD_DEEPBIND", 0))
library = native.load_library("aoclda", "libaoclsparse")
library.aoclsparse_get_version.restype = ctypes.c_char_p
VERSION = library.aoclsparse_get_version().decode()

NO_TRANSPOSE, BASE_ZERO, ROW_MAJOR, UNRESTRICTED_MEMORY = 111, 0, 0, 1  # from aoclsparse_types.h
KERNELS = {"reference": 0, "AVX2": 1, "AVX-512VL": 2, "AVX-512": 3}  # plain csrmm dispatches to one of these

GENERAL = native.handle(library.aoclsparse_create_mat_descr, library.aoclsparse_destroy_mat_descr)
THREADS = process_threads()
pool = ThreadPoolExecutor(max(1, THREADS - 1))


def optimized(a: sp.csr_array, hint: str) -> ctypes.c_void_p:
    create = library[f"aoclsparse_create_{native.PRECISIONS[a.dtype][0]}csr"]
    arguments = (BASE_ZERO, *a.shape, a.nnz, *(pointer(array.copy()) for array in (a.indptr, a.indices, a.data)))
    matrix = native.handle(create, lambda matrix: library.aoclsparse_destroy(ctypes.byref(matrix)), *arguments)
    check(library[f"aoclsparse_set_{hint}_hint"](matrix, NO_TRANSPOSE, GENERAL, native.EXPECTED_CALLS))
    check(library.aoclsparse_set_memory_hint(matrix, UNRESTRICTED_MEMORY))
    check(library.aoclsparse_optimize(matrix))
    return matrix


def spmv(a: sp.csr_array, x: np.ndarray) -> Iterator[Contender]:
    letter, scalar = native.PRECISIONS[a.dtype]
    head = (NO_TRANSPOSE, ctypes.byref(scalar(1)), optimized(a, "mv"), GENERAL, pointer(x), ctypes.byref(scalar(0)))
    yield native.contender("mv", library[f"aoclsparse_{letter}mv"], head, (), x, a.shape[0])


def csrmm_head(a: sp.csr_array, b: np.ndarray) -> tuple:
    """The arguments of csrmm that come before its output."""
    scalar, width = native.PRECISIONS[a.dtype][1], b.shape[1]
    return NO_TRANSPOSE, scalar(1), optimized(a, "mm"), GENERAL, ROW_MAJOR, pointer(b), width, width, scalar(0)


@cache
def usable_kernels() -> dict[str, int]:
    """The kernels that this processor can run."""
    b, c = np.ones((2, 1, 1))
    probe = partial(library.aoclsparse_dcsrmm_kid, *csrmm_head(sp.csr_array(b), b), pointer(c), 1)
    return {name: kernel for name, kernel in KERNELS.items() if probe(kernel) == 0}


def split_over_threads(
    blocks: list[tuple[int, tuple]], routine: Callable[..., int], tail: tuple, row_bytes: int
) -> Callable[..., int]:
    """A routine that takes the output alone and runs csrmm on each block, given by its first row and its head."""

    def run(output: Any) -> int:
        start = ctypes.cast(output, ctypes.c_void_p).value
        first, *rest = ((*head, ctypes.c_void_p(start + row * row_bytes), *tail) for row, head in blocks)
        pending = [pool.submit(routine, *arguments) for arguments in rest]
        return max([routine(*first), *(future.result() for future in pending)])

    return run


def spmm(a: sp.csr_array, b: np.ndarray) -> Iterator[Contender]:
    """The wheel of version 5.3.0 has its vector csrmm kernels built without OpenMP, so they run on one thread.

    With more threads, they therefore also compete on blocks of rows with equal entries, one block to a thread.
    """
    routine = library[f"aoclsparse_{native.PRECISIONS[a.dtype][0]}csrmm_kid"]
    head, blocks = csrmm_head(a, b), []
    if THREADS > 1:
        edges = np.unique([*np.searchsorted(a.indptr, np.arange(THREADS) * a.nnz // THREADS), a.shape[0]]).tolist()
        blocks = [(start, csrmm_head(a[start:stop], b)) for start, stop in pairwise(edges)]
    for name, kernel in usable_kernels().items():
        tail = (b.shape[1], kernel)
        whole = native.contender(f"csrmm, {name} kernel", routine, head, tail, b, a.shape[0])
        yield whole
        if blocks and name != "reference":
            split = split_over_threads(blocks, routine, tail, b[0].nbytes)
            yield native.contender(f"{whole.mode}, split by rows", split, (), (), b, a.shape[0])
    if b.shape[1] == 1:
        yield from spmv(a, b)
