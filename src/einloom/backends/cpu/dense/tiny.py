"""The kernel for batches of tiny matrices. Their extents and strides are part of the code."""

from collections.abc import Callable

import numpy as np

from einloom.backends.cpu.dense.strided import transposed
from einloom.native.arithmetic import Number, each, real_type
from einloom.native.arrays import Array
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Chunk, generated
from einloom.schedule.boxes import Boxes
from einloom.schedule.sides import LEFT, RESULT, RIGHT, Registers
from einloom.schedule.tiny import Digit, tiny_batch

# Chosen on an AMD Zen 5.
UNROLLED_UP_TO = 64  # multiply-adds of vectors in one product
AHEAD_BYTES = 4096  # that each tensor is fetched ahead
BYTE_RATE = 60e9  # for deciding on threads


def tiny_product(boxes: Boxes, dtype: np.dtype, scale: float, adds: bool) -> Callable[..., object] | None:
    """For one merged box: a function of two operands and the result, unless this is no such batch."""
    if dtype.kind != "f" or (tiny := tiny_batch(boxes)) is None:
        return None
    swapped, batch, rows, columns, terms = tiny
    nbytes = batch.extent * sum(map(abs, batch.strides)) * dtype.itemsize
    like, factor = np.empty(0, dtype), np.array([scale], real_type(dtype))
    shape = {"rows": rows, "columns": columns, "terms": terms, "steps": batch.strides, "adds": adds}
    job = _tiny.job(split_work(nbytes / BYTE_RATE), like, like, like, factor, batch.extent, **shape)
    return lambda a, b, result: job(b, a, result, factor) if swapped else job(a, b, result, factor)


@generated
def _tiny(
    code: Code,
    chunk: Chunk,
    left: Array,
    right: Array,
    result: Array,
    factor: Array,
    count: Value,
    rows: Digit,
    columns: Digit,
    terms: Digit,
    steps: tuple[int, ...],
    adds: bool,
) -> None:
    turns = columns.strides[RIGHT] != 1 and terms.strides[RIGHT] == 1
    longest = max(columns.extent, terms.extent * turns, 2)
    lanes = min(Registers.of(host_target().unit, result.dtype).lanes, 1 << (longest - 1).bit_length())
    pieces = [(at, min(lanes, columns.extent - at)) for at in range(0, columns.extent, lanes)]
    scale = factor[0]

    def vectors_of(matrix: Array, at: int, active: int) -> list[Number]:
        """For each term."""
        pitch, step = terms.strides[RIGHT], columns.strides[RIGHT]
        if not turns:
            offsets = (term * pitch + at * step for term in range(terms.extent))
            return [matrix.load(offset, lanes, active, None if step == 1 else step) for offset in offsets]
        found: list[Number] = []
        for first in range(0, terms.extent, lanes):
            lines = [matrix.load((at + n) * step + first, lanes, terms.extent - first) for n in range(active)]
            found += transposed(lines + lines[-1:] * (lanes - active))
        return found[: terms.extent]

    def multiply_row(line: Array, held: list[list[Number]], target: Array) -> None:
        weights = [line[term * terms.strides[LEFT]] for term in range(terms.extent)]
        for (at, active), vectors in zip(pieces, held):
            total = weights[0] * vectors[0]
            for weight, vector in zip(weights[1:], vectors[1:]):
                total = total.fused_add(weight * vector)
            total = total * scale
            target.store(
                at, each(Value.__add__, total, target.load(at, lanes, active)) if adds else total, lanes, active
            )

    shared = None if steps[RIGHT] else [vectors_of(right, *piece) for piece in pieces]
    with code.loop(*chunk.evenly(count)) as item:
        arrays = [array.from_(item * step) for array, step in zip((left, right, result), steps)]
        for array, step in zip(arrays, steps):
            for at in range(0, step if step * result.dtype.itemsize < AHEAD_BYTES else 0, 64 // result.dtype.itemsize):
                array.prefetch(at + AHEAD_BYTES // result.dtype.itemsize)
        held = shared or [vectors_of(arrays[RIGHT], *piece) for piece in pieces]

        def do(row: Value | int) -> None:
            multiply_row(
                arrays[LEFT].from_(row * rows.strides[LEFT]), held, arrays[RESULT].from_(row * rows.strides[RESULT])
            )

        if rows.extent * terms.extent * len(pieces) <= UNROLLED_UP_TO:
            for row in range(rows.extent):
                do(row)
        else:
            with code.loop(0, rows.extent) as number:
                do(number)
