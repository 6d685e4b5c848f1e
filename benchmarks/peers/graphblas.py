"""SuiteSparse:GraphBLAS, through python-graphblas."""

from collections.abc import Iterator
from functools import partial

import graphblas as gb
import scipy.sparse as sp

from benchmarks.processes import process_threads
from benchmarks.timing import Contender
from benchmarks.workloads import with_values

gb.init("suitesparse", blocking=True)  # so that each result is sorted and complete
gb.ss.config["nthreads"] = process_threads()
VERSION = ".".join(map(str, gb.ss.about["library_version"]))


def as_scipy(matrix: gb.Matrix) -> sp.csr_array:
    pointers, columns, values = matrix.to_csr()
    return sp.csr_array((values, columns, pointers), matrix.shape)


def spgemm(a: sp.csr_array, b: sp.csr_array) -> Iterator[Contender]:
    left, right = map(gb.io.from_scipy_sparse, (a, b))

    def call(method: str) -> gb.Matrix:
        return left.mxm(right).new(axb_method=method)

    for method in ("default", "gustavson"):
        yield Contender(partial(call, method), method, lambda method=method: as_scipy(call(method)))


def masked(a: sp.csr_array, b: sp.csr_array, mask: sp.csr_array) -> Iterator[Contender]:
    """By rows, or by dot products with a transpose that is not charged. Nor is the product with the mask's values."""
    left, right, turned, structure = map(gb.io.from_scipy_sparse, (a, b, b.T.tocsr(), mask))

    def call(second: gb.Matrix, method: str) -> gb.Matrix:
        return left.mxm(second).new(mask=structure.S, axb_method=method)

    def scaled(second: gb.Matrix, method: str) -> sp.csr_array:
        result = as_scipy(call(second, method))
        return with_values(result, result.data * mask[result.tocoo().coords])

    for second, method in ((right, "default"), (turned.T, "dot")):
        yield Contender(partial(call, second, method), method, partial(scaled, second, method))
