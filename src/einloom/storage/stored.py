"""A sparse tensor as the engine holds it: a pattern and its values."""

from collections.abc import MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom.machine.memory import require_memory
from einloom.native import arithmetic
from einloom.native.arrays import Array, as_bits, lane_mask
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import split_work
from einloom.native.routine import FAILED, Chunk, generated
from einloom.storage.arranged import Arranged
from einloom.storage.blocks import Blocks, spread
from einloom.storage.keys import linear_keys, run_starts, stable_order, unravelled
from einloom.storage.levels import Compressed, Dense
from einloom.storage.pattern import Pattern
from einloom.storage.sorting import MOVE_SECONDS, in_rows, picked, take

CHECK_SECONDS = 0.3e-9  # for an entry of a CSR matrix, on an AMD Zen 5


class Stored:
    """`values` in the order of `pattern`. Immutable."""

    __slots__ = ("_arranged", "_layouts", "derived", "pattern", "spread", "values")
    borrowed = False

    def __init__(self, pattern: Pattern, values: np.ndarray) -> None:
        self.pattern = pattern
        self.values = values
        self._layouts: dict[tuple[int, ...], Stored] = {}
        self._arranged: dict[Arranged, np.ndarray] = {}
        self.derived: dict = {}  # see `storage.compaction`
        self.spread: MutableMapping = {}  # the values in the order of each layout in panels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nnz(self) -> int:
        return len(self.values)

    def checked(self) -> "Stored":
        """The same tensor with a pattern that can be trusted."""
        return self

    def transposed(self, order: tuple[int, ...]) -> "Stored":
        if order == tuple(range(len(order))):
            return self
        if order not in self._layouts:
            own = self.checked()
            pattern, source = own.pattern.transposed(order)
            self._layouts[order] = Stored(pattern, take(own.values, source))
        return self._layouts[order]

    def in_layout(self, layout: Arranged) -> np.ndarray:
        """The values in the order of another layout of this pattern. They stay for as long as that does."""
        if not layout.bits:
            return self.values
        if (values := self._arranged.get(layout)) is None:
            kept = list(self.pattern.arranged.values())
            self._arranged = {other: own for other, own in list(self._arranged.items()) if other in kept}
            values = self._arranged[layout] = layout.permuted(self.values, self.pattern)
        return values

    def to_dense(self) -> np.ndarray:
        size = np.prod(self.shape, dtype=object) * self.dtype.itemsize
        require_memory(size, f"a dense array of shape {self.shape}", "keep the tensor sparse")
        own, dense = self.checked(), np.zeros(self.shape, self.dtype)
        if own.nnz:
            upper, fibres = own.pattern.prefix(dense.ndim - 1), own.pattern.sizes[-2]
            leaves = own.pattern.levels[-1].compressed(fibres)
            rows = linear_keys(upper.columns(), upper.shape, fibres)[0]
            _put(split_work(own.nnz * MOVE_SECONDS), rows, self.shape[-1], leaves, as_bits(own.values), as_bits(dense))
        return dense


@generated
def _put(code: Code, chunk: Chunk, rows: Array, width: Value, leaves: Any, values: Array, dense: Array) -> None:
    with code.loop(*chunk.by_work(rows.length, leaves.pointers.index)) as fibre:
        row = dense.from_(rows[fibre] * width)
        with code.loop(leaves.pointers.index(fibre), leaves.pointers.index(fibre + 1)) as entry:
            row[leaves.coordinates.index(entry)] = values[entry]


class Deferred(Stored):
    """One whose entries are sorted only if they are asked for."""

    __slots__ = ()

    def _sorted(self) -> Stored:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        """Called for the slots of `Stored`, which are unset until then."""
        if name not in Stored.__slots__:
            raise AttributeError(name)
        ordered = self._sorted()
        Stored.__init__(self, ordered.pattern, ordered.values)
        return getattr(self, name)


