"""A sparse tensor of any order as the rows of a matrix, which is all that SpGEMM and the merge know of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einloom.backends.cpu.arrays import Arguments, Array
from einloom.backends.cpu.builder import Value
from einloom.backends.cpu.chunks import Split, split_work
from einloom.storage.keys import linear_keys, relabel
from einloom.storage.levels import index_type
from einloom.storage.pattern import DENSE_ROOT_RATIO

ALWAYS_DIRECT = 1 << 16  # an extent up to this is used as it is, however few entries there are


class Rows(NamedTuple):
    pointers: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @property
    def types(self) -> tuple[np.dtype, ...]:
        return tuple(array.dtype for array in self)


class EmittedRows(NamedTuple):
    """`Rows` in generated code."""

    pointers: Array
    columns: Array
    values: Array

    @classmethod
    def read(cls, arguments: Arguments, types: Sequence[np.dtype]) -> "EmittedRows":
        return cls(*map(arguments.array, types))

    def row(self, number: Value) -> tuple[Value, Value]:
        return self.pointers.index(number), self.pointers.index(number + 1)


class Numbering(NamedTuple):
    """Tuples of coordinates as numbers below `size`, in the same order."""

    labels: np.ndarray
    size: int
    tuples: list[np.ndarray] | None  # each number's coordinates; None if it is its own single coordinate

    def coordinates(self, labels: np.ndarray) -> list[np.ndarray]:
        return [labels] if self.tuples is None else [column[labels] for column in self.tuples]


def is_direct(extents: Sequence[int], entries: int) -> bool:
    """Whether these modes are a single one so short that an array over all of it costs little."""
    return len(extents) == 1 and extents[0] <= max(ALWAYS_DIRECT, DENSE_ROOT_RATIO * entries)


def numbered(columns: Sequence[np.ndarray], extents: Sequence[int], entries: int) -> Numbering:
    if is_direct(extents, entries):
        return Numbering(columns[0], extents[0], None)
    labels, size = relabel(*linear_keys(columns, extents, entries))
    example = np.empty(size, np.int64)
    example[labels] = np.arange(entries)
    return Numbering(labels.astype(index_type(size)), size, [column[example] for column in columns])


def pointers_of(labels: np.ndarray, rows: int) -> np.ndarray:
    """Row pointers for entries whose row `labels` are in order."""
    return np.concatenate([[0], np.cumsum(np.bincount(labels, minlength=rows))])


def balanced(work_before: np.ndarray, seconds_each: float) -> tuple[Split, np.ndarray]:
    """Chunks of rows with equal work, given the work before each row and after the last."""
    split = split_work(float(work_before[-1]) * seconds_each)
    bounds = np.searchsorted(work_before, np.arange(split.chunks + 1) * (int(work_before[-1]) // split.chunks))
    bounds[-1] = len(work_before) - 1
    return split, bounds.astype(np.int64)
