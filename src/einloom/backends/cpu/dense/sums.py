"""Weighted sums of strided or block-sparse tensors. A box of the result stays in cache while each is added to it."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from einloom.backends.cpu.dense.strided import TABLE_LANES, digit_words, fill_offsets, transposed
from einloom.native.arithmetic import Number, each, real_type
from einloom.native.arrays import Active, Arguments, Array, vectors_of
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Routine
from einloom.schedule.boxes import Boxes, even_lengths, in_jobs
from einloom.schedule.sides import Registers

SOURCE, NUMBER, RESULT = range(3)

# Chosen on an AMD Zen 5.
BOX_BYTES = 128 << 10
PLANES = 2048  # rows of a box; the offsets of its planes are on the stack
BYTE_RATE = 20e9  # of one term, for deciding on threads

_HEAD, _DIGIT = 4, 4  # words


def weighted_sum(boxes: Boxes, dtype: np.dtype, weights: Sequence[float], adds: bool) -> Callable[..., object]:
    """A function of the result and the operands, which writes or `adds` wherever a box lies."""
    boxes = boxes.merged()
    split = split_work(float(boxes.volumes.sum()) * dtype.itemsize / BYTE_RATE)
    extents, strides = boxes.largest()
    by_result = sorted(range(len(extents)), key=lambda digit: (extents[digit] == 1, abs(strides[digit][RESULT])))
    boxes = boxes.digits([*by_result, *[len(extents) - 1] * 2])  # at least three
    # After the result's fastest digit comes each operand's own.
    is_fastest = (boxes.strides[:, :, SOURCE] == 1) & (boxes.extents > 1)
    second = np.maximum(is_fastest.argmax(axis=1), 1)
    fastest = sorted({0, *is_fastest.argmax(axis=1).tolist()}, key=lambda digit: extents[by_result[digit]])
    most = min(BOX_BYTES // dtype.itemsize, -(-int(boxes.volumes.sum()) // (len(weights) * split.threads)))
    boxes, sources = boxes.cut(_lengths(boxes.extents, fastest, most, Registers.of(host_target().unit, dtype).lanes))
    digits, rows = (
        digit_words(boxes, range(len(by_result) + 2)).reshape(len(sources), -1, _DIGIT),
        np.arange(len(sources)),
    )
    digits[rows, second[sources]], digits[:, 1] = digits[:, 1].copy(), digits[rows, second[sources]]

    order, firsts, starts = in_jobs(boxes, boxes.volumes, split.chunks)
    table = np.column_stack([boxes.offsets[order], ~firsts | adds, digits[order].reshape(len(order), -1)])
    job = _routine(dtype).job([table.shape[1], len(by_result)], split)
    fixed = table, starts, np.array(weights, real_type(dtype))
    return lambda *arrays: job(*fixed, *arrays)


def _lengths(extents: np.ndarray, fastest: list[int], most: int, lanes: int) -> np.ndarray:
    """The digits that are `fastest` in some tensor share a box evenly, from the shortest. The others fill it up."""
    lengths = np.ones_like(extents)
    for place, digit in enumerate([*fastest, *(digit for digit in range(extents.shape[1]) if digit not in fastest)]):
        share = (most / lengths.prod(axis=1)) ** (1 / max(len(fastest) - place, 1))
        room = PLANES // lengths[:, 1:].prod(axis=1) if digit else extents[:, digit]
        even = even_lengths(extents[:, digit], np.minimum(share.astype(int), room), lanes if digit in fastest else 1)
        lengths[:, digit] = np.minimum(even, room)
    return lengths


@cache
def _routine(dtype: np.dtype) -> Routine:
    lanes = Registers.of(host_target().unit, dtype).lanes

    def generate(code: Code, arguments: Arguments, chunk: Value, _: Value) -> None:
        words, outer = arguments.word(), arguments.word()
        table, starts, weights = arguments.array(WORD), arguments.array(WORD), arguments.array(real_type(dtype))
        result = arguments.array(dtype)
        offsets = [Array.on_stack(code, PLANES + TABLE_LANES, WORD) for _ in range(2)]
        with code.loop(starts[chunk], starts[chunk + 1]) as number:
            box = table.from_(number * words)
            source, rest = arguments.later(box[NUMBER], dtype).from_(box[SOURCE]), box.from_(_HEAD + 2 * _DIGIT)
            for own, tensor in zip(offsets, (SOURCE, RESULT)):
                planes = fill_offsets(own, rest, outer, _DIGIT, tensor, rest[0])
            target, weight = result.from_(box[RESULT]), weights[box[NUMBER]]
            digits = [box[_HEAD + word] for word in range(2 * _DIGIT)]
            for adding in (True, False):
                with code.if_(box[_HEAD - 1].equals(int(adding))), code.loop(0, planes) as plane:
                    _plane(
                        source.from_(offsets[0][plane]), target.from_(offsets[1][plane]), weight, digits, adding, lanes
                    )

    return Routine(generate)


def _plane(source: Array, result: Array, weight: Value, digits: list[Value], adds: bool, lanes: int) -> None:
    code, (width, step, _, result_step, height, pitch, _, result_pitch) = source.code, digits

    def weighted(term: Number, before: Callable[[], Number]) -> Number:
        term = each(lambda part: part * weight, term)
        return each(Value.__add__, before(), term) if adds else term

    def put(offset: Value, term: Number, active: Active) -> None:
        result.store(offset, weighted(term, lambda: result.load(offset, lanes, active)), lanes, active)

    contiguous = result_step.equals(1)
    along, repeated = contiguous & step.equals(1), contiguous & step.equals(0)
    has_tiles = result.dtype.itemsize < 16  # a larger entry is a vector already
    across = contiguous & pitch.equals(1) & ~along & ~repeated & has_tiles
    with code.if_(along), code.loop(0, height) as row:
        for at, active in vectors_of(width, lanes):
            put(row * result_pitch + at, source.load(row * pitch + at, lanes, active), active)
    with code.if_(repeated), code.loop(0, height) as row:
        for at, active in vectors_of(width, lanes):
            put(row * result_pitch + at, each(lambda part: part.splat(lanes), source[row * pitch]), active)

    def turn(row: Value, rows: Active, at: Value, columns: Active) -> None:
        lines = [source.load((at + lane).least(width - 1) * step + row, lanes, rows) for lane in range(lanes)]
        with code.escapable() as done:
            for lane, vector in enumerate(transposed(lines)):
                if not isinstance(rows, int):
                    with code.if_(rows <= lane):
                        done()
                put((row + lane) * result_pitch + at, vector, columns)

    with code.if_(across):  # whole tiles apart from the rest, since masked stores are slow without AVX-512
        for row, rows in vectors_of(height, lanes):
            for at, columns in vectors_of(width, lanes):
                turn(row, rows, at, columns)
    with code.if_(~(along | repeated | across)), code.loop(0, height) as row, code.loop(0, width) as at:
        offset = row * result_pitch + at * result_step
        result[offset] = weighted(source[row * pitch + at * step], lambda: result[offset])
