"""Printing a loop nest as explicit-vector LLVM IR."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from einloom.backends.cpu import arithmetic
from einloom.backends.cpu.arithmetic import Number
from einloom.backends.cpu.arrays import Active, Array, lane_mask
from einloom.backends.cpu.builder import Value
from einloom.backends.cpu.frame import Frame, Piece
from einloom.backends.cpu.levels import Checks, CompressedLevel
from einloom.backends.cpu.routine import share
from einloom.graph.nodes import identity
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Expr, Index
from einloom.schedule.nest import Assign, Block, Declare, Loop, Nest, Prefetch, Tiles, Walk

SLICE_WEIGHT = 2  # entries that cost as much as visiting one more node of the root, when balancing chunks
PREFETCH_DISTANCE = 16  # entries ahead; 8 did as well on the tuning set, and less than that worse


def generator(nest: Nest, formats: Sequence[str], checks: Checks) -> Callable:
    """What `Routine` takes, for a walk over levels of these `formats`."""
    return lambda *parameters: _Emitter(Frame(nest, formats, checks, *parameters)).block(nest.body)


class _Sum:
    """A reduction into a scalar, carried in vectors until its loop ends."""

    def __init__(self, frame: Frame, assign: Assign, lanes: int, chains: int = 1) -> None:
        assert assign.reduce
        self.frame, self.reduce, self.lanes = frame, assign.reduce, lanes
        self.chains = [Array.on_stack(frame.code, lanes, assign.target.dtype) for _ in range(chains)]
        for chain in self.chains:
            chain.fill(identity(self.reduce, chain.dtype), lanes, lanes)

    def add(self, value: Number, active: Active, turn: int = 0) -> None:
        chain, lanes = self.chains[turn % len(self.chains)], self.lanes
        total = arithmetic.accumulate(self.reduce, before := chain.load(0, lanes, lanes), value)
        if not isinstance(active, int) or active < lanes:
            # The count goes through an argument: LLVM turns a choice by a constant mask into far slower shuffles.
            mask = lane_mask(
                self.frame.code, lanes, self.frame.chunks >> 62 | active if isinstance(active, int) else active
            )
            total = arithmetic.apply("where", mask, total, before)
        chain.store(0, total, lanes, lanes)

    def vector(self) -> Number:
        return reduce(partial(arithmetic.apply, self.reduce), (c.load(0, self.lanes, self.lanes) for c in self.chains))

    def total(self) -> Number:
        return arithmetic.each(lambda part: part.lane(0), arithmetic.across_lanes(self.reduce, [self.vector()]))


class _Emitter:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code = frame, frame.code
        self.sums: dict[Assign, _Sum] = {}

    def block(self, statements: Block) -> None:
        for statement in statements:
            if isinstance(statement, Assign):
                self.assign(statement)
            elif isinstance(statement, Declare):
                self.frame.declare(statement.buffer, statement.fill)
            elif isinstance(statement, Walk):
                self.walk(statement)
            elif isinstance(statement, Tiles):
                for assign, sum_ in self.cover(statement).items():
                    self.frame.update(assign.target, assign.reduce, sum_.total())
            elif isinstance(statement, Prefetch):
                self.prefetch(statement)
            else:
                self.loop(statement)

    def assign(self, assign: Assign) -> None:
        known: dict[Expr, Number] = {}
        for piece in self.frame.tiles[assign.along] if assign.along else [None]:
            known = {expr: number for expr, number in known.items() if assign.along not in expr.dense}
            value = self.frame.evaluate(assign.value, partial(self.frame.read, piece=piece), known)
            if piece and assign in self.sums:
                self.sums[assign].add(value, piece.active, piece.number)
            else:
                self.frame.update(assign.target, assign.reduce, value, piece)

    def loop(self, loop: Loop) -> None:
        with self.code.loop(*self.span(loop.index, 1)) as value, self.frame.binding({loop.index: value}):
            self.block(loop.body)

    def span(self, index: Index, step: int) -> tuple[Any, Any]:
        """The range of a dense index. For the root, that is this chunk's share, cut at multiples of `step`."""
        frame, extent = self.frame, self.frame.extents[index]
        if index != frame.nest.root:
            return 0, extent
        start, stop = (share((extent + (step - 1)) // step, frame.chunk + n, frame.chunks) * step for n in (0, 1))
        return start, stop.least(extent)

    def cover(self, tiles: Tiles) -> dict[Assign, _Sum]:
        """Whole tiles and then the rest: as one shorter tile if the extent is known, else a masked vector at a time.

        Returns the sums over the index, still in their lanes.
        """
        index, lanes, width = tiles.index, tiles.lanes, tiles.lanes * tiles.vectors
        start, stop = self.span(index, width)
        chains = -(-tiles.vectors // 4) if isinstance(stop, int) and stop <= width else min(tiles.vectors, 4)
        summed = [s for s in tiles.body if isinstance(s, Assign) and s.along == index and index not in s.target.indices]
        self.sums |= (sums := {assign: _Sum(self.frame, assign, lanes, chains) for assign in summed})

        def tile(first: Any, actives: Sequence[Active]) -> None:
            with self.frame.binding(
                {index: first}, [Piece(index, n, lanes, active) for n, active in enumerate(actives)]
            ):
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
        return sums

    def walk(self, walk: Walk) -> None:
        frame, turns = self.frame, len(walk.bodies)
        start, stop = frame.levels[walk.level].fibre(frame.bound[Index(POSITION, walk.level - 1)])
        if walk.level == 0:
            start, stop = (self.chunk_boundary(frame.chunk + n, stop) for n in (0, 1))
        if walk.lanes:
            start = self.walk_groups(walk, start, stop)
        elif turns > 1:
            leftover = stop - (stop - start) % turns
            with self.code.loop(start, leftover, turns) as position:
                for turn, body in enumerate(walk.bodies):
                    with frame.binding(frame.node(walk.level, position + turn)):
                        self.block(body)
            start = leftover
        with self.code.loop(start, stop) as position, frame.binding(frame.node(walk.level, position)):
            self.block(walk.bodies[0])

    def walk_groups(self, walk: Walk, start: Value, stop: Value) -> Value:
        """Visit entries `walk.lanes` at a time, and return the position of the first that is left over."""
        frame, (body,), lanes = self.frame, walk.bodies, walk.lanes
        local = {statement.buffer for statement in body if isinstance(statement, Declare)}
        outer = [
            s for s in body if isinstance(s, Assign) and s.target.depth < walk.level and s.target.buffer not in local
        ]
        sums = {assign: _Sum(frame, assign, lanes) for assign in outer}
        # Entries of the next fibres are as valid as this one's, and reading them saves a loop whose length is hard to
        # predict. They would fail the check for order, though.
        overrun = (
            walk.overrun and frame.checks is not Checks.CANONICAL and isinstance(frame.levels[-1], CompressedLevel)
        )
        first = self.code.variable(start)
        with self.code.while_(lambda: first.get() + (lanes - 1 + overrun) < stop):
            self.group(walk, first.get(), lanes, sums)
            first.add(lanes)
        if overrun:
            with self.code.if_(first.get() < stop.least(frame.entries - (lanes - 1))):
                self.group(walk, first.get(), stop - first.get(), sums)
                first.add(lanes)
        for assign, sum_ in sums.items():
            frame.update(assign.target, assign.reduce, sum_.total())
        return first.get()

    def group(self, walk: Walk, first: Value, active: Active, sums: dict[Assign, _Sum]) -> None:
        """Scalars become vectors with a lane for each entry. Loops run for each entry in turn, and see its lane."""
        frame, lanes, along = self.frame, walk.lanes, Index(POSITION, walk.level)
        nodes, piece = [frame.node(walk.level, first + lane) for lane in range(lanes)], Piece(along, 0, lanes, lanes)
        local: dict[int, Array] = {}

        def each_entry(work: Callable[[], Any]) -> list:
            results = []
            for lane, node in enumerate(nodes):
                frame.arrays |= {buffer: array.from_(lane) for buffer, array in local.items()}
                with frame.binding(node):
                    results.append(work())
            return results

        def read(access: Access) -> Number:
            if access.buffer in local:
                return local[access.buffer].load(0, lanes, lanes)
            if access.depth < walk.level or along in access.indices:
                return frame.read(access, piece)
            return arithmetic.each(self.code.pack, *each_entry(lambda: frame.read(access)))

        def update(assign: Assign, value: Number) -> None:
            if assign in sums:
                sums[assign].add(value, active)
            elif assign.target.buffer in local:
                total = arithmetic.accumulate(assign.reduce, read(assign.target), value) if assign.reduce else value
                local[assign.target.buffer].store(0, total, lanes, lanes)
            else:
                frame.update(assign.target, assign.reduce, value, piece)

        with frame.binding({along: first}):
            for statement in walk.bodies[0]:
                if isinstance(statement, Declare):
                    local[statement.buffer] = Array.on_stack(
                        self.code, lanes, frame.nest.buffers[statement.buffer].dtype
                    )
                    local[statement.buffer].fill(statement.fill or 0, lanes, lanes)
                elif isinstance(statement, Assign):
                    update(statement, frame.evaluate(statement.value, read, {}))
                else:
                    assert isinstance(statement, Tiles)
                    dots = each_entry(partial(self.cover, statement))
                    for assign, sum_ in dots[0].items():
                        update(assign, arithmetic.across_lanes(sum_.reduce, [own[assign].vector() for own in dots]))

    def chunk_boundary(self, chunk: Value, roots: Value) -> Value:
        """The first root of `chunk`, by bisection on the work before each root.

        Boundaries never decrease with `chunk`, even over pointers that do, so each root is in exactly one chunk.
        """

        def work_before(root: Value) -> Value:
            position = root
            for level in self.frame.levels[1:]:
                position = level.first_child(position)
            return position + root * SLICE_WEIGHT

        code, chunks = self.code, self.frame.chunks
        low, high = (
            code.variable(code.select(chunk < chunks, 0, roots)),
            code.variable(code.select(chunk > 0, roots, 0)),
        )
        wanted = share(work_before(roots), chunk, chunks)
        with code.while_(lambda: low.get() < high.get()):
            middle = (low.get() + high.get()) >> 1
            early = work_before(middle) < wanted
            low.set(code.select(early, middle + 1, low.get()))
            high.set(code.select(early, high.get(), middle))
        return low.get()

    def prefetch(self, prefetch: Prefetch) -> None:
        """The coordinate ahead is not checked yet, which is harmless: a prefetch reads nothing and cannot fault."""
        frame, leaf, level = self.frame, self.frame.nest.levels - 1, self.frame.levels[-1]
        if isinstance(level, CompressedLevel):
            ahead = (frame.bound[Index(POSITION, leaf)] + PREFETCH_DISTANCE).least(frame.entries - 1)
            with frame.binding({Index(COORDINATE, leaf): level.coordinates.index(ahead)}):
                for piece in frame.tiles[prefetch.access.indices[-1]]:
                    frame.arrays[prefetch.access.buffer].prefetch(frame.locate(prefetch.access, piece)[0])
