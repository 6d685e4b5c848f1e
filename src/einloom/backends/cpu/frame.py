"""A kernel's arguments and temporaries, the indices that are bound so far, and the entries that they point at.

The words are: the number of chunks; the number of copies of the output, and the bytes from one further copy to the
next; how many entries of each copy to clear first; the number of nodes in the last level; the longest row to visit; the
nest's variable extents; and the strides of its strided operands. The arrays are: the further copies; the scratch space;
the output; the operands; and those of the walked pattern.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from einloom.backends.cpu.levels import Checks, read_levels
from einloom.machine.host import CACHE_LINE
from einloom.native import arithmetic
from einloom.native.arithmetic import Number
from einloom.native.arrays import Active, Arguments, Array, narrowed
from einloom.native.builder import Code, Value
from einloom.native.routine import Chunk
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Expr, Index
from einloom.schedule.nest import Buffer, Nest

STACK_BYTES = 1 << 14  # a larger temporary lives in the scratch array: a thread's stack may be as small as 512 kB


class Piece(NamedTuple):
    """Vector `number` of the current tile of the index `along`."""

    along: Index
    number: int
    lanes: int
    active: Active


class Place(NamedTuple):
    """One path through the walked tensor, and the arrays as it sees them: its temporaries are its own."""

    nodes: dict[Index, Value]
    arrays: dict[int, Array]

    def below(self, nodes: dict[Index, Value]) -> "Place":
        return Place(self.nodes | nodes, dict(self.arrays))

    def spot(self, access: Access) -> tuple:
        """Equal for places at which `access` is the same entry."""
        return self.arrays[access.buffer].pointer, *(self.nodes[i].name for i in access.indices if i.sparse)


Pack = Sequence[Place]  # whose scalars are the lanes of one vector: rows of a panel, or neighbouring entries


class Run(list[Place]):
    """A pack whose positions in the last level follow one another."""


def pack_lanes(pack: Pack) -> int:
    return 1 << (len(pack) - 1).bit_length()


def scratch_offsets(nest: Nest) -> dict[int | None, int]:
    """Where each large temporary lies in a thread's scratch space; under None, where that space ends."""
    offsets: dict[int | None, int] = {None: 0}
    for number in range(nest.operands + 1, len(nest.buffers)):
        if (size := entries_of(nest.buffers[number]) * nest.buffers[number].dtype.itemsize) > STACK_BYTES:
            offsets[number] = offsets[None]
            offsets[None] += size + -size % CACHE_LINE
    return offsets


