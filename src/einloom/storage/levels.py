"""Levels: the pieces that every sparse layout is made of.

A pattern is a tree with one level per mode. Each node has a *position* in its level and a *coordinate* in its mode. The
children of a node are a *fibre*: a run of consecutive positions in the next level. The root fibre has the single
parent 0, and values are stored by position in the last level. CSR is (Dense, Compressed), a compressed sparse fibre
tensor is Compressed throughout, and Dense levels at the end are a dense tail, which needs no coordinate per value.

A level answers the same few questions here, for NumPy, and in `backends.cpu.levels`, for generated code.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np


def index_type(largest: int) -> np.dtype:
    return np.dtype(np.int32 if largest < 2**31 else np.int64)


class Dense(NamedTuple):
    """Every coordinate occurs under every parent: position = parent * extent + coordinate."""

    extent: int

    @property
    def format(self) -> str:
        return "d"

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return ()

    def size(self, parents: int) -> int:
        return parents * self.extent

    def compressed(self, parents: int) -> "Compressed":
        pointers = np.arange(parents + 1, dtype=index_type(parents * self.extent)) * self.extent
        return Compressed(pointers, np.tile(np.arange(self.extent, dtype=index_type(self.extent)), parents))


class Compressed(NamedTuple):
    """The fibre of parent p is positions pointers[p] to pointers[p + 1], with increasing coordinates."""

    pointers: np.ndarray
    coordinates: np.ndarray

    @property
    def format(self) -> str:
        """The kind of level, then the bytes in a pointer and in a coordinate."""
        return f"c{self.pointers.itemsize}{self.coordinates.itemsize}"

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self

    def size(self, parents: int) -> int:
        return len(self.coordinates)

    def compressed(self, parents: int) -> "Compressed":
        return self


class Joint(NamedTuple):
    """As Compressed, but a node has a coordinate in each of some modes, without sign and in any order."""

    pointers: np.ndarray
    coordinates: list[np.ndarray]

    @property
    def format(self) -> str:
        return "j" + "".join(str(array.itemsize) for array in self.arrays)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.pointers, *self.coordinates

    def size(self, parents: int) -> int:
        return len(self.coordinates[0])


Level = Dense | Compressed  # of a pattern


def level_sizes(levels: Iterable[Level | Joint]) -> list[int]:
    """The number of nodes above the root, which is 1, and in each level."""
    return list(accumulate(levels, lambda parents, level: level.size(parents), initial=1))


def root_level(coordinates: np.ndarray) -> Compressed:
    return Compressed(np.array([0, len(coordinates)], index_type(len(coordinates))), coordinates)
