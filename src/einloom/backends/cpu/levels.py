"""The levels of `storage.levels`, as generated code walks them."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from einloom.native.arrays import Arguments
from einloom.native.builder import UNSIGNED, Code, Value, Variable
from einloom.native.routine import FAILED


class Checks(IntEnum):
    """What a kernel makes sure of as it reads a pattern."""

    NONE = 0
    BOUNDS = 1  # every pointer and coordinate is in range
    CANONICAL = 2  # and each fibre's coordinates increase


class DenseLevel:
    def __init__(self, extent: Value) -> None:
        self.extent = extent

    def first_child(self, parent: Value) -> Value:
        return parent * self.extent

    def fibre(self, parent: Value) -> tuple[Value, Value]:
        self._start = self.first_child(parent)
        return self._start, self._start + self.extent

    def coordinates_at(self, position: Value) -> list[Value]:
        return [position - self._start]


class CompressedLevel:
    """A Compressed or a Joint level, or a caller's list of coordinates. It has an extent for each of its modes."""

    def __init__(
        self, code: Code, arguments: Arguments, format_: str, extents: Sequence[Value], entries: Value, checks: Checks
    ) -> None:
        self.code, self.extents, self.entries, self.checks = code, extents, entries, checks
        self.pointers, sign = arguments.array(np.dtype(f"i{format_[1]}")), "u" if format_[0] == "j" else "i"
        self.coordinates, *self.others = (arguments.array(np.dtype(f"{sign}{size}")) for size in format_[2:])
        self._previous: Variable | None = None

    def first_child(self, parent: Value) -> Value:
        return self.pointers.index(parent)

    def fibre(self, parent: Value) -> tuple[Value, Value]:
        start, stop = self.first_child(parent), self.first_child(parent + 1)
        if self.checks:
            self.code.return_if(_above(stop, self.entries) | _above(start, stop), FAILED)
        if self.checks is Checks.CANONICAL:
            self._previous = self.code.variable(-1)
        return start, stop

    def coordinates_at(self, position: Value) -> list[Value]:
        """Positions must be asked for in order."""
        coordinates = [array.index(position) for array in (self.coordinates, *self.others)]
        for coordinate, extent in zip(coordinates, self.extents) if self.checks else ():
            self.code.return_if(~_above(extent, coordinate), FAILED)
        if self._previous is not None:
            self.code.return_if(coordinates[0] <= self._previous.get(), FAILED)
            self._previous.set(coordinates[0])
        return coordinates


Level = DenseLevel | CompressedLevel


def _above(a: Value, b: Value) -> Value:
    """Compared without sign, so that a negative number is above every extent."""
    return a.to(UNSIGNED) > b.to(UNSIGNED)


def read_levels(
    code: Code,
    arguments: Arguments,
    formats: Sequence[str],
    extents: Sequence[Sequence[Value]],
    entries: Value,
    checks: Checks,
) -> list[Level]:
    """From the arrays of a pattern, as `Pattern.arrays` lists them."""
    levels = [
        DenseLevel(own[0]) if format_ == "d" else CompressedLevel(code, arguments, format_, own, entries, checks)
        for format_, own in zip(formats, extents)
    ]
    if checks and formats[0] == "d":  # a whole CSR matrix, not the pieces of one row
        first, last = levels[1].first_child(code.constant(0)), levels[1].first_child(extents[0][0])
        code.return_if(first.differs(0) | last.differs(entries), FAILED)
    return levels
