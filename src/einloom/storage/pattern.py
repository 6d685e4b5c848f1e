"""Where a sparse tensor's entries are, and the other layouts of the same entries."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from einloom.machine.memory import require_memory
from einloom.storage.keys import run_starts
from einloom.storage.levels import Compressed, Dense, Level, index_type, level_sizes, root_level
from einloom.storage.sorting import lexical_order, picked, pointers_of, repeat, take, transpose

# Coordinates per entry. Up to here a Dense root costs about as much as the entries do, and saves a look-up per row.
DENSE_ROOT_RATIO = 4


class Pattern:
    """Distinct coordinates in lexicographic order, as one level per mode. Immutable.

    Only a Dense root has nodes without entries below them.
    """

    __slots__ = ("_layouts", "arranged", "arrays", "census", "derived", "formats", "levels", "shape", "tours", "usage")

    def __init__(self, shape: tuple[int, ...], levels: tuple[Level, ...]) -> None:
        self.shape = shape
        self.levels = levels
        self.formats = tuple([level.format for level in levels])
        self.arrays = [array for level in levels for array in level.arrays]
        self._layouts: dict = {}
        self.arranged: dict = {}  # see `storage.arranged`
        self.census: dict = {}  # see `storage.census`
        self.derived: dict = {}  # what ranks have worked out for it, once
        self.tours: dict = {}  # see `runtime.touring`
        self.usage: Any = None  # what a back end has learnt and built for the kernels that walk it

    @classmethod
    def from_sorted(cls, columns: Iterable[np.ndarray], shape: tuple[int, ...], nnz: int) -> "Pattern":
        """Compress one array of coordinates per mode, which must be in order and distinct."""
        if len(shape) == 2 and shape[0] <= DENSE_ROOT_RATIO * nnz:
            each = iter(columns)
            rows = Compressed(pointers_of(next(each), shape[0]), next(each).astype(index_type(shape[1])))
            return cls(shape, (Dense(shape[0]), rows))
        built = compress(([column] for column in columns), len(shape), nnz)
        levels = [Compressed(pointers, own.astype(index_type(n))) for (pointers, (own,)), n in zip(built, shape)]
        pattern = cls(shape, tuple(levels))
        return pattern._rerooted() if len(shape) > 1 and shape[0] <= DENSE_ROOT_RATIO * nnz else pattern

    @property
    def sizes(self) -> list[int]:
        return level_sizes(self.levels)

    @property
    def nnz(self) -> int:
        return self.sizes[-1]

    def copy(self) -> "Pattern":
        copied = [level if isinstance(level, Dense) else Compressed(*map(np.copy, level)) for level in self.levels]
        return Pattern(self.shape, tuple(copied))

    def column(self, mode: int) -> np.ndarray:
        """Each entry's coordinate in `mode`. Do not write to it."""
        coordinates = self.levels[mode].compressed(self.sizes[mode]).coordinates
        for level, size in zip(self.levels[mode + 1 :], self.sizes[mode + 2 :]):
            if isinstance(level, Dense):
                coordinates = coordinates.repeat(level.extent)
            else:
                coordinates = repeat(coordinates, level.pointers, size)
        return coordinates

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
            pointers = dense_root(root.coordinates, pointers, self.shape[0])
            root = Dense(self.shape[0])
        return Pattern(self.shape, (root, Compressed(pointers, coordinates), *rest))


def compress(
    columns: Iterable[list[np.ndarray]], depth: int, entries: int, cuts: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Each level's pointers and coordinates, from its modes' coordinates of all entries.

    A node starts where one of its coordinates changes, where its parent starts, and at the entries `cuts`.
    """
    parents = np.zeros(entries, bool)
    for level, own in enumerate(columns):
        if level == depth - 1:
            starts, nodes, coordinates = parents, entries, own
        else:
            new = parents.copy()
            new[cuts if cuts is not None else []] = True
            for column in own:
                new |= run_starts(column)
            starts, nodes, coordinates = (
                picked(parents, new) if level else new,
                int(np.count_nonzero(new)),
                [picked(column, new) for column in own],
            )
            parents = new
        pointers = np.zeros(np.count_nonzero(starts) + 1 if level else 2, index_type(entries))
        pointers[:-1], pointers[-1] = np.flatnonzero(starts) if level else 0, nodes
        yield pointers, coordinates


def dense_root(occupied: np.ndarray, pointers: np.ndarray, extent: int) -> np.ndarray:
    """The second level's pointers for every slice of the root, from those for the `occupied` ones."""
    way_out = "keep it a SparseTensor, with einsum(..., sparse=True)"
    require_memory(extent * pointers.itemsize, f"an array of pointers to {extent:,} rows", way_out)
    counts = np.zeros(extent + 1, pointers.dtype)
    counts[1:][occupied] = np.diff(pointers)
    return np.cumsum(counts, out=counts)
