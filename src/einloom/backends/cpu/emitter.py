"""Printing a loop nest as explicit-vector LLVM IR.

A kernel's arguments are: the number of chunks; the number of copies of the output, the bytes from one further copy to
the next, and the array of further copies; the scratch array; the walked tensor's number of entries; the nest's variable
extents; its operands and its output; and the arrays of the walked pattern.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from einloom.backends.cpu import arithmetic
from einloom.backends.cpu.arithmetic import Number
from einloom.backends.cpu.arrays import Active, Arguments, Array, lane_mask
from einloom.backends.cpu.builder import Code, Value
from einloom.backends.cpu.levels import Checks, read_levels
from einloom.backends.cpu.pool import share
from einloom.graph.nodes import identity
from einloom.machine.host import CACHE_LINE
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Apply, Expr, Index, Literal, Occupied
from einloom.schedule.nest import Assign, Block, Buffer, Declare, Loop, Nest, Tiles, Walk

STACK_BYTES = 1 << 14  # a larger temporary lives in the scratch array: a thread's stack may be as small as 512 kB
SLICE_WEIGHT = 2  # entries that cost as much as visiting one more node of the root, when balancing chunks


class Piece(NamedTuple):
    """One vector of the current tile of an index."""

    number: int
    lanes: int
    active: Active


def scratch_offsets(nest: Nest) -> dict[int | None, int]:
    """Where each large temporary lies in a thread's scratch space; under None, where that space ends."""
    offsets: dict[int | None, int] = {None: 0}
    for number in range(nest.operands + 1, len(nest.buffers)):
        if (size := _entries(nest.buffers[number]) * nest.buffers[number].dtype.itemsize) > STACK_BYTES:
            offsets[number] = offsets[None]
            offsets[None] += size + -size % CACHE_LINE
    return offsets


def _entries(temporary: Buffer) -> int:
    return math.prod(extent for extent in temporary.shape if isinstance(extent, int))


def generator(nest: Nest, formats: Sequence[str], checks: Checks) -> Callable:
    """What `Routine` takes, for a walk over levels of these `formats`."""
    return lambda *parameters: _Emitter(nest, formats, checks, *parameters).block(nest.body)


