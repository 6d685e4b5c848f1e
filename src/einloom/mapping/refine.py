"""Mapping a program again with the patterns of its sparse inputs in view.

Here each node has a grid and cuts of its own. Its options are few: the first mapping's, the even splits, the schemes of
its anchor, and whatever lines up with an option of a neighbour. The same solver then picks among them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from einloom.graph.blocked import has_blocks
from einloom.graph.loop import Loop
from einloom.graph.nodes import Graph, Input, Node
from einloom.machine.cache import cached_property
from einloom.machine.constants import Machine
from einloom.mapping import solver
from einloom.mapping.loads import Loads
from einloom.mapping.mapping import Mapping, Redistribution, needed, produced
from einloom.mapping.placement import Grid, Layout, Partial, Replicated, Split, replicated, split
from einloom.mapping.prices import codes
from einloom.mapping.problem import HOLDING_SECONDS
from einloom.mapping.schemes import Schemes
from einloom.mapping.work import splittable

MOST_RANKS = 1 << 13  # a price takes time in proportion to them, and some to their square
MOST_OPTIONS = 32  # of a node
WIDTH = 256  # of the solver's search
PLACED_CALLS = 50  # that are expected to follow `place`, and to repay its moves
ALIKE_FROM = 32  # ranks, from which rows cost the same from any owners that do not line up with their users


@dataclass(frozen=True)
class CutMapping(Mapping):
    loads: Loads = field(kw_only=True)
    layouts: dict[Node, Layout] = field(default_factory=dict)  # over each node's indices
    final_layouts: tuple[Layout, ...] = ()

    def running(self, node: Node) -> Layout:
        return self.layouts[node]

    @cached_property
    def outputs(self) -> tuple[Layout, ...]:
        return self.final_layouts

    def work_seconds(self, node: Node, machine: Machine) -> float:
        return self.loads.longest_seconds(node, self.layouts[node])

    def move_seconds(self, move: Redistribution, machine: Machine) -> float:
        return self.loads.move_seconds(*move[:3])


def may_refine(graph: Graph, present: Sequence[Layout | None], ranks: int) -> bool:
    is_plain = not any(has_blocks(node) or isinstance(node.operation, Loop) for node in graph.nodes)
    is_uneven = any(layout and layout.cuts for layout in present) or any(node.sparse for node in graph.nodes)
    return 1 < ranks <= MOST_RANKS and is_plain and is_uneven and not any(own and own.dealt for own in present)


class Refinement:
    def __init__(self, first: Mapping, loads: Loads, lying: Sequence[Layout | None]) -> None:
        """An input that `first` has present nowhere may be moved once from where it is `lying`."""
        self.first, self.graph, self.loads, self.lying = first, first.graph, loads, lying
        self.options: dict[Node, dict[Layout, None]] = {node: {} for node in self.graph.nodes}
        inputs = {n: n.operation.position for n in self.graph.nodes if isinstance(n.operation, Input)}
        self.fixed = {node: layout for node, position in inputs.items() if (layout := first.present[position])}
        self.free = {node: position for node, position in inputs.items() if node not in self.fixed}
        results = {node.spec for node in self.graph.outputs if not node.sparse}
        rows = {operand for node in loads.sites for operand in node.operands}
        self.fed_back = {n for n in rows if n in self.free and n.spec in results}  # as an iteration's state is
        self.repeated = {node for node in self.graph.nodes if self._is_small(node)}  # on every rank, at first
        self.schemes = [Schemes(loads, node, at) for node, at in inputs.items() if at in loads.patterns]

    def _is_small(self, node: Node) -> bool:
        """Whether sharing it out would save less than one move takes to begin."""
        loads, nbytes = self.loads, max(own.spec.nbytes for own in (node, *node.operands))
        if node in loads.sites or node.sparse:
            return False
        return max(self._work(node, replicated(loads.ranks)), nbytes * loads.byte_seconds) < loads.agreement

    def best(self, keeps_grids: bool = False) -> CutMapping:
        """With `keeps_grids`, sparse tensors stay where they lie, or go to the first mapping's grids with new cuts.

        Each sparse input in turn tries its schemes one at a time, which keeps the options few. Then its sites may
        differ among the schemes of one axis, as they can for nothing if it is replicated. Small nodes are replicated
        until the schemes are chosen, since their many options would crowd better ones out of the solver's search.
        """
        every = {own: list(dict.fromkeys(self._schemes(own, keeps_grids))) for own in self.schemes}
        chosen = {own: listed[:1] for own, listed in every.items()}
        best, least = self._tried(chosen, math.inf)
        for own, listed in every.items():
            simple = [scheme for scheme in listed if len(scheme.grid) == 1]
            mixed = [simple] if len(simple) > 1 < len(own.sites) and own.may_replicate(self.loads.ranks) else []
            for trial in (*([scheme] for scheme in listed[1:]), *mixed):
                found, seconds = self._tried(chosen | {own: trial}, least)
                if found:
                    best, least, chosen[own] = found, seconds, trial
        assert best is not None
        if not self.repeated:
            return best
        self.repeated = set()
        return self._tried(chosen, least)[0] or best

    def _tried(self, chosen: dict[Schemes, list[Layout]], bound: float) -> tuple[CutMapping | None, float]:
        self.options = {node: {} for node in self.graph.nodes}
        for schemes, listed in chosen.items():
            for layouts in (layouts for scheme in listed for layouts in schemes.running(scheme)):
                for node, layout in layouts.items():
                    self.options[node][layout.simplified()] = None
        if sum(min(self._work(node, layout) for layout in own) for node, own in self.options.items() if own) > bound:
            return None, bound
        for node in self.graph.nodes:
            if not self.options[node]:
                splits = [split(index, self.loads.ranks) for index in splittable(node)]
                self._offer(node, replicated(self.loads.ranks), *splits, self.first.running(node))
        self._forward()
        self._backward()
        self._forward()
        return self.solved(bound)

    def _schemes(self, schemes: Schemes, keeps_grids: bool) -> Iterator[Layout]:
        tensor, loads = schemes.tensor, self.loads
        if lying := self.lying[schemes.position]:
            yield lying
        firsts = (site.anchor.layout(self.first.running(node)) for node, site in schemes.sites.items())
        grids = [(*(own.parts(Split(mode)) for mode in tensor.output), own.parts(Replicated())) for own in firsts]
        if tensor in self.fixed:  # then only other schemes that can repay a move in every call are of use
            here = sum(loads.longest_seconds(n, own) for n, own in next(schemes.running(self.fixed[tensor])).items())
            here += sum(t.spec.nbytes for rows in schemes.rows for t in rows) * loads.byte_seconds
            if here < loads.least_move_seconds(tensor):
                return
        yield from [replicated(loads.ranks)] * schemes.may_replicate(loads.ranks)
        for parts in dict.fromkeys(grids if keeps_grids else schemes.shortlist()) if schemes.sites else ():
            yield schemes.on(parts)
            yield schemes.on(parts, [0.0] * tensor.ndim)

    def _offer(self, node: Node, *layouts: Layout) -> None:
        own, allowed = self.options[node], {Replicated(), *map(Split, splittable(node))}
        if node in self.repeated:
            own[replicated(self.loads.ranks)] = None
            return
        for layout in layouts:
            is_copied = layout.parts(Replicated()) > 1 and node in self.fed_back
            if allowed.issuperset(layout.placements) and len(own) < MOST_OPTIONS and not is_copied:
                own[layout.simplified()] = None

    def _made(self, node: Node) -> list[Layout]:
        return [self.fixed[node]] if node in self.fixed else [produced(node, own) for own in self.options[node]]

    def _settled(self, tensor: Node, layout: Layout) -> Layout:
        """Near `layout`, but with every entry whole on some rank."""
        if tensor.sparse or not (layout.touched or any(isinstance(own, Partial) for own in layout.placements)):
            placements = tuple(Replicated() if isinstance(own, Partial) else own for own in layout.placements)
            return layout.plain()._replace(placements=placements).simplified()
        return layout.owners(tensor.shape).simplified()

    def _forward(self) -> None:
        for node in self.graph.nodes:
            for operand, indices in node.terms:
                if node not in self.loads.sites or operand.sparse:
                    self._offer(node, *(self._settled(operand, own).lifted(indices) for own in self._made(operand)))

    def _backward(self) -> None:
        for node in reversed(self.graph.nodes):
            for layout in list(self.options[node]):
                for operand, wanted in zip(node.operands, needed(node, layout, self.loads.sites)):
                    owned = wanted if operand.sparse else wanted.owners(operand.shape)
                    self._offer(operand, owned.plain(), *[wanted.plain()] * (operand in self.free))

    def _price(self, tensor: Node, source: Layout, target: Layout) -> float:
        if self.loads.ranks >= ALIKE_FROM and not tensor.sparse and bool(source.touched) != bool(target.touched):
            users, owner = (source, target) if source.touched else (target, source)
            if len(owner.grid) == 1 and owner.cuts and owner != self._settled(tensor, users):
                even = owner._replace(cuts=())
                return self.loads.move_seconds(tensor, *((source, even) if source.touched else (even, target)))
        return self.loads.move_seconds(tensor, source, target)

    def _work(self, node: Node, layout: Layout) -> float:
        if node.operands:
            return self.loads.longest_seconds(node, layout)
        lying = self.lying[self.free[node]] if node in self.free and node not in self.fed_back else None
        moving = self.loads.move_seconds(node, lying, layout) / PLACED_CALLS if lying else 0
        return moving + HOLDING_SECONDS * node.spec.nbytes * layout.parts(Replicated())

    def solved(self, bound: float = math.inf) -> tuple[CutMapping | None, float]:
        """The best choice among `options` and its seconds, if those are under `bound`."""
        graph, outputs = self.graph, dict.fromkeys(self.graph.outputs)
        # A result's final layout is a variable next to its node's, so that the search need not carry it far.
        order = [(node, is_final) for node in graph.nodes for is_final in (False, True)[: 1 + (node in outputs)]]
        numbers = {key: number for number, key in enumerate(order)}
        options = {node: [self.fixed[node]] if node in self.fixed else list(own) for node, own in self.options.items()}
        asked: dict[Node, dict[Layout, int]] = {node: {} for node in graph.nodes}

        def read(tensor: Node, layouts: Sequence[Layout]) -> solver.Read:
            rows = [asked[tensor].setdefault(layout.simplified(), len(asked[tensor])) for layout in layouts]
            return solver.Read(numbers[tensor, False], np.array(rows))

        reads = {
            node: list(map(read, node.operands, zip(*(needed(node, layout, self.loads.sites) for layout in own))))
            for node, own in options.items()
        }
        finals, variables = {}, {}
        for node in outputs:
            settled = [self._settled(node, layout) for layout in (*self._made(node), *asked[node])]
            finals[node] = own = list(dict.fromkeys([*settled, replicated(self.loads.ranks)]))
            is_state = any(node.spec == other.spec for other in graph.nodes if not other.operands)
            copies = np.array([[layout.parts(Replicated()) for layout in own]], float)
            work = HOLDING_SECONDS * node.spec.nbytes * (1 / copies if is_state and not node.sparse else copies)
            variables[node, True] = solver.Variable(work, np.empty((1, 0, len(own))), [read(node, own)])
        for node, own in options.items():
            moves = [[self._price(node, source, target) for source in self._made(node)] for target in asked[node]]
            work = np.array([[self._work(node, layout) for layout in own]])
            variables[node, False] = solver.Variable(work, np.array(moves).reshape(1, -1, len(own)), reads[node])
        solution, _ = solver.minimize([variables[key] for key in order], bound, WIDTH)
        if solution is None:
            return None, bound
        layouts = {node: own[solution.options[numbers[node, False]]] for node, own in options.items()}
        chosen = tuple(finals[node][solution.options[numbers[node, True]]] for node in graph.outputs)
        return self._mapping(layouts, chosen), solution.cost

    def _mapping(self, layouts: dict[Node, Layout], finals: tuple[Layout, ...]) -> CutMapping:
        first, loads = self.first, self.loads
        busiest = max(loads.sites or layouts, key=lambda node: node.flops)
        grid: Grid = layouts[busiest].grid
        assignments = {node: tuple(codes(layout.placements)) for node, layout in layouts.items()}
        ends, origin = tuple(tuple(codes(layout.placements)) for layout in finals), first.origin
        origin = ", ".join(filter(None, [origin, "cut by the entries" * bool(loads.patterns)]))
        placed, search = (self.graph, grid, assignments, ends, first.present), (False, first.orders, origin)
        return CutMapping(*placed, {}, *search, layouts, finals, loads=loads)