def entries_of(temporary: Buffer) -> int:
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
        self.nest, self.code, self.checks, self.arguments = nest, code, checks, arguments
        self.chunk = Chunk(chunk, arguments.word(), slot)
        copies, copy_bytes, cleared, self.entries, self.longest = (arguments.word() for _ in range(5))
        further, self._scratch_offsets = arguments.data(), scratch_offsets(nest)
        self._scratch = arguments.data() + slot * self._scratch_offsets[None]
        copy = chunk % copies
        output = code.select(copy.equals(0), arguments.data(), further + (copy - 1) * copy_bytes)
        self.extents: dict[Index, Any] = dict(nest.fixed) | {index: arguments.word() for index in nest.variable}
        self._strides = {
            n: [arguments.word() for _ in own.shape[1:]] for n, own in enumerate(nest.buffers) if own.strided
        }
        arrays = {number: arguments.array(nest.buffers[number].dtype) for number in range(nest.operands)}
        arrays[nest.operands] = Array.at(output, nest.buffers[nest.operands].dtype)
        if nest.levels:
            with code.if_((chunk < copies) & (cleared > 0)):
                arrays[nest.operands].clear(cleared)
        bound = sorted(index for index in self.extents if index.kind == COORDINATE)
        extents = [[self.extents[index] for index in bound if index.number == level] for level in range(nest.levels)]
        self.levels = read_levels(code, arguments, formats, extents, self.entries, checks)
        self.sizes: list[Value] = []  # of the levels
        for level in self.levels[:-1]:
            self.sizes.append(level.first_child(self.sizes[-1] if self.sizes else code.constant(1)))
        self.sizes.append(self.entries)
        self.top = Place({Index(POSITION, -1): code.constant(0)}, arrays)
        self.zero = self.chunk.chunks >> 62  # which LLVM cannot see, for what it must not simplify
        self.status = code.variable(0)
        self.bound: dict[Index, Any] = {}  # dense indices
        self.tiles: dict[Index, list[Piece]] = {}

    @contextmanager
    def binding(self, index: Index, value: Any, tile: Sequence[Piece] = ()) -> Iterator[None]:
        outer = self.bound, self.tiles
        self.bound, self.tiles = self.bound | {index: value}, self.tiles | ({index: list(tile)} if tile else {})
        yield
        self.bound, self.tiles = outer

    def declare(self, number: int, fill: float | None, pack: Pack) -> None:
        buffer = self.nest.buffers[number]
        if len(pack) > 1 and not buffer.shape:
            together = Array.on_stack(self.code, lanes := pack_lanes(pack), buffer.dtype)
            together.fill(fill or 0, lanes, lanes)
            for lane, place in enumerate(pack):
                place.arrays[number] = together.from_(lane)
            return
        for place in pack:
            if number in self._scratch_offsets:
                assert len(pack) == 1
                place.arrays[number] = Array.at(self._scratch + self._scratch_offsets[number], buffer.dtype)
            else:
                place.arrays[number] = Array.on_stack(self.code, entries_of(buffer), buffer.dtype)
            if fill is not None:
                place.arrays[number].fill(fill, entries_of(buffer), buffer.lanes)

    def read(self, leaf: Expr, place: Place, piece: Piece | None = None) -> Number:
        if not isinstance(leaf, Access):  # Occupied
            root = place.nodes[Index(POSITION, 0)]
            return self.levels[1].first_child(root) < self.levels[1].first_child(root + 1)
        offset, *vector = self.locate(leaf, place, piece)
        return place.arrays[leaf.buffer].load(offset, *vector) if vector else place.arrays[leaf.buffer][offset]

    def write(self, target: Access, value: Number, place: Place, piece: Piece | None = None) -> None:
        offset, *vector = self.locate(target, place, piece)
        if vector:
            place.arrays[target.buffer].store(offset, value, *vector)
        else:
            place.arrays[target.buffer][offset] = value

    def read_pack(self, leaf: Expr, pack: Pack) -> Number:
        """A scalar if it is the same for all places, else a vector."""
        if len(pack) == 1 or (isinstance(leaf, Access) and is_shared(leaf, pack)):
            return self.read(leaf, pack[0])
        if isinstance(leaf, Access) and (run := self._run(leaf, pack)):
            return pack[0].arrays[leaf.buffer].load(*run)
        scalars = [self.read(leaf, place) for place in pack]
        return arithmetic.each(self.code.pack, *scalars, *scalars[-1:] * (pack_lanes(pack) - len(pack)))

    def write_pack(self, target: Access, value: Number, pack: Pack) -> None:
        if len(pack) > 1 and (run := self._run(target, pack)):
            pack[0].arrays[target.buffer].store(run[0], value, *run[1:])
        else:
            for lane, place in enumerate(pack):
                self.write(target, lane_of(value, lane), place)

    def _run(self, access: Access, pack: Pack) -> tuple[Any, int, int] | None:
        """The offset, lanes and active lanes, if the places' entries follow one another in memory."""
        lanes = pack_lanes(pack)
        if not access.indices:
            return 0, lanes, lanes
        by_entry = access.indices == (Index(POSITION, self.nest.levels - 1),)
        return (pack[0].nodes[access.indices[0]], lanes, lanes) if by_entry and isinstance(pack, Run) else None

    def locate(self, access: Access, place: Place, piece: Piece | None) -> tuple:
        """The offset of an entry; for a vector, also its lanes, how many to move, and its stride unless that is 1."""
        buffer = self.nest.buffers[access.buffer]
        offset: Any = 0
        stride: Any = 1
        vector: tuple = ()
        for mode, index in reversed(list(enumerate(access.indices))):
            last = mode == len(access.indices) - 1
            value = 0 if buffer.tiled and last else place.nodes[index] if index.sparse else self.bound[index]
            if piece and index == piece.along:
                value += piece.number * piece.lanes
                vector = (
                    (piece.lanes, self._unmasked(buffer, piece), None) if last else (piece.lanes, piece.active, stride)
                )
            offset += value * stride
            if mode and buffer.strided:
                stride = self._strides[access.buffer][mode - 1]
            elif mode:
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


def is_shared(access: Access, pack: Pack) -> bool:
    return len({place.spot(access) for place in pack}) == 1


def lane_of(number: Number, lane: int) -> Number:
    return arithmetic.each(lambda part: part.lane(lane) if part.lanes else part, number)
