"""Products of strided or block-sparse tensors, box by box. `schedule/sides.py` says how they are seen as matrices."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from einloom.backends.cpu.copies import combiner
from einloom.backends.cpu.dense.strided import TABLE_LANES, digit_words, fill_offsets, transposed
from einloom.backends.cpu.dense.tiles import Strip, tile_function
from einloom.machine.host import CACHE_LINE
from einloom.native.arithmetic import real_type
from einloom.native.arrays import Arguments, Array
from einloom.native.buffers import workspace
from einloom.native.builder import BYTE, WORD, Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Routine
from einloom.schedule.boxes import Boxes, in_jobs
from einloom.schedule.sides import (
    CYCLE_SECONDS,
    INNER,
    LEFT,
    RESULT,
    RIGHT,
    Registers,
    box_lengths,
    choose_sides,
    is_streamed,
)

COPIED_UP_TO = 1 << 15  # entries of a result of which each thread may have its own, and take some of the terms
MOST_FETCHES = 4  # lines for each term of a tile; memory delivers no more in that time
COPIED_TERMS = 4 * INNER  # for each thread at least

Multiply = Callable[[np.ndarray, np.ndarray, np.ndarray], object]


class _Head(NamedTuple):
    """The words of a box. The digits of its batch, rows, columns, terms and cache lines follow."""

    left: Value
    right: Value
    result: Value
    adds: Value
    differs: Value  # from the box before, in its digits
    height: Value
    width: Value
    whole: Value  # the tile function
    narrow: Value  # the one for the last tile of a strip
    low: Value  # and those two for the last strip
    corner: Value


class _Tables(NamedTuple):
    batch_left: Array
    batch_right: Array
    batch_result: Array
    left_rows: Array
    result_rows: Array
    right_columns: Array
    result_columns: Array
    left_terms: Array
    right_terms: Array
    right_lines: Array  # in the order of memory
    right_spans: Array  # for each vector, its lanes that are in use; negative if they are not neighbours
    result_spans: Array


_TABLE_SIDES = (0, 0, 0, 1, 1, 2, 2, 3, 3, 4)
_TABLE_TENSORS = (LEFT, RIGHT, RESULT, LEFT, RESULT, RIGHT, RESULT, LEFT, RIGHT, LEFT)
_SIDES, _DIGIT = 5, 4  # and the words of a digit


def packed_product(boxes: Boxes, dtype: np.dtype, size: int, scale: float, adds: bool, room: int) -> Multiply:
    """A function of two operands and the result, which has `size` entries in one piece of memory.

    It writes, or `adds`, `scale` times the product wherever one of the merged boxes lies. A thread has `room` to pack in.
    """
    registers = Registers.of(host_target().unit, dtype)
    sides, lanes = choose_sides(boxes, registers), registers.lanes
    if sides.swapped:
        boxes = Boxes(boxes.offsets[:, [1, 0, 2]], boxes.extents, boxes.strides[:, :, [1, 0, 2]])
    volumes = boxes.volumes
    cycles = sides.cycles * (1 + 3 * (dtype.kind == "c")) * float(volumes.sum() / volumes.max())
    split = split_work(cycles * CYCLE_SECONDS)
    copied = size <= COPIED_UP_TO and volumes.sum() >= size * split.threads * COPIED_TERMS
    copies, stride = split.threads if copied else 1, size + CACHE_LINE
    streams = is_streamed(boxes, sides, dtype.itemsize)
    boxes, _ = boxes.cut(box_lengths(boxes, sides, registers, dtype.itemsize, split.threads // copies, streams, room))
    if copies > 1:
        before = np.cumsum(boxes.volumes) - boxes.volumes
        boxes.offsets[:, RESULT] += (before * copies / boxes.volumes.sum()).astype(int) * stride
    order, firsts, starts = in_jobs(boxes, boxes.volumes, split.chunks)
    boxes = boxes.rows(order)

    groups = sides.batch, sides.rows, sides.columns, sides.inner
    digits = digit_words(boxes, [digit for group in groups for digit in group])
    count, rows, columns, terms = (boxes.extents[:, group].prod(axis=1) for group in groups)
    run = boxes.extents[:, sides.columns[0]] if sides.padded else columns
    vectors = columns // run * -(-run // lanes)
    lines = _lines(boxes, sides.columns + sides.inner if streams else [], CACHE_LINE // dtype.itemsize)
    largest = boxes.volumes.argmax()
    height, width = registers.tile(int(rows[largest]), int(vectors[largest]))
    turns = terms[largest] * -(-rows[largest] // height) * -(-vectors[largest] // width)
    fetches = min(math.ceil(0.9 * lines.volumes[largest] / turns), MOST_FETCHES) * streams
    shapes, which = np.unique(rows << 32 | vectors, return_inverse=True)
    tiles = np.array([_tiles(dtype, registers, fetches, *divmod(each, 1 << 32)) for each in shapes.tolist()])[which]
    digits = np.hstack([digits, digit_words(lines, range(lines.extents.shape[1]))])
    differs = np.append(True, (digits[1:] != digits[:-1]).any(axis=1))
    table = np.column_stack([boxes.offsets, ~firsts | adds | (copies > 1), differs, tiles, digits])
    table = np.vstack([table, table[-1]])  # the last box has one to fetch, too

    listed = lines.volumes + fetches * terms * -(-vectors // tiles[:, 1])
    lengths = np.array([each.max() for each in (count, rows, vectors * lanes, terms, listed, vectors)], int)
    words = (lengths[[*_TABLE_SIDES, -1, -1]] + max(lanes, TABLE_LANES) + 2 * TABLE_LANES - 1) & -TABLE_LANES
    places = np.append(0, np.cumsum(words))  # of the tables in a thread's scratch space, and then of the packed box
    packed = int((-(-vectors // tiles[:, 1]) * tiles[:, 1] * (terms + lanes)).max()) * lanes * dtype.itemsize
    own = int(places[-1]) * WORD.itemsize + packed + -packed % CACHE_LINE
    counts = [*map(len, groups), lines.extents.shape[1]]
    job = _routine(dtype).job([own, sides.padded, table.shape[1], fetches, *counts], split)
    fixed, spaces = (table, starts, places, np.array([scale], real_type(dtype))), (own * split.threads,)
    add_up = combiner("add", dtype, size, copies - 1 + adds, stride) if copies > 1 else None

    def multiply(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> None:
        left, right, scratch = *((b, a) if sides.swapped else (a, b)), workspace("scratch", spaces, BYTE)
        if add_up is None:
            job(left, right, result, scratch, *fixed)
            return
        apart = workspace("copies", (copies, stride), dtype)
        apart.fill(0)
        job(left, right, apart, scratch, *fixed)
        add_up(result, *((result, apart) if adds else (apart, apart[1:])))

    return multiply


def _lines(boxes: Boxes, digits: list[int], line: int) -> Boxes:
    """A position in each cache line of the right operand's part of each box."""
    own = boxes.digits(digits)
    own = Boxes(own.offsets, own.extents, own.strides[:, :, [RIGHT] * 3]).merged()
    extents, strides = own.largest()
    own = own.digits(sorted(range(len(extents)), key=lambda digit: (extents[digit] == 1, abs(strides[digit][0]))))
    dense = own.strides[:, 0, 0] == 1
    own.extents[dense, 0], own.strides[dense, 0] = (own.extents[dense, 0] + 2 * line - 2) // line, line
    return own


