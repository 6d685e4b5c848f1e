"""Products of strided or block-sparse tensors, box by box. `schedule/sides.py` says how they are seen as matrices."""

import math
from collections.abc import Callable

import numpy as np

from einloom.backends.cpu.copies import combiner
from einloom.backends.cpu.dense.packed import packed_body
from einloom.backends.cpu.dense.streamed import LONG_BYTES, along_columns, along_terms
from einloom.backends.cpu.dense.strided import TABLE_LANES, digit_words
from einloom.backends.cpu.dense.tiles import tile_function
from einloom.backends.cpu.dense.walk import TABLE_SIDES, walker
from einloom.machine.host import CACHE_LINE
from einloom.native.arithmetic import real_type
from einloom.native.buffers import workspace
from einloom.native.builder import BYTE, WORD
from einloom.native.chunks import Split, split_work
from einloom.native.compiler import host_target
from einloom.schedule.boxes import Boxes, in_jobs
from einloom.schedule.lengths import box_lengths, is_streamed
from einloom.schedule.sides import CYCLE_SECONDS, DOTS, INNER, RESULT, RIGHT, Method, Registers, Sides, choose_sides

COPIED_UP_TO = 1 << 15  # entries of a result of which each thread may have its own, and take some of the terms
COPIED_TERMS = 4 * INNER  # for each thread at least
MOST_FETCHES = 4  # lines for each term of a tile; memory delivers no more in that time

Multiply = Callable[[np.ndarray, np.ndarray, np.ndarray], object]


