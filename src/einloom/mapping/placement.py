"""Where the blocks of a tensor live on a grid of process ranks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby, product
from operator import itemgetter, mul
from typing import NamedTuple

import numpy as np

CACHED = 512  # results of each function that a search asks again and again


@dataclass(frozen=True)
class Split:
    """Each rank along the axis holds one run of the coordinates of `mode`. A later axis splits that run further."""

    mode: int

    def __str__(self) -> str:
        return f"split on mode {self.mode}"


@dataclass(frozen=True)
class Replicated:
    def __str__(self) -> str:
        return "replicated"


@dataclass(frozen=True)
class Partial:
    """The ranks along the axis hold the same coordinates, and the tensor is the reduction of them all."""

    reduce: str = "add"

    def __str__(self) -> str:
        return "partial"


Placement = Split | Replicated | Partial
Placements = tuple[Placement, ...]  # one for each axis of the grid
Grid = tuple[int, ...]  # ranks along each axis; neighbouring ranks differ in the last
Box = tuple[range, ...]  # the coordinates in each mode


class Boxes(NamedTuple):
    """For each rank and mode, where its coordinates start and stop."""

    start: np.ndarray
    stop: np.ndarray

    def of(self, process_rank: int) -> Box:
        return tuple(map(range, self.start[process_rank].tolist(), self.stop[process_rank].tolist()))

    def within(self, start: np.ndarray, stop: np.ndarray) -> "Boxes":
        return Boxes(np.maximum(self.start, start), np.minimum(self.stop, stop))

    def contain(self, others: "Boxes") -> bool:
        return bool((self.start <= others.start).all() and (others.stop <= self.stop).all())

    @property
    def volumes(self) -> np.ndarray:
        return np.maximum(self.stop - self.start, 0).prod(axis=1, dtype=float)


class Cuts(NamedTuple):
    """Where each part of a mode starts and stops. The parts need not follow each other in the order of their ranks."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]


class Touch(NamedTuple):
    """The coordinates in `mode` that each rank's entries have, if the sparse input at `position` lies in `layout`."""

    position: int
    layout: "Layout"
    mode: int
    compacts: bool = True  # they are numbered again from 0; else a sparse tensor just lacks its other slices


