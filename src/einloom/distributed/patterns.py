"""What the ranks work out together, once, about the patterns of sparse inputs."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from einloom.distributed.reduction import AllReduce
from einloom.distributed.rows import asked_rows
from einloom.distributed.sparse import SparseMove
from einloom.distributed.transport import Group, Transport
from einloom.graph.spec import Spec
from einloom.mapping.mapping import Mapping as GridMapping
from einloom.mapping.placement import Layout, Replicated, replicated
from einloom.mapping.routes import Touches, hop_key, hops, only_on, route, row_route
from einloom.storage.compaction import occupied
from einloom.storage.pattern import Pattern
from einloom.storage.profile import Profile, profile_of, sampled_positions
from einloom.storage.stored import Stored

KEPT = 32  # results for one pattern

Result = TypeVar("Result")
Block = tuple[Pattern, tuple[int, ...], Layout]  # this rank's part of a pattern, the whole shape, and its layout


def recalled(pattern: Pattern, key: Hashable, build: Callable[[], Result], transport: Transport) -> Result:
    """What all ranks built together earlier, if they all still have it; or else they build it now."""
    known = pattern.derived.setdefault("recalled", {})
    number, result = known.get(key, (0, None))
    if not transport.agree(token=number) or not number:
        transport.builds += 1
        number, result = transport.builds, build()
        known[key] = number, result
        if len(known) > KEPT:
            del known[next(iter(known))]
    return result


def shared_profile(block: Block, transport: Transport) -> Profile:
    """The same on all ranks."""
    pattern, shape, layout = block

    def build() -> Profile:
        is_first = not layout.position([own == Replicated() for own in layout.placements])[transport.rank]
        ends = np.cumsum([0, *transport.share(pattern.nnz * is_first)])
        positions = sampled_positions(int(ends[-1]), transport.ranks) - ends[transport.rank]
        own = positions[(positions >= 0) & (positions < pattern.nnz * is_first)]
        corner = [span.start for span in layout.block(shape, transport.rank)]
        part = transport.together(lambda: profile_of(pattern, own, shape, corner))
        sizes = np.concatenate(part.sizes, dtype=np.int64) * is_first
        with transport.uncounted():
            everyone = Group(np.zeros(transport.ranks, int), transport.rank)
            for step in AllReduce(len(sizes), np.add, everyone, transport).steps(sizes, sizes):
                step()
        columns = list(map(np.concatenate, zip(*transport.share(part.columns))))
        return Profile(shape, int(ends[-1]), columns, np.split(sizes, np.cumsum([*map(len, part.sizes)])[:-1]))

    return recalled(pattern, ("profile", shape, layout), build, transport)


def moved_pattern(block: Block, target: Layout, transport: Transport, root: int | None = None) -> Pattern:
    pattern, shape, layout = block
    if layout == target.simplified():
        return pattern
    way = route(spec := Spec(shape, np.dtype(bool), 0), layout, target)
    way = way if root is None else way._replace(wanted=only_on(root, shape, transport.ranks))
    with transport.uncounted():
        return SparseMove(spec, way, transport)(Stored(pattern, np.ones(pattern.nnz, bool))).pattern


def whole_pattern(block: Block, transport: Transport) -> Pattern:
    """On rank 0."""
    return moved_pattern(block, replicated(transport.ranks), transport, 0)


def touches_of(mapping: GridMapping, blocks: Mapping[int, Block], transport: Transport, lean: bool) -> Touches:
    found = Touches({}, {}, {} if lean else {position: block[0] for position, block in blocks.items()})
    patterns: dict[tuple[int, Layout], Pattern] = {}
    layouts = (mapping.running(node) for node in mapping.graph.nodes if node.operands)
    for touch in dict.fromkeys(touch for layout in layouts for _, touch in layout.touched):
        if (key := (touch.position, touch.layout)) not in patterns:
            patterns[key] = moved_pattern(blocks[touch.position], touch.layout, transport)
        start = touch.layout.block(blocks[touch.position][1], transport.rank)[touch.mode].start
        found.rows[touch] = transport.together(partial(occupied, patterns[key], touch.mode)) + start
    for tensor, *ends, _, _ in mapping.redistributions:
        for hop in hops(tensor.spec, *ends):
            if (name := hop_key(tensor.spec, *hop)) not in found.asked and (way := row_route(tensor.spec, *hop, found)):
                found.asked[name] = asked_rows(way.way, way.mode, way.rows, way.pushes, transport)
    return found
