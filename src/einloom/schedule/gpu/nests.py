"""A formula in tiles, as the GPU back end prints it. A program of the grid computes one tile of the target."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from einloom.schedule.expressions import COORDINATE, DENSE, POSITION, Access, Apply, Expr, Fold, Index

NODE, ENTRY = Index(POSITION, 0), Index(POSITION, 1)
LEAF = Index(COORDINATE, 1)
PART = Index(DENSE, -1)  # numbers the parts of a dense sum that several programs share
PANEL_ROWS = 16  # as in the tensor cores' products


class Axis(NamedTuple):
    """Indices that count as one, the last fastest, and how many of its values a tile has."""

    indices: tuple[Index, ...]
    tile: int


class Stride(NamedTuple):
    """How a program goes through the entries below some nodes of the root.

    It takes `segments` runs of entries side by side, and from each `entries` times `repeats` in one turn of its loop.
    No run is longer than `longest`: a node with more entries is cut into pieces. In a panel, that is how many
    columns one dense product takes.
    """

    segments: int
    entries: int
    repeats: int
    longest: int


class Tiles(NamedTuple):
    grid: tuple[Axis, ...]  # the target's, from the slowest
    folds: Mapping[Index, int]
    stride: Stride | None  # for a walk of two levels
    warps: int
    vector: int = 0  # values of a row that neighbouring threads share, if its tile is longer than that


@dataclass(frozen=True, eq=False)
class TiledNest:
    """`target = value`. A walk has one level, which lists the entries, or two: nodes, and the entries below them."""

    target: Access
    value: Expr
    types: tuple[np.dtype, ...]  # of each buffer, as it is stored
    extents: Mapping[Index, int]  # estimates, for those that count entries
    levels: int
    tiles: Tiles
    counted: Index | None = None  # the index whose extent is the number of entries
    dense_root: bool = False  # a node's position is its coordinate
    spills: tuple[tuple[Fold, Access], ...] = ()  # where a piece leaves each of its sums
    split: Index | None = None  # the summed index that is cut into parts
    least_fill: float = (
        0.0  # above 0 if its segments are the rows of a panel, of whose places that share must be filled
    )

    def volume(self, indices: tuple[Index, ...]) -> int:
        return math.prod(self.extents[index] for index in indices)


def walked_sums(value: Expr) -> Iterator[Fold]:
    yield from dict.fromkeys(part for part in value.parts() if isinstance(part, Fold) and part.index.sparse)


def matrix_factors(fold: Fold) -> tuple[Expr, Access] | None:
    """If it adds up a number for each entry times the row of that entry's column: those two."""
    if fold.reduce == "add" and isinstance(body := fold.body, Apply) and body.function == "multiply":
        number, row = body.arguments
        is_plain = not number.dense and not any(isinstance(part, Fold) for part in number.parts())
        if is_plain and isinstance(row, Access) and len(row.dense) == 1 and row.indices == (LEAF, *row.dense):
            return number, row
    return None


def is_half(expr: Expr, types: tuple[np.dtype, ...]) -> bool:
    return isinstance(expr, Access) and types[expr.buffer] == np.float16