class Listed(Deferred):
    """A view of a caller's coordinates and values, for one call. They may be in any order, repeated or out of range."""

    __slots__ = ("_orders", "_shape", "coordinates", "given", "name")

    def __init__(self, coordinates: list[np.ndarray], given: np.ndarray, shape: tuple[int, ...], name: str) -> None:
        self.coordinates, self.given, self._shape, self.name = coordinates, given, shape, name
        self._orders: dict[tuple[int, ...], Stored] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        return self.given.dtype

    def checked(self) -> Stored:
        return Stored(self.pattern, self.values)

    def transposed(self, order: tuple[int, ...]) -> Stored:
        if order not in self._orders:
            self._orders[order] = self.checked() if list(order) == sorted(order) else self._sorted(order)
        return self._orders[order]

    def _sorted(self, order: Sequence[int] = ()) -> Stored:
        for mode, (column, extent) in enumerate(zip(self.coordinates, self._shape)):
            check_coordinates(column, extent, f"{self.name}, mode {mode}")
        order = order or range(len(self._shape))
        return from_coordinates([self.coordinates[m] for m in order], self.given, tuple(self._shape[m] for m in order))


class Turned(Deferred):
    """`base` with its modes in `order`. Sorting it would expand its dense tail."""

    __slots__ = ("base", "order")

    def __init__(self, base: Stored, order: tuple[int, ...]) -> None:
        self.base, self.order = base, order

    def _sorted(self) -> Stored:
        return self.base.transposed(self.order)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.base.shape[mode] for mode in self.order)

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    @property
    def nnz(self) -> int:
        return self.base.nnz

    def transposed(self, order: tuple[int, ...]) -> Stored:
        return self.base.transposed(tuple(self.order[mode] for mode in order))

    def to_dense(self) -> np.ndarray:
        return np.ascontiguousarray(self.base.to_dense().transpose(self.order))


class Borrowed(Stored):
    """A view of a caller's CSR arrays, for one call. Their lengths are right, but nothing in them can be trusted.

    Kernels check each index as they use it; everything else goes through `checked`.
    """

    __slots__ = ("_checked", "name")
    borrowed = True

    def __init__(self, shape: tuple[int, ...], rows: Compressed, values: np.ndarray, name: str) -> None:
        self.pattern = Pattern(shape, (Dense(shape[0]), rows))
        self.values = values
        self.name = name
        self._layouts = {}
        self._checked: Stored | None = None

    def checked(self) -> Stored:
        if self._checked is None:
            pattern = self.pattern.copy()
            pointers, columns = pattern.arrays
            if _disorder(split_work(len(columns) * CHECK_SECONDS), pointers, columns, self.shape[1]):
                check_pointers(pointers, len(columns), self.name)
                check_coordinates(columns, self.shape[1], self.name)
                self._checked = from_coordinates(pattern.columns(), self.values, self.shape)
            else:
                self._checked = Stored(pattern, self.values)
        return self._checked

    def vouch_for(self, copy: Pattern) -> None:
        """Take note of a copy of the pattern that a kernel has found to be in range and in order."""
        self._checked = Stored(copy, self.values)


@generated
def _disorder(code: Code, chunk: Chunk, pointers: Array, columns: Array, width: Value) -> None:
    """Fails unless the pointers rise from 0 to the number of entries, and each row's columns rise within the width."""
    rows, lanes = pointers.length - 1, 16
    first, last = chunk.by_work(rows, pointers.index)
    start, stop = pointers.index(first), pointers.index(last)
    ends_wrong = pointers[0].differs(0) | pointers.index(rows).differs(columns.length)
    code.return_if(ends_wrong | (start < 0) | (stop > columns.length), FAILED)
    falls = code.variable(0)  # from one column to the next, less those from one row to the next
    with code.loop(first, last) as row:
        begin, end = pointers.index(row), pointers.index(row + 1)
        code.return_if((begin > end) | (end > stop), FAILED)
        with code.if_(begin < end):
            code.return_if((columns[begin] < 0) | (columns.index(end - 1) >= width), FAILED)
            falls.add(-((begin > start) & (columns[begin] <= columns[(begin - 1).greatest(start)])).to(WORD))
    counts = code.variable(code.vector([0] * lanes))
    with code.loop(start + 1, stop, lanes) as entry:
        before, after = (columns.load(entry - back, lanes, stop - entry) for back in (1, 0))
        counts.add(
            arithmetic.apply("less_equal", after, before).to(WORD) & lane_mask(code, lanes, stop - entry).to(WORD)
        )
    code.return_if((arithmetic.across_lanes("add", [counts.get()]).lane(0) + falls.get()).differs(0), FAILED)


