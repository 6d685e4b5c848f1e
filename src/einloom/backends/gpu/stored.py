"""A sparse tensor on a device: its coordinates in order, its values, and the layouts that are built from them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from einloom.backends.gpu.arrays import NUMPY_TYPES, gathered, index_dtype, signed, upload
from einloom.backends.gpu.bands import in_bands
from einloom.backends.gpu.ordering import Columns, lexical_order, numbered, pointers_of, run_starts
from einloom.backends.gpu.panels import Panels, find_panels
from einloom.backends.gpu.segments import Fibres
from einloom.graph.nodes import Indices
from einloom.machine.cache import cached_property
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored


class Root(NamedTuple):
    """The first modes of a pattern as one level."""

    pointers: torch.Tensor
    fibres: Fibres
    columns: Columns  # of its nodes; none if it is dense

    @classmethod
    def of(cls, pointers: torch.Tensor, columns: Columns = ()) -> "Root":
        return cls(pointers, Fibres(pointers[:-1], pointers[1:]), columns)


class DevicePattern:
    """Distinct coordinates in lexicographic order. Immutable. An array of coordinates may be made only when it is read.

    A `lasting` pattern is used again, so that layouts are worth more care.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        columns: Sequence[torch.Tensor | Callable[[], torch.Tensor]],
        nnz: int,
        device: torch.device,
    ) -> None:
        self.shape, self.nnz, self.device, self._columns = shape, nnz, device, list(columns)
        self.lasting = False
        self._roots: dict[tuple[int, bool], Root] = {}
        self._derived: dict = {}

    @classmethod
    def of(cls, shape: tuple[int, ...], columns: Columns) -> "DevicePattern":
        narrow = [column.to(index_dtype(extent)).contiguous() for column, extent in zip(columns, shape)]
        return cls(shape, narrow, len(columns[0]), columns[0].device)

    @classmethod
    def of_rows(cls, shape: tuple[int, ...], pointers: torch.Tensor, columns: torch.Tensor) -> "DevicePattern":
        def rows() -> torch.Tensor:
            return torch.repeat_interleave(pointers.diff(), output_size=len(columns)).to(index_dtype(shape[0]))

        pattern = cls(shape, [rows, columns], len(columns), columns.device)
        pattern._roots[1, True] = Root.of(pointers)
        return pattern

    def column(self, mode: int) -> torch.Tensor:
        if callable(column := self._columns[mode]):
            column = self._columns[mode] = column()
        return column

    def columns(self) -> list[torch.Tensor]:
        return [self.column(mode) for mode in range(len(self.shape))]

    def coordinates(self) -> torch.Tensor:
        """Of shape (ndim, nnz), in 64 bits. PyTorch copies it only if the caller writes to it."""
        return torch._lazy_clone(self._coordinates)

    @cached_property
    def _coordinates(self) -> torch.Tensor:
        coordinates = torch.empty((len(self.shape), self.nnz), dtype=torch.int64, device=self.device)
        for mode in range(len(self.shape)):
            coordinates[mode].copy_(self.column(mode))
        return coordinates

    def pointers(self) -> torch.Tensor:
        """To the entries of each slice of the first mode."""
        return self.root(1, True).pointers

    def root(self, modes: int, dense: bool) -> Root:
        """A `dense` root has one mode, and a node for each of its coordinates."""
        if (modes, dense) not in self._roots:
            kind, columns = index_dtype(self.nnz), [self.column(mode) for mode in range(modes)]
            if dense:
                root = Root.of(pointers_of(columns[0], self.shape[0], kind))
            else:
                first = run_starts(columns).nonzero()[:, 0] if modes else torch.zeros(1, device=self.device)
                pointers = torch.cat([first.to(kind), torch.full((1,), self.nnz, dtype=kind, device=self.device)])
                root = Root.of(pointers, [column[first] for column in columns])
            self._roots[modes, dense] = root
        return self._roots[modes, dense]

    def panels(self, least_fill: float) -> Panels | None:
        """Of a matrix."""
        if ("panels", least_fill) not in self._derived:
            found = find_panels(self.root(1, True).fibres, self.column(0), self.column(1), self.shape[1], least_fill)
            self._derived["panels", least_fill] = found
        return self._derived["panels", least_fill]

    def bands(self, capacity: int) -> Fibres | None:
        """Of a matrix."""
        if ("bands", capacity) not in self._derived:
            rows, columns = self.columns()
            self._derived["bands", capacity] = in_bands(rows, columns, self.shape[1], capacity, index_dtype(self.nnz))
        return self._derived["bands", capacity]

    def transposed(self, order: Indices) -> tuple["DevicePattern", torch.Tensor]:
        """With its modes in `order`, and where each of its entries lies in this one."""
        if order not in self._derived:
            shape, columns = tuple(self.shape[mode] for mode in order), [self.column(mode) for mode in order]
            keyed = next(n for n in range(len(order)) if list(order[n:]) == sorted(order[n:]))
            source = lexical_order(columns[:keyed], shape[:keyed])
            pattern = self._like(DevicePattern.of(shape, [column[source] for column in columns]))
            self._derived[order] = pattern, source.to(index_dtype(self.nnz))
        return self._derived[order]

    def prefix(self, modes: int, tail: tuple[int, ...]) -> "DevicePattern":
        """The first `modes` modes, followed by dense modes of extents `tail`."""
        if modes == len(self.shape) and not tail:
            return self
        if (modes, tail) not in self._derived:
            nodes = self.columns() if modes == len(self.shape) else self.root(modes, False).columns
            block, device = (len(nodes[0]), *tail), self.device

            def spread(axis: int, column: Any) -> Callable[[], torch.Tensor]:
                own = torch.arange(block[axis], dtype=index_dtype(block[axis]), device=device) if axis else column
                return lambda: own.view(-1, *[1] * (len(tail) - axis)).expand(block).contiguous().view(-1)

            columns = [*(spread(0, column) for column in nodes), *(spread(n + 1, None) for n in range(len(tail)))]
            made = DevicePattern((*self.shape[:modes], *tail), columns, math.prod(block), device)
            self._derived[modes, tail] = self._like(made)
        return self._derived[modes, tail]

    def _like(self, other: "DevicePattern") -> "DevicePattern":
        other.lasting = self.lasting
        return other