class _Emitter:
    def __init__(
        self,
        nest: Nest,
        formats: Sequence[str],
        checks: Checks,
        code: Code,
        arguments: Arguments,
        chunk: Value,
        slot: Value,
    ) -> None:
        self.nest, self.code, self.chunk = nest, code, chunk
        self.chunks, copies, copy_bytes, further = (
            arguments.word(),
            arguments.word(),
            arguments.word(),
            arguments.data(),
        )
        self.scratch_offsets = scratch_offsets(nest)
        self.scratch = arguments.data() + slot * self.scratch_offsets[None]
        entries = arguments.word()
        self.extents: dict[Index, Any] = dict(nest.fixed) | {index: arguments.word() for index in nest.variable}
        self.arrays = {number: arguments.array(nest.buffers[number].dtype) for number in range(nest.operands)}
        copy = chunk % copies
        output = code.select(copy.equals(0), arguments.data(), further + (copy - 1) * copy_bytes)
        self.arrays[nest.operands] = Array.at(output, nest.buffers[nest.operands].dtype)
        extents = [self.extents[Index(COORDINATE, level)] for level in range(nest.levels)]
        self.levels = read_levels(code, arguments, formats, extents, entries, checks)
        self.bound: dict[Index, Any] = {Index(POSITION, -1): code.constant(0)}
        self.tiles: dict[Index, list[Piece]] = {}
        self.partials: dict[Assign, list[Array]] = {}

    def block(self, statements: Block) -> None:
        for statement in statements:
            if isinstance(statement, Assign):
                self.assign(statement)
            elif isinstance(statement, Declare):
                self.declare(statement)
            elif isinstance(statement, Walk):
                self.walk(statement)
            elif isinstance(statement, Tiles):
                self.cover(statement)
            else:
                self.loop(statement)

    @contextmanager
    def binding(self, values: dict[Index, Any], tile: list[Piece] | None = None) -> Iterator[None]:
        outer = self.bound, self.tiles
        self.bound, self.tiles = self.bound | values, self.tiles | dict.fromkeys(values if tile else (), tile or [])
        yield
        self.bound, self.tiles = outer

    def loop(self, loop: Loop) -> None:
        with self.code.loop(*self.span(loop.index, 1)) as value, self.binding({loop.index: value}):
            self.block(loop.body)

    def span(self, index: Index, step: int) -> tuple[Any, Any]:
        """The range of a dense index. For the root, that is this chunk's share, cut at multiples of `step`."""
        if index != self.nest.root:
            return 0, self.extents[index]
        steps = (self.extents[index] + (step - 1)) // step
        start, stop = (share(steps, self.chunk + n, self.chunks) * step for n in (0, 1))
        return start, stop.least(self.extents[index])

    def walk(self, walk: Walk) -> None:
        level, turns = self.levels[walk.level], len(walk.bodies)
        start, stop = level.fibre(self.bound[Index(POSITION, walk.level - 1)])
        if walk.level == 0:
            start, stop = (self.chunk_boundary(self.chunk + n, stop) for n in (0, 1))

        def visit(position: Value, body: Block) -> None:
            node = {Index(POSITION, walk.level): position, Index(COORDINATE, walk.level): level.coordinate(position)}
            with self.binding(node):
                self.block(body)

        if turns > 1:
            leftover = stop - (stop - start) % turns
            with self.code.loop(start, leftover, turns) as position:
                for turn, body in enumerate(walk.bodies):
                    visit(position + turn, body)
            start = leftover
        with self.code.loop(start, stop) as position:
            visit(position, walk.bodies[0])

    def chunk_boundary(self, chunk: Value, roots: Value) -> Value:
        """The first root of `chunk`, by bisection on the work before each root.

        Boundaries never decrease with `chunk`, even over pointers that do, so each root is in exactly one chunk.
        """

        def work_before(root: Value) -> Value:
            position = root
            for level in self.levels[1:]:
                position = level.first_child(position)
            return position + root * SLICE_WEIGHT

        code = self.code
        low = code.variable(code.select(chunk < self.chunks, 0, roots))
        high = code.variable(code.select(chunk > 0, roots, 0))
        wanted = share(work_before(roots), chunk, self.chunks)
        with code.while_(lambda: low.get() < high.get()):
            middle = (low.get() + high.get()) >> 1
            early = work_before(middle) < wanted
            low.set(code.select(early, middle + 1, low.get()))
            high.set(code.select(early, high.get(), middle))
        return low.get()

    def cover(self, tiles: Tiles) -> None:
        """Whole tiles and then the rest: as one shorter tile if the extent is known, else a masked vector at a time."""
        index, lanes, width = tiles.index, tiles.lanes, tiles.lanes * tiles.vectors
        start, stop = self.span(index, width)
        sums = [s for s in tiles.body if isinstance(s, Assign) and s.along == index and index not in s.target.indices]
        chains = min(tiles.vectors, 2 if isinstance(stop, int) and stop <= width else 4)
        for assign in sums:
            self.partials[assign] = [self.filled(lanes, assign) for _ in range(chains)]

        def tile(first: Any, actives: Sequence[Active]) -> None:
            with self.binding({index: first}, [Piece(number, lanes, active) for number, active in enumerate(actives)]):
                self.block(tiles.body)

        rest = stop - (stop - start) % width
        if isinstance(rest, int) and rest == width:
            tile(0, [lanes] * tiles.vectors)
        elif rest:
            with self.code.loop(start, rest, width) as first:
                tile(first, [lanes] * tiles.vectors)
        if not isinstance(rest, int):
            with self.code.loop(rest, stop, lanes) as first:
                tile(first, [stop - first])
        elif rest < stop:
            tile(rest, [min(lanes, stop - at) for at in range(rest, stop, lanes)])
        for assign in sums:
            assert assign.reduce
            total, *others = (partial.load(0, lanes, lanes) for partial in self.partials.pop(assign))
            for other in others:
                total = arithmetic.apply(assign.reduce, total, other)
            self.update(assign, arithmetic.across_lanes(assign.reduce, total), None)

    def filled(self, lanes: int, assign: Assign) -> Array:
        partial = Array.on_stack(self.code, lanes, assign.target.dtype)
        partial.store(0, self.start_of(identity(assign.reduce or "add", partial.dtype), partial), lanes, lanes)
        return partial

    def start_of(self, fill: float, array: Array) -> Number:
        return arithmetic.literal(self.code, fill, array.dtype)

    def declare(self, declare: Declare) -> None:
        buffer = self.nest.buffers[declare.buffer]
        entries = _entries(buffer)
        if declare.buffer in self.scratch_offsets:
            array = Array.at(self.scratch + self.scratch_offsets[declare.buffer], buffer.dtype)
        else:
            array = Array.on_stack(self.code, entries, buffer.dtype)
        self.arrays[declare.buffer] = array
        if declare.fill is None:
            return
        start, lanes = self.start_of(declare.fill, array), buffer.lanes
        if not lanes:
            array[0] = start
        elif entries <= 32 * lanes:  # written out, so that LLVM can keep it in registers
            for offset in range(0, entries, lanes):
                array.store(offset, start, lanes, lanes)
        else:
            with self.code.loop(0, entries, lanes) as position:
                array.store(position, start, lanes, lanes)

    def assign(self, assign: Assign) -> None:
        scalars: dict[Expr, Number] = {}
        if assign.along is None:
            self.update(assign, self.evaluate(assign.value, None, None, scalars, scalars), None)
            return
        for piece in self.tiles[assign.along]:
            value = self.evaluate(assign.value, assign.along, piece, scalars, {})
            if assign not in self.partials:
                self.update(assign, value, piece)
                continue
            assert assign.reduce
            partial = self.partials[assign][piece.number % len(self.partials[assign])]
            total = arithmetic.accumulate(assign.reduce, before := partial.load(0, piece.lanes, piece.lanes), value)
            if not isinstance(piece.active, int) or piece.active < piece.lanes:
                total = arithmetic.apply("where", lane_mask(self.code, piece.lanes, piece.active), total, before)
            partial.store(0, total, piece.lanes, piece.lanes)

    def update(self, assign: Assign, value: Number, piece: Piece | None) -> None:
        array, along = self.arrays[assign.target.buffer], assign.along if piece else None
        if assign.reduce:
            value = arithmetic.accumulate(assign.reduce, self.read(assign.target, along, piece), value)
        offset, *vector = self.locate(assign.target, along, piece)
        if vector:
            array.store(offset, value, *vector)
        else:
            array[offset] = value

    def evaluate(
        self,
        expr: Expr,
        along: Index | None,
        piece: Piece | None,
        scalars: dict[Expr, Number],
        vectors: dict[Expr, Number],
    ) -> Number:
        known = vectors if along in expr.dense else scalars
        if expr not in known:
            if isinstance(expr, Access):
                known[expr] = self.read(expr, along, piece)
            elif isinstance(expr, Literal):
                known[expr] = arithmetic.literal(self.code, expr.value, expr.dtype)
            elif isinstance(expr, Occupied):
                root = self.bound[Index(POSITION, 0)]
                known[expr] = self.levels[1].first_child(root) < self.levels[1].first_child(root + 1)
            else:
                assert isinstance(expr, Apply)
                arguments = [self.evaluate(argument, along, piece, scalars, vectors) for argument in expr.arguments]
                is_cast = expr.function == "cast"
                known[expr] = (
                    arithmetic.convert(arguments[0], expr.dtype)
                    if is_cast
                    else arithmetic.apply(expr.function, *arguments)
                )
        return known[expr]

    def read(self, access: Access, along: Index | None, piece: Piece | None) -> Number:
        offset, *vector = self.locate(access, along, piece)
        return self.arrays[access.buffer].load(offset, *vector) if vector else self.arrays[access.buffer][offset]

    def locate(self, access: Access, along: Index | None, piece: Piece | None) -> tuple:
        """The offset of an entry; for a vector, also its lanes, how many are active, and its stride unless that is 1."""
        buffer = self.nest.buffers[access.buffer]
        offset: Any = 0
        stride: Any = 1
        vector: tuple = ()
        for mode, index in reversed(list(enumerate(access.indices))):
            last = mode == len(access.indices) - 1
            value = 0 if buffer.tiled and last else self.bound[index]
            if piece and index == along:
                value += piece.number * piece.lanes
                vector = piece.lanes, piece.lanes if last and buffer.lanes else piece.active, None if last else stride
            offset += value * stride
            if mode:
                stride *= extent if isinstance(extent := buffer.shape[mode], int) else self.extents[extent]
        return offset, *vector
