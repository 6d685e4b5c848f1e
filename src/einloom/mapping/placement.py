"""Where the blocks of a tensor live on a grid of process ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Split:
    """Each rank along the axis holds one run of the coordinates of `mode`."""

    mode: int

    def __str__(self) -> str:
        return f"split on mode {self.mode}"


@dataclass(frozen=True)
class Replicated:
    def __str__(self) -> str:
        return "replicated"


@dataclass(frozen=True)
class Partial:
    """Each rank holds the whole shape, and the tensor is the reduction of them all."""

    reduce: str = "add"

    def __str__(self) -> str:
        return "partial"


Placement = Split | Replicated | Partial
Placements = tuple[Placement, ...]  # one for each axis of the grid
Grid = tuple[int, ...]  # ranks along each axis


def cuts(extent: int, parts: int) -> list[int]:
    """Bounds of `parts` blocks that differ by at most 1, the longest first."""
    short, longer = divmod(extent, parts)
    return [part * short + min(part, longer) for part in range(parts + 1)]


def block(shape: Sequence[int], placements: Placements, grid: Grid, process_rank: int) -> list[range]:
    """The coordinates that `process_rank` holds in each mode."""
    held = [range(extent) for extent in shape]
    for placement, parts, part in zip(placements, grid, np.unravel_index(process_rank, grid)):
        if isinstance(placement, Split):
            bounds = cuts(len(held[placement.mode]), parts)
            held[placement.mode] = held[placement.mode][bounds[part] : bounds[part + 1]]
    return held


def block_shape(shape: Sequence[int], placements: Placements, grid: Grid, process_rank: int) -> tuple[int, ...]:
    return tuple(map(len, block(shape, placements, grid, process_rank)))


def default_placements(shape: Sequence[int], grid: Grid) -> Placements:
    """Split the first mode that gives every rank a share, or else the longest."""
    if not shape:
        return (Replicated(),) * len(grid)
    return tuple(Split(max(range(len(shape)), key=lambda mode: min(shape[mode], parts))) for parts in grid)
