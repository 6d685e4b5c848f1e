"""A plan: a traced graph taken through every stage, for given operands and ranks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from einloom.backends.cpu.compiler import host_target
from einloom.graph.nodes import Graph
from einloom.graph.spec import Spec
from einloom.machine.constants import Machine
from einloom.machine.memory import format_bytes
from einloom.mapping.costs import move_seconds, moved_bytes
from einloom.mapping.localize import Move, localize
from einloom.mapping.mapper import Mapping, map_graph
from einloom.mapping.placement import Placements
from einloom.optimize.passes import candidates
from einloom.report.text import describe_steps, describe_totals
from einloom.schedule.scheduler import schedule
from einloom.schedule.steps import Schedule


@dataclass(frozen=True)
class Setting:
    """Everything beside the graph that a plan depends on. On real ranks it is the same for all."""

    reorder: bool
    ranks: int
    threads: int
    memory_limit: int  # bytes on a rank
    strict: bool = False  # the user set the limit, so even an estimate must be within it
    machine: Machine = Machine()  # noqa: RUF009


class Plan:
    """What a call will do. Print it for the steps; `explain()` adds the loops; call it to run it.

    `flops` and `comm_bytes` are summed over the ranks. `peak_bytes` is the most that one rank holds beside its inputs,
    results included, and `seconds` is modelled. Figures that depend on a sparse pattern are estimates.
    """

    def __init__(self, mapping: Mapping, setting: Setting) -> None:
        self.mapping, self.setting = mapping, setting
        self.run: Callable[..., Any] | None = None  # set by the program that the plan belongs to
        self._first = schedule(
            localize(mapping, 0), host_target().unit, self.setting.threads
        )  # rank 0's blocks are the largest

    def schedule(self, process_rank: int) -> Schedule:
        if process_rank == 0:
            return self._first
        return schedule(localize(self.mapping, process_rank), host_target().unit, self.setting.threads)

    @property
    def ranks(self) -> int:
        return math.prod(self.mapping.grid)

    @property
    def peak_bytes(self) -> int:
        return self._first.peak_bytes

    @cached_property
    def flops(self) -> int:
        whole = self._first if self.ranks == 1 else schedule(self.mapping.graph, host_target().unit, 1)
        return round(sum(step.flops for step in whole.steps))

    @property
    def comm_bytes(self) -> int:
        return sum(moved_bytes(move.whole, move.source, move.target, self.mapping.grid) for move in self._moves)

    @property
    def seconds(self) -> float:
        steps, machine = self._first.steps, self.setting.machine
        work = sum(
            machine.compute_seconds(step.flops, sum(steps[n].node.spec.nbytes for n in (*step.inputs, number)))
            for number, step in enumerate(steps)
            if step.inputs and not isinstance(step.node.operation, Move)
        )
        return work + sum(move_seconds(m.whole, m.source, m.target, self.mapping.grid, machine) for m in self._moves)

    @property
    def _moves(self) -> list[Move]:
        return [step.node.operation for step in self._first.steps if isinstance(step.node.operation, Move)]

    def explain(self, loops: bool = True) -> str:
        totals = describe_totals(self.flops, self.peak_bytes, self.comm_bytes, self.seconds, self.mapping)
        return "\n".join([totals, *describe_steps(self._first, self.mapping, loops)])

    def __repr__(self) -> str:
        return self.explain(loops=False)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        assert self.run is not None
        return self.run(*arguments, **options)


def make_plan(graph: Graph, present: Sequence[Placements | None], setting: Setting) -> Plan:
    """The fastest candidate that fits in memory. An input that is `present` nowhere yet may be placed for free."""
    leanest = None
    for candidate in candidates(graph, setting.reorder):
        plan = Plan(map_graph(candidate, (setting.ranks,), present, setting.machine), setting)
        if plan.peak_bytes <= setting.memory_limit:
            return plan
        leanest = plan if leanest is None or plan.peak_bytes < leanest.peak_bytes else leanest
        if not setting.strict and _largest(plan, results=True).nbytes > setting.memory_limit:
            break  # slicing cannot shrink a result
    assert leanest is not None
    largest = _largest(leanest, dense=not setting.strict)
    if not setting.strict and largest.nbytes <= setting.memory_limit:
        return leanest  # the estimate may be too high, and each allocation is checked when its size is known
    limit = f"{'the limit is' if setting.strict else 'there are'} {format_bytes(setting.memory_limit)}"
    raise MemoryError(
        f"this needs at least {leanest.peak_bytes} bytes ({format_bytes(leanest.peak_bytes)}) on a rank, but {limit}. "
        f"Its largest tensor is {largest}, of {format_bytes(largest.nbytes)}: keep it sparse, sum or slice it, or "
        "distribute it over more machines"
    )


def _largest(plan: Plan, dense: bool = True, results: bool = False) -> Spec:
    schedule = plan.schedule(0)
    steps = [schedule.steps[number] for number in schedule.outputs] if results else schedule.steps
    made = [step.node.spec for step in steps if step.inputs and not (dense and step.node.sparse)]
    return max(made, key=lambda spec: spec.nbytes, default=Spec((), np.dtype(bool)))
