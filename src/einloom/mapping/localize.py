"""The graph that one rank runs: each node cut down to that rank's block, with moves between them."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from einloom.graph.blocked import Filled
from einloom.graph.indexing import select
from einloom.graph.loop import Loop
from einloom.graph.nodes import Graph, Input, Node, Opaque, make_node
from einloom.graph.spec import Spec
from einloom.mapping.dealing import Deal, deal, within
from einloom.mapping.mapping import Mapping, Redistribution, deals
from einloom.mapping.placement import Box, Layout, Partial, Replicated, Split, cut
from einloom.mapping.routes import Panel, Route, route
from einloom.mapping.streaming import Accumulate, streamed_index
from einloom.storage.blocks import Blocks, sliced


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
    route: Route | Deal = field(compare=False, repr=False)
    held: Blocks | None = None  # the structure of this rank's part before, and after
    wanted: Blocks | None = None

    def blocks_of(self, node: Node) -> Blocks | None:
        return self.wanted

    def nnz(self, node: Node) -> float:
        return self.whole.entries * node.size / max(math.prod(self.whole.shape), 1)

    def staging_bytes(self, node: Node) -> int:
        """For the pieces that cannot leave from their place or arrive in it, if blocks are in C order."""
        if isinstance(self.route, Deal):
            return node.operands[0].spec.nbytes + node.spec.nbytes * self.source.parts(Partial())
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
    placements = source.on(target.grid) or [Split(-1)] * len(target.grid)
    changes = [pair for pair in zip(placements, target.placements) if pair[0] != pair[1]]
    if sums := [new for old, new in changes if isinstance(old, Partial)]:
        return "all-reduce" if all(new == Replicated() for new in sums) else "reduce-scatter"
    return "all-gather" if all(new == Replicated() for _, new in changes) else "all-to-all"


def localize(mapping: Mapping, process_rank: int) -> Graph:
    if mapping.grid == (1,):
        return mapping.graph
    local: dict[Node, Node] = {}
    arrived: dict[tuple[Redistribution, Panel | None], Node] = {}

    def placed(read: Redistribution, panel: Panel | None = None, after: Node | None = None) -> Node:
        if (read, panel) in arrived:
            return arrived[read, panel]
        tensor, held = read.tensor, local[read.tensor]
        way = deal(tensor.spec, read.source, read.target) or route(tensor.spec, read.source, read.target, panel)
        own = read.source.block(tensor.shape, process_rank)
        wanted = (
            way.wanted.of(process_rank) if isinstance(way, Route) else read.target.block(tensor.shape, process_rank)
        )
        if panel and isinstance(way, Deal):  # which moves all panels at once
            ends = cut(len(wanted[panel.mode]), np.array([panel.number, panel.number + 1]), panel.parts).tolist()
            arrived[read, panel] = select(
                placed(read), [range(*ends) if m == panel.mode else None for m in held.output]
            )
        elif way.is_local:
            key = [None if len(w) == len(o) else w for w, o in zip(within(wanted, own), own)]
            arrived[read, panel] = select(held, key)
        else:
            terms = [(o, [(n, mode) for mode in o.output]) for n, o in enumerate((held, after)) if o]
            move = Move(
                len(arrived), tensor.spec, read.source, read.target, panel, way, held.blocks, _blocks_in(tensor, wanted)
            )
            extents = dict(enumerate(map(len, wanted)))
            arrived[read, panel] = make_node(move, terms, tensor.output, tensor.dtype, tensor.sparse, extents)
        return arrived[read, panel]

    def streamed(node: Node, extents: tuple[int, ...], count: int) -> Node:
        index, reads, total = streamed_index(node), mapping.reads(node), None
        assert index is not None
        for number in range(count):
            operands = tuple(
                placed(read, Panel(read.mode, number, count), total) if read.streamer else placed(read)
                for read in reads
            )
            length = int(cut(extents[index], number + 1, count) - cut(extents[index], number, count))
            part = replace(node, operands=operands, extents=(*extents[:index], length, *extents[index + 1 :]))
            terms: list = [(total, part.output), (part, part.output)] if total else []
            total = make_node(Accumulate(), terms, part.output, part.dtype, False) if terms else part
        assert total is not None
        return total

    for node in mapping.graph.nodes:
        every_index, operation = tuple(range(len(node.extents))), node.operation
        layout = (
            mapping.needed(every_index, mapping.assignments[node], deals(node))
            if node.operands
            else mapping.produced(node)
        )
        extents = tuple(map(len, box := layout.block(node.extents, process_rank)))
        if isinstance(operation, Input | Loop) and node.blocks is not None:
            operation = replace(operation, blocks=_blocks_in(node, box[: node.ndim]))
        elif isinstance(operation, Input) and operation.nnz:
            operation = replace(operation, nnz=math.ceil(operation.nnz * math.prod(extents) / node.size))
        if node in mapping.panels:
            local[node] = streamed(node, extents, mapping.panels[node])
        else:
            operands = tuple(map(placed, mapping.reads(node)))
            local[node] = replace(node, operation=operation, operands=operands, extents=extents)

    def result(move: Redistribution) -> Node:
        node, blocks = placed(move), _blocks_in(move.tensor, move.target.block(move.tensor.shape, process_rank))
        if blocks is None or blocks == node.blocks:
            return node
        return make_node(Filled(blocks), [(node, node.output)], node.output, node.dtype, True)

    return Graph(tuple(map(result, mapping.results)))


def _blocks_in(node: Node, box: Box) -> Blocks | None:
    return None if node.blocks is None else sliced(node.blocks, box)
