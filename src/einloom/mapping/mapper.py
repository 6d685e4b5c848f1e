"""Choosing, for a whole program at once, which index of each node to split over the ranks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from einloom.graph.nodes import Contract, Graph, Indices, Input, Node
from einloom.machine.constants import Machine
from einloom.mapping.costs import Assignment, move_seconds, work_seconds
from einloom.mapping.placement import Grid, Partial, Placements, Replicated, Split
from einloom.mapping.solver import Factor, minimize

UNAVAILABLE = 1e30  # seconds; finite, so that a search that is not exact still has something to compare


@dataclass(frozen=True)
class Mapping:
    graph: Graph
    grid: Grid
    assignments: dict[Node, Assignment]
    outputs: tuple[Placements, ...]
    exact: bool = True


def needed(indices: Indices, assignment: Assignment) -> Placements:
    """Where a tensor with these indices must be for a node to run under `assignment`."""
    return tuple(Split(indices.index(index)) if index in indices else Replicated() for index in assignment)


def produced(node: Node, assignment: Assignment) -> Placements:
    reduce = node.operation.reduce if isinstance(node.operation, Contract) else "add"
    return tuple(Replicated() if i is None else Split(i) if i < node.ndim else Partial(reduce) for i in assignment)


def choices(node: Node, grid: Grid, present: Sequence[Placements | None]) -> list[Assignment]:
    if isinstance(node.operation, Input):
        if (placements := present[node.operation.position]) is not None:
            return [tuple(placement.mode if isinstance(placement, Split) else None for placement in placements)]
        return list(product([*node.output, None], repeat=len(grid)))
    if isinstance(node.operation, Contract):
        indices: Sequence[int] = range(len(node.extents))
    else:
        indices = [index for index in node.output if any(index in own for own in node.inputs)]
    return list(product([*indices, None], repeat=len(grid)))


def map_graph(graph: Graph, grid: Grid, present: Sequence[Placements | None], machine: Machine) -> Mapping:
    """The mapping with the least modelled time, given the `present` placements of the inputs."""
    if grid == (1,):
        return Mapping(graph, grid, dict.fromkeys(graph.nodes, (None,)), ((Replicated(),),) * len(graph.outputs))
    options = {node: choices(node, grid, present) for node in graph.nodes}
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    domains = [len(options[node]) for node in graph.nodes]
    factors = []
    # For each tensor, its readers: a variable, and where each of that variable's choices needs the tensor.
    readers: dict[Node, list[tuple[int, list[Placements]]]] = defaultdict(list)
    for node in graph.nodes:
        if node.operands:
            work = [work_seconds(node, assignment, grid, machine) for assignment in options[node]]
            factors.append(Factor((numbers[node],), np.array(work)))
        for operand, indices in node.terms:
            readers[operand].append((numbers[node], [needed(indices, assignment) for assignment in options[node]]))
    finals = [[needed(o.output, a) for a in product([*o.output, None], repeat=len(grid))] for o in graph.outputs]
    for output, wanted in zip(graph.outputs, finals):
        readers[output].append((len(domains), wanted))
        domains.append(len(wanted))

    for tensor, its_readers in readers.items():
        sources = [produced(tensor, assignment) for assignment in options[tensor]]
        # One yes-or-no variable for each placement that a reader may want: however many do, it is paid for once.
        for target in dict.fromkeys(placements for _, wanted in its_readers for placements in wanted):
            seconds = [[0.0, move_seconds(tensor.spec, source, target, grid, machine)] for source in sources]
            factors.append(Factor((numbers[tensor], len(domains)), np.array(seconds)))
            for reader, wanted in its_readers:
                missing = [[UNAVAILABLE * (placements == target), 0.0] for placements in wanted]
                factors.append(Factor((reader, len(domains)), np.array(missing)))
            domains.append(2)

    solution = minimize(domains, factors)
    assignments = {node: options[node][choice] for node, choice in zip(graph.nodes, solution.choices)}
    outputs = tuple(wanted[choice] for wanted, choice in zip(finals, solution.choices[len(graph.nodes) :]))
    return Mapping(graph, grid, assignments, outputs, solution.exact)
