"""The graph that one rank runs: each node cut down to that rank's block, with moves between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np

from einloom.graph.blocked import Filled
from einloom.graph.contraction import is_product
from einloom.graph.indexing import select
from einloom.graph.loop import Loop
from einloom.graph.nodes import Graph, Input, Node, Opaque, leaf, make_node
from einloom.graph.spec import Spec
from einloom.mapping.dealing import Deal, deal, within
from einloom.mapping.mapping import Mapping, Redistribution
from einloom.mapping.placement import Box, Layout, Partial, Replicated, Split, Touch, cut
from einloom.mapping.renumbering import HALO_SHARE, AddRows, Compact, Derived, Expand
from einloom.mapping.routes import Panel, Route, RowRoute, Touches, hops, route, row_route
from einloom.mapping.streaming import Accumulate, streamed_index
from einloom.storage.blocks import Blocks, sliced
from einloom.storage.compaction import compacted, half, halves, occupied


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


def _compacted_modes(tensor: Node, layout: Layout) -> tuple[int, ...]:
    return tuple(mode for mode, touch in layout.touched if touch.compacts and tensor.sparse)


def without_compaction(tensor: Node, layout: Layout) -> Layout:
    """The layout in which `tensor` moves."""
    return layout.plain() if _compacted_modes(tensor, layout) else layout


def _compacted_in_place(move: Redistribution) -> tuple[int, ...]:
    stays = move.source.simplified() == move.target.plain().simplified()
    return _compacted_modes(move.tensor, move.target) if stays else ()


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
            elif with_halo := self._with_halo(node, extents):
                self.local[node] = with_halo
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
        terms = [(o, [(n, mode) for mode in o.output]) for n, o in enumerate(operands) if o]
        extents = dict(enumerate(self._extents(tensor.shape, layout)))
        return make_node(operation, terms, tensor.output, tensor.dtype, tensor.sparse, extents)

    def _placed(self, read: Redistribution, panel: Panel | None = None, after: Node | None = None) -> Node:
        if (key := (read.key, panel)) not in self.arrived:
            self.arrived[key] = self._arriving(read, panel, after)
        return self.arrived[key]

    def _arriving(self, read: Redistribution, panel: Panel | None, after: Node | None) -> Node:
        (tensor, source, target, *_), held = read, self.local[read.tensor]
        if source.touched and source.simplified() == target.simplified():
            return held
        if isinstance(held.operation, Input) and (modes := _compacted_in_place(read)):
            return self._derived(held, partial(compacted, modes=modes), self._extents(tensor.shape, target))
        if _compacted_modes(tensor, source):
            box = source.block(tensor.shape, self.rank)
            rows = {mode: self.touches.rows[touch] - box[mode].start for mode, touch in source.touched}
            held = self._step(Expand(rows), tensor, source := source.plain(), held)
        modes = _compacted_modes(tensor, target)
        for old, new in hops(tensor.spec, source, without_compaction(tensor, target)):
            held = self._moved(read._replace(source=old, target=new), held, panel, after)
        return self._step(Compact(modes), tensor, target, held) if modes else held

    def _moved(self, read: Redistribution, held: Node, panel: Panel | None, after: Node | None) -> Node:
        (tensor, source, target, *_), spec = read, read.tensor.spec
        way = deal(spec, source, target) or row_route(spec, source, target, self.touches)
        way = way or route(spec, source, target, panel)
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

    def _with_halo(self, node: Node, extents: tuple[int, ...]) -> Node | None:
        """A matrix times rows of which this rank owns nearly all. It reads those where they lie, and adds the rest."""
        reads = sorted(zip(self.mapping.reads(node), node.inputs), key=lambda read: not read[0].tensor.sparse)
        if not is_product(node) or node.sparse or len(reads) != 2 or len(self.mapping.running(node).touched) != 1:
            return None
        ((matrix, both), (block, indices)), ((index, touch),) = reads, self.mapping.running(node).touched
        pattern, spec = self.touches.patterns.get(touch.position), block.tensor.spec
        is_plain = isinstance(matrix.tensor.operation, Input) and _compacted_in_place(matrix) and not spec.sparse
        if not (is_plain and pattern and len(both) == 2) or index < node.ndim or index not in indices:
            return None
        mode, other, readers = indices.index(index), both[1 - touch.mode], self.mapping.graph.readers[block.tensor]
        owned, wanted = (layout.block(spec.shape, self.rank) for layout in (block.source, block.target))
        is_whole = all(a == b for m, (a, b) in enumerate(zip(owned, wanted)) if m != mode)
        is_whole &= len(readers) == 1 and len(hops(spec, block.source, block.target)) == 1
        rows, run = (
            self.touches.rows[touch],
            range(*np.clip([owned[mode].start, owned[mode].stop], wanted[mode].start, wanted[mode].stop).tolist()),
        )
        far = rows[(rows < run.start) | (rows >= run.stop)]
        if (
            not is_whole
            or other in indices
            or other >= node.ndim
            or not 0 < len(far) < HALO_SHARE * (len(rows) - len(far))
        ):
            return None

        way, held = row_route(spec, block.source, block.target, self.touches), self.local[block.tensor]
        assert way is not None
        way = way._replace(rows=far, asked=way.asked | {self.rank: far[:0]})
        halo = self._step(
            Move(next(self.moves), spec, block.source, block.target, None, way, 0), block.tensor, block.target, held
        )
        halo = replace(halo, extents=(*halo.extents[:mode], len(far), *halo.extents[mode + 1 :]))
        near = select(
            held, [within([run], [own])[0] if m == mode and run != own else None for m, own in enumerate(owned)]
        )
        (run,), parts = within([run], [wanted[mode]]), []
        for outer, (own, _) in enumerate(halves(pattern, touch.mode, run)):
            shape = tuple(len(occupied(own, m)) for m in (0, 1)) if outer else own.shape
            derive = partial(half, mode=touch.mode, run=run, outer=bool(outer))
            terms = (
                (self._derived(self.local[matrix.tensor], derive, shape, own.nnz), both),
                ((near, halo)[outer], indices),
            )
            parts.append(make_node(node.operation, terms, node.output, node.dtype, False, dict(enumerate(extents))))
        terms = (parts[0], node.output), (parts[1], ["few" if i == other else i for i in node.output])
        return make_node(AddRows(occupied(own, 1 - touch.mode), other), terms, node.output, node.dtype, False)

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
