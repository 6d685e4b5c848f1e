"""A mapping: for each node of a graph, which of its indices each axis of the grid splits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from einloom.graph.blocked import has_blocks
from einloom.graph.loop import Loop
from einloom.graph.nodes import Contract, Graph, Input, Node
from einloom.machine.cache import cached_property
from einloom.machine.constants import Machine
from einloom.mapping.grids import Grids
from einloom.mapping.loads import Loads
from einloom.mapping.placement import Grid, Layout, Replicated, Split
from einloom.mapping.prices import FOREIGN, REPLICATED, codes, kinds, prices
from einloom.mapping.sites import Sites
from einloom.mapping.streaming import streamed_index, streaming_seconds
from einloom.mapping.work import flop_terms, priced_bytes, shares, work_seconds, work_terms

Assignment = tuple[int, ...]  # the index that each axis of the grid splits; REPLICATED repeats the work along it


class Redistribution(NamedTuple):
    tensor: Node
    source: Layout
    target: Layout
    streamer: Node | None = None  # the reader that takes it panel by panel, and so shares it with no other
    mode: int = 0  # along which it does so

    @property
    def key(self) -> "Redistribution":
        """Equal for moves to the same blocks."""
        return self._replace(target=self.target.simplified())


@dataclass(frozen=True)
class Mapping:
    graph: Graph
    grid: Grid
    assignments: dict[Node, Assignment]
    finals: tuple[Assignment, ...]  # the mode of each result that each axis splits
    present: Sequence[Layout | None]  # of each input; None for one that lies where its assignment says
    panels: dict[Node, int] = field(default_factory=dict)  # of the nodes that stream their operands
    exact: bool = True  # whether the search proved that none is faster, among the orders that it had
    orders: int = 1
    origin: str = ""  # if no search found it
    loads: Loads | None = None  # if it follows the patterns of its inputs

    @property
    def ranks(self) -> int:
        return math.prod(self.grid)

    def _layout(self, assignment: Assignment, dealt: bool) -> Layout:
        return Layout(self.grid, tuple(Replicated() if i == REPLICATED else Split(i) for i in assignment), dealt)

    def running(self, node: Node) -> Layout:
        """Which part of each of its indices a rank works on."""
        return self._layout(self.assignments[node], deals(node))

    def has_one_pattern(self, tensor: Node) -> bool:
        """Whether its pattern is the same in all calls, as it is that of an input for which the mapping was made."""
        return self.loads is not None and tensor in self.loads.sites.origins

    def produced(self, node: Node) -> Layout:
        if isinstance(node.operation, Input) and (present := self.present[node.operation.position]):
            return present
        return produced(node, self.running(node))

    @cached_property
    def outputs(self) -> tuple[Layout, ...]:
        finals = zip(self.graph.outputs, self.finals)
        return tuple(self._layout(final, n.blocks is not None).projected(n.output) for n, final in finals)

    def reads(self, node: Node) -> list[Redistribution]:
        """One for each operand, moved or not."""
        index, reads = streamed_index(node) if node in self.panels else None, []
        layouts = needed(node, self.running(node), self.loads.sites if self.loads else None)
        for (operand, own), layout in zip(node.terms, layouts):
            read = Redistribution(operand, self.produced(operand), layout)
            reads.append(read._replace(streamer=node, mode=own.index(index)) if index in own else read)
        return reads

    @cached_property
    def results(self) -> list[Redistribution]:
        return [Redistribution(o, self.produced(o), target) for o, target in zip(self.graph.outputs, self.outputs)]

    @cached_property
    def redistributions(self) -> list[Redistribution]:
        """However many nodes need a tensor in one layout, it is moved there once."""
        every = dict[tuple, Redistribution]()
        for move in [*(read for node in self.graph.nodes for read in self.reads(node)), *self.results]:
            every.setdefault(move.key, move)
        return [move for move in every.values() if move.source.simplified() != move.target.simplified()]

    def work_seconds(self, node: Node, machine: Machine) -> float:
        members = Grids(np.array([self.grid]), machine).members
        parts = shares(node.extents, np.array([self.assignments[node]]), members)
        seconds = work_seconds(work_terms(node, self.graph, machine), parts)
        if node in self.panels:
            seconds += streaming_seconds(node, parts, np.array(self.panels[node]), members, machine)
        return seconds.item()

    def move_seconds(self, move: Redistribution, machine: Machine) -> float:
        kind = kinds(np.array([source_codes(move.source, self.grid)]), np.array([codes(move.target.placements)]))
        per_target, per_source, fixed = (price.item() for price in prices(Grids(np.array([self.grid]), machine), kind))
        target, source = (layout.largest_share(move.tensor.shape) for layout in (move.target, move.source))
        return priced_bytes(move.tensor.spec) * (per_target * target + per_source * source) + fixed

    def flop_seconds(self, machine: Machine) -> float:
        """For an even share of the flops."""
        return sum(term.seconds for node in self.graph.nodes for term in flop_terms(node, machine)) / self.ranks

    def seconds(self, machine: Machine) -> float:
        """Local work and moves, one after the other, on the rank with the largest blocks."""
        work = sum(self.work_seconds(node, machine) for node in self.graph.nodes)
        return work + sum(self.move_seconds(move, machine) for move in self.redistributions)


def produced(node: Node, running: Layout) -> Layout:
    reduce = node.operation.reduce if isinstance(node.operation, Contract | Loop) else "add"
    return _unfiltered(running).reduced(node.ndim, reduce)


def needed(node: Node, running: Layout, sites: Sites | None) -> list[Layout]:
    """Where each operand must be. Only a site's partner comes without the slices that its anchor does not touch."""
    partner = sites and node in sites and sites[node].partner
    filtered = [bool(sites and partner and sites.seen(*term) == partner) for term in node.terms]
    return [(running if is_so else _unfiltered(running)).projected(own) for own, is_so in zip(node.inputs, filtered)]


def _unfiltered(layout: Layout) -> Layout:
    return layout if all(touch.compacts for _, touch in layout.touched) else layout.plain()


def deals(node: Node) -> bool:
    """Whether the ranks take the coordinates of a node's indices in turn, as they do where it works on blocks alone."""
    every = (node, *node.operands)
    return has_blocks(node) and all(n.blocks is not None or (not n.sparse and n.dtype.char in "fdFD") for n in every)


def source_codes(layout: Layout, grid: Grid) -> list[int]:
    placements = layout.on(grid)
    return [FOREIGN] * len(grid) if placements is None or layout.cuts else codes(placements)


def repeated(graph: Graph, ranks: int, present: Sequence[Layout | None]) -> Mapping:
    """Every rank does all of the work."""
    whole = (REPLICATED,)
    return Mapping(graph, (ranks,), dict.fromkeys(graph.nodes, whole), (whole,) * len(graph.outputs), present)
