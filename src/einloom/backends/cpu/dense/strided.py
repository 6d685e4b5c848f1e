"""What the kernels that work on boxes share: tables of offsets, and transposes in registers."""

from collections.abc import Sequence

import numpy as np

from einloom.native.arithmetic import Complex, Number, each
from einloom.native.arrays import Array
from einloom.native.builder import Value
from einloom.schedule.boxes import Boxes

TABLE_LANES = 8  # words that are written at once, so a table needs that many to spare


def digit_words(boxes: Boxes, digits: Sequence[int]) -> np.ndarray:
    """For each box: the extent of each digit, followed by its strides."""
    own = boxes.digits(digits)
    return np.concatenate([own.extents[:, :, None], own.strides], axis=2).reshape(len(own.extents), -1)


def fill_offsets(table: Array, digits: Array, count: Value, words: int, tensor: Value | int, first: Value) -> Value:
    """List where each position of `count` digits lies in one tensor, and give the number of them.

    A digit takes so many `words`. The first has `first` positions, of which any past its extent repeat its last.
    """
    code, lanes = table.code, TABLE_LANES
    with code.loop(0, first, lanes) as at:
        table.store(at, (code.vector(range(lanes)) + at).least(digits[0] - 1) * digits[tensor + 1], lanes, lanes)
    length = code.variable(first)
    with code.loop(words, count * words, words) as digit:
        extent, stride, known = digits[digit], digits[digit + tensor + 1], length.get()
        head = table.load(0, lanes, lanes)
        with code.loop(1, extent) as step:
            table.store(step * known, head + step * stride, lanes, lanes)
            with code.loop(lanes, known, lanes) as at:
                table.store(step * known + at, table.load(at, lanes, lanes) + step * stride, lanes, lanes)
        length.set(known * extent)
    return length.get()


def store_packed(array: Array, offset: Value, vector: Number, lanes: int) -> None:
    """A complex vector's real parts lie before its imaginary ones, so that no tile has to part them."""
    for number, part in enumerate(vector if isinstance(vector, Complex) else [vector]):
        array.as_real(offset).store(number * lanes, part, lanes, lanes)


def load_packed(array: Array, offset: Value, lanes: int) -> Number:
    parts = array.reals(offset, lanes, lanes)
    return Complex(*parts) if parts[1:] else parts[0]


def transposed(vectors: Sequence[Number]) -> list[Number]:
    """Of as many vectors as each has lanes."""
    lanes, rows = len(vectors), list(vectors)
    for step in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lane - step + lanes if lane & step else lane for lane in range(lanes)]
        high = [lane + lanes if lane & step else lane + step for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & step):
            pair = rows[row], rows[row + step]
            rows[row], rows[row + step] = (each(lambda a, b: a.shuffle(picks, b), *pair) for picks in (low, high))  # noqa: B023
    return rows
