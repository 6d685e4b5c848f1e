"""Block-sparse tensors: each mode is cut into tiles, and a block, which is one tile of each mode, is dense or absent.

The values are one flat array. It holds the blocks in lexicographic order of their tiles, each in C order.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from einloom.machine.cache import cached_property
from einloom.storage.keys import linear_keys, run_starts

Bounds = tuple[int, ...]  # where each tile of a mode starts, and then the extent; no tile is empty
Key = Sequence[int | range]  # the coordinates that are kept of each mode; a number also drops its mode

CACHED_OVERLAPS = 4096  # the search for an order asks for the same few again and again


class Blocks:
    """The structure of a tensor. `coords` has a row for each block, with its tile in each mode."""

    def __init__(self, bounds: Sequence[Bounds], coords: np.ndarray) -> None:
        """The rows are sorted and distinct."""
        self.bounds, self.coords = tuple(bounds), np.ascontiguousarray(coords, np.int64)
        self._identity = self.bounds, len(coords), self.coords.tobytes()
        self._hash = hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blocks) and self._identity == other._identity

    def __len__(self) -> int:
        return len(self.coords)

    def __repr__(self) -> str:
        return f"Blocks({self.bounds}, {self.coords.tolist()})"

    def __reduce__(self) -> tuple:
        return Blocks, (self.bounds, self.coords)  # the hash of bytes differs between processes

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(own[-1] for own in self.bounds)

    @cached_property
    def starts(self) -> np.ndarray:
        return _looked_up(self.bounds, self.coords)

    @cached_property
    def extents(self) -> np.ndarray:
        return _looked_up(self.bounds, self.coords + 1) - self.starts

    @cached_property
    def size(self) -> int:
        return round(self.extents.prod(axis=1, dtype=float).sum())

    def boxes(self) -> list[tuple[slice, ...]]:
        """Where each block lies in the whole tensor."""
        stops = self.starts + self.extents
        return [tuple(map(slice, *ends)) for ends in zip(self.starts.tolist(), stops.tolist())]

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """A view of each block."""
        ends = pairwise([0, *np.cumsum(self.extents.prod(axis=1)).tolist()])
        return [values[start:stop].reshape(shape) for (start, stop), shape in zip(ends, self.extents.tolist())]

    def views(self, order: Sequence[int] | None = None) -> "Views":
        """If the modes of each block lie in this `order`, from slowest to fastest."""
        strides, sizes = np.empty_like(self.coords), np.ones(len(self), np.int64)
        for mode in reversed(range(len(self.bounds)) if order is None else order):
            strides[:, mode], sizes = sizes, sizes * self.extents[:, mode]
        return Views(self, np.cumsum(sizes) - sizes, strides)


class Views(NamedTuple):
    """Where the blocks lie in an array, in entries."""

    blocks: Blocks
    offsets: np.ndarray
    strides: np.ndarray

    def sliced(self, key: Key) -> "Views":
        coords, offsets, strides = self.blocks.coords.copy(), self.offsets.copy(), self.strides.copy()
        bounds = []
        for mode, (part, own) in enumerate(zip(key, self.blocks.bounds)):
            span = range(part, part + 1) if isinstance(part, int) else part
            kept = np.arange(span.start, span.stop, span.step)
            tiles = np.searchsorted(own, kept, "right") - 1
            firsts = np.flatnonzero(run_starts(tiles))
            renumbered, skipped = np.full(len(own), -1), np.zeros(len(own), np.int64)
            renumbered[tiles[firsts]] = range(len(firsts))
            skipped[tiles[firsts]] = kept[firsts] - np.take(own, tiles[firsts])
            offsets += skipped[coords[:, mode]] * strides[:, mode]
            coords[:, mode], strides[:, mode] = renumbered[coords[:, mode]], strides[:, mode] * span.step
            bounds.append((*firsts.tolist(), len(kept)))
        modes = [mode for mode, part in enumerate(key) if not isinstance(part, int)]
        rows = np.flatnonzero((coords >= 0).all(axis=1))
        rows = rows[np.argsort(_keys(coords[rows], bounds))]
        blocks = Blocks([bounds[mode] for mode in modes], coords[rows][:, modes])
        return Views(blocks, offsets[rows], strides[rows][:, modes])


def whole(shape: Sequence[int]) -> Blocks:
    """A dense tensor, as one block."""
    return Blocks([(0, extent) if extent else (0,) for extent in shape], np.zeros((int(all(shape)), len(shape)), int))


def dense_views(shape: Sequence[int], strides: Sequence[int]) -> Views:
    blocks = whole(shape)
    return Views(blocks, np.zeros(len(blocks), np.int64), np.tile(np.array(strides, np.int64), (len(blocks), 1)))


def distinct(bounds: Sequence[Bounds], coords: np.ndarray) -> Blocks:
    return Blocks(bounds, coords[np.unique(_keys(coords, bounds), return_index=True)[1]])


@lru_cache(CACHED_OVERLAPS)
def sliced(blocks: Blocks, key: tuple[int | range, ...]) -> Blocks:
    return blocks.views().sliced(key).blocks


Term = tuple[Blocks, tuple[int, ...]]  # with the index of each mode


class Overlaps(NamedTuple):
    """The boxes in which blocks of all the terms meet."""

    boxes: Blocks  # over all indices, each cut wherever any term cuts it; the rows are in no order
    numbers: tuple[np.ndarray, ...]  # for each term, its block in each box

    def over(self, indices: Sequence[int]) -> Blocks:
        return distinct([self.boxes.bounds[index] for index in indices], self.boxes.coords[:, list(indices)])

    def located(self, term: int, views: Views, indices: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Where each box starts in one term's array, and the stride of each index there."""
        rows, columns = self.numbers[term], list(indices)
        strides = np.zeros_like(self.boxes.coords)
        strides[:, columns] = own = views.strides[rows]
        within = self.boxes.starts[:, columns] - views.blocks.starts[rows]
        return views.offsets[rows] + (within * own).sum(axis=1), strides


