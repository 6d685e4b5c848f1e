"""The mapper's model as a problem for the SMT solver Z3, as whole-graph mappers have posed it.

The grid, each node's assignment and each move are unknowns, and the costs are the model's own, in picoseconds. Building
the formula is not timed.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import product

import z3

from einloom.graph.nodes import Graph, Input, Node
from einloom.machine.constants import Machine
from einloom.mapping.grids import MAX_AXES, grids_of
from einloom.mapping.mapping import Mapping, Redistribution
from einloom.mapping.placement import Grid, Layout
from einloom.mapping.prices import REPLICATED
from einloom.mapping.work import splittable

VERSION = z3.get_version_string()
UNIT = 1e-12


def mapping_problem(
    graph: Graph, ranks: int, present: list[Layout], machine: Machine, seconds: float
) -> Callable[[], float | None]:
    """A call that gives the least modelled time, or None if Z3 has not proved it after `seconds`."""
    optimizer = z3.Optimize()
    optimizer.set(timeout=round(1000 * seconds))
    grids = [grid for axes in range(1, MAX_AXES + 1) for grid in grids_of(ranks, axes, machine)]
    chosen = [z3.FreshBool() for _ in grids]
    optimizer.add(z3.PbEq([(each, 1) for each in chosen], 1))
    costs: dict[object, z3.ArithRef] = defaultdict(z3.FreshInt)
    for grid, flag in zip(grids, chosen):
        _add_grid(optimizer, costs, flag, graph, grid, present, machine)
    optimizer.add([cost >= 0 for cost in costs.values()])
    objective = optimizer.minimize(z3.Sum(list(costs.values())))
    return lambda: objective.value().as_long() * UNIT if optimizer.check() == z3.sat else None


def _add_grid(
    optimizer: z3.Optimize,
    costs: dict,
    flag: z3.BoolRef,
    graph: Graph,
    grid: Grid,
    present: list[Layout],
    machine: Machine,
) -> None:
    def mapping(node: Node, assignment: tuple[int, ...]) -> Mapping:
        return Mapping(graph, grid, {node: assignment}, (), present)

    def one_of(indices: tuple[int, ...]) -> dict[tuple[int, ...], z3.BoolRef]:
        options = {assignment: z3.FreshBool() for assignment in product([*indices, REPLICATED], repeat=len(grid))}
        optimizer.add(z3.Implies(flag, z3.Or(list(options.values()))), z3.AtMost(*options.values(), 1))
        return options

    @cache
    def move_cost(tensor: Node, source: Layout, target: Layout) -> int:
        return round(mapping(tensor, ()).move_seconds(Redistribution(tensor, source, target), machine) / UNIT)

    options = {n: one_of(() if isinstance(n.operation, Input) else splittable(n)) for n in graph.nodes}
    wanted: dict[Node, dict[Layout, z3.BoolRef]] = defaultdict(lambda: defaultdict(z3.FreshBool))
    reads = [(operand, indices, options[node]) for node in graph.nodes for operand, indices in node.terms]
    for tensor, indices, choices in reads + [
        (output, output.output, one_of(output.output)) for output in graph.outputs
    ]:
        for assignment, option in choices.items():
            optimizer.add(
                z3.Implies(option, wanted[tensor][mapping(tensor, assignment).running(tensor).projected(indices)])
            )
    for node in graph.nodes:
        for assignment, option in options[node].items():
            own = mapping(node, assignment)
            optimizer.add(z3.Implies(option, costs[node] >= round(own.work_seconds(node, machine) / UNIT)))
            for number, (target, needed) in enumerate(wanted[node].items()):
                # With one reader there is one move, and a single unknown for it gives Z3 tighter bounds.
                cost = costs[node, number if graph.uses[node] > 1 else 0]
                optimizer.add(z3.Implies(z3.And(option, needed), cost >= move_cost(node, own.produced(node), target)))