def boxed_product(boxes: Boxes, dtype: np.dtype, size: int, scale: float, adds: bool, room: int) -> Multiply:
    """A function of two operands and the result, which has `size` entries in one piece of memory.

    It writes, or `adds`, `scale` times the product wherever one of the merged boxes lies. A thread has `room` bytes.
    """
    registers = Registers.of(host_target().unit, dtype)
    sides, volumes = choose_sides(boxes, registers), boxes.volumes
    if sides.swapped:
        boxes = Boxes(boxes.offsets[:, [1, 0, 2]], boxes.extents, boxes.strides[:, :, [1, 0, 2]])
    cycles = sides.cycles * (1 + 3 * (dtype.kind == "c")) * float(volumes.sum() / volumes.max())
    split = split_work(cycles * CYCLE_SECONDS)
    is_copied = size <= COPIED_UP_TO and volumes.sum() >= size * split.threads * COPIED_TERMS
    copies, stride = split.threads if is_copied else 1, size + CACHE_LINE
    streams = is_streamed(boxes, sides, dtype.itemsize)
    boxes, _ = boxes.cut(box_lengths(boxes, sides, registers, dtype.itemsize, split.threads // copies, streams, room))
    if copies > 1:
        before = np.cumsum(boxes.volumes) - boxes.volumes / 2
        boxes.offsets[:, RESULT] += (before * copies / boxes.volumes.sum()).astype(int) * stride
    order, firsts, starts = in_jobs(boxes, boxes.volumes, split.chunks)
    job, nbytes = _job(boxes.rows(order), ~firsts | adds | (copies > 1), starts, sides, dtype, split, streams)
    factor, space = np.array([scale], real_type(dtype)), (nbytes,)
    add_up = combiner("add", dtype, size, copies - 1 + adds, stride) if copies > 1 else None

    def multiply(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> None:
        left, right = (b, a) if sides.swapped else (a, b)
        if add_up is None:
            job(left, right, result, workspace("scratch", space, BYTE), factor)
            return
        apart = workspace("copies", (copies, stride), dtype)
        apart.fill(0)
        job(left, right, apart, workspace("scratch", space, BYTE), factor)
        add_up(result, *((result, apart) if adds else (apart, apart[1:])))

    return multiply


def _job(
    boxes: Boxes, adds: np.ndarray, starts: np.ndarray, sides: Sides, dtype: np.dtype, split: Split, streams: bool
) -> tuple[Callable[..., object], int]:
    """A function of the three tensors, scratch space and the scale; and the bytes of that space."""
    registers = Registers.of(host_target().unit, dtype)
    groups, lanes = (sides.batch, sides.rows, sides.columns, sides.inner), registers.lanes
    count, rows, columns, terms = (boxes.extents[:, group].prod(axis=1) for group in groups)
    run = boxes.extents[:, sides.columns[0]] if sides.padded else columns
    vectors = columns // run * -(-run // lanes)
    lines = _lines(boxes, sides.columns + sides.inner if streams else [], CACHE_LINE // dtype.itemsize)
    largest = boxes.volumes.argmax()
    height, width = registers.tile(int(rows[largest]), int(vectors[largest]))
    turns = terms[largest] * -(-rows[largest] // height) * -(-vectors[largest] // width)
    fetches = min(math.ceil(0.9 * lines.volumes[largest] / turns), MOST_FETCHES) * streams

    shapes, which = np.unique(rows << 32 | vectors, return_inverse=True)
    line = boxes.extents[:, sides.inner[0]] if sides.method in DOTS else run
    long = bool(line[largest] * dtype.itemsize > LONG_BYTES)
    functions = [_functions(sides.method, dtype, fetches, long, *divmod(shape, 1 << 32)) for shape in shapes.tolist()]
    widths = (words := np.array(functions)[which])[:, 2]
    listed = [digit for group in groups for digit in group]
    digits = np.hstack([digit_words(boxes, listed), digit_words(lines, range(lines.extents.shape[1]))])
    differs = np.append(True, (digits[1:] != digits[:-1]).any(axis=1))
    table = np.column_stack([boxes.offsets, adds, differs, words, digits])
    table = np.vstack([table, table[-1]])  # the last box has one to fetch, too

    fetched = lines.volumes + fetches * terms * -(-vectors // widths)
    lengths = np.array([each.max() for each in (count, rows, vectors * lanes, terms, fetched, vectors)], int)
    spare = max(lanes, TABLE_LANES) + 2 * TABLE_LANES
    places = np.append(0, np.cumsum((lengths[[*TABLE_SIDES, -1, -1]] + spare) & -TABLE_LANES))
    first = boxes.extents[:, sides.inner[0]]
    held = {
        Method.PACKED: -(-vectors // widths) * widths * (terms + lanes),
        Method.ALONG_TERMS: rows * (vectors + terms // first * -(-first // lanes)),
    }.get(sides.method, rows * vectors)
    own = int(places[-1]) * WORD.itemsize + -(-int(held.max()) * lanes * dtype.itemsize // CACHE_LINE) * CACHE_LINE
    counts = [*map(len, groups), lines.extents.shape[1]]
    job = walker(dtype).job([own, sides.padded, table.shape[1], fetches, *counts], split)
    return lambda a, b, c, scratch, scale: job(a, b, c, scratch, table, starts, places, scale), own * split.threads


def _lines(boxes: Boxes, digits: list[int], line: int) -> Boxes:
    """A position in each cache line of the right operand's part of each box."""
    own = boxes.digits(digits)
    own = Boxes(own.offsets, own.extents, own.strides[:, :, [RIGHT] * 3]).merged()
    extents, strides = own.largest()
    own = own.digits(sorted(range(len(extents)), key=lambda digit: (extents[digit] == 1, abs(strides[digit][0]))))
    dense = own.strides[:, 0, 0] == 1
    own.extents[dense, 0], own.strides[dense, 0] = (own.extents[dense, 0] + 2 * line - 2) // line, line
    return own


def _functions(method: Method, dtype: np.dtype, fetches: int, long: bool, rows: int, vectors: int) -> list[int]:
    """The words of a box's head, from its body on."""
    if method is Method.ALONG_COLUMNS or method in DOTS:
        is_direct = method is Method.BOTH_ALONG_TERMS
        body = along_terms(dtype, rows, is_direct, long) if method in DOTS else along_columns(dtype, rows, long)
        return [body.address, rows, 1, 0, 0, 0, 0]
    height, width = Registers.of(host_target().unit, dtype).tile(rows, vectors)
    heights, widths, direct = (
        (height, rows % height or height),
        (width, vectors % width or width),
        method is Method.DIRECT,
    )
    tiles = (tile_function(dtype, h, w, fetches, direct).address for h in heights for w in widths)
    return [packed_body(dtype, direct).address, height, width, *tiles]
