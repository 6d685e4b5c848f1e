"""A kernel's arguments and temporaries, the indices that are bound so far, and the entries that they point at.

The words are: the number of chunks; the number of copies of the output, and the bytes from one further copy to the
next; the walked tensor's number of entries; and the nest's variable extents. The arrays are: the further copies; the
scratch space; the operands; those of the walked pattern; and the output.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from einloom.backends.cpu import arithmetic
from einloom.backends.cpu.arithmetic import Number
from einloom.backends.cpu.arrays import Active, Arguments, Array, narrowed
from einloom.backends.cpu.builder import Code, Value
from einloom.backends.cpu.levels import Checks, read_levels
from einloom.machine.host import CACHE_LINE
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Apply, Expr, Index, Literal, Occupied
from einloom.schedule.nest import Buffer, Nest

STACK_BYTES = 1 << 14  # a larger temporary lives in the scratch array: a thread's stack may be as small as 512 kB


class Piece(NamedTuple):
    """Vector `number` of the current tile of the index `along`."""

    along: Index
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


class Frame:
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
        self.nest, self.code, self.chunk, self.checks = nest, code, chunk, checks
        self.chunks, copies, copy_bytes = (arguments.word() for _ in range(3))
        further, self._scratch_offsets = arguments.data(), scratch_offsets(nest)
        self._scratch = arguments.data() + slot * self._scratch_offsets[None]
        self.entries = arguments.word()
        self.extents: dict[Index, Any] = dict(nest.fixed) | {index: arguments.word() for index in nest.variable}
        self.arrays = {number: arguments.array(nest.buffers[number].dtype) for number in range(nest.operands)}
        extents = [self.extents[Index(COORDINATE, level)] for level in range(nest.levels)]
        self.levels = read_levels(code, arguments, formats, extents, self.entries, checks)
        copy = chunk % copies
        output = code.select(copy.equals(0), arguments.data(), further + (copy - 1) * copy_bytes)
        self.arrays[nest.operands] = Array.at(output, nest.buffers[nest.operands].dtype)
        self.bound: dict[Index, Any] = {Index(POSITION, -1): code.constant(0)}
        self.tiles: dict[Index, list[Piece]] = {}

    @contextmanager
    def binding(self, values: dict[Index, Any], tile: Sequence[Piece] = ()) -> Iterator[None]:
        outer = self.bound, self.tiles
        self.bound, self.tiles = self.bound | values, self.tiles | {piece.along: list(tile) for piece in tile}
        yield
        self.bound, self.tiles = outer

    def node(self, level: int, position: Value) -> dict[Index, Value]:
        """What visiting a node binds. Its coordinate is checked here."""
        return {Index(POSITION, level): position, Index(COORDINATE, level): self.levels[level].coordinate(position)}

    def declare(self, number: int, fill: float | None) -> None:
        buffer = self.nest.buffers[number]
        if number in self._scratch_offsets:
            self.arrays[number] = Array.at(self._scratch + self._scratch_offsets[number], buffer.dtype)
        else:
            self.arrays[number] = Array.on_stack(self.code, _entries(buffer), buffer.dtype)
        if fill is not None:
            self.arrays[number].fill(fill, _entries(buffer), buffer.lanes)

    def evaluate(self, expr: Expr, read: Callable[[Access], Number], known: dict[Expr, Number]) -> Number:
        if expr not in known:
            if isinstance(expr, Access):
                known[expr] = read(expr)
            elif isinstance(expr, Literal):
                known[expr] = arithmetic.literal(self.code, expr.value, expr.dtype)
            elif isinstance(expr, Occupied):
                root = self.bound[Index(POSITION, 0)]
                known[expr] = self.levels[1].first_child(root) < self.levels[1].first_child(root + 1)
            else:
                assert isinstance(expr, Apply)
                values = [self.evaluate(argument, read, known) for argument in expr.arguments]
                is_cast = expr.function == "cast"
                known[expr] = (
                    arithmetic.convert(values[0], expr.dtype) if is_cast else arithmetic.apply(expr.function, *values)
                )
        return known[expr]

    def read(self, access: Access, piece: Piece | None = None) -> Number:
        offset, *vector = self.locate(access, piece)
        return self.arrays[access.buffer].load(offset, *vector) if vector else self.arrays[access.buffer][offset]

    def update(self, target: Access, reduce: str | None, value: Number, piece: Piece | None = None) -> None:
        if reduce:
            value = arithmetic.accumulate(reduce, self.read(target, piece), value)
        offset, *vector = self.locate(target, piece)
        if vector:
            self.arrays[target.buffer].store(offset, value, *vector)
        else:
            self.arrays[target.buffer][offset] = value

    def locate(self, access: Access, piece: Piece | None) -> tuple:
        """The offset of an entry; for a vector, also its lanes, how many to move, and its stride unless that is 1."""
        buffer = self.nest.buffers[access.buffer]
        offset: Any = 0
        stride: Any = 1
        vector: tuple = ()
        for mode, index in reversed(list(enumerate(access.indices))):
            last = mode == len(access.indices) - 1
            value = 0 if buffer.tiled and last else self.bound[index]
            if piece and index == piece.along:
                value += piece.number * piece.lanes
                vector = (
                    (piece.lanes, self._unmasked(buffer, piece), None) if last else (piece.lanes, piece.active, stride)
                )
            offset += value * stride
            if mode:
                stride *= extent if isinstance(extent := buffer.shape[mode], int) else self.extents[extent]
        return offset, *vector

    def _unmasked(self, buffer: Buffer, piece: Piece) -> Active:
        """The last vector of a row needs no mask where the row is padded."""
        if buffer.lanes:
            return piece.lanes
        pitch = buffer.shape[-1]
        if isinstance(piece.active, int) and isinstance(pitch, int):
            whole = narrowed(piece.lanes, piece.active)
            if whole - piece.active <= pitch - self.extents[piece.along]:
                return whole
        return piece.active