def _tiles(dtype: np.dtype, registers: Registers, fetches: int, rows: int, vectors: int) -> list[int]:
    height, width = registers.tile(rows, vectors)
    heights, widths = (height, rows % height or height), (width, vectors % width or width)
    return [height, width, *(tile_function(dtype, h, w, fetches).address for h in heights for w in widths)]


@cache
def _routine(dtype: np.dtype) -> Routine:
    lanes = Registers.of(host_target().unit, dtype).lanes

    def generate(code: Code, arguments: Arguments, chunk: Value, slot: Value) -> None:
        own, padded, words, fetches = (arguments.word() for _ in range(4))
        counts = Array.on_stack(code, 2 * _SIDES, WORD)  # of each side's digits, and the word at which they start
        start = code.constant(len(_Head._fields))
        for side in range(_SIDES):
            counts[side], counts[_SIDES + side] = (count := arguments.word()), start
            start += count * _DIGIT
        left, right, result = (arguments.array(dtype) for _ in range(3))
        scratch = Array.at(arguments.data() + slot * own, WORD)
        table, starts, places = (arguments.array(WORD) for _ in range(3))
        scale, tables = arguments.data(), _Tables(*(scratch.from_(places[n]) for n in range(len(_Tables._fields))))
        packed = Array.at(scratch.from_(places[len(tables)]).location(), dtype)
        lengths, vectors = Array.on_stack(code, _SIDES, WORD), code.variable(0)
        with code.loop(starts[chunk], starts[chunk + 1]) as number:
            box = table.from_(number * words)
            head = _Head(*(box[word] for word in range(len(_Head._fields))))
            with code.if_(head.differs.differs(0) | number.equals(starts[chunk])):
                vectors.set(_fill_tables(scratch, places, tables, box, counts, lengths, padded.differs(0), lanes))
            terms, rows = lengths[3], lengths[1]
            tile_pitch = (terms + lanes) * head.width * lanes
            whole = vectors.get() // head.width
            with code.loop(0, lengths[0]) as item:
                source = right.from_(head.right + tables.batch_right[item])
                _pack(
                    source,
                    packed,
                    tables,
                    box.from_(counts[_SIDES + 3]),
                    terms,
                    vectors.get(),
                    head.width,
                    tile_pitch,
                    lanes,
                )
                following = head.right + tables.batch_right[item + 1]
                following = code.select(item + 1 < lengths[0], following, box[words + RIGHT])
                own_left, fetched = left.from_(head.left + tables.batch_left[item]), code.variable(0)
                coming = code.select(fetches > 0, right.from_(following).location(), own_left.location())
                with code.loop(0, rows, head.height) as row:
                    is_low = row + head.height > rows

                    def strip(function: Value, first: Value | int, tiles: Value | int) -> None:
                        lines = tables.right_lines.from_(fetched.get()).location()
                        later_rows = tables.left_rows.from_((row + head.height).least(rows - 1)).location()
                        fetched.set((fetched.get() + fetches * terms * tiles).least(lengths[4]))
                        arguments = Strip(
                            own_left.location(),
                            tables.left_rows.from_(row).location(),
                            tables.left_terms.location(),
                            terms,
                            coming,
                            code.select(fetches > 0, lines, later_rows),
                            packed.from_(tile_pitch * first).location(),
                            tile_pitch,
                            result.from_(head.result + tables.batch_result[item]).location(),
                            tables.result_rows.from_(row).location(),
                            tables.result_columns.from_(head.width * lanes * first).location(),
                            tables.result_spans.from_(head.width * first).location(),
                            code.value(tiles),
                            head.adds,
                            scale,
                        )
                        code.call_address(function, *arguments)

                    strip(code.select(is_low, head.low, head.whole), 0, whole)
                    with code.if_(whole * head.width < vectors.get()):
                        strip(code.select(is_low, head.corner, head.narrow), whole, 1)

    return Routine(generate)