def common_bounds(terms: Sequence[Term], extents: Sequence[int]) -> tuple[Bounds, ...]:
    cuts = [{0, extent} for extent in extents]
    for blocks, indices in terms:
        for index, own in zip(indices, blocks.bounds):
            cuts[index].update(own)
    return tuple(tuple(sorted(own)) for own in cuts)


def overlaps(terms: Sequence[Term], extents: Sequence[int], bounds: Sequence[Bounds] | None = None) -> Overlaps:
    """An index that no term has takes all its tiles. `bounds` may cut more finely than the terms do."""
    bounds = bounds or common_bounds(terms, extents)
    coords, known = np.zeros((1, len(extents)), np.int64), set[int]()
    numbers: dict[int, np.ndarray] = {}
    # A term that is one whole block rules nothing out, and cut up it could have more blocks than any other.
    waiting = [n for n, (blocks, _) in enumerate(terms) if len(blocks) != 1 or blocks != whole(blocks.shape)]
    while waiting:
        waiting.remove(n := max(waiting, key=lambda n: len(known.intersection(terms[n][1]))))
        blocks, indices = terms[n]
        own, sources = _refined(blocks, [bounds[index] for index in indices])
        shared = [mode for mode, index in enumerate(indices) if index in known]
        columns = [indices[mode] for mode in shared]
        left, right = _matches(coords[:, columns], own[:, shared], [bounds[index] for index in columns])
        coords, numbers = coords[left], {other: rows[left] for other, rows in numbers.items()} | {n: sources[right]}
        coords[:, list(indices)] = own[right]
        known.update(indices)
    for index in sorted(set(range(len(extents))) - known):
        left, tiles = spread(np.full(len(coords), len(bounds[index]) - 1))
        coords, numbers = coords[left], {other: rows[left] for other, rows in numbers.items()}
        coords[:, index] = tiles
    only = np.zeros(len(coords), np.int64)
    return Overlaps(Blocks(bounds, coords), tuple(numbers.get(n, only) for n in range(len(terms))))


@lru_cache(CACHED_OVERLAPS)
def product_structure(terms: tuple[Term, ...], extents: tuple[int, ...], ndim: int) -> tuple[Blocks, int]:
    """The blocks of a product over its first `ndim` indices, and the number of points that it visits."""
    met = overlaps(terms, extents)
    return met.over(range(ndim)), met.boxes.size


@lru_cache(CACHED_OVERLAPS)
def union(terms: tuple[Term, ...], extents: tuple[int, ...]) -> Blocks:
    bounds = common_bounds(terms, extents)
    return distinct(bounds, np.concatenate([overlaps([term], extents, bounds).boxes.coords for term in terms]))


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row as many times as its count says, and which time it is."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def _refined(blocks: Blocks, bounds: Sequence[Bounds]) -> tuple[np.ndarray, np.ndarray]:
    """The same blocks on finer tiles, each with the number of the block that it is part of."""
    coords, sources = blocks.coords, np.arange(len(blocks))
    for mode, (own, finer) in enumerate(zip(blocks.bounds, bounds)):
        if own != finer:
            firsts = np.searchsorted(finer, own)
            rows, parts = spread(np.diff(firsts)[coords[:, mode]])
            coords, sources = coords[rows], sources[rows]
            coords[:, mode] = firsts[coords[:, mode]] + parts
    return coords, sources


def _matches(left: np.ndarray, right: np.ndarray, bounds: Sequence[Bounds]) -> tuple[np.ndarray, np.ndarray]:
    """All pairs of equal rows."""
    wanted, keys = np.split(_keys(np.concatenate([left, right]), bounds), [len(left)])
    order = np.argsort(keys, kind="stable")
    first, last = (np.searchsorted(keys, wanted, side, order) for side in ("left", "right"))  # type: ignore[call-overload]
    rows, steps = spread(last - first)
    return rows, order[first[rows] + steps]


def _keys(coords: np.ndarray, bounds: Sequence[Bounds]) -> np.ndarray:
    return linear_keys(coords.T, list(map(len, bounds)), len(coords))[0]


def _looked_up(bounds: Sequence[Bounds], coords: np.ndarray) -> np.ndarray:
    found = np.empty_like(coords)
    for mode, own in enumerate(bounds):
        found[:, mode] = np.take(own, coords[:, mode])
    return found
