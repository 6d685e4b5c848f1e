"""Where a sparse tensor's entries are, and the other layouts of the same entries."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from einloom.machine.memory import require_memory
from einloom.storage.keys import run_starts
from einloom.storage.levels import Compressed, Dense, Level, index_type, root_level
from einloom.storage.sorting import lexical_order, take, transpose

# Coordinates per entry. Up to here a Dense root costs about as much as the entries do, and saves a look-up per row.
DENSE_ROOT_RATIO = 4


class Pattern:
    """Distinct coordinates in lexicographic order, as one level per mode. Immutable.

    Only a Dense root has nodes without entries below them.
    """

    __slots__ = ("_layouts", "arrays", "formats", "levels", "shape", "usage")

    def __init__(self, shape: tuple[int, ...], levels: tuple[Level, ...]) -> None:
        self.shape = shape
        self.levels = levels
        self.formats = tuple([level.format for level in levels])
        self.arrays = [array for level in levels for array in level.arrays]
        self._layouts: dict = {}
        self.usage: Any = None  # what a back end has learnt and built for the kernels that walk it

    @classmethod
    def from_sorted(cls, columns: Iterable[np.ndarray], shape: tuple[int, ...], nnz: int) -> "Pattern":
        """Compress one array of coordinates per mode, which must be in order and distinct."""
        levels: list[Level] = []
        new = np.zeros(nnz, bool)
        starts = np.zeros(1, np.int64)  # the first entry below each node of the level above
        for mode, column in enumerate(columns):
            if mode == len(shape) - 1:
                pointers, coordinates = np.append(starts, nnz), column
            else:
                parents = new.copy()
                new |= run_starts(column)
                starts = np.flatnonzero(new)
                pointers = np.append(np.flatnonzero(parents[starts]) if mode else 0, len(starts))
                coordinates = column[starts]
            levels.append(Compressed(pointers.astype(index_type(nnz)), coordinates.astype(index_type(shape[mode]))))
        pattern = cls(shape, tuple(levels))
        return pattern._rerooted() if len(shape) > 1 and shape[0] <= DENSE_ROOT_RATIO * nnz else pattern

    @property
    def sizes(self) -> list[int]:
        """The number of nodes above the root, which is 1, and in each level."""
        return list(accumulate(self.levels, lambda parents, level: level.size(parents), initial=1))

    @property
    def nnz(self) -> int:
        return self.sizes[-1]

    def copy(self) -> "Pattern":
        copied = [level if isinstance(level, Dense) else Compressed(*map(np.copy, level)) for level in self.levels]
        return Pattern(self.shape, tuple(copied))

    def column(self, mode: int) -> np.ndarray:
        """Each entry's coordinate in `mode`. Do not write to it."""
        coordinates = self.levels[mode].compressed(self.sizes[mode]).coordinates
        if mode == len(self.shape) - 1:
            return coordinates
        bounds = np.arange(len(coordinates) + 1)
        for level in self.levels[mode + 1 :]:
            bounds = level.first_child(bounds)
        return np.repeat(coordinates, np.diff(bounds))

    def columns(self) -> list[np.ndarray]:
        return [self.column(mode) for mode in range(len(self.shape))]

    def transposed(self, order: tuple[int, ...]) -> tuple["Pattern", np.ndarray]:
        """The pattern with its modes in `order`, and where each of its entries lies in this one. Cached."""
        if order not in self._layouts:
            shape, nnz = tuple(self.shape[mode] for mode in order), self.nnz
            if len(shape) == 2 and max(shape) <= DENSE_ROOT_RATIO * nnz:
                pointers, rows, source = transpose(*self.csr(), shape[0])
                pattern = Pattern(shape, (Dense(shape[0]), Compressed(pointers, rows)))
            else:
                # Modes at the end that are still in increasing order need no sorting, since the sort is stable.
                keyed = next(n for n in range(len(order)) if list(order[n:]) == sorted(order[n:]))
                source = lexical_order([self.column(mode) for mode in order[:keyed]], shape[:keyed], nnz)
                pattern = Pattern.from_sorted((take(self.column(mode), source) for mode in order), shape, nnz)
            self._layouts[order] = pattern, source
        return self._layouts[order]

    def with_root(self, dense: bool) -> "Pattern":
        """The same entries under a Dense root, or under a Compressed one that lists only occupied slices. Cached."""
        if isinstance(self.levels[0], Dense) == dense:
            return self
        if "root" not in self._layouts:
            self._layouts["root"] = self._rerooted()
        return self._layouts["root"]

    def csr(self) -> Compressed:
        """A matrix's row pointers and columns."""
        return self.with_root(True).levels[1].compressed(self.shape[0])

    def prefix(self, depth: int, tail: Sequence[int] = ()) -> "Pattern":
        """The first `depth` modes, followed by dense modes of extents `tail`."""
        if depth == len(self.shape) and not tail:
            return self
        return Pattern((*self.shape[:depth], *tail), (*self.levels[:depth], *map(Dense, tail)))

    def _rerooted(self) -> "Pattern":
        root, second, *rest = self.levels
        pointers, coordinates = second.compressed(root.size(1))
        if isinstance(root, Dense):
            occupied = np.flatnonzero(np.diff(pointers))
            root = root_level(occupied.astype(index_type(root.extent)))
            pointers = np.append(pointers[occupied], pointers[-1:])
        else:
            what = f"an array of row pointers for the shape {self.shape}"
            require_memory(
                self.shape[0] * pointers.itemsize, what, "keep it a SparseTensor, with einsum(..., sparse=True)"
            )
            counts = np.zeros(self.shape[0] + 1, pointers.dtype)
            counts[1:][root.coordinates] = np.diff(pointers)
            root, pointers = Dense(self.shape[0]), np.cumsum(counts, out=counts)
        return Pattern(self.shape, (root, Compressed(pointers, coordinates), *rest))
