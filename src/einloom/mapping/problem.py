"""Mapping one graph, as tables for the solver: an option is an assignment, or for a result its final layout."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from einloom.graph.nodes import Graph, Indices, Input, Node
from einloom.mapping import solver
from einloom.mapping.grids import Grids
from einloom.mapping.mapping import Mapping, source_codes
from einloom.mapping.placement import Layout
from einloom.mapping.prices import FOREIGN, PARTIAL, REPLICATED, Prices, kinds, prices
from einloom.mapping.streaming import MAX_PANELS, PANELS_IN_CAP, streamed_index, streaming_seconds
from einloom.mapping.work import Term, assignments, priced_bytes, shares, splittable, work_seconds

MAX_TABLE = 1 << 19  # entries in the table of one tensor on one grid: enough for six modes on three axes
BATCH_ENTRIES = 1 << 20  # in all the tables of the grids that are solved together, which then stay in the cache
HOLDING_SECONDS = 1e-16  # for each byte of an input that is placed for free, so that it is not replicated idly


class Reading(NamedTuple):
    tensor: Node
    layouts: np.ndarray  # for each option of the reader, a row of `every_layout`


class Options(NamedTuple):
    """Of a node, or of the final move of a result."""

    node: Node
    assigned: np.ndarray
    readings: list[Reading]
    work: np.ndarray  # by grid and option, as are the next two
    blocks: np.ndarray  # the share of the node's result on a rank
    panels: np.ndarray | None = None


def fits_axes(graph: Graph, axes: int) -> bool:
    """Whether the tables are small enough."""
    return axes == 1 or all(((len(n.extents) + 3) * (n.ndim + 1)) ** axes <= MAX_TABLE for n in graph.nodes)


def every_layout(ndim: int, axes: int) -> np.ndarray:
    return assignments(tuple(range(ndim)), axes)


@lru_cache(maxsize=32)
def _all_kinds(ndim: int, axes: int) -> np.ndarray:
    """By target, a row of `every_layout`, and by source, as `_source_numbers` counts them."""
    sources = np.array(list(product(range(FOREIGN, ndim), repeat=axes)))
    return kinds(sources, every_layout(ndim, axes)[:, None])


def _source_numbers(placed: np.ndarray, ndim: int) -> np.ndarray:
    return np.ravel_multi_index(tuple(placed.T - FOREIGN), (ndim - FOREIGN,) * placed.shape[1])


def _layout_numbers(assigned: np.ndarray, indices: Indices, count: int) -> np.ndarray:
    modes = np.full(count + 1, len(indices))  # the last entry serves REPLICATED
    modes[list(indices)] = range(len(indices))
    return np.ravel_multi_index(tuple(modes[assigned].T), (len(indices) + 1,) * assigned.shape[1])


@lru_cache(maxsize=16)
def _all_prices(grids: Grids) -> Prices:
    return prices(grids, np.arange(9 ** grids.shapes.shape[1]))


class Problem:
    """One graph on all the grids that have some number of axes. No block may be made with more bytes than `cap`."""

    def __init__(
        self, graph: Graph, terms: dict[Node, list[Term]], grids: Grids, present: Sequence[Layout | None], cap: float
    ) -> None:
        self.graph, self.grids, self.present, self.cap = graph, grids, present, cap
        self.axes, self.prices = grids.shapes.shape[1], _all_prices(grids)
        self.fixed: dict[Node, np.ndarray] = {}  # the moves of each input that has a layout, by grid and target
        self.steps: list[Options] = []
        self.numbers: dict[Node, int] = {}
        self.finals: dict[Node, int] = {}
        for node in graph.nodes:  # a leaf comes just before its first reader, so that the search soon settles it
            for new in (*node.operands, node) if node.operands or node in graph.outputs else ():
                self._add(new, terms[new])

    def _add(self, node: Node, terms: list[Term]) -> None:
        if node not in self.numbers:
            layout = self.present[node.operation.position] if isinstance(node.operation, Input) else None
            self.numbers[node] = len(self.steps)
            self.steps.append(self._placed(node, layout) if layout else self._computed(node, terms))
            if node in self.graph.outputs:
                self.finals[node] = len(self.steps)
                self.steps.append(self._final(node))

    def _placed(self, node: Node, layout: Layout) -> Options:
        grids = self.grids
        if len(layout.grid) == 1:
            placed = np.full(grids.shapes.shape, source_codes(layout, layout.grid)[0])
        else:
            placed = np.array([source_codes(layout, grids[number]) for number in range(len(grids))])
        kind = _all_kinds(node.ndim, self.axes)[:, _source_numbers(placed, node.ndim)].T
        per_target, per_source, fixed = (price[np.arange(len(grids))[:, None], kind] for price in self.prices)
        moved = per_target * self._target_blocks(node) + per_source * layout.largest_share(node.shape)
        self.fixed[node] = priced_bytes(node.spec) * moved + fixed
        nothing = np.zeros((len(grids), 1))
        return Options(node, np.full((1, self.axes), REPLICATED), [], nothing, nothing)

    def _target_blocks(self, node: Node) -> np.ndarray:
        return shares(node.shape, every_layout(node.ndim, self.axes), self.grids.members).prod(axis=0)

    def _computed(self, node: Node, terms: list[Term]) -> Options:
        assigned = assignments(splittable(node), self.axes)
        parts = shares(node.extents, assigned, self.grids.members)
        readings = [Reading(o, _layout_numbers(assigned, indices, len(node.extents))) for o, indices in node.terms]
        work, blocks, panels = work_seconds(terms, parts), parts[: node.ndim].prod(axis=0), None
        if not node.operands:
            work += HOLDING_SECONDS * node.spec.nbytes * blocks
        if self.cap < math.inf:
            held = 0 if node.operands else blocks.min(axis=1, keepdims=True)  # an input has that much already
            work[node.spec.nbytes * (blocks - held) > self.cap] = math.inf
            index, panels = streamed_index(node), np.ones_like(work)
            for reading, indices in zip(readings, node.inputs):
                excess = self._arriving(reading) / self.cap
                most = np.ones_like(work)
                if index is not None and index in indices:
                    most = np.clip(np.rint(parts[index] * node.extents[index]), 1, MAX_PANELS)
                work[excess > most] = math.inf
                panels = np.where(excess > 1, np.clip(np.ceil(PANELS_IN_CAP * excess), panels, most), panels)
            work += streaming_seconds(node, parts, panels, self.grids.members, self.grids.machine)
        return Options(node, assigned, readings, work, blocks, panels)

    def _final(self, node: Node) -> Options:
        layouts = every_layout(node.ndim, self.axes)
        reading, work = Reading(node, np.arange(len(layouts))), np.zeros((len(self.grids), len(layouts)))
        if self.cap < math.inf:
            work[self._arriving(reading) > self.cap] = math.inf
        return Options(node, layouts, [reading], work, work)

    def _arriving(self, reading: Reading) -> np.ndarray:
        """Bytes that a rank must find room for. An input that is read where it lies needs none."""
        tensor, layouts = reading
        nbytes = tensor.spec.nbytes * self._target_blocks(tensor)
        return (nbytes * (self.fixed[tensor] > 0) if tensor in self.fixed else nbytes)[:, layouts]

    def solve(self, bound: float, width: int, most_grids: int) -> tuple[Mapping | None, float, float]:
        """The best mapping found under `bound`, the bound after it, and the least that an untried one might cost."""
        uses = self.graph.uses
        alone = [
            sum((self.fixed[t][:, layouts] / uses[t] for t, layouts in step.readings if t in self.fixed), step.work)
            for step in self.steps
        ]
        least = [each.min(axis=1, keepdims=True) for each in alone]
        floor = np.sum(least, axis=0)[:, 0]
        order = np.argsort(floor, kind="stable")
        best, untried = None, floor[order[most_grids:]].min(initial=math.inf)
        for batch in self._batches(order[:most_grids]):
            if not len(batch := batch[floor[batch] < bound * solver.GAIN]):
                break
            room = bound - floor[batch, None]
            kept = [np.flatnonzero((a[batch] - low[batch] < room).any(axis=0)) for a, low in zip(alone, least)]
            solution, missed = solver.minimize(self._variables(batch, kept), bound, width)
            untried = min(untried, missed)
            if solution:
                options = [int(own[option]) for own, option in zip(kept, solution.options)]
                best, bound = self._mapping(int(batch[solution.grid]), options), solution.cost
        return best, bound, untried

    def _batches(self, order: np.ndarray) -> Iterator[np.ndarray]:
        entries = sum(len(step.assigned) * (step.node.ndim + 1) ** self.axes for step in self.steps)
        size = max(BATCH_ENTRIES // entries, 1)
        return (order[start : start + size] for start in range(0, len(order), size))

    def _variables(self, batch: np.ndarray, kept: list[np.ndarray]) -> list[solver.Variable]:
        asked = {node: np.zeros((node.ndim + 1) ** self.axes, bool) for node in self.numbers}
        for step, own in zip(self.steps, kept):
            for tensor, layouts in step.readings:
                asked[tensor][layouts[own]] = True
        rows = {node: np.cumsum(flags) - 1 for node, flags in asked.items()}
        batch_prices = Prices(*(price[batch] for price in self.prices))
        variables = []
        for number, (step, own) in enumerate(zip(self.steps, kept)):
            node = step.node
            if number != self.numbers[node]:
                moves = np.empty((len(batch), 0, len(own)))
            elif node in self.fixed:
                moves = self.fixed[node][batch][:, asked[node], None]
            else:
                moves = self._moves(step, batch, own, np.flatnonzero(asked[node]), batch_prices)
            reads = [solver.Read(self.numbers[tensor], rows[tensor][layouts[own]]) for tensor, layouts in step.readings]
            variables.append(solver.Variable(step.work[batch][:, own], moves, reads))
        return variables

    def _moves(self, step: Options, batch: np.ndarray, own: np.ndarray, targets: np.ndarray, at: Prices) -> np.ndarray:
        node, nbytes = step.node, priced_bytes(step.node.spec)
        placed = np.where(step.assigned[own] >= node.ndim, PARTIAL, step.assigned[own])
        kind = _all_kinds(node.ndim, self.axes)[targets][:, _source_numbers(placed, node.ndim)]
        wanted = shares(node.shape, every_layout(node.ndim, self.axes)[targets], self.grids.members[batch]).prod(axis=0)
        table, source, fixed = (price.take(kind, axis=1) for price in at)
        table *= nbytes * wanted[:, :, None]
        source *= nbytes * step.blocks[batch][:, None, own]
        table += source
        table += fixed
        return table

    def _mapping(self, grid: int, options: list[int]) -> Mapping:
        chosen = [tuple(step.assigned[option].tolist()) for step, option in zip(self.steps, options)]
        assigned = {node: chosen[number] for node, number in self.numbers.items()}
        finals = tuple(chosen[self.finals[output]] for output in self.graph.outputs)
        panels = {
            step.node: int(step.panels[grid, option])
            for step, option in zip(self.steps, options)
            if step.panels is not None and step.panels[grid, option] > 1
        }
        return Mapping(self.graph, self.grids[grid], assigned, finals, self.present, panels)
