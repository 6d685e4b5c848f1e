"""Choosing, for a whole program at once, its order, its grid, and which index of each node each axis splits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from einloom.graph.nodes import Graph
from einloom.machine.constants import Machine
from einloom.mapping.grids import MAX_AXES, grids_of
from einloom.mapping.mapping import Mapping, repeated
from einloom.mapping.placement import Layout
from einloom.mapping.problem import Problem, fits_axes
from einloom.mapping.solver import GAIN
from einloom.mapping.work import work_terms


class Effort(NamedTuple):
    """Budgets, each shared out over a graph's nodes so that a long program takes no longer for each order."""

    order_nodes: int = 800
    state_nodes: int = 400_000
    most_axes: int = MAX_AXES
    most_grids: int = 1024  # of each number of axes, from the most promising on; 4,096 ranks or fewer have at most 426

    def orders(self, graph: Graph) -> int:
        return max(self.order_nodes // max(len(graph.nodes), 1), 1)

    def width(self, graph: Graph) -> int:
        return max(self.state_nodes // len(graph.nodes), 8)


def best_mapping(
    orders: Sequence[Graph],
    ranks: int,
    present: Sequence[Layout | None],
    machine: Machine,
    cap: float = math.inf,
    effort: Effort = Effort(),  # noqa: B008
) -> Mapping | None:
    """The mapping of any of the equivalent graphs `orders` with the least modelled time.

    None if each of them has to make a block of more than `cap` bytes.
    """
    if ranks == 1 or not orders[0].outputs:
        return repeated(orders[0], ranks, present)
    terms = [{node: work_terms(node, graph, machine) for node in graph.nodes} for graph in orders]
    floors = [sum(t.seconds / (ranks if t.indices else 1) for own in each.values() for t in own) for each in terms]
    best, bound, untried = None, math.inf, math.inf
    for axes in range(1, effort.most_axes + 1):  # few axes are quick, and what they find prunes the rest
        grids = grids_of(ranks, axes, machine)
        for graph, own, floor in zip(orders, terms, floors):
            if not len(grids) or floor >= bound * GAIN:
                continue
            if not fits_axes(graph, axes):
                untried = min(untried, floor)
                continue
            found, bound, missed = Problem(graph, own, grids, present, cap).solve(
                bound, effort.width(graph), effort.most_grids
            )
            best, untried = found or best, min(untried, missed)
    return best and replace(best, exact=untried >= bound * GAIN, orders=len(orders))
