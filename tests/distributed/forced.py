"""Mappings and layouts drawn at random, which reach the moves that no cost model would choose."""

import itertools
import math

import numpy as np

import einloom as el
from einloom.api.arguments import flatten
from einloom.api.call import Call
from einloom.api.plans import present_layouts
from einloom.api.tracing import trace
from einloom.distributed.job import world
from einloom.mapping.mapping import Mapping
from einloom.mapping.placement import Layout, Replicated, Split
from einloom.mapping.streaming import streamed_index
from einloom.mapping.work import splittable
from einloom.optimize.passes import candidates
from einloom.runtime.plan import Plan, Setting
from tests.oracle import dense


def pick(rng, items):
    return items[rng.integers(len(items))]


def random_grid(rng):
    ranks = world().ranks
    parts = [n for n in range(2, ranks + 1) if ranks % n == 0]
    grids = [grid for axes in (1, 2, 3) for grid in itertools.product(parts, repeat=axes) if math.prod(grid) == ranks]
    return pick(rng, grids or [(1,)])


def spread(operands, rng):
    """The first operand and most of the others distributed, each on a grid of its own."""
    placed = []
    for number, operand in enumerate(operands):
        grid, placements = random_grid(rng), [Replicated(), *2 * list(map(Split, range(np.ndim(dense(operand)))))]
        layout = Layout(grid, tuple(pick(rng, placements) for _ in grid))
        chosen = number == 0 or rng.random() < 0.7
        placed.append(el.distribute(operand, world().ranks - 1)._moved(layout) if chosen else operand)
    return placed


def run_forced(function, operands, rng, sliced=0):
    """The results under any order, grid, assignments and panels, and up to so many times `sliced` more finely."""
    traced, grid, ranks = trace(function, tuple(operands), {}), random_grid(rng), world().ranks
    graph = pick(rng, [*itertools.islice(candidates(traced.graph, orders=4), sliced + 1)][-1])

    def assignment(indices):
        return tuple(pick(rng, [-1, *indices, *indices]) for _ in grid)

    assignments = {node: assignment(splittable(node)) for node in graph.nodes}
    panels = {n: int(rng.integers(2, 5)) for n in graph.nodes if streamed_index(n) is not None and rng.random() < 0.3}
    finals = tuple(assignment(output.output) for output in graph.outputs)
    mapping = Mapping(graph, grid, assignments, finals, present_layouts(traced.signatures, ranks), panels)
    plan, data, before = Plan(mapping, Setting(True, ranks, 1, el.Machine())), [], el.bytes_sent()
    flatten([*operands, *traced.captured], [], data)
    results = Call(traced, plan)(data)
    is_exact = ranks > 1 and not any(node.sparse and node.blocks is None for node in graph.nodes)
    sent = sum(world().share(el.bytes_sent() - before))
    assert sent == plan.comm_bytes or not is_exact, f"{sent} bytes were sent for\n{plan}"
    return results
