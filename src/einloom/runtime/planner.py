"""Finding the fastest plan that fits in memory."""

import math
from collections import abc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NoReturn

import numpy as np

from einloom.graph.nodes import Graph, Input
from einloom.graph.spec import Spec
from einloom.machine.memory import format_bytes
from einloom.mapping.loads import Loads
from einloom.mapping.mapper import Effort, best_mapping
from einloom.mapping.mapping import Mapping
from einloom.mapping.placement import Layout
from einloom.mapping.refine import Refinement, may_refine
from einloom.optimize.passes import candidates
from einloom.runtime.plan import Plan, Setting
from einloom.storage.profile import Profile

CAP_STEP = 0.75  # from one mapping's largest block to the cap on the next one's; each step is a search
# For those searches, which are many and prove nothing.
LEAN = Effort(order_nodes=200, state_nodes=10_000, most_grids=32)
FIRST = Effort(order_nodes=60, state_nodes=3000, most_grids=8)  # for a mapping that patterns will then change


def make_plan(
    graph: Graph,
    present: Sequence[Layout | None],
    setting: Setting,
    profiles: abc.Mapping[int, Profile] = MappingProxyType({}),
    lying: Sequence[Layout | None] | None = None,
) -> Plan:
    """An input that is `present` nowhere may be placed first, from where it is `lying`."""
    leanest = None
    for mapping in _mappings(graph, present, setting, profiles, lying or present):
        plan = Plan(mapping, setting, graph)
        if plan.peak_bytes <= plan.room:
            return plan
        leanest = plan if leanest is None or plan.peak_bytes < leanest.peak_bytes else leanest
        if not setting.strict and _largest(plan, results=True).nbytes > plan.room * setting.ranks:
            break  # no mapping or slicing shrinks a result that far
    assert leanest is not None
    if not setting.strict and _largest(leanest).nbytes <= leanest.room:
        return leanest  # the estimate may be too high, and each allocation is checked when its size is known
    refuse(leanest, "keep it sparse, sum or slice it, or distribute it over more machines")


def refuse(leanest: Plan, way_out: str) -> NoReturn:
    setting, needed = leanest.setting, leanest.peak_bytes
    largest = _largest(leanest, dense=not setting.strict)
    limit = f"{'the limit is' if setting.strict else 'there are'} {format_bytes(max(leanest.room, 0))}"
    beside = " beside its inputs" * (leanest.room < setting.memory_limit)
    raise MemoryError(
        f"this needs at least {needed} bytes ({format_bytes(needed)}) on a rank, but {limit}{beside}. Its largest "
        f"tensor is {largest}, of {format_bytes(largest.nbytes)}: {way_out}"
    )


def _mappings(
    graph: Graph,
    present: Sequence[Layout | None],
    setting: Setting,
    profiles: abc.Mapping[int, Profile],
    lying: Sequence[Layout | None],
) -> Iterator[Mapping]:
    """The fastest, then the fastest with ever smaller blocks, then sliced ones. The limit has no say in these."""
    ranks, machine = setting.ranks, setting.machine
    effort = FIRST if profiles else Effort()
    graphs = candidates(graph, setting.reorder, 1 if ranks == 1 else effort.orders(graph))
    orders, cap = next(graphs), math.inf
    mapping = best_mapping(orders, ranks, present, machine, effort=effort)
    assert mapping is not None
    if setting.device == "cpu" and may_refine(mapping.graph, lying, ranks):
        yield Refinement(mapping, Loads(mapping.graph, ranks, machine, profiles), lying).best()
    yield mapping
    while ranks > 1 and (lower := CAP_STEP * min(cap, _largest_block(mapping))) >= 1:
        if (mapping := best_mapping(orders[: LEAN.orders(graph)], ranks, present, machine, lower, LEAN)) is None:
            break
        cap = lower
        yield replace(mapping, exact=False)
    for sliced in graphs:
        if mapping := best_mapping(sliced, ranks, present, machine, effort=LEAN._replace(most_axes=1)):
            yield replace(mapping, exact=ranks == 1)


def _largest_block(mapping: Mapping) -> float:
    """Bytes, among the blocks that a rank makes or receives, whole or in panels."""
    made = [
        (node, mapping.produced(node))
        for node in mapping.graph.nodes
        if not isinstance(node.operation, Input) or mapping.present[node.operation.position] is None
    ]
    received = [(move.tensor, move.target) for move in mapping.redistributions]
    return max((n.spec.nbytes * layout.largest_share(n.shape) for n, layout in made + received), default=0)


def _largest(plan: Plan, dense: bool = True, results: bool = False) -> Spec:
    schedule = plan.schedule()
    steps = [schedule.steps[number] for number in schedule.outputs] if results else schedule.steps
    made = [step.node.spec for step in steps if step.inputs and not (dense and step.node.sparse)]
    return max(made, key=lambda spec: spec.nbytes, default=Spec((), np.dtype(bool)))
