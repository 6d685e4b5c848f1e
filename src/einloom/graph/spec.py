"""What planning knows about a tensor."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike

from einloom.storage.blocks import Blocks
from einloom.storage.levels import index_type
from einloom.storage.statistics import bucket

DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefdFD")


class Symbol(int):
    """An extent known only by name. It equals no number, and refuses arithmetic until it is given a size."""

    name: str

    def __new__(cls, name: str) -> "Symbol":
        symbol = super().__new__(cls, 2)  # not 0 or 1, so that it is neither empty nor broadcast
        symbol.name = name
        return symbol

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and other.name == self.name

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def refuse(self, *_: object) -> NoReturn:
        raise TypeError(f"this operation needs a number for the symbolic extent {self.name!r}")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __truediv__ = __rtruediv__ = refuse
    __float__ = __pow__ = __mod__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = refuse


def is_symbolic(extents: Iterable[int]) -> bool:
    return any(isinstance(extent, Symbol) for extent in extents)


def number(extent: int) -> int:
    """`extent`, for uses that would otherwise take a symbol for a number."""
    return extent.refuse() if isinstance(extent, Symbol) else operator.index(extent)


def sized(extents: Iterable[int], sizes: Mapping[str, int]) -> tuple[int, ...]:
    try:
        return tuple(checked_extent(sizes[e.name]) if isinstance(e, Symbol) else e for e in extents)
    except KeyError as missing:
        raise ValueError(
            f"the symbolic extent {missing} needs a size: pass sizes={{{missing}: ...}}, or --size"
        ) from None


def sized_entries(nnz: int | None, shape: tuple[int, ...], sizes: Mapping[str, int]) -> int | None:
    return bucket(min(*sized([nnz], sizes), math.prod(shape))) if isinstance(nnz, Symbol) else nnz


def checked_extent(extent: int) -> int:
    if not 0 <= operator.index(extent) < 2**63:
        raise ValueError(f"an extent must be from 0 to 2**63 - 1, not {extent}")
    return int(extent)


def checked_dtype(dtype: DTypeLike, name: str) -> np.dtype:
    """`dtype` in this machine's byte order, under one name for each width. It may be PyTorch's."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    native = np.dtype(dtype).newbyteorder("=") if np.dtype(dtype).kind in "biufc" else np.dtype(dtype)
    if native not in DTYPES:
        raise TypeError(f"{name} has type {native}; use booleans, integers, float16/32/64 or complex64/128")
    return np.dtype(native.str)


def checked_device(device: object) -> str:
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", name := str(device)):
        raise ValueError(f'a device is "cpu", "cuda" or one such as "cuda:1", not {device!r}')
    return "cuda:0" if name == "cuda" else name


@dataclass(frozen=True)
class Spec:
    """A tensor without its data."""

    shape: tuple[int, ...]
    dtype: np.dtype
    nnz: int | None = None  # None for a dense tensor
    device: str = "cpu"
    blocks: Blocks | None = None

    @property
    def sparse(self) -> bool:
        return self.nnz is not None

    @property
    def entries(self) -> int:
        return math.prod(self.shape) if self.nnz is None else self.nnz

    @property
    def nbytes(self) -> int:
        """Exact for a dense or block-sparse tensor, and an upper bound for a layout of a sparse one."""
        if self.nnz is None or self.blocks is not None:
            return self.entries * self.dtype.itemsize
        width = index_type(max(self.nnz, *self.shape)).itemsize
        fibres = sum(min(self.nnz, math.prod(self.shape[:depth])) for depth in range(1, len(self.shape)))
        return self.nnz * (self.dtype.itemsize + width) + 2 * width * fibres

    def with_sizes(self, sizes: Mapping[str, int]) -> "Spec":
        shape = sized(self.shape, sizes)
        return replace(self, shape=shape, nnz=sized_entries(self.nnz, shape, sizes))

    @property
    def symbols(self) -> list[Symbol]:
        return [size for size in (*self.shape, self.nnz) if isinstance(size, Symbol)]

    def __str__(self) -> str:
        text = f"{self.dtype}[{', '.join(map(repr, self.shape))}]"
        if self.blocks is not None:
            return f"block-sparse {text} {self.nnz:,} entries in {len(self.blocks):,} blocks"
        count = repr(self.nnz) if self.nnz is None or isinstance(self.nnz, Symbol) else f"~{self.nnz:,}"
        place = f" on {self.device}" * (self.device != "cpu")
        return (text if self.nnz is None else f"sparse {text} {count} entries") + place


def spec(
    shape: Iterable[int | str] | int, dtype: DTypeLike = np.float64, nnz: int | str | None = None, device: str = "cpu"
) -> Spec:
    """Stand in for an operand when planning. `nnz` makes it sparse, and a string names a symbolic size.

    >>> print(spec((1000, "k"), "float32"))
    float32[1000, k]
    """
    listed = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
    extents = tuple(Symbol(extent) if isinstance(extent, str) else checked_extent(extent) for extent in listed)
    if nnz is not None and not extents:
        raise ValueError("a sparse tensor needs at least one mode")
    if isinstance(nnz, str):
        nnz = Symbol(nnz)
    elif nnz is not None:
        if operator.index(nnz) < 0 or (not is_symbolic(extents) and nnz > math.prod(extents)):
            raise ValueError(f"nnz={nnz} does not fit in the shape {extents}")
        nnz = bucket(int(nnz))
    return Spec(extents, checked_dtype(dtype, "the spec"), nnz, checked_device(device))