class Sorting(NamedTuple):
    """How entries that were given in some order, perhaps with duplicates, make a pattern."""

    pattern: Pattern
    order: np.ndarray | None = None  # unless they were in order and distinct
    first: np.ndarray | None = None  # in that order, which entries differ from the one before, unless all do

    @classmethod
    def of(cls, columns: Sequence[np.ndarray], shape: tuple[int, ...], count: int) -> "Sorting":
        """The coordinates must be in range."""
        keys, bound = linear_keys(columns, shape, count)
        if np.all(keys[1:] > keys[:-1]):
            del keys
            return cls(Pattern.from_sorted(columns, shape, count))
        if len(shape) == 2 and (found := in_rows(columns[0], columns[1], shape)):
            pointers, distinct, order, first = found
            pattern = Pattern(shape, (Dense(shape[0]), Compressed(pointers, distinct)))
            return cls(pattern, order, first if len(distinct) < count else None)
        order = stable_order(keys, bound)
        first = run_starts(take(keys, order))
        del keys
        kept = order if first.all() else picked(order, first)
        pattern = Pattern.from_sorted((take(column, kept) for column in columns), shape, len(kept))
        return cls(pattern, order, None if kept is order else first)

    def stored(self, values: np.ndarray, combine: np.ufunc, owned: bool) -> Stored:
        if self.order is None:
            return Stored(self.pattern, values if owned else values.copy())
        values, first = take(values, self.order), self.first
        if first is None:
            return Stored(self.pattern, values)
        repeated = ~first  # and then with the first entry of each run too, since `reduceat` is slow on runs of one
        repeated[:-1] |= repeated[1:]
        runs, combined = np.flatnonzero(first[repeated]), picked(values, first)
        combined[picked(repeated, first)] = combine.reduceat(values[repeated], runs, dtype=values.dtype)
        return Stored(self.pattern, combined)


def from_coordinates(
    columns: Sequence[np.ndarray],
    values: np.ndarray,
    shape: tuple[int, ...],
    combine: np.ufunc = np.add,
    owned: bool = False,
) -> Stored:
    """Sort entries whose coordinates are in range, and `combine` duplicates. Only `owned` values may be kept."""
    return Sorting.of(columns, shape, len(values)).stored(values, combine, owned)


def no_entries(shape: tuple[int, ...], dtype: np.dtype) -> Stored:
    return Stored(Pattern.from_sorted([np.zeros(0, int)] * len(shape), shape, 0), np.zeros(0, dtype))


def from_dense(array: np.ndarray, stored: np.ndarray | None = None) -> Stored:
    """The entries of `array` that are to be `stored`, or else those that are not zero."""
    places = np.flatnonzero(array != 0 if stored is None else stored)
    return Stored(
        Pattern.from_sorted(unravelled(places, array.shape), array.shape, len(places)), np.take(array, places)
    )


def from_blocks(blocks: Blocks, values: np.ndarray) -> Stored:
    """Every entry of every block."""
    numbers, rest = spread(blocks.extents.prod(axis=1))
    columns = []
    for mode in reversed(range(len(blocks.shape))):
        rest, within = np.divmod(rest, blocks.extents[numbers, mode])
        columns.append(blocks.starts[numbers, mode] + within)
    return from_coordinates(columns[::-1], values, blocks.shape)


def check_coordinates(column: np.ndarray, extent: int, name: str) -> None:
    if column.size and (column.min() < 0 or column.max() >= extent):
        entry = np.flatnonzero((column < 0) | (column >= extent))[0]
        raise ValueError(f"{name}: entry {entry} has index {column[entry]}, out of range for an extent of {extent}")


def check_pointers(pointers: np.ndarray, entries: int, name: str) -> None:
    if pointers[0] != 0 or pointers[-1] > entries:
        raise ValueError(f"{name}: indptr runs from {pointers[0]} to {pointers[-1]}, but there are {entries} entries")
    if (falls := np.flatnonzero(pointers[1:] < pointers[:-1])).size:
        at = falls[0]
        raise ValueError(f"{name}: indptr decreases from {pointers[at]} to {pointers[at + 1]} at position {at + 1}")
