"""Programs: functions of tensors that are traced once and optimised as a whole."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, overload

from einloom.api.arguments import flatten, is_operand, leaves, rebuild
from einloom.api.call import Call
from einloom.api.operands import Held
from einloom.api.shortcuts import Shortcuts
from einloom.api.tracing import Trace, trace
from einloom.distributed.mpi import world
from einloom.graph.nodes import Input
from einloom.graph.spec import Spec
from einloom.graph.tracer import CAPTURE
from einloom.machine.constants import Machine
from einloom.machine.host import get_num_threads
from einloom.machine.memory import total_memory
from einloom.mapping.mapper import produced
from einloom.mapping.placement import Placements, Replicated, default_placements
from einloom.runtime.cache import PlanCache
from einloom.runtime.plan import Plan, Setting, make_plan


class Program:
    """A traced function. It is traced and planned again for each new set of shapes, types and static arguments."""

    def __init__(self, function: Callable, reorder: bool = True, memory_limit: int | None = None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._reorder, self._memory_limit = function, reorder, memory_limit
        self._calls: PlanCache[Call] = PlanCache()
        self._shortcuts = Shortcuts()

    def __get__(self, instance: object, _: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if CAPTURE.get() is not None:  # inside another program, this one is part of it
            return self._function(*arguments, **options)
        if not options:
            return self._shortcuts.run(arguments, self.prepared)
        call, data = self.prepared(arguments, options)
        return call(data)

    def prepared(self, arguments: tuple, options: dict | None = None) -> tuple[Call, list]:
        """The call for these arguments, from the cache if it is there, and its data."""
        key: list = [get_num_threads()]
        data: list = []
        try:
            flatten((*arguments, options) if options else arguments, key, data)
            call = self._calls.get(hashable := tuple(key))
            if call is None or (call.captured and not call.add_captured(data)):
                call = self._calls.add(hashable, self._new_call(arguments, options or {}))
                call.add_captured(data)
        except Exception as error:
            if any(isinstance(value, Held) and value._distributed for value in leaves((arguments, options))):
                world().agree(error)  # the others are about to agree on the call
            raise
        return call, data

    def plan(
        self,
        *arguments: Any,
        ranks: int | None = None,
        machine: Machine | None = None,
        memory_limit: int | None = None,
        sizes: Mapping[str, int] | None = None,
        **options: Any,
    ) -> Plan:
        """Plan a call without running it. `el.spec` stands in for an operand, and `sizes` gives its symbolic extents.

        With `ranks`, operands that are not distributed are taken to lie as `el.distribute` would place them.
        """
        traced = trace(self._function, arguments, options)
        traced.graph = traced.graph.with_sizes(sizes or {})
        traced.signatures = [
            s._replace(shape=s.spec("a spec").with_sizes(sizes or {}).shape) for s in traced.signatures
        ]
        setting = self._setting(traced, memory_limit)
        present = _present(traced)
        if ranks is not None:
            if operator.index(ranks) < 1:
                raise ValueError(f"ranks must be at least 1, not {ranks}")
            present = [s.placements or default_placements(s.shape, (ranks,)) for s in traced.signatures]
        setting = replace(setting, ranks=ranks or setting.ranks, machine=machine or setting.machine)
        plan = make_plan(traced.graph, present, setting)
        plan.run = _runner(plan, traced, self._function)
        return plan

    def place(self, *arguments: Any, **options: Any) -> tuple:
        """The arguments, with each DistTensor among them moved to where the best mapping reads it."""
        from einloom.api.distributed import DistTensor  # which runs programs itself

        traced = trace(self._function, arguments, options)
        given = len(traced.signatures) - len(traced.captured) - len([a for a in leaves(options) if is_operand(a)])
        present = [None if n < given and traced.signatures[n].placements else p for n, p in enumerate(_present(traced))]
        mapping = make_plan(traced.graph, present, self._setting(traced)).mapping
        best = {
            n.operation.position: produced(n, a)
            for n, a in mapping.assignments.items()
            if isinstance(n.operation, Input)
        }
        positions = iter(range(given))

        def placed(value: Any) -> Any:
            wanted = best.get(next(positions)) if is_operand(value) else None
            return value._moved(wanted) if isinstance(value, DistTensor) and wanted and world().ranks > 1 else value

        return rebuild(arguments, placed)

    def _setting(self, traced: Trace, memory_limit: int | None = None) -> Setting:
        limit = self._memory_limit if memory_limit is None else memory_limit
        ranks, threads, memory = 1, get_num_threads(), total_memory()
        if traced.distributed:
            ranks, (threads, memory) = world().ranks, world().resources
        return Setting(self._reorder, ranks, threads, memory if limit is None else int(limit), strict=limit is not None)

    def _new_call(self, arguments: tuple, options: dict) -> Call:
        traced = trace(self._function, arguments, options)
        _refuse_stand_ins((arguments, options, traced.captured))
        return Call(traced, make_plan(traced.graph, _present(traced), self._setting(traced)))


@overload
def program(function: Callable, *, reorder: bool = True, memory_limit: int | None = None) -> Program: ...
@overload
def program(*, reorder: bool = True, memory_limit: int | None = None) -> Callable[[Callable], Program]: ...
def program(function: Callable | None = None, *, reorder: bool = True, memory_limit: int | None = None) -> Any:
    """Make a function of tensors a program. With `reorder=False`, products are neither merged nor reordered.

    `memory_limit` bounds `peak_bytes`, by slicing contractions where that helps.
    """
    if function is None:
        return functools.partial(Program, reorder=reorder, memory_limit=memory_limit)
    return Program(function, reorder, memory_limit)


def _present(traced: Trace) -> list[Placements | None]:
    """An operand that is not distributed is on every rank."""
    return [signature.placements or (Replicated(),) for signature in traced.signatures]


def _refuse_stand_ins(values: tuple) -> None:
    if any(isinstance(value, Spec) for value in leaves(values)):
        raise TypeError("a spec has no data to run on: pass it to plan() instead")


def _runner(plan: Plan, planned: Trace, function: Callable) -> Callable:
    """Run `plan` on operands like those that it was made for."""
    calls: PlanCache[Call] = PlanCache()

    def run(*arguments: Any, **options: Any) -> Any:
        key: list = []
        data: list = []
        flatten((arguments, options), key, data)
        if (call := calls.get(tuple(key))) is None:
            _refuse_stand_ins((arguments, options))
            traced = trace(function, arguments, options)
            ranks = world().ranks if traced.distributed else 1
            if ranks != plan.ranks:
                raise ValueError(f"the plan is for {plan.ranks} ranks, but these operands are on {ranks}")
            for position, (wanted, given) in enumerate(zip(planned.signatures, traced.signatures)):
                if wanted.seen != given.seen:
                    raise ValueError(f"operand {position} is {given.seen}, but the plan is for {wanted.seen}")
            # Planning is deterministic, so this is the same plan, adapted to how the operands are stored and placed.
            call = calls.add(tuple(key), Call(traced, make_plan(traced.graph, _present(traced), plan.setting)))
        if not call.add_captured(data):
            raise ValueError("a tensor that the program captured has changed its shape or type since it was planned")
        return call(data)

    return run
