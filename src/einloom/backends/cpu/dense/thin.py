"""Dense products with one long side and two short ones, which would not repay packing an operand."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from einloom.backends.cpu.copies import combiner
from einloom.machine.host import CACHE_LINE
from einloom.native.arrays import Array
from einloom.native.buffers import ALIGNED_FROM, allocator, workspace
from einloom.native.builder import Code, Value, Variable
from einloom.native.chunks import repays_sharing, split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Chunk, generated
from einloom.schedule.boxes import Boxes
from einloom.schedule.sides import RESULT

# Chosen beside OpenBLAS on an AMD Zen 5.
LEAST_LENGTH = 16  # of the long side
WIDTHS = range(3, 129)  # of the result
SMALL_BYTES = 256 << 10  # of the matrix over the two short sides, which should stay in the L2 cache
BLOCK_BYTES = 24 << 10  # of the long operands' rows that all tiles of a small result take in turn
LEAST_BLOCK = 64  # rows in such a block
FLOP_RATE, BYTE_RATE = 80e9, 30e9  # for deciding on threads

Multiply = Callable[[np.ndarray, np.ndarray], np.ndarray]


def thin_product(
    boxes: Boxes, dtype: np.dtype, shape: tuple[int, ...], is_same: bool, spare: Sequence[bool]
) -> Multiply | None:
    """For one merged box: what gives the product, in C order and of this `shape`, unless it is not thin.

    With `is_same`, both operands are one array. The product may be written over one that is `spare`.
    """
    extents, strides = boxes.largest()
    digits = sorted(zip(strides[:-1], extents), key=lambda digit: digit[0][RESULT])
    if dtype.kind != "f" or len(digits) != 3 or digits[1][1] not in WIDTHS:
        return None
    (_, inner), (column_steps, columns), (_, rows) = digits
    first = int(bool(column_steps[0]))
    left, right = (tuple(own[tensor] for own, _ in digits) for tensor in (first, 1 - first))
    if right != (columns, 1, 0) or digits[0][0][RESULT] or left not in ((1, 0, inner), (rows, 0, 1)):
        return None
    multiply = _thin(rows, inner, columns, dtype, shape, left[0] == 1, is_same and rows == columns, spare[first])
    return (lambda a, b: multiply(b, a)) if multiply and first else multiply


def _thin(
    rows: int, inner: int, columns: int, dtype: np.dtype, shape: tuple[int, ...], by_rows: bool, gram: bool, spare: bool
) -> Multiply | None:
    left_bytes, right_bytes = rows * inner * dtype.itemsize, inner * columns * dtype.itemsize
    seconds = 2 * rows * inner * columns / FLOP_RATE + (left_bytes + max(rows, inner) * columns * 8) / BYTE_RATE
    seconds *= repays_sharing(seconds, left_bytes + right_bytes)
    create, like = allocator(shape, dtype, always_aligned=True), np.empty(0, dtype)
    if by_rows and rows >= LEAST_LENGTH and right_bytes <= SMALL_BYTES:
        over = spare and inner == columns and left_bytes >= ALIGNED_FROM
        job = _tall.job(split_work(seconds), like, like, like, rows, inner=inner, columns=columns, over=over)

        def tall(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            job(left, right, result := left.ravel("K").reshape(shape) if over else create())
            return result

        return tall
    if by_rows or inner < LEAST_LENGTH or rows * columns * dtype.itemsize > SMALL_BYTES:
        return None
    size = rows * columns
    split, stride = split_work(seconds / (1 + gram), 3 * size * dtype.itemsize / BYTE_RATE), size + CACHE_LINE
    others = split.threads - 1
    add_up = combiner("add", dtype, size, others, stride) if others else None
    job = _deep.job(split, like, like, like, like, inner, split.threads, stride, rows=rows, columns=columns, gram=gram)

    def deep(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        further = workspace("copies", (others, stride), dtype) if others else like
        job(left, right, result := create(), further)
        if add_up:
            add_up(result, result, further)
        return result

    return deep


class _Tiles:
    """Covering a result of `columns` with tiles that the registers hold."""

    def __init__(self, code: Code, dtype: np.dtype, columns: int) -> None:
        unit = host_target().unit
        self.code, self.dtype, self.columns = code, dtype, columns
        self.lanes = min(unit.width // dtype.itemsize, 1 << (columns - 1).bit_length())
        vectors = -(-columns // self.lanes)
        self.vectors = -(-vectors // -(-vectors // (unit.registers // 8)))
        self.height = min((unit.registers - 2 - self.vectors) // self.vectors, 8)
        self.width = self.vectors * self.lanes

    def steps(self, start: Value | int, stop: Value | int, step: int) -> Iterator[tuple[Value, int]]:
        """Inside loops over a range, where each step starts and how long it is."""
        rest = stop - (stop - start) % step
        with self.code.loop(start, rest, step) as at:
            yield at, step
        if isinstance(rest, Value):
            with self.code.loop(rest, stop) as at:
                yield at, 1
        elif isinstance(stop, int) and rest < stop:
            yield self.code.constant(rest), stop - rest

    def multiply(
        self,
        left: Array,
        steps: tuple[int, int],
        right: Array,
        result: Array,
        size: tuple[int, Value | int, int],
        add: bool,
        meanwhile: Callable[[], None],
    ) -> None:
        """A tile of `size` rows, terms and columns. `steps` lead to the next row and the next term of `left`."""
        code, lanes, (height, terms, width) = self.code, self.lanes, size
        pieces = [(at, min(lanes, width - at)) for at in range(0, width, lanes)]
        spots = [(row * self.columns + at, active) for row in range(height) for at, active in pieces]
        zero = code.constant(0, self.dtype).splat(lanes)
        sums: list[Variable] = [code.variable(result.load(at, lanes, active) if add else zero) for at, active in spots]
        with code.loop(0, terms) as term:
            meanwhile()
            vectors = [right.from_(term * self.columns).load(at, lanes, active) for at, active in pieces]
            for row in range(height):
                weight = left.from_(term * steps[1])[row * steps[0]]
                for total, vector in zip(sums[row * len(pieces) :], vectors):
                    total.set(total.get().fused_add(vector * weight))
        for total, (at, active) in zip(sums, spots):
            result.store(at, total.get(), lanes, active)


def _fetch_next(ahead: Variable, stop: Value, *arrays: Array) -> None:
    """One more line of each array, up to `stop`."""
    for array in arrays:
        array.prefetch(ahead.get())
    ahead.set((ahead.get() + CACHE_LINE // arrays[0].dtype.itemsize).least(stop))


@generated
def _tall(
    code: Code,
    chunk: Chunk,
    left: Array,
    right: Array,
    result: Array,
    rows: Value,
    inner: int,
    columns: int,
    over: bool,
) -> None:
    """If the result is written `over` the left side, rows that several tiles read are set aside first."""
    tiles = _Tiles(code, result.dtype, columns)
    first, last = chunk.evenly((rows + tiles.height - 1) // tiles.height)
    ahead = code.variable(first * tiles.height * inner)
    aside = Array.on_stack(code, tiles.height * inner, left.dtype) if over and columns > tiles.width else None
    for row, height in tiles.steps(first * tiles.height, (last * tiles.height).least(rows), tiles.height):
        own = left.from_(row * inner)
        if aside:
            for at, active in tiles.steps(0, height * inner, tiles.lanes):
                aside.store(at, own.load(at, tiles.lanes, active), tiles.lanes, active)
        fetched = [left, result] if inner == columns and not over else [left]
        fetch = partial(_fetch_next, ahead, (row + 3 * tiles.height) * inner, *fetched)
        for column, width in tiles.steps(0, columns, tiles.width):
            arrays = aside or own, (inner, 1), right.from_(column), result.from_(row * columns + column)
            tiles.multiply(*arrays, (height, inner, width), False, fetch)


@generated
def _deep(
    code: Code,
    chunk: Chunk,
    left: Array,
    right: Array,
    result: Array,
    further: Array,
    inner: Value,
    copies: Value,
    stride: Value,
    rows: int,
    columns: int,
    gram: bool,
) -> None:
    """Each chunk adds to one of the `copies` of the result. Of a Gram matrix it computes one triangle."""
    tiles, copy = _Tiles(code, result.dtype, columns), chunk.number % copies
    own = Array.at(
        code.select(copy.equals(0), result.location(), further.from_((copy - 1) * stride).location()), result.dtype
    )
    with code.if_(chunk.number < copies):
        own.clear(rows * columns)
    block = max(BLOCK_BYTES // ((columns + rows * (not gram)) * result.dtype.itemsize), LEAST_BLOCK)
    first, last = chunk.evenly(inner)
    halved = gram and columns > tiles.width
    with code.loop(first, last, block) as start:
        fetch = partial(_fetch_next, code.variable((start + block) * rows), (start + 2 * block) * rows, left)
        for row, height in tiles.steps(0, rows, tiles.height):
            for column, width in tiles.steps(0, columns, tiles.width):
                arrays = left.from_(start * rows + row), (1, rows), right.from_(start * columns + column)
                size = height, (last - start).least(block), width
                with code.if_(column + width > (row if halved else 0)):
                    tiles.multiply(*arrays, own.from_(row * columns + column), size, True, fetch)
    with code.loop(0, rows * halved) as row, code.loop(0, row) as column:
        own[row * columns + column] = own[column * columns + row]
