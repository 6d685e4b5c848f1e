"""A sparse tensor as the engine holds it: a pattern and its values."""

from collections.abc import Sequence

import numpy as np

from einloom.machine.memory import require_memory
from einloom.storage.keys import linear_keys, run_starts, stable_order
from einloom.storage.levels import Compressed, Dense
from einloom.storage.pattern import Pattern


class Stored:
    """`values` in the order of `pattern`. Immutable."""

    __slots__ = ("_layouts", "pattern", "values")
    borrowed = False

    def __init__(self, pattern: Pattern, values: np.ndarray) -> None:
        self.pattern = pattern
        self.values = values
        self._layouts: dict[tuple[int, ...], Stored] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def checked(self) -> "Stored":
        """The same tensor with a pattern that can be trusted."""
        return self

    def transposed(self, order: tuple[int, ...]) -> "Stored":
        if order == tuple(range(len(order))):
            return self
        if order not in self._layouts:
            own = self.checked()
            pattern, source = own.pattern.transposed(order)
            self._layouts[order] = Stored(pattern, own.values[source])
        return self._layouts[order]

    def to_dense(self) -> np.ndarray:
        size = np.prod(self.shape, dtype=object) * self.dtype.itemsize
        require_memory(size, f"a dense array of shape {self.shape}", "keep the tensor sparse")
        own, dense = self.checked(), np.zeros(self.shape, self.dtype)
        dense[tuple(own.pattern.columns())] = own.values
        return dense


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
            check_pointers(pointers, len(columns), self.name)
            check_coordinates(columns, self.shape[1], self.name)
            increasing = np.ones(len(columns) + 1, bool)
            np.greater(columns[1:], columns[:-1], out=increasing[1:-1])
            increasing[pointers] = True
            if increasing.all():
                self._checked = Stored(pattern, self.values)
            else:
                self._checked = from_coordinates(pattern.columns(), self.values, self.shape)
        return self._checked

    def vouch_for(self, copy: Pattern) -> None:
        """Take note of a copy of the pattern that a kernel has found to be in range and in order."""
        self._checked = Stored(copy, self.values)


def from_coordinates(
    columns: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...], combine: np.ufunc = np.add
) -> Stored:
    """Sort entries whose coordinates are in range, and `combine` duplicates. The result shares no memory with them."""
    keys, bound = linear_keys(columns, shape, len(values))
    if np.all(keys[1:] > keys[:-1]):
        return Stored(Pattern.from_sorted(columns, shape, len(values)), values.copy())
    order = stable_order(keys, bound)
    first = run_starts(keys[order])
    del keys
    values = values[order]
    if not first.all():
        values, order = combine.reduceat(values, np.flatnonzero(first), dtype=values.dtype), order[first]
    return Stored(Pattern.from_sorted((column[order] for column in columns), shape, len(values)), values)


def no_entries(shape: tuple[int, ...], dtype: np.dtype) -> Stored:
    return Stored(Pattern.from_sorted([np.zeros(0, int)] * len(shape), shape, 0), np.zeros(0, dtype))


def from_dense(array: np.ndarray) -> Stored:
    """The entries of `array` that are not zero."""
    columns = np.nonzero(array)
    return Stored(Pattern.from_sorted(columns, array.shape, len(columns[0])), array[columns])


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
