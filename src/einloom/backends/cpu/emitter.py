"""Printing a loop nest as explicit-vector LLVM IR.

A statement runs for several places at once where the layout offers them. Scalars of one pack of places are then the
lanes of a vector, loops are shared, and what two places both read is loaded once.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

from einloom.backends.cpu.frame import Frame, Pack, Piece, Place, Run, is_shared, lane_of, pack_lanes
from einloom.backends.cpu.levels import Checks, CompressedLevel
from einloom.graph.nodes import identity
from einloom.machine.host import CACHE_LINE
from einloom.native import arithmetic
from einloom.native.arithmetic import Number
from einloom.native.arrays import Active, Array, lane_mask
from einloom.native.builder import Value
from einloom.native.routine import UNFINISHED, bisect
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Apply, Expr, Index, Literal
from einloom.schedule.nest import Assign, Block, Declare, Loop, Nest, Prefetch, Tiles, Walk, sums_of

SLICE_WEIGHT = 2  # entries that cost as much as visiting one more node of the root, when balancing chunks
KEPT_VECTORS = 16  # that dot products have read, and registers can hold for a later statement


def generator(nest: Nest, formats: Sequence[str], checks: Checks) -> Callable:
    """What `Routine` takes, for a walk over levels of these `formats`."""
    return lambda *parameters: Emitter(Frame(nest, formats, checks, *parameters)).kernel()


def _bound(level: int, coordinates: Sequence[Value]) -> dict[Index, Value]:
    return {Index(COORDINATE, level, slot): coordinate for slot, coordinate in enumerate(coordinates)}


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
            count = self.frame.zero | active  # LLVM turns a choice by a constant mask into far slower shuffles
            total = arithmetic.apply("where", lane_mask(self.frame.code, lanes, count), total, before)
        chain.store(0, total, lanes, lanes)

    def vector(self) -> Number:
        return reduce(partial(arithmetic.apply, self.reduce), (c.load(0, self.lanes, self.lanes) for c in self.chains))


class Emitter:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code = frame, frame.code
        self.dots: dict[Assign, list[_Sum]] = {}  # sums over a dense index, one for each place
        self.running: dict[Assign, _Sum] = {}  # sums over the entries of a pack
        self.active: Active = 0  # entries of that pack that belong to the fibre
        self.share: tuple[Any, Any] = 0, 0  # of the second level, where chunks are cut there

    def kernel(self) -> None:
        self.block(self.frame.nest.body, [[self.frame.top]])
        self.code.return_(self.frame.status.get())

    def block(self, statements: Block, packs: Sequence[Pack]) -> None:
        places = [place for pack in packs for place in pack]
        for statement in statements:
            if isinstance(statement, Assign) and statement.along:
                self.assign_vectors(statement, statement.along, packs)
            elif isinstance(statement, Assign):
                for pack in packs:
                    self.update(
                        statement, self.evaluate(statement.value, partial(self.frame.read_pack, pack=pack), {}), pack
                    )
            elif isinstance(statement, Declare):
                for pack in packs:
                    self.frame.declare(statement.buffer, statement.fill, pack)
            elif isinstance(statement, Walk):
                self.walk(statement, *packs)
            elif isinstance(statement, Tiles):
                self.tiles(statement, packs)
            elif isinstance(statement, Prefetch):
                self.prefetch(statement, places)
            else:
                self.loop(statement, packs)

    def evaluate(self, expr: Expr, read: Callable[[Expr], Number], known: dict, given: Collection[Expr] = ()) -> Number:
        """`known` has the functions that were applied before, to the very same numbers."""
        if isinstance(expr, Literal):
            return arithmetic.literal(self.code, expr.value, expr.dtype)
        if not isinstance(expr, Apply) or expr in given:
            return read(expr)
        values = tuple(self.evaluate(argument, read, known, given) for argument in expr.arguments)
        if (key := (expr.function, expr.dtype, values)) not in known:
            is_cast = expr.function == "cast"
            known[key] = (
                arithmetic.convert(values[0], expr.dtype) if is_cast else arithmetic.apply(expr.function, *values)
            )
        return known[key]

    def accumulate(self, assign: Assign, total: Number, term: Number, narrow: bool = True) -> Number:
        """One chain of scalars or single vectors waits for each sum, and a plain sum comes sooner than a fused one."""
        assert assign.reduce
        return (arithmetic.apply if narrow and self.frame.nest.ordered else arithmetic.accumulate)(
            assign.reduce, total, term
        )

    def update(self, assign: Assign, value: Number, pack: Pack) -> None:
        """Assign a scalar for each place."""
        frame, target = self.frame, assign.target
        if assign in self.running:
            self.running[assign].add(value, self.active)
        elif len(pack) > 1 and is_shared(target, pack):
            for lane, place in enumerate(pack):
                self.update(assign, lane_of(value, lane), [place])
        else:
            total = self.accumulate(assign, frame.read_pack(target, pack), value) if assign.reduce else value
            frame.write_pack(target, total, pack)

    def assign_vectors(self, assign: Assign, along: Index, packs: Sequence[Pack]) -> None:
        places = [place for pack in packs for place in pack]
        weights = self.weights(assign.value, along, packs)
        frame, target, pieces, known = self.frame, assign.target, self.frame.tiles[along], dict[tuple, Number]()

        def value_at(place: Place, piece: Piece) -> Number:
            def read(leaf: Expr) -> Number:
                if (leaf, id(place)) in weights:
                    return weights[leaf, id(place)]
                spot = place.spot(leaf) if isinstance(leaf, Access) else id(place)
                if (key := (leaf, spot, along in leaf.dense and piece.number + 1)) not in known:
                    known[key] = frame.read(leaf, place, piece)
                return known[key]

            return self.evaluate(assign.value, read, known, {expr for expr, _ in weights})

        if assign in self.dots:
            for piece, (place, dot) in product(pieces, zip(places, self.dots[assign])):
                dot.add(value_at(place, piece), piece.active, piece.number)
            return
        by_target: dict[tuple, list[Place]] = {}
        for place in places:
            by_target.setdefault(place.spot(target), []).append(place)
        # What the inner of these two loops reads stays in registers, so that is the shorter one.
        work = list(product(pieces, by_target.values()))
        if len(pieces) < len(by_target) == len(places):
            work = [(piece, group) for group in by_target.values() for piece in pieces]
        narrow = along in dict(frame.nest.fixed) and frame.extents[along] <= pieces[0].lanes
        for piece, group in work:
            total = frame.read(target, group[0], piece) if assign.reduce else value_at(group[-1], piece)
            for place in group if assign.reduce else ():
                total = self.accumulate(assign, total, value_at(place, piece), narrow)
            frame.write(target, total, group[0], piece)

    def weights(self, value: Expr, along: Index, packs: Sequence[Pack]) -> dict[tuple[Expr, int], Number]:
        """The computed scalars that are arguments of `value`, by place. Each pack's go through memory together.

        A load broadcasts for free, where picking a lane from a register takes two shuffles.
        """
        found: dict[tuple[Expr, int], Number] = {}
        for expr in value.children if len(packs[0]) > 1 else ():
            temporaries = [a for a in expr.parts() if isinstance(a, Access) and a.buffer > self.frame.nest.operands]
            if along in expr.dense or not expr.children or not temporaries or is_shared(temporaries[0], packs[0]):
                continue
            for pack in packs:
                lanes = Array.on_stack(self.code, size := pack_lanes(pack), expr.dtype)
                lanes.store(0, self.evaluate(expr, partial(self.frame.read_pack, pack=pack), {}), size, size)
                lanes = Array.at(lanes.location() + self.frame.zero, expr.dtype)
                found |= {(expr, id(place)): lanes[lane] for lane, place in enumerate(pack)}
        return found

    def loop(self, loop: Loop, packs: Sequence[Pack]) -> None:
        with self.code.loop(*self.span(loop.index, 1)) as value, self.frame.binding(loop.index, value):
            self.block(loop.body, packs)

    def span(self, index: Index, step: int) -> tuple[Any, Any]:
        """The range of a dense index. For the root, that is this chunk's share, cut at multiples of `step`."""
        frame, extent = self.frame, self.frame.extents[index]
        if index != frame.nest.root:
            return 0, extent
        start, stop = frame.chunk.evenly((extent + (step - 1)) // step)
        return start * step, (stop * step).least(extent)

    def tiles(self, tiles: Tiles, packs: Sequence[Pack]) -> None:
        """Whole tiles and then the rest: as one shorter tile if the extent is known, else a masked vector at a time."""
        frame, index, lanes, width = self.frame, tiles.index, tiles.lanes, tiles.lanes * tiles.vectors
        start, stop = self.span(index, width)
        places = sum(map(len, packs))
        chains = -(-tiles.vectors // 4) if isinstance(stop, int) and stop <= width else min(tiles.vectors, 4)
        chains = 1 if frame.nest.ordered else -(-chains // places)
        summed = [s for s in tiles.body if isinstance(s, Assign) and s.along == index and index not in s.target.indices]
        self.dots |= {assign: [_Sum(frame, assign, lanes, chains) for _ in range(places)] for assign in summed}

        def tile(first: Any, actives: Sequence[Active]) -> None:
            with frame.binding(index, first, [Piece(index, n, lanes, active) for n, active in enumerate(actives)]):
                self.block(tiles.body, packs)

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
        for assign in summed:
            self.finish(assign, self.dots.pop(assign), packs)
        if summed and places * tiles.vectors > KEPT_VECTORS:
            self.code.forget_loads()

    def finish(self, assign: Assign, sums: list[_Sum], packs: Sequence[Pack]) -> None:
        """Reduce each place's sum across its lanes, all in one network of shuffles."""
        size, lanes, vectors = len(packs[0]), pack_lanes(packs[0]), [own.vector() for own in sums]
        padded = [vectors[number * size + min(lane, size - 1)] for number in range(len(packs)) for lane in range(lanes)]
        while packs:  # as many at once as make a power of two
            count = 1 << (len(packs).bit_length() - 1)
            totals = arithmetic.across_lanes(sums[0].reduce, padded[: count * lanes])
            for number, pack in enumerate(packs[:count]):
                own = arithmetic.each(partial(Value.shuffle, picks=range(number * lanes, (number + 1) * lanes)), totals)
                self.update(assign, own if lanes > 1 else lane_of(own, 0), pack)
            packs, padded = packs[count:], padded[count * lanes :]

    def node(self, place: Place, level: int, position: Value) -> Place:
        """Its coordinate is checked here."""
        coordinates = self.frame.levels[level].coordinates_at(position)
        return place.below({Index(POSITION, level): position} | _bound(level, coordinates))

    def walk(self, walk: Walk, pack: Pack) -> None:
        frame, turns, (place,) = self.frame, len(walk.bodies), pack
        start, stop = frame.levels[walk.level].fibre(place.nodes[Index(POSITION, walk.level - 1)])
        if walk.level == 0:
            start, stop = self.roots(stop)
        elif Index(COORDINATE, walk.level) == frame.nest.root:
            start, stop = start.greatest(self.share[0]), stop.least(self.share[1])
        if walk.lanes:
            start = self.walk_packs(walk, place, start, stop)
        elif turns > 1:
            leftover = stop - (stop - start) % turns
            with self.code.loop(start, leftover, turns) as position:
                for turn, body in enumerate(walk.bodies):
                    self.block(body, [[self.node(place, walk.level, position + turn)]])
            start = leftover
        with self.code.loop(start, stop) as position, self.code.escapable() as skip:
            if walk.level == 0 and frame.nest.levels == 2:
                entries = frame.levels[1].first_child(position + 1) - frame.levels[1].first_child(position)
                with self.code.if_(entries > frame.longest, rare=True):
                    frame.status.set(UNFINISHED)
                    skip()
            self.block(walk.bodies[0], [[self.node(place, walk.level, position)]])

    def roots(self, count: Value) -> tuple[Value, Value]:
        """This chunk's range of the root level. If chunks are cut in the next level, two may share a node."""
        frame, zero = self.frame, self.code.constant(0)
        if frame.nest.root != Index(COORDINATE, 1):
            return frame.chunk.by_work(count, partial(self.work_before, 0))
        first, last = self.share = frame.chunk.by_work(frame.sizes[1], partial(self.work_before, 1))
        start = bisect(zero, count, lambda root: frame.levels[1].first_child(root + 1) <= first)
        return start, bisect(start, count, lambda root: frame.levels[1].first_child(root) < last)

    def work_before(self, level: int, node: Value) -> Value:
        position = node
        for lower in self.frame.levels[level + 1 :]:
            position = lower.first_child(position)
        return position + node * SLICE_WEIGHT

    def walk_packs(self, walk: Walk, place: Place, start: Value, stop: Value) -> Value:
        """Visit entries `walk.lanes` at a time, and return the position of the first that is left over."""
        frame, lanes, first = self.frame, walk.lanes, self.code.variable(start)
        scalars = [] if frame.nest.ordered else [assign for assign in sums_of(walk) if not assign.along]
        self.running = {assign: _Sum(frame, assign, lanes) for assign in scalars}

        def visit(active: Active) -> None:
            self.active, position = active, first.get()
            self.block(walk.bodies[0], [Run(self.node(place, walk.level, position + lane) for lane in range(lanes))])
            first.add(lanes)

        # Entries of the next fibres are as valid as this one's, and reading them saves a loop whose length is hard to
        # predict. They would fail the check for order, though.
        overrun = (
            walk.overrun and frame.checks is not Checks.CANONICAL and isinstance(frame.levels[-1], CompressedLevel)
        )
        with self.code.while_(lambda: first.get() + (lanes - 1 + overrun) < stop):
            visit(lanes)
        if overrun:
            with self.code.if_(first.get() < stop.least(frame.entries - (lanes - 1))):
                visit(stop - first.get())
        running, self.running = self.running, {}
        for assign, total in running.items():
            self.finish(assign, [total], [[place]])
        return first.get()

    def ahead(self, place: Place, depth: int, distance: int, vectors: int) -> list[Value]:
        """The coordinates some nodes on. They are not checked, which is harmless: a prefetch cannot fault."""
        level = self.frame.levels[depth]
        position = (place.nodes[Index(POSITION, depth)] + distance).least(self.frame.sizes[depth] - 1)
        arrays = [level.coordinates, *level.others] if isinstance(level, CompressedLevel) else []
        return [array.index(position) for array in arrays]

    def prefetch(self, prefetch: Prefetch, places: Sequence[Place]) -> None:
        access, straddles = prefetch.access, not prefetch.packed
        pieces = self.frame.tiles[access.indices[-1]]
        vector_bytes, last = pieces[0].lanes * access.dtype.itemsize, pieces[-1].active
        for place in {place.spot(access): place for place in places}.values():
            if coordinates := self.ahead(place, access.depth, prefetch.distance, len(pieces)):
                later = place.below(_bound(access.depth, coordinates))
                offsets = [self.frame.locate(access, later, piece)[0] for piece in pieces]
                for offset in (
                    *offsets[:: max(CACHE_LINE // vector_bytes, 1)],
                    *[offsets[-1] + (last - 1)] * straddles,
                ):
                    place.arrays[access.buffer].prefetch(offset)
