"""Where the blocks of a tensor live on a grid of process ranks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, product
from operator import itemgetter, mul
from typing import NamedTuple

import numpy as np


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


class Layout(NamedTuple):
    grid: Grid
    placements: Placements
    dealt: bool = False  # a split mode's coordinates go to the ranks in turn, instead of in runs

    @property
    def ranks(self) -> int:
        return math.prod(self.grid)

    def simplified(self) -> "Layout":
        """The same blocks on the fewest axes."""
        axes = [axis for axis in zip(self.placements, self.grid) if axis[1] > 1]
        merged = [(math.prod(parts for _, parts in run), placement) for placement, run in groupby(axes, itemgetter(0))]
        dealt = self.dealt and any(isinstance(placement, Split) for _, placement in merged)
        return Layout(*zip(*merged))._replace(dealt=dealt) if merged else replicated(1)

    def on(self, grid: Grid) -> Placements | None:
        """The placements that give the same blocks on `grid`, if there are any."""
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
        number = np.zeros_like(process_ranks)
        for chosen, parts, part in zip(axes, self.grid, np.unravel_index(process_ranks, self.grid)):
            number = number * parts + part if chosen else number
        return number

    def boxes(self, shape: Sequence[int], process_ranks: np.ndarray | None = None) -> Boxes:
        bounds = np.empty((2, self.ranks if process_ranks is None else len(process_ranks), len(shape)), np.int64)
        for mode, extent in enumerate(shape):
            part = self.position([placement == Split(mode) for placement in self.placements], process_ranks)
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
        """Of the entries, on rank 0."""
        return math.prod(-(-extent // self.parts(Split(mode))) / max(extent, 1) for mode, extent in enumerate(shape))

    def __str__(self) -> str:
        simple = self.simplified()
        if len(simple.grid) == 1:
            return f"{simple.placements[0]}{' in turn' * simple.dealt}"
        axes = zip(simple.grid, simple.placements)
        return ", ".join(f"{placement} over {parts}" for parts, placement in axes) + ", in turn" * simple.dealt


def cut(extent: int | np.ndarray, part: int | np.ndarray, parts: int) -> np.ndarray:
    """Where block `part` starts: extent * part / parts, rounded up. So block 0 is a longest, and finer cuts nest."""
    short, rest = np.divmod(extent, parts)
    return short * part - (-rest * part // parts)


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