def _fill_tables(
    scratch: Array, places: Array, tables: _Tables, box: Array, counts: Array, lengths: Array, padded: Value, lanes: int
) -> Value:
    """Also notes the `lengths` of the sides, and gives the number of vectors."""
    code = scratch.code
    sides, tensors = (sum(n << 3 * place for place, n in enumerate(own)) for own in (_TABLE_SIDES, _TABLE_TENSORS))
    with code.loop(0, len(_TABLE_SIDES)) as number:
        side, tensor = (code.constant(each) >> 3 * number & 7 for each in (sides, tensors))
        digits, own = box.from_(counts[_SIDES + side]), scratch.from_(places[number])
        first = code.select(padded & side.equals(2), (digits[0] + lanes - 1) & -lanes, digits[0])
        lengths[side] = length = fill_offsets(own, digits, counts[side], _DIGIT, tensor, first)
        rest = max(lanes, TABLE_LANES)  # so that the lanes of a last vector, and rows that are fetched ahead, exist
        own.store(length, own[length - 1].splat(rest), rest, rest)
    room = places[len(_TABLE_SIDES)] - places[len(_TABLE_SIDES) - 1]
    with code.loop(lengths[4], room - TABLE_LANES + 1, TABLE_LANES) as at:  # tiles that outlast the list fetch nothing
        tables.right_lines.store(at, code.constant(0), TABLE_LANES, TABLE_LANES)
    run = code.select(padded, box[counts[_SIDES + 2]], lengths[2])
    vectors, done = (lengths[2] + lanes - 1) // lanes, code.variable(0)
    with code.loop(0, vectors) as vector:
        active = (run - done.get()).least(lanes)
        done.set(code.select(done.get() + lanes < run, done.get() + lanes, 0))
        for columns, spans in (
            (tables.right_columns, tables.right_spans),
            (tables.result_columns, tables.result_spans),
        ):
            expected = code.vector(range(lanes)).least(active - 1) + columns[vector * lanes]
            spans[vector] = code.select(
                expected.differs(columns.load(vector * lanes, lanes, lanes)).any(), -active, active
            )
    return vectors


