"""Printing a nest over a matrix's two levels as a walk over its panels.

After the frame's words come the bands to take for each tile of the width, and the rows whose sums can be suspended.
After its arrays come the space for those sums, and the panels' tables.

Padding is a 0 that takes part in sums, which it leaves as they are unless it meets infinity or NaN. That makes NaN, so
a kernel that finds any in its sums fails, and its caller walks the matrix without panels.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from einloom.backends.cpu.emitter import Emitter
from einloom.backends.cpu.frame import Frame, Pack, Place, Run, entries_of, pack_lanes
from einloom.backends.cpu.levels import Checks
from einloom.machine.host import CACHE_LINE
from einloom.native.arithmetic import Complex
from einloom.native.arrays import Array
from einloom.native.builder import Value
from einloom.native.routine import FAILED
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Index
from einloom.schedule.jobs import Tiling
from einloom.schedule.nest import Assign, Nest, Prefetch, Walk, statements_in, sums_of
from einloom.storage.panels import (
    ALIGNED,
    HEIGHT,
    RESUMED,
    SHAPE,
    SUSPENDED,
    Panel,
    Panels,
    Tables,
    each_panel,
    has,
    own_bands,
)

ROWS_AHEAD, ROW_LINES = 8, 64  # for prefetching the dense rows that a member selects, and at most that much of each
SHORT_TILE = 8  # vectors, up to which prefetches go twice as far ahead; all three were measured on the tuning set
UNROLLED_VECTORS = 32  # of a temporary; LLVM keeps it in registers only if no loop runs over it

_ROW, _ROOT, _COLUMN, _SLOT = (Index(kind, level) for level in (0, 1) for kind in (COORDINATE, POSITION))
_STREAM = Index("stream", 1)  # where a slot's column is listed


class Form(NamedTuple):
    """All that code depends on in a layout."""

    shapes: tuple[int, ...]
    types: tuple[np.dtype, ...]
    spread: bool  # values are read from slots, with padding, and not from CSR
    tiled: bool
    block: int

    @classmethod
    def of(cls, panels: Panels, tiling: Tiling) -> "Form":
        cutting, types = panels.cutting, tuple(table.dtype for table in panels.tables)
        return cls(panels.shapes, types, cutting.padded, bool(cutting.tile), tiling.block)


def panel_generator(nest: Nest, formats: Sequence[str], form: Form) -> Callable:
    return lambda *parameters: _PanelEmitter(Frame(nest, formats, Checks.NONE, *parameters), form).kernel()


def suspended_bytes(nest: Nest) -> int:
    """For each row."""
    walks = [statement for statement in statements_in(nest.body) if isinstance(statement, Walk) and statement.level]
    buffers = [nest.buffers[number] for walk in walks for number in _summed(walk)]
    return sum(-(-entries_of(buffer) * buffer.dtype.itemsize // 8) * 8 for buffer in buffers)


def _summed(walk: Walk) -> list[int]:
    return list(dict.fromkeys(assign.target.buffer for assign in sums_of(walk)))


class _PanelEmitter(Emitter):
    panel: Panel
    shape: int
    bands: tuple[Value, Value]
    suspend: Callable[[], None]

    def __init__(self, frame: Frame, form: Form) -> None:
        super().__init__(frame)
        self.form, arguments = form, frame.arguments
        self.sweep, self.band_rows = arguments.word(), arguments.word()
        self.suspended = arguments.data() + frame.chunk.slot * self.band_rows * suspended_bytes(frame.nest)
        self.tables = Tables(*map(arguments.array, form.types))
        self.tables.bands.length = arguments.word()

    def kernel(self) -> None:
        first, last = own_bands(self.frame.chunk, self.tables)
        with self.code.loop(first, last, self.sweep) as band:
            self.bands = band, (band + self.sweep).least(last)
            self.block(self.frame.nest.body, [[self.frame.top]])

    def walk(self, walk: Walk, pack: Pack) -> None:
        if walk.level == 0:
            return self.walk_panels(walk, *pack)
        if self.form.tiled:
            for index in self.frame.bound.keys() - self.around:
                assert sum(piece.active for piece in self.frame.tiles[index]) == self.frame.extents[index]
            with self.code.if_(has(self.panel.kind, RESUMED)):
                self.move_sums(walk, pack, resume=True)
        self.walk_steps(walk, pack)
        if self.form.tiled:
            with self.code.if_(has(self.panel.kind, SUSPENDED)):
                self.move_sums(walk, pack, resume=False)
                self.suspend()
        if self.form.spread and (len(pack) > 1 or self.form.tiled):
            self.check_sums(walk, pack)

    def walk_panels(self, walk: Walk, top: Place) -> None:
        self.around = set(self.frame.bound)  # the dense indices whose loops are outside the panels
        with each_panel(self.code, self.tables, *self.bands) as self.panel, self.code.escapable() as self.suspend:
            for shape in self.form.shapes:
                self.shape = shape
                with self.code.if_((self.panel.kind & SHAPE).equals(shape) | (shape == self.form.shapes[-1])):
                    rows = [self.member(top, r) for r in range(shape & HEIGHT)]
                    self.prefetch_rows(walk, [self.member(top, r + ROWS_AHEAD) for r in range(shape & HEIGHT)])
                    self.block(walk.bodies[0], [rows])
                    self.suspend()

    def member(self, top: Place, number: int) -> Place:
        row = self.tables.rows.index(self.panel.member + number)
        return top.below({_ROW: row, _ROOT: row})

    def prefetch_rows(self, walk: Walk, later: Pack) -> None:
        """The processor cannot foresee the dense rows that members read and write."""
        frame, inside = self.frame, list(statements_in(walk.bodies[0]))
        if not any(isinstance(statement, Prefetch) for statement in inside):
            return
        parts = (part for s in inside if isinstance(s, Assign) for part in (s.target, *s.value.parts()))
        by_row = {a.buffer: a for a in parts if isinstance(a, Access) and a.indices[:-1] == (_ROW,)}
        for access, place in product(by_row.values(), later):
            if not (index := access.indices[-1]).sparse:
                tile = frame.tiles.get(index)
                entries = len(tile) * tile[0].lanes if tile else frame.extents[index]
                with frame.binding(index, frame.bound[index] if tile else 0):
                    first = frame.locate(access, place, None)[0]
                for offset in range(0, entries, CACHE_LINE // access.dtype.itemsize)[:ROW_LINES]:
                    place.arrays[access.buffer].prefetch(first + offset)

    def walk_steps(self, walk: Walk, rows: Pack) -> None:
        """Dot products go in blocks of several steps, with a pack for each row. Otherwise a step is a pack."""
        code, panel, height, aligned = self.code, self.panel, len(rows), self.shape & ALIGNED
        starts = [self.tables.starts.index(panel.member + r) for r in range(height)]

        def slots(step: Value) -> list[Place]:
            places = []
            for r, row in enumerate(rows):
                if not r or not aligned:
                    listed = panel.column + (step if aligned else step * height + r)
                    column = {_STREAM: listed, _COLUMN: self.tables.columns.index(listed)}
                position = panel.slot + step * height + r if self.form.spread else starts[r] + step
                places.append(row.below({_SLOT: position, **column}))
            return places

        together = walk.lanes if height == 1 or aligned else 0
        while together * height > max(self.form.block, walk.lanes):
            together //= 2
        first: Any = 0
        for size in (together, together // 2) if together > 2 else ():
            with code.loop(first, first := panel.steps & -size, size) as step:
                kind = list if self.form.spread and height > 1 else Run
                self.block(walk.bodies[0], list(map(kind, zip(*(slots(step + n) for n in range(size))))))
        with code.loop(first, panel.steps) as step:
            self.block(walk.bodies[0], [(Run if self.form.spread else list)(slots(step))])

    def ahead(self, place: Place, depth: int, distance: int, vectors: int) -> list[Value]:
        return [self.tables.columns.index(place.nodes[_STREAM] + distance * (1 + (vectors <= SHORT_TILE)))]

    @contextmanager
    def each_vector(self, number: int) -> Iterator[tuple[Sequence[Any], int]]:
        """The offsets of a temporary's vectors, and their lanes."""
        buffer = self.frame.nest.buffers[number]
        entries, lanes = entries_of(buffer), buffer.lanes or 1
        if entries <= UNROLLED_VECTORS * lanes:
            yield range(0, entries, lanes), lanes
        else:
            with self.code.loop(0, entries, lanes) as offset:
                yield [offset], lanes

    def move_sums(self, walk: Walk, rows: Pack, resume: bool) -> None:
        nest = self.frame.nest
        for row in rows:
            address = self.suspended + (row.nodes[_ROW] & (self.band_rows - 1)) * suspended_bytes(nest)
            for number in _summed(walk):
                own, kept = row.arrays[number], Array.at(address, row.arrays[number].dtype)
                source, target = (kept, own) if resume else (own, kept)
                with self.each_vector(number) as (offsets, lanes):
                    for offset in offsets:
                        target.store(offset, source.load(offset, lanes, lanes), lanes, lanes)
                address += -(-entries_of(nest.buffers[number]) * own.dtype.itemsize // 8) * 8

    def check_sums(self, walk: Walk, rows: Pack) -> None:
        for number in _summed(walk):
            buffer = self.frame.nest.buffers[number]
            if buffer.dtype.kind not in "fc":
                continue
            with self.each_vector(number) as (offsets, lanes):
                if not buffer.shape:  # the lanes of one vector
                    sums = [rows[0].arrays[number].load(0, pack_lanes(rows), pack_lanes(rows))]
                else:
                    sums = [row.arrays[number].load(offset, lanes, lanes) for row in rows for offset in offsets]
                parts = [part for each in sums for part in (each if isinstance(each, Complex) else [each])]
                while len(parts) > 1:  # pairwise, on the units that add, which products leave idle
                    parts = [reduce(Value.__add__, parts[n : n + 2]) for n in range(0, len(parts), 2)]
                self.code.return_if(parts[0].differs(parts[0]).any(), FAILED)
