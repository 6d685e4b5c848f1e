"""A sparse tensor of any order as the rows of a matrix, which is all that SpGEMM and the merge know of."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from einloom.native.arrays import Array, Data
from einloom.native.builder import WORD, Code, Value
from einloom.storage.keys import linear_keys, relabel, unravelled
from einloom.storage.levels import index_type
from einloom.storage.sorting import take

ALWAYS_DIRECT = 1 << 16  # an extent up to this is used as it is, however few entries there are
DIRECT_RATIO = 10  # and up to this many coordinates for each entry: passing over one takes a tenth of relabelling it


class Rows(NamedTuple, Generic[Data]):
    pointers: Data
    columns: Data
    values: Data

    def row(self, number: Value) -> tuple[Value, Value]:
        assert isinstance(self.pointers, Array)
        return self.pointers.index(number), self.pointers.index(number + 1)


class Numbering(NamedTuple):
    """Tuples of coordinates as numbers below `size`, in the same order."""

    labels: np.ndarray
    size: int
    coordinates: Callable[[np.ndarray], list[np.ndarray]]  # of some numbers


def is_direct(extents: Sequence[int], entries: int) -> bool:
    """Whether these modes are so short that an array over all their tuples costs little."""
    return math.prod(extents) <= max(ALWAYS_DIRECT, DIRECT_RATIO * entries)


def numbered(columns: Sequence[np.ndarray], extents: Sequence[int], entries: int) -> Numbering:
    if is_direct(extents, entries):
        keys, size = (columns[0], extents[0]) if len(columns) == 1 else linear_keys(columns, extents, entries)
        return Numbering(keys, size, partial(unravelled, extents=extents))
    labels, size = relabel(*linear_keys(columns, extents, entries))
    example = np.empty(size, np.int64)
    example[labels] = np.arange(entries)
    return Numbering(
        labels.astype(index_type(size)), size, lambda own: [take(take(column, example), own) for column in columns]
    )


def merge_sorted(
    code: Code,
    keep: str,
    columns: Sequence[Array],
    ranges: Sequence[tuple[Value, Value]],
    put: Callable[[Value, Sequence[Any], Sequence[Value]], None],
) -> None:
    """Call `put(column, whether each side has it, each side's position)` for the columns of two sorted ranges.

    `keep` is `union`, `intersection` or `first`. A position may be read unless its side is known to lack the column.
    """
    cursors, stops = [code.variable(start) for start, _ in ranges], [stop for _, stop in ranges]
    with code.while_(lambda: (cursors[0].get() < stops[0]) & (cursors[1].get() < stops[1])):
        i, j = (own.index(cursor.get()) for own, cursor in zip(columns, cursors))
        present = i <= j, j <= i
        with code.if_({"union": i.equals(i), "intersection": i.equals(j), "first": present[0]}[keep]):
            put(i.least(j), present, [cursor.get() for cursor in cursors])
        for cursor, step in zip(cursors, present):
            cursor.add(step.to(WORD))
    for side in range({"union": 2, "intersection": 0, "first": 1}[keep]):
        with code.loop(cursors[side].get(), stops[side]) as position:
            put(columns[side].index(position), (side == 0, side == 1), (position, position))
