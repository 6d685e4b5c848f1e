"""A product of two strided tensors as a batch of matrix products, whose sides are any lists of digits.

Entries of the left operand are broadcast where they lie, and the right one is read in vectors, mostly after packing a
box of it. No digit need be next to another in memory, so neither operand nor the result is ever transposed whole.
"""

import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from einloom.machine.host import VectorUnit
from einloom.schedule.boxes import Boxes

LEFT, RIGHT, RESULT = range(3)

# Chosen on an AMD Zen 5.
INNER, ROWS = 512, 1536  # the most in one box
FEW_ROWS, DIRECT_ROWS = 4, 24  # up to which the right operand is read without tiles, and by tiles without packing

# Cycles for one vector.
LOADED, TRANSPOSED, GATHERED = 1.5, 3.5, 7.0  # into the packed box
STORED, SCATTERED = 1.5, 12.0  # into the result
STREAMED, DOT = 2.0, 4.0  # read without tiles; and to add up its lanes
FAR_ROW = 8.0  # a tile's rows of the left operand, where each term of the sum lies in another cache line
TILE_CYCLES = 40.0
CYCLE_SECONDS = 0.3e-9


class Registers(NamedTuple):
    """What a tile of the result may take."""

    lanes: int
    numbers: int  # vectors of them, of which a complex one takes two registers
    masks: bool  # whether loading a part of a vector is one instruction

    @classmethod
    def of(cls, unit: VectorUnit, dtype: np.dtype) -> "Registers":
        parts = 1 + (dtype.kind == "c")
        return cls(unit.width * parts // dtype.itemsize, unit.registers // parts, unit.width > 16 and parts == 1)

    def tile(self, rows: int, vectors: int) -> tuple[int, int]:
        """The height and the width of the fewest equal tiles that cover so many."""
        width = _evenly(vectors, max(self.numbers // 8, 1))
        return _evenly(rows, min((self.numbers - 2) // width - 1, 8)), width


def _evenly(total: int, most: int) -> int:
    return -(-total // -(-total // most))


class Method(Enum):
    PACKED = auto()
    DIRECT = auto()  # tiles, from the right operand where it lies
    ALONG_COLUMNS = auto()  # no tiles, and the right operand is contiguous along the columns
    ALONG_TERMS = auto()
    BOTH_ALONG_TERMS = auto()  # and so is the left one, which then needs no packing


DOTS = Method.ALONG_TERMS, Method.BOTH_ALONG_TERMS


class Sides(NamedTuple):
    """Each lists its digits from the fastest."""

    cycles: float  # for the largest box
    method: Method
    swapped: bool  # the second operand is the left one
    padded: bool  # a vector ends where the first digit of the columns does
    batch: list[int]
    rows: list[int]
    columns: list[int]
    inner: list[int]


def choose_sides(boxes: Boxes, registers: Registers) -> Sides:
    """Of merged boxes."""
    extents, strides = boxes.largest()
    always = ((boxes.strides == 1) | (boxes.extents == 1)[:, :, None]).all(axis=0).tolist()
    # A stride counts as 1 only if it is that in every box.
    strides = [[step + (step == 1 and not unit) for step, unit in zip(*own)] for own in zip(strides, always)]
    longest = boxes.extents.max(axis=0).tolist()
    options = (_Options(extents, longest, strides, swapped, registers) for swapped in (False, True))
    return min((sides for own in options for sides in own), key=lambda sides: sides.cycles)


class _Options:
    def __init__(
        self, extents: list[int], longest: list[int], strides: list[list[int]], swapped: bool, registers: Registers
    ) -> None:
        self.extents, self.longest, self.swapped, self.registers = extents, longest, swapped, registers
        self.strides = [(own[swapped], own[not swapped], own[RESULT]) for own in strides]

    def size(self, digits: Sequence[int]) -> int:
        return math.prod(self.extents[digit] for digit in digits)

    def ordered(self, digits: list[int], lead: int, other: int) -> list[int]:
        """As in `lead`, but with the fastest digit of the `other` tensor early. The last digit stands in for none."""
        own = sorted(digits, key=lambda digit: (self.extents[digit] == 1, abs(self.strides[digit][lead])))
        return own[:1] + sorted(own[1:], key=lambda digit: self.strides[digit][other] != 1) or [len(self.extents) - 1]

    def run(self, digits: Sequence[int], tensor: int) -> int:
        """Entries that follow each other in memory."""
        length = 1
        for digit in digits:
            if self.strides[digit][tensor] != length:
                break
            length *= self.extents[digit]
        return length

    def __iter__(self) -> Iterator[Sides]:
        strides, size, ordered, digits = self.strides, self.size, self.ordered, range(len(self.extents) - 1)
        inner = [d for d in digits if not strides[d][RESULT]]
        rows = [d for d in digits if strides[d][RESULT] and not strides[d][RIGHT]]
        columns = [d for d in digits if d not in inner + rows and not strides[d][LEFT]]
        batch = ordered([d for d in digits if d not in inner + rows + columns], RESULT, RIGHT)
        along = [any(strides[d][tensor] == 1 for d in inner) for tensor in (LEFT, RIGHT)]
        follows_right = along[RIGHT] or (size(columns) > size(rows) * (1 + along[LEFT] * FEW_ROWS**4))
        inner = ordered(inner, *((RIGHT, LEFT) if follows_right else (LEFT, RIGHT)))
        rows = ordered(rows, *((LEFT, RESULT) if size(inner) > size(columns) else (RESULT, LEFT)))
        for own in dict.fromkeys(tuple(ordered(columns, *order)) for order in ((RESULT, RIGHT), (RIGHT, RESULT))):
            first = self.extents[own[0]]
            for padded in (True, False)[: 1 + bool(first % self.registers.lanes and size(own) > first)]:
                sides = Sides(0.0, Method.PACKED, self.swapped, padded, batch, rows, list(own), inner)
                for method, cycles in self._methods(sides):
                    yield sides._replace(
                        cycles=cycles * size(batch), method=method, padded=padded and method not in DOTS
                    )

    def _methods(self, sides: Sides) -> Iterator[tuple[Method, float]]:
        (lanes, numbers, masks), first = self.registers, self.extents[sides.columns[0]]
        m, n, k = map(self.size, (sides.rows, sides.columns, sides.inner))
        vectors = n // first * -(-first // lanes) if sides.padded else -(-n // lanes)

        def whole(tensor: int) -> float:
            """The share of the vectors that are contiguous in it."""
            length = self.run(sides.columns, tensor)
            return 1.0 if length >= (first if sides.padded else n) else max(1 - (lanes - 1) / length, 0)

        terms = self.extents[sides.inner[0]] if self.strides[sides.inner[0]][RIGHT] == 1 else 1
        stretch = -(-terms // lanes) * lanes / terms
        writing = vectors * m * (STORED * whole(RESULT) + SCATTERED * lanes / 8 * (1 - whole(RESULT)))
        height, width = self.registers.tile(m, vectors)
        tiles, passes = -(-m // height) * -(-vectors // width), -(-k // INNER)
        tiled = tiles * (k * max(height * width, height + width + 2, 8) / 2 + passes * TILE_CYCLES) + passes * writing
        if all(self.strides[digit][LEFT] != 1 for digit in sides.inner):
            tiled += FAR_ROW * m / (height if self.run(sides.rows, LEFT) > 1 else 1) * k * -(-n // 256)
        turned = min(TRANSPOSED * stretch, GATHERED) * lanes / 8
        yield Method.PACKED, tiled + vectors * k * -(-m // ROWS) * (LOADED * whole(RIGHT) + turned * (1 - whole(RIGHT)))

        most = math.prod(self.longest[digit] for digit in sides.rows)
        is_few = most <= min(FEW_ROWS, numbers // 4)
        if sides.padded and self.strides[sides.columns[0]][RIGHT] == 1:
            if is_few:
                yield (
                    Method.ALONG_COLUMNS,
                    vectors * k * max(STREAMED, m / 2) + k * m + 2 * writing + vectors * (k % 8) * DOT,
                )
            if most <= DIRECT_ROWS and masks and (not is_few or k < 8 or vectors <= width):
                yield Method.DIRECT, tiled + vectors * k * LOADED / 2
        if is_few and terms > 1:
            both = self.strides[sides.inner[0]][LEFT] == 1
            yield (
                Method.BOTH_ALONG_TERMS if both else Method.ALONG_TERMS,
                (n + 2 * m) * k * stretch / lanes * max(STREAMED, m / 2) + n * m * DOT + writing,
            )
