"""A mapping class: an order of a program and its assignments, with the sizes and the grid left open."""

from collections.abc import Sequence
from typing import NamedTuple

from einloom.graph.nodes import Graph
from einloom.mapping.grids import MAX_AXES
from einloom.mapping.mapping import Assignment, Mapping
from einloom.mapping.placement import Grid, Layout

Axis = tuple[int, ...]  # the index that one axis of the grid splits in each node, and then in each result


class MappingClass(NamedTuple):
    """It has MAX_AXES axes. Some may get one rank, so it stands for mappings on grids of fewer axes too."""

    order: int
    axes: tuple[Axis, ...]

    @property
    def assignments(self) -> list[Assignment]:
        return list(zip(*self.axes))

    def mapping(self, graph: Graph, grid: Grid, present: Sequence[Layout | None], origin: str) -> Mapping:
        """`graph` is its order, with sizes."""
        used = [axis for axis, parts in enumerate(grid) if parts > 1] or [0]
        rows = list(zip(*(self.axes[axis] for axis in used)))
        assignments, finals = dict(zip(graph.nodes, rows)), tuple(rows[len(graph.nodes) :])
        return Mapping(
            graph, tuple(grid[axis] for axis in used), assignments, finals, present, exact=False, origin=origin
        )


def class_of(mapping: Mapping, order: int) -> MappingClass:
    axes = list(zip(*(mapping.assignments[node] for node in mapping.graph.nodes), *mapping.finals))
    return MappingClass(order, (*axes, *axes[-1:] * (MAX_AXES - len(axes))))
