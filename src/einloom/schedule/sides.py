"""A product of two strided tensors as a batch of matrix products, whose sides are any lists of digits.

Entries of the left operand are broadcast where they lie. The right one is packed, a box at a time, into vectors along
the columns. No digit need be next to another in memory, so neither operand nor the result is ever transposed whole.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from einloom.machine.host import VectorUnit, host_caches
from einloom.schedule.boxes import Boxes, even_lengths

LEFT, RIGHT, RESULT = range(3)

# The most in one box. Chosen on an AMD Zen 5, as are the costs.
INNER, ROWS, COLUMNS, BATCH = 320, 1536, 2048, 512
PACKED_SHARE = 0.5  # of the L2 cache, for the right operand's box
STREAMED_ROWS, STREAMED_SHARE = 128, 0.125  # the same, for a box that is fetched while the one before it is used
TABLES_SHARE = 128  # bytes of room for each row or column, so that their offsets add little to it
LEAN_PARTS, LEAN_BYTES = 64, 16 << 10
BATCH_POINTS = 1 << 21  # multiply-adds in a box of several matrices
NEIGHBOURS = 16  # entries along a tensor's fastest digit that a box keeps together, even if another digit is faster
JOBS_PER_THREAD, LONG_CYCLES = 4, 2e6  # if each thread has that long to work

# Cycles for one vector.
LOADED, TRANSPOSED, GATHERED = 1.5, 3.5, 7.0  # into the packed box
STORED, SCATTERED = 1.5, 12.0  # into the result
FAR_ROW = 8.0  # a tile's rows of the left operand, where each term of the sum lies in another cache line
TILE_CYCLES = 40.0
CYCLE_SECONDS = 0.3e-9


class Registers(NamedTuple):
    """What a tile of the result may take."""

    lanes: int
    numbers: int  # vectors of them, of which a complex one takes two registers

    @classmethod
    def of(cls, unit: VectorUnit, dtype: np.dtype) -> "Registers":
        parts = 1 + (dtype.kind == "c")
        return cls(unit.width * parts // dtype.itemsize, unit.registers // parts)

    def tile(self, rows: int, vectors: int) -> tuple[int, int]:
        """The height and the width of the fewest equal tiles that cover so many."""
        width = _evenly(vectors, max(self.numbers // 8, 1))
        return _evenly(rows, min((self.numbers - 2) // width - 1, 8)), width


def _evenly(total: int, most: int) -> int:
    return -(-total // -(-total // most))


class Sides(NamedTuple):
    """Each lists its digits from the fastest."""

    cycles: float  # for the largest box
    swapped: bool  # the second operand is the left one
    padded: bool  # a vector ends where the first digit of the columns does
    batch: list[int]
    rows: list[int]
    columns: list[int]
    inner: list[int]


def choose_sides(boxes: Boxes, registers: Registers) -> Sides:
    return min(_options(*boxes.largest(), registers), key=lambda sides: sides.cycles)


def _options(extents: list[int], given: list[list[int]], registers: Registers) -> Iterator[Sides]:
    lanes, spare = registers.lanes, len(extents) - 1

    def size(digits: list[int]) -> int:
        return math.prod(extents[digit] for digit in digits)

    for swapped in (False, True):
        strides = [(own[swapped], own[not swapped], own[RESULT]) for own in given]

        def ordered(digits: list[int], lead: int, other: int) -> list[int]:
            """As in `lead`, but with the fastest digit of the `other` tensor early."""
            own = sorted(digits, key=lambda d: (extents[d] == 1, abs(strides[d][lead])))  # noqa: B023
            return own[:1] + sorted(own[1:], key=lambda d: strides[d][other] != 1) or [spare]  # noqa: B023

        def run(digits: list[int], tensor: int) -> int:
            """Entries that follow each other in memory."""
            length = 1
            for digit in digits:
                if strides[digit][tensor] != length:  # noqa: B023
                    break
                length *= extents[digit]
            return length

        inner = [d for d in range(spare) if not strides[d][RESULT]]
        rows = [d for d in range(spare) if strides[d][RESULT] and not strides[d][RIGHT]]
        columns = [d for d in range(spare) if d not in inner + rows and not strides[d][LEFT]]
        batch = ordered([d for d in range(spare) if d not in inner + rows + columns], RESULT, RIGHT)
        turning = any(strides[d][RIGHT] == 1 for d in inner)
        follows_right = turning or (size(columns) > size(rows) and all(strides[d][LEFT] != 1 for d in inner))
        inner = ordered(inner, *((RIGHT, LEFT) if follows_right else (LEFT, RIGHT)))
        rows = ordered(rows, *((LEFT, RESULT) if size(inner) > size(columns) else (RESULT, LEFT)))
        m, n, k = size(rows), size(columns), size(inner)
        for own in {tuple(ordered(columns, *order)): None for order in ((RESULT, RIGHT), (RIGHT, RESULT))}:
            first = extents[own[0]]
            for padded in (True, False)[: 1 + bool(first % lanes and n > first)]:
                vectors = n // first * -(-first // lanes) if padded else -(-n // lanes)

                def whole(tensor: int) -> float:
                    """The share of the vectors that are contiguous in it."""
                    length = run(list(own), tensor)  # noqa: B023
                    return 1.0 if length >= (first if padded else n) else max(1 - (lanes - 1) / length, 0)  # noqa: B023

                terms = run(inner, RIGHT)
                turned = min(TRANSPOSED * -(-terms // lanes) * lanes / terms, GATHERED) * lanes / 8
                height, width = registers.tile(m, vectors)
                tiles, passes = -(-m // height) * -(-vectors // width), -(-k // INNER)
                cycles = tiles * (k * max(height * width, height + width + 2, 8) / 2 + passes * TILE_CYCLES)
                cycles += vectors * k * -(-m // ROWS) * (LOADED * whole(RIGHT) + turned * (1 - whole(RIGHT)))
                cycles += vectors * m * passes * (STORED * whole(RESULT) + SCATTERED * lanes / 8 * (1 - whole(RESULT)))
                if all(strides[d][LEFT] != 1 for d in inner):
                    cycles += FAR_ROW * m / (height if run(rows, LEFT) > 1 else 1) * k * -(-n // 256)
                yield Sides(cycles * size(batch), swapped, padded, batch, rows, list(own), inner)


def scratch_bytes(operand_bytes: int, lean: bool) -> int:
    """What one thread may pack of an operand. If the plan is to be `lean`, that is a small part of a small one."""
    most = min(max(operand_bytes, LEAN_BYTES * bool(operand_bytes)), int(PACKED_SHARE * host_caches().second))
    return min(most, max(operand_bytes // LEAN_PARTS, LEAN_BYTES)) if lean else most


def is_streamed(boxes: Boxes, sides: Sides, itemsize: int) -> bool:
    """Whether the right operand comes from afar and serves so few rows that each box should fetch the next."""
    rows, volumes = boxes.extents[:, sides.rows].prod(axis=1), boxes.volumes
    return bool(rows.max() <= STREAMED_ROWS and (volumes / rows).sum() * itemsize > host_caches().second)


def box_lengths(
    boxes: Boxes, sides: Sides, registers: Registers, itemsize: int, threads: int, streams: bool, room: int
) -> np.ndarray:
    """How far to cut each digit, for the caches and so that each of the threads has work. Operands are in order."""
    extents, strides = boxes.largest()
    lengths = np.ones_like(boxes.extents)

    def limit(digits: list[int], most: int, multiple: int = 1) -> int:
        left = np.full(len(lengths), max(most, 1))
        for digit, following in zip(digits, [*digits[1:], None]):
            kept = min(extents[following], NEIGHBOURS) if following is not None and 1 in strides[following] else 1
            lengths[:, digit] = even_lengths(boxes.extents[:, digit], left // kept, multiple)
            left, multiple = left // lengths[:, digit], 1
        return int(lengths[:, digits].prod(axis=1).max())

    width, longest = registers.lanes * registers.tile(1, 64)[1], max(room // TABLES_SHARE, 32)
    entries = min(room, int(STREAMED_SHARE * host_caches().second) if streams else room) // itemsize
    k = limit(sides.inner, min(INNER, max(entries // width, min(entries, 64))), registers.lanes)
    n = limit(sides.columns, min(max(entries // k, width), COLUMNS, longest), width)
    m = limit(sides.rows, min(ROWS, longest), 6)
    count = limit(sides.batch, min(BATCH_POINTS // (m * n * k), BATCH))
    if threads > 1:
        outer = sides.batch + sides.rows + sides.columns
        share = lengths[:, outer].prod(axis=1, dtype=float) * boxes.extents[:, sides.inner].prod(axis=1)
        total = boxes.volumes.sum()
        is_long = sides.cycles * total / boxes.volumes.max() > threads * LONG_CYCLES
        parts = math.ceil(share.max() * threads * (JOBS_PER_THREAD if is_long else 1) / total - 0.1)
        if parts < 2:
            return lengths
        if count >= parts:
            limit(sides.batch, -(-count // parts))
        elif m > 2 * n:  # each further part of the rows packs the columns again
            limit(sides.rows, -(-m // parts), 6)
        else:
            limit(sides.columns, -(-n // parts), width if n >= 2 * width * parts else registers.lanes)
    return lengths
