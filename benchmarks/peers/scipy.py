"""SciPy's sparse arrays, and tensor operations written with them and NumPy. All run on one thread."""

from collections.abc import Iterator
from functools import partial
from math import prod
from operator import matmul

import numpy as np
import scipy
import scipy.sparse as sp

import einloom as el
from benchmarks.timing import Contender
from benchmarks.workloads import with_values

VERSION = scipy.__version__


def spmm(a: sp.sparray, b: np.ndarray) -> Iterator[Contender]:
    yield Contender(partial(matmul, a, b))


spmv = spmm


def spgemm(a: sp.csr_array, b: sp.csr_array) -> Iterator[Contender]:
    def product(left: sp.csr_array = a, right: sp.csr_array = b) -> sp.csr_array:
        result = left @ right
        result.sort_indices()
        return result

    def structural() -> sp.csr_array:
        """SciPy drops the entries that come to zero. They are put back for the check only."""
        pattern = product(*(with_values(m, np.ones_like(m.data)) for m in (a, b)))
        return with_values(pattern, product()[pattern.tocoo().coords])

    yield Contender(product, answer=structural)


def ttm(mode: int, x: "el.SparseTensor", factor: np.ndarray) -> Iterator[Contender]:
    """One SpMM with the unfolded tensor."""
    shape = x.shape[:mode] + x.shape[mode + 1 :]
    rows = np.ravel_multi_index(tuple(np.delete(x.coords, mode, axis=0)), shape).astype(np.int32)
    unfolded = sp.csr_array((x.values, (rows, x.coords[mode].astype(np.int32))), shape=(prod(shape), len(factor)))
    yield Contender(lambda: (unfolded @ factor).reshape(*shape, -1), "unfolded")


def mttkrp(mode: int, x: "el.SparseTensor", *factors: np.ndarray) -> Iterator[Contender]:
    """An SpMM along the fibres of one mode, a product with the other factors' rows, and a sum of fibres by slice."""
    by_mode = dict(zip((other for other in range(x.ndim) if other != mode), factors))

    def along(leaf: int) -> Contender:
        upper = [mode, *(other for other in by_mode if other != leaf)]
        extents = [x.shape[each] for each in upper]
        keys, fibre = np.unique(np.ravel_multi_index(tuple(x.coords[upper]), extents), return_inverse=True)
        slices, *rows = np.unravel_index(keys, extents)
        fibres = sp.csr_array((x.values, (fibre, x.coords[leaf])), shape=(len(keys), x.shape[leaf]))
        sums = sp.csr_array((np.ones(len(keys), x.dtype), (slices, np.arange(len(keys)))), (extents[0], len(keys)))

        def call() -> np.ndarray:
            partial_sums = fibres @ by_mode[leaf]
            for other, row in zip(upper[1:], rows):
                partial_sums *= by_mode[other].take(row, axis=0)
            return sums @ partial_sums

        return Contender(call, f"fibres along mode {leaf}")

    return map(along, by_mode)