class Layout(NamedTuple):
    grid: Grid
    placements: Placements
    dealt: bool = False  # a split mode's coordinates go to the ranks in turn, instead of in runs
    cuts: tuple[tuple[int, Cuts], ...] = ()  # by mode, for those that are not cut evenly
    touched: tuple[tuple[int, Touch], ...] = ()  # by mode, for those of which a rank has only some of its run

    @property
    def ranks(self) -> int:
        return math.prod(self.grid)

    @lru_cache(maxsize=CACHED)  # noqa: B019
    def simplified(self) -> "Layout":
        """The same blocks on the fewest axes."""
        axes = [axis for axis in zip(self.placements, self.grid) if axis[1] > 1]
        merged = [(math.prod(parts for _, parts in run), placement) for placement, run in groupby(axes, itemgetter(0))]
        dealt = self.dealt and any(isinstance(placement, Split) for _, placement in merged)
        grid, placements = zip(*merged or [(1, Replicated())])
        return Layout(grid, placements, dealt, self.cuts, self.touched)

    def plain(self) -> "Layout":
        return self._replace(touched=()) if self.touched else self

    def cuts_of(self, mode: int, extent: int) -> Cuts:
        return dict(self.cuts).get(mode) or even_cuts(extent, self.parts(Split(mode)))

    def with_cuts(self, cuts: Mapping[int, Cuts]) -> "Layout":
        every = sorted((dict(self.cuts) | dict(cuts)).items())
        return self._replace(
            cuts=tuple((m, own) for m, own in every if own != even_cuts(max(own.stops), len(own.stops)))
        )

    def relabelled(self, labels: Mapping[int, int], otherwise: Placement) -> "Layout":
        """With new numbers for some modes. An axis that splits another gets the placement `otherwise`."""
        placements = tuple(
            own if not isinstance(own, Split) else Split(labels[own.mode]) if own.mode in labels else otherwise
            for own in self.placements
        )
        cuts, touched = (
            tuple(sorted((labels[mode], own) for mode, own in pairs if mode in labels))
            for pairs in (self.cuts, self.touched)
        )
        return Layout(self.grid, placements, self.dealt, cuts, touched)  # type: ignore[arg-type]

    @lru_cache(maxsize=CACHED)  # noqa: B019
    def projected(self, indices: tuple[int, ...]) -> "Layout":
        """From a node's indices to the modes of a tensor that has some of them."""
        own = self.relabelled({index: mode for mode, index in enumerate(indices)}, Replicated())
        return own._replace(dealt=own.dealt and own.parts(Replicated()) < own.ranks)

    @lru_cache(maxsize=CACHED)  # noqa: B019
    def reduced(self, ndim: int, reduce: str) -> "Layout":
        """From a node's indices to its result, which has the first ones."""
        return self.relabelled({mode: mode for mode in range(ndim)}, Partial(reduce))

    @lru_cache(maxsize=CACHED)  # noqa: B019
    def lifted(self, indices: tuple[int, ...]) -> "Layout":
        """From the modes of a tensor to the `indices` that they have in a node."""
        return self.relabelled(dict(enumerate(indices)), Replicated())

    @lru_cache(maxsize=CACHED)  # noqa: B019
    def owners(self, shape: tuple[int, ...]) -> "Layout":
        """Each block shared out among the ranks that have it, along the touched mode or else the longest."""
        if not shape:
            return replicated(self.ranks)
        mode = self.touched[0][0] if self.touched else int(np.argmax(shape))
        sharing = [not isinstance(own, Split) for own in self.placements]
        layout = Layout(self.grid, tuple(own if isinstance(own, Split) else Split(mode) for own in self.placements))
        parts = layout.position([own == Split(mode) for own in layout.placements])
        start, stop = (side[:, mode] for side in self.boxes(shape))
        ends, count = np.empty((2, parts.max() + 1), np.int64), layout.parts(Split(mode)) // self.parts(Split(mode))
        ends[:, parts] = start + cut(stop - start, self.position(sharing) + np.array([[0], [1]]), count)
        return layout.with_cuts(dict(self.cuts) | {mode: Cuts(*map(tuple, ends.tolist()))})

    def block_numbers(self) -> np.ndarray:
        """Of each rank's block, by its parts of the modes in order."""
        numbers = np.zeros(self.ranks, np.int64)
        for mode in sorted({own.mode for own in self.placements if isinstance(own, Split)}):
            numbers = numbers * self.parts(Split(mode)) + self.position([own == Split(mode) for own in self.placements])
        return numbers

    def on(self, grid: Grid) -> Placements | None:
        """The placements that give the same parts on `grid`, if there are any."""
        if grid == self.grid:
            return self.placements
        simple = self.simplified()
        own, theirs = list(accumulate(simple.grid, mul)), list(accumulate(grid, mul))
        if not set(own) <= set(theirs):
            return None
        return tuple(next(p for p, end in zip(simple.placements, own) if end >= reached) for reached in theirs)

    def parts(self, placement: Placement) -> int:
        return math.prod(parts for parts, other in zip(self.grid, self.placements) if other == placement)

    def position(self, axes: Sequence[bool], process_ranks: np.ndarray | None = None) -> np.ndarray:
        """The number of each rank among those that differ from it on the chosen axes alone."""
        process_ranks = np.arange(self.ranks) if process_ranks is None else process_ranks
        number, later = np.zeros_like(process_ranks), self.ranks
        for chosen, parts in zip(axes, self.grid):
            later //= parts
            number = number * parts + process_ranks // later % parts if chosen else number
        return number

    def boxes(self, shape: Sequence[int], process_ranks: np.ndarray | None = None) -> Boxes:
        bounds = np.empty((2, self.ranks if process_ranks is None else len(process_ranks), len(shape)), np.int64)
        for mode, extent in enumerate(shape):
            part = self.position([placement == Split(mode) for placement in self.placements], process_ranks)
            if cuts := dict(self.cuts).get(mode):
                bounds[:, :, mode] = np.array(cuts)[:, part]
            else:
                bounds[:, :, mode] = cut(extent, np.stack([part, part + 1]), self.parts(Split(mode)))
        return Boxes(*bounds)

    def block(self, shape: Sequence[int], process_rank: int) -> Box:
        """The coordinates that `process_rank` holds in each mode."""
        own = np.array([process_rank])
        if not self.dealt:
            return self.boxes(shape, own).of(0)
        starts = (self.position([each == Split(mode) for each in self.placements], own) for mode in range(len(shape)))
        return tuple(range(int(at[0]), n, self.parts(Split(mode))) for mode, (at, n) in enumerate(zip(starts, shape)))

    def largest_share(self, shape: Sequence[int]) -> float:
        """Of the positions, on any rank."""
        if self.cuts:
            return float(self.boxes(shape).volumes.max()) / max(math.prod(map(float, shape)), 1)
        return math.prod(-(-extent // self.parts(Split(mode))) / max(extent, 1) for mode, extent in enumerate(shape))

    def __str__(self) -> str:
        simple = self.simplified()
        axes = (f"{placement} over {parts}" for parts, placement in zip(simple.grid, simple.placements))
        text = ", ".join(axes) if len(simple.grid) > 1 else str(simple.placements[0])
        modes = " and ".join(str(mode) for mode, _ in self.touched)
        text += f"{',' * (len(simple.grid) > 1)} in turn" * simple.dealt + ", unevenly" * bool(self.cuts)
        return text + f", the touched rows of mode {modes}" * bool(modes)


def cut(extent: int | np.ndarray, part: int | np.ndarray, parts: int) -> np.ndarray:
    """Where block `part` starts: extent * part / parts, rounded up. So block 0 is a longest, and finer cuts nest."""
    short, rest = np.divmod(extent, parts)
    return short * part - (-rest * part // parts)


@lru_cache(maxsize=CACHED)
def even_cuts(extent: int, parts: int) -> Cuts:
    ends = tuple(cut(extent, np.arange(parts + 1), parts).tolist())
    return Cuts(ends[:-1], ends[1:])


def part_at(cuts: Cuts, coordinates: np.ndarray) -> np.ndarray:
    starts, stops = np.array(cuts)
    order = np.lexsort((starts, stops))
    return order[np.searchsorted(stops[order], coordinates, "right")]


def replicated(ranks: int) -> Layout:
    return Layout((ranks,), (Replicated(),))


def split(mode: int, ranks: int) -> Layout:
    return Layout((ranks,), (Split(mode),))


def default_mode(shape: Sequence[int], ranks: int) -> int:
    """The first mode that gives every rank a share, or else the longest."""
    shares = [extent if extent < ranks else ranks for extent in shape]
    return shares.index(max(shares))


def default_layout(shape: Sequence[int], ranks: int) -> Layout:
    return split(default_mode(shape, ranks), ranks) if shape else replicated(ranks)


def runs(shape: Sequence[int], block: Box) -> Iterator[tuple[int, int]]:
    """The offset and the length of each stretch of `block` that is contiguous in an array in C order."""
    last = max((mode for mode, span in enumerate(block) if len(span) < shape[mode]), default=0)
    strides = [math.prod(shape[mode + 1 :]) for mode in range(len(shape))]
    if length := math.prod(map(len, block[last:])):
        for corner in product(*block[:last], *([span.start] for span in block[last:])):
            yield sum(map(mul, corner, strides)), length
