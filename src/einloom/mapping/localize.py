"""The graph that one rank runs: each node cut down to that rank's block, with moves between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np

from einloom.graph.blocked import Filled
from einloom.graph.indexing import select
from einloom.graph.loop import Loop
from einloom.graph.nodes import Graph, Input, Node, Opaque, leaf, make_node, unaligned
from einloom.graph.spec import Spec
from einloom.mapping.dealing import Deal, deal, within
from einloom.mapping.halo import Halo, small_halo
from einloom.mapping.mapping import Mapping, Redistribution
from einloom.mapping.placement import Box, Layout, Partial, Replicated, Split, Touch, cut
from einloom.mapping.renumbering import (
    Compact,
    Derived,
    Expand,
    compacted_in_place,
    compacted_modes,
    without_compaction,
)
from einloom.mapping.routes import Panel, Route, RowRoute, Touches, hops, route, row_route
from einloom.mapping.streaming import Accumulate, streamed_index
from einloom.storage.blocks import Blocks, sliced
from einloom.storage.compaction import compacted


@dataclass(frozen=True)
class Move(Opaque):
    """A redistribution. Every rank makes the same moves, in order of `number`; the runtime gives them a transport.

    A second operand is not read. It only keeps the move from starting before that operand is made.
    """

    number: int
    whole: Spec
    source: Layout
    target: Layout
    panel: Panel | None
    route: Route | RowRoute | Deal = field(compare=False, repr=False)
    entries: float  # that are expected of a sparse tensor
    held: Blocks | None = None  # the structure of this rank's part before, and after
    wanted: Blocks | None = None
    one_pattern: bool = False

    def blocks_of(self, node: Node) -> Blocks | None:
        return self.wanted

    def nnz(self, node: Node) -> float:
        return self.entries

    def staging_bytes(self, node: Node) -> int:
        """For the pieces that cannot leave from their place or arrive in it, if blocks are in C order."""
        if isinstance(self.route, Deal):
            return node.operands[0].spec.nbytes + node.spec.nbytes * self.source.parts(Partial())
        if isinstance(self.route, RowRoute):
            return max(node.operands[0].spec.nbytes, node.spec.nbytes)
        by_rows = [
            all(p.mode == 0 for p in side.placements if isinstance(p, Split)) for side in (self.source, self.target)
        ]
        leaving = min(node.operands[0].spec.nbytes, -(-self.whole.nbytes // (self.panel.parts if self.panel else 1)))
        arriving = node.spec.nbytes * self.route.terms
        packs, unpacks = not by_rows[1] or (self.panel and self.panel.mode), not by_rows[0] or self.route.reduce
        return leaving * bool(packs) + arriving * bool(unpacks)

    def __str__(self) -> str:
        text = f"{collective(self.source, self.target)}: from ({self.source}) to ({self.target})"
        return text + (f", panel {self.panel.number + 1} of {self.panel.parts}" if self.panel else "")


def collective(source: Layout, target: Layout) -> str:
    """The usual name of a move."""
    if source.touched or target.touched:
        return "sum of touched rows" if source.touched else "fetch of touched rows"
    placements = source.on(target.grid) or [Split(-1)] * len(target.grid)
    if any(isinstance(old, Partial) for old in source.placements) and not source.on(target.grid):
        return "reduce-scatter"
    changes = [pair for pair in zip(placements, target.placements) if pair[0] != pair[1]]
    if sums := [new for old, new in changes if isinstance(old, Partial)]:
        return "all-reduce" if all(new == Replicated() for new in sums) else "reduce-scatter"
    return "all-gather" if changes and all(new == Replicated() for _, new in changes) else "all-to-all"


def localize(mapping: Mapping, process_rank: int, touches: Touches | None = None) -> Graph:
    """Without the rank's `touches`, the graph has estimates of their numbers, and cannot be run."""
    return mapping.graph if mapping.grid == (1,) else _Localizing(mapping, process_rank, touches).graph()