class DeviceStored:
    """`values` in the order of `pattern`. Immutable."""

    def __init__(self, pattern: DevicePattern, values: torch.Tensor) -> None:
        self.pattern, self.values, self.shape, self.nnz = pattern, values, pattern.shape, pattern.nnz
        self.dtype = NUMPY_TYPES[values.dtype]

    @cached_property
    def _layouts(self) -> dict[Indices, "DeviceStored"]:
        return {tuple(range(len(self.shape))): None}  # type: ignore[dict-item]

    def transposed(self, order: Indices) -> "DeviceStored":
        if order not in self._layouts:
            pattern, source = self.pattern.transposed(order)
            self._layouts[order] = DeviceStored(pattern, gathered(self.values, source))
        return self._layouts[order] or self

    def to_dense(self) -> torch.Tensor:
        dense = torch.zeros(self.shape, dtype=self.values.dtype, device=self.values.device)
        signed(dense)[tuple(self.pattern.columns())] = signed(self.values)
        return dense

    def to_host(self) -> Stored:
        columns = [column.cpu().numpy() for column in self.pattern.columns()]
        return Stored(Pattern.from_sorted(columns, self.shape, self.nnz), self.values.cpu().numpy().copy())


def from_host(tensor: Stored, device: torch.device) -> DeviceStored:
    columns = [upload(column, device) for column in tensor.pattern.columns()]
    return DeviceStored(DevicePattern.of(tensor.shape, columns), upload(tensor.values, device))


def from_dense(array: torch.Tensor) -> DeviceStored:
    """The entries that are not zero."""
    columns = signed(array).nonzero(as_tuple=True)
    return DeviceStored(DevicePattern.of(tuple(array.shape), columns), gathered(array, columns))


def from_coordinates(
    columns: Columns, values: torch.Tensor, shape: tuple[int, ...], reduce: str = "add"
) -> DeviceStored:
    """Sort entries whose coordinates are in range, and `reduce` duplicates, in the same order at every call."""
    labels, distinct = numbered(columns, shape)
    total = torch.zeros(len(distinct[0]), dtype=values.dtype, device=values.device)
    if len(total) == len(values):
        signed(total)[labels] = signed(values)
    elif reduce == "add":
        signed(total).index_put_((labels,), signed(values), accumulate=True)  # which sorts, and has no atomic update
    else:
        total.scatter_reduce_(0, labels, values, f"a{reduce[:3]}", include_self=False)
    return DeviceStored(DevicePattern.of(shape, distinct), total)


def merge(keep: str, first: DeviceStored, second: DeviceStored) -> tuple[DeviceStored, DeviceStored]:
    """Both tensors on the `union` or the `intersection` of their patterns, or on that of the `first`."""
    if first.pattern is second.pattern:
        return first, second
    labels, distinct = numbered([*map(torch.cat, zip(first.pattern.columns(), second.pattern.columns()))], first.shape)
    sides, spread = labels.split([first.nnz, second.nnz]), []
    for own, tensor in zip(sides, (first, second)):
        spread.append(tensor.values.new_zeros(len(distinct[0])))
        signed(spread[-1])[own] = signed(tensor.values)
    if keep == "first":
        return first, DeviceStored(first.pattern, gathered(spread[1], sides[0]))
    if keep == "intersection":
        both = (torch.bincount(labels) == 2).nonzero()[:, 0]
        distinct, spread = [column[both] for column in distinct], [gathered(values, both) for values in spread]
    pattern = DevicePattern.of(first.shape, distinct)
    return DeviceStored(pattern, spread[0]), DeviceStored(pattern, spread[1])