def _pack(
    right: Array,
    packed: Array,
    tables: _Tables,
    first_term: Array,
    terms: Value,
    vectors: Value,
    width: Value,
    tile_pitch: Value,
    lanes: int,
) -> None:
    """Each tile's vectors for one term, then those for the next. `first_term` is the fastest digit of the terms."""
    code, offsets, together = right.code, tables.right_terms, min(lanes, 8)

    def each_vector(visit: Callable[[Array, Value, Array, Value], None]) -> None:
        start = code.variable(0)
        with code.loop(0, vectors, width) as first:
            own = (vectors - first).least(width)
            with code.loop(first, first + own) as vector:
                target = packed.from_(start.get() + (vector - first) * lanes)
                visit(tables.right_columns.from_(vector * lanes), tables.right_spans[vector], target, own * lanes)
            start.add(tile_pitch)

    with code.loop(0, terms, together) as term:  # a few rows at a time, each from its start to its end
        rows = [right.from_(offsets[term + step]) for step in range(together)]

        def copy(columns: Array, span: Value, target: Array, step: Value) -> None:
            with code.if_(span > 0):
                column = columns[0]
                for number, row in enumerate(rows):
                    target.store((term + number) * step, row.load(column, lanes, span), lanes, lanes)

        each_vector(copy)

    run, is_run = first_term[0], first_term[1 + RIGHT].equals(1) & (first_term[0] > lanes // 4)

    def turn(columns: Array, span: Value, target: Array, step: Value) -> None:
        with code.if_(span < 0):
            lines = [right.from_(columns[lane]) for lane in range(lanes)]
            with code.if_(is_run), code.loop(0, terms, run) as start, code.loop(0, run, lanes) as at:
                offset = offsets[start] + at
                for number, vector in enumerate(transposed([line.load(offset, lanes, run - at) for line in lines])):
                    target.store((start + at + number) * step, vector, lanes, lanes)
            with code.if_(~is_run), code.loop(0, terms) as term:
                offset, own = offsets[term], target.from_(term * step)
                for lane, line in enumerate(lines):
                    own[lane] = line[offset]

    each_vector(turn)
