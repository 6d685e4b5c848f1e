"""cuSPARSE's generic interface, from the library that PyTorch has loaded, with each algorithm and its preprocessing."""

import ctypes
from collections.abc import Callable, Iterator
from ctypes import byref, c_double, c_float, c_int64, c_size_t, c_void_p
from functools import cache

import torch

from benchmarks.timing import Contender

_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2}
_INDEX_32, _BASE_0, _ROW_MAJOR, _PLAIN, _TRANSPOSED = 2, 0, 2, 0, 1
_SPMM = {"csr": {"ALG1": 4, "ALG2": 6, "ALG3": 12}, "coo": {"ALG1": 1, "ALG2": 2, "ALG3": 3, "ALG4": 5}}
_SPMV = {"csr": {"ALG1": 2, "ALG2": 3}, "coo": {"ALG1": 1, "ALG2": 4}}


class Unsupported(RuntimeError):
    pass


@cache
def _library() -> tuple[ctypes.CDLL, c_void_p]:
    library = ctypes.CDLL("libcusparse.so.12")
    library.cusparseCreate(byref(handle := c_void_p()))
    return library, handle


def _call(name: str, *arguments: object) -> None:
    words = (c_void_p(own.data_ptr()) if isinstance(own, torch.Tensor) else own for own in arguments)
    if status := getattr(_library()[0], f"cusparse{name}")(*words):
        raise Unsupported(f"cusparse{name} returned {status}")


def _described(kind: str, sizes: tuple, *rest: object) -> c_void_p:
    _call(f"Create{kind}", byref(descriptor := c_void_p()), *map(c_int64, sizes), *rest)
    return descriptor


def _dense(array: torch.Tensor) -> c_void_p:
    if array.ndim == 1:
        return _described("DnVec", array.shape, array, _TYPES[array.dtype])
    return _described("DnMat", (*array.shape, array.shape[1]), array, _TYPES[array.dtype], _ROW_MAJOR)


class Matrix:
    def __init__(self, coords: torch.Tensor, values: torch.Tensor, shape: tuple[int, ...]) -> None:
        self.rows, self.columns, self.values, self.shape = coords[0].int(), coords[1].int(), values, shape
        self.pointers = torch.searchsorted(self.rows, torch.arange(shape[0] + 1, device=values.device), out_int32=True)

    def described(self, layout: str) -> c_void_p:
        first, widths = (self.pointers, [_INDEX_32] * 2) if layout == "csr" else (self.rows, [_INDEX_32])
        rest = self.columns, self.values, *widths, _BASE_0, _TYPES[self.values.dtype]
        return _described(layout.title(), (*self.shape, len(self.values)), first, *rest)


def _prepared(name: str, turns: tuple, operands: tuple, dtype: torch.dtype, algorithm: int) -> Callable[[], None]:
    real, computed = (c_double, 1) if dtype == torch.float64 else (c_float, 0)
    arguments = _library()[1], *turns, byref(real(1)), *operands[:2], byref(real(0)), operands[2], computed, algorithm
    _call(f"{name}_bufferSize", *arguments, byref(size := c_size_t()))
    scratch = torch.empty(size.value + 16, dtype=torch.uint8, device="cuda")
    _call(f"{name}_preprocess", *arguments, scratch)
    _call(name, *arguments, scratch)
    return lambda: _call(name, *arguments, scratch)


def products(matrix: Matrix, x: torch.Tensor) -> Iterator[Contender]:
    """Each writes to an output that it keeps, which spares it the allocation."""
    name, turns, algorithms = ("SpMV", (_PLAIN,), _SPMV) if x.ndim == 1 else ("SpMM", (_PLAIN, _PLAIN), _SPMM)
    y = x.new_zeros(matrix.shape[0], *x.shape[1:])
    for layout, own in algorithms.items():
        for mode, algorithm in own.items():
            try:
                run = _prepared(name, turns, (matrix.described(layout), _dense(x), _dense(y)), x.dtype, algorithm)
            except Unsupported:
                continue
            yield Contender(lambda run=run: run() or y, f"{layout} {mode}")


def sampled(matrix: Matrix, u: torch.Tensor, v: torch.Tensor) -> Contender:
    """Overwrites the matrix's values with those of `u @ v.T`."""
    run = _prepared("SDDMM", (_PLAIN, _TRANSPOSED), (_dense(u), _dense(v), matrix.described("csr")), u.dtype, 0)
    return Contender(lambda: run() or matrix.values, "csr")