class _Localizing:
    def __init__(self, mapping: Mapping, process_rank: int, touches: Touches | None) -> None:
        self.mapping, self.rank, self.loads = mapping, process_rank, mapping.loads
        self.local: dict[Node, Node] = {}
        self.arrived: dict[tuple[Redistribution, Panel | None], Node] = {}
        self.moves, self.inputs = count(), count(len(mapping.present))
        layouts = (mapping.running(node) for node in mapping.graph.nodes if node.operands)
        every = {touch for layout in layouts for _, touch in layout.touched}
        self.touches = touches or Touches({touch: self._expected(touch) for touch in every}, {}, {})

    def _expected(self, touch: Touch) -> np.ndarray:
        assert self.loads is not None
        return np.broadcast_to(0, math.ceil(self.loads.touched(touch)[self.rank]))

    def graph(self) -> Graph:
        mapping = self.mapping
        for node in mapping.graph.nodes:
            layout, operation = mapping.running(node) if node.operands else mapping.produced(node), node.operation
            extents = self._extents(node.extents, layout)
            if isinstance(operation, Input | Loop) and node.blocks is not None:
                box = layout.block(node.extents, self.rank)
                operation = replace(operation, blocks=_blocks_in(node, box[: node.ndim]))
            elif isinstance(operation, Input) and operation.nnz:
                operation = replace(operation, nnz=math.ceil(self._entries(node, layout)))
            if node in mapping.panels:
                self.local[node] = self._streamed(node, extents, mapping.panels[node])
            elif halo := small_halo(mapping, node, self.rank, self.touches):
                self.local[node] = self._with_halo(halo, extents)
            else:
                operands = tuple(map(self._placed, mapping.reads(node)))
                self.local[node] = replace(node, operation=operation, operands=operands, extents=extents)
        return Graph(tuple(map(self._result, mapping.results)))

    def _extents(self, whole: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
        counts = {mode: len(self.touches.rows[touch]) for mode, touch in layout.touched if touch.compacts}
        return tuple(counts.get(mode, len(span)) for mode, span in enumerate(layout.block(whole, self.rank)))

    def _entries(self, tensor: Node, layout: Layout) -> float:
        if self.loads and tensor.sparse:
            return float(self.loads.entries(tensor, layout.plain())[self.rank])
        return tensor.spec.entries * math.prod(map(len, layout.block(tensor.shape, self.rank))) / max(tensor.size, 1)

    def _step(self, operation: Opaque, tensor: Node, layout: Layout, *operands: Node | None) -> Node:
        shape = self._extents(tensor.shape, layout)
        return unaligned(operation, [*filter(None, operands)], shape, tensor.dtype, tensor.sparse)

    def _placed(self, read: Redistribution, panel: Panel | None = None, after: Node | None = None) -> Node:
        if (key := (read.key, panel)) not in self.arrived:
            self.arrived[key] = self._arriving(read, panel, after)
        return self.arrived[key]

    def _arriving(self, read: Redistribution, panel: Panel | None, after: Node | None) -> Node:
        (tensor, source, target, *_), held = read, self.local[read.tensor]
        if source.touched and source.simplified() == target.simplified():
            return held
        if isinstance(held.operation, Input) and (modes := compacted_in_place(tensor, source, target)):
            return self._derived(held, partial(compacted, modes=modes), self._extents(tensor.shape, target))
        if compacted_modes(tensor, source):
            box = source.block(tensor.shape, self.rank)
            rows = {mode: self.touches.rows[touch] - box[mode].start for mode, touch in source.touched}
            held = self._step(Expand(rows), tensor, source := source.plain(), held)
        modes = compacted_modes(tensor, target)
        for old, new in hops(tensor.spec, source, without_compaction(tensor, target)):
            held = self._moved(read._replace(source=old, target=new), held, panel, after)
        return self._step(Compact(modes), tensor, target, held) if modes else held

    def _moved(self, read: Redistribution, held: Node, panel: Panel | None, after: Node | None) -> Node:
        (tensor, source, target, *_), spec = read, read.tensor.spec
        special = deal(spec, source, target) or row_route(spec, source, target, self.touches)
        way = special or route(spec, source, target, panel)
        own = source.block(tensor.shape, self.rank)
        wanted = way.wanted.of(self.rank) if isinstance(way, Route) else target.block(tensor.shape, self.rank)
        if panel and isinstance(way, Deal):  # which moves all panels at once
            ends = cut(len(wanted[panel.mode]), np.array([panel.number, panel.number + 1]), panel.parts).tolist()
            return select(self._placed(read), [range(*ends) if m == panel.mode else None for m in held.output])
        if way.is_local:
            return select(held, [None if len(w) == len(o) else w for w, o in zip(within(wanted, own), own)])
        entries = self._entries(tensor, target) / (panel.parts if panel else 1)
        move = Move(
            next(self.moves),
            spec,
            source,
            target,
            panel,
            way,
            entries,
            held.blocks,
            _blocks_in(tensor, wanted),
            self.mapping.has_one_pattern(tensor),
        )
        node = self._step(move, tensor, target, held, after)
        return replace(node, extents=(*map(len, wanted), *node.extents[node.ndim :])) if panel else node

    def _derived(self, source: Node, derive: Callable, shape: tuple[int, ...], nnz: int | None = None) -> Node:
        assert isinstance(source.operation, Input)
        nnz = source.operation.nnz if nnz is None else nnz
        return leaf(
            Derived(next(self.inputs), nnz, source=source.operation.position, derive=derive), shape, source.dtype, True
        )

    def _with_halo(self, halo: Halo, extents: tuple[int, ...]) -> Node:
        (tensor, source, target, *_), way, held = halo.block, halo.way, self.local[halo.block.tensor]
        fetched = self._step(Move(next(self.moves), tensor.spec, source, target, None, way, 0), tensor, target, held)
        fewer = tuple(len(way.rows) if mode == way.mode else n for mode, n in enumerate(fetched.extents))
        derived = partial(self._derived, self.local[halo.matrix.tensor])
        return halo.product(extents, held, replace(fetched, extents=fewer), derived)

    def _streamed(self, node: Node, extents: tuple[int, ...], panels: int) -> Node:
        index, reads, total = streamed_index(node), self.mapping.reads(node), None
        assert index is not None
        for number in range(panels):
            operands = tuple(
                self._placed(read, Panel(read.mode, number, panels), total) if read.streamer else self._placed(read)
                for read in reads
            )
            length = int(cut(extents[index], number + 1, panels) - cut(extents[index], number, panels))
            part = replace(node, operands=operands, extents=(*extents[:index], length, *extents[index + 1 :]))
            terms: list = [(total, part.output), (part, part.output)] if total else []
            total = make_node(Accumulate(), terms, part.output, part.dtype, False) if terms else part
        assert total is not None
        return total

    def _result(self, move: Redistribution) -> Node:
        node, blocks = self._placed(move), _blocks_in(move.tensor, move.target.block(move.tensor.shape, self.rank))
        if blocks is None or blocks == node.blocks:
            return node
        return make_node(Filled(blocks), [(node, node.output)], node.output, node.dtype, True)


def _blocks_in(node: Node, box: Box) -> Blocks | None:
    return None if node.blocks is None else sliced(node.blocks, box)
