"""How far the boxes of a product are cut: for the caches, and so that every thread has work."""

import math

import numpy as np

from einloom.machine.host import host_caches
from einloom.schedule.boxes import Boxes, even_lengths
from einloom.schedule.sides import INNER, ROWS, Method, Registers, Sides

# The most in one box, chosen on an AMD Zen 5.
COLUMNS, BATCH = 2048, 512
BATCH_POINTS = 1 << 21  # multiply-adds in a box of several matrices
PACKED_SHARE = 0.5  # of the L2 cache, for the right operand's box
STREAMED_ROWS = 512  # up to which a box is fetched while the one before it is used
STREAMED_SHARES, NARROW_ROWS = (0.125, 0.25), 48  # of that cache for such a box: up to so many rows, and beyond
LONG = 2048  # entries that a product with very few rows reads in one go
NEIGHBOURS = 16  # entries along a tensor's fastest digit that a box keeps together, even if another digit is faster
TABLES_SHARE = 128  # bytes of room for each row or column, so that their offsets add little to it
LEAN_PARTS, LEAN_BYTES = 64, 16 << 10  # under a memory limit, the room is so small a part of an operand, or this
JOBS_PER_THREAD, LONG_CYCLES = 4, 2e6  # if each thread has that long to work


def scratch_bytes(operand_bytes: int, lean: bool) -> int:
    """The room in which one thread may pack."""
    most = min(max(operand_bytes, LEAN_BYTES), int(PACKED_SHARE * host_caches().second))
    return min(most, max(operand_bytes // LEAN_PARTS, LEAN_BYTES)) if lean else most


def is_streamed(boxes: Boxes, sides: Sides, itemsize: int) -> bool:
    """Whether the right operand comes from afar and serves so few rows that each box should fetch the next."""
    rows = boxes.extents[:, sides.rows].prod(axis=1)
    is_far = (boxes.volumes / rows).sum() * itemsize > host_caches().second
    return bool(sides.method in (Method.PACKED, Method.DIRECT) and rows.max() <= STREAMED_ROWS and is_far)


def box_lengths(
    boxes: Boxes, sides: Sides, registers: Registers, itemsize: int, threads: int, streams: bool, room: int
) -> np.ndarray:
    """For each box and digit. The left operand comes first."""
    extents, strides = boxes.largest()
    lengths = np.ones_like(boxes.extents)

    def limit(digits: list[int], most: int, multiple: int = 1) -> int:
        left = np.full(len(lengths), max(most, 1))
        for digit, following in zip(digits, [*digits[1:], None]):
            is_fastest = has_tiles and following is not None and 1 in strides[following]
            kept = min(extents[following or 0], NEIGHBOURS) if is_fastest else 1
            lengths[:, digit] = even_lengths(boxes.extents[:, digit], left // kept, multiple)
            left, multiple = left // lengths[:, digit], 1
        return int(lengths[:, digits].prod(axis=1).max())

    width, longest = registers.lanes * registers.tile(1, 64)[1], max(room // TABLES_SHARE, 32)
    if has_tiles := sides.method in (Method.PACKED, Method.DIRECT):
        share = STREAMED_SHARES[math.prod(extents[digit] for digit in sides.rows) > NARROW_ROWS]
        entries = min(room, int(share * host_caches().second) if streams else room) // itemsize
        k = limit(sides.inner, min(INNER, max(entries // width, min(entries, 64))), registers.lanes)
        n = limit(sides.columns, min(max(entries // k, width), COLUMNS, longest), width)
    else:
        k, n = (limit(side, min(LONG, longest), registers.lanes) for side in (sides.inner, sides.columns))
    m = limit(sides.rows, min(ROWS, longest), 6)
    count = limit(sides.batch, min(BATCH_POINTS // (m * n * k), BATCH, longest))
    outer, total = sides.batch + sides.rows + sides.columns, boxes.volumes.sum()
    jobs = lengths[:, outer].prod(axis=1, dtype=float) * boxes.extents[:, sides.inner].prod(axis=1)
    is_long = sides.cycles * total / boxes.volumes.max() > threads * LONG_CYCLES
    parts = math.ceil(jobs.max() * threads * (JOBS_PER_THREAD if is_long else 1) / total - 0.1)
    if threads == 1 or parts < 2:
        return lengths
    if count >= parts:
        limit(sides.batch, -(-count // parts))
    elif m > 2 * n:  # each further part of the rows packs the columns again
        limit(sides.rows, -(-m // parts), 6)
    else:
        limit(sides.columns, -(-n // parts), width if n >= 2 * width * parts else registers.lanes)
    return lengths
