"""Programs: functions of tensors that are traced once and optimised as a whole."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, cast, overload

from einloom.api.arguments import flatten, is_operand, leaves, rebuild
from einloom.api.bindings import bindings_of, warn_of_frozen_history
from einloom.api.call import Call, agree_on, call_token, new_call
from einloom.api.compiling import is_compiling, uncompiled
from einloom.api.devices import memory_of
from einloom.api.family import DEFAULT_RANKS, Family, build_family
from einloom.api.plans import ProgramPlan, failing_together, present_layouts, refuse_stand_ins
from einloom.api.shortcuts import Shortcuts
from einloom.api.survey import Survey
from einloom.api.tracing import Trace, trace
from einloom.distributed.job import world
from einloom.graph.nodes import Input
from einloom.graph.spec import Spec
from einloom.graph.tracer import CAPTURE
from einloom.machine.cache import BoundedCache
from einloom.machine.constants import Machine, configured_machine
from einloom.machine.host import get_num_threads
from einloom.mapping.grids import checked_ranks
from einloom.runtime.plan import Setting
from einloom.runtime.planner import make_plan


class Program:
    """What `el.program` makes. Call it as the function; it is planned for each new set of shapes and types."""

    def __init__(
        self, function: Callable, reorder: bool = True, memory_limit: int | None = None, replay: bool = False
    ) -> None:
        if not callable(function):
            raise TypeError(f"a program is made from a function, not from {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._reorder, self._memory_limit, self._replay = function, reorder, memory_limit, replay
        self._calls: BoundedCache[Call] = BoundedCache()
        self._shortcuts = Shortcuts()

    def __get__(self, instance: object, _: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str | tuple:
        """By its name, as a function is pickled, if it has taken its function's place in a module."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Program, (self._function, self._reorder, self._memory_limit, self._replay)

    def __repr__(self) -> str:
        return f"<einloom program {getattr(self, '__qualname__', self._function)}>"

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if "torch._dynamo" in sys.modules and is_compiling():
            return uncompiled(Program.__call__, self, *arguments, **options)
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
            call, given = self._calls.get(hashable := tuple(key)), len(data)
            while call and call.captured and not call.add_captured(data, key):  # as when gradients are switched off
                call = self._calls.get(hashable := tuple(key))
            if call is None or (call.bindings and not call.bindings.hold()):
                del data[given:]
                call = self._calls.add(hashable, self._new_call(arguments, options or {}))
                call.add_captured(data, key)
        except Exception:
            with failing_together((arguments, options)):  # entered only now, as that takes a microsecond
                raise
        return call, call.with_operands((arguments, options), data)

    def plan(
        self,
        *arguments: Any,
        ranks: int | None = None,
        machine: Machine | None = None,
        memory_limit: int | None = None,
        sizes: Mapping[str, int] | None = None,
        placed: bool = False,
        **options: Any,
    ) -> ProgramPlan:
        """Plan a call without running it. `el.spec` stands in for an operand, and `sizes` gives its symbolic extents.

        With `ranks`, operands that are not distributed are taken to lie as `el.distribute` would place them. With
        `placed`, the plan is for a call after `place`. The plan can be called on operands like these.
        """
        traced = trace(self._function, arguments, options)
        setting = self._setting(traced, None if ranks is None else checked_ranks(ranks), machine, memory_limit)
        survey = Survey(traced, (arguments, options), setting.ranks, spread=ranks is not None)
        return ProgramPlan(self._function, traced, sizes or {}, setting, survey, placed)

    def family(
        self,
        *specs: Spec,
        max_classes: int = 16,
        sizes: Mapping[str, tuple[int, int]] | None = None,
        ranks: tuple[int, int] = DEFAULT_RANKS,
        machine: Machine | None = None,
        seed: int = 0,
    ) -> Family:
        """Solve for many sizes and numbers of ranks, and keep up to `max_classes` mappings that serve them all.

        `specs` have symbolic extents or entries. `sizes` and `ranks` give the least and the greatest to sample.
        """
        return build_family(self, specs, max_classes, sizes or {}, ranks, machine, seed)

    def place(self, *arguments: Any, **options: Any) -> tuple:
        """The arguments, with each DistTensor among them moved to where the best mapping reads it.

        That may replicate one, and the growth counts against a memory limit.
        """
        from einloom.api.distributed import DistTensor  # which runs programs itself

        with failing_together((arguments, options)):
            traced = trace(self._function, arguments, options)
            setting = self._setting(traced)
            given = len([value for value in leaves(arguments) if is_operand(value)])
            lying = present_layouts(traced.signatures, setting.ranks)
            present = [
                None if s.layout and n < given else own for n, (s, own) in enumerate(zip(traced.signatures, lying))
            ]
        if not traced.distributed:
            return arguments
        profiles = Survey(traced, (arguments, options), setting.ranks, spread=False).profiles
        mapping = world().together(lambda: make_plan(traced.graph, present, setting, profiles, lying)).mapping
        agree_on(call_token(traced.signatures, mapping), traced.signatures)
        best = {
            n.operation.position: mapping.produced(n) for n in mapping.graph.nodes if isinstance(n.operation, Input)
        }
        positions = iter(range(given))

        def placed(value: Any) -> Any:
            wanted = best.get(next(positions)) if is_operand(value) else None
            return value._moved(wanted) if isinstance(value, DistTensor) and wanted and world().ranks > 1 else value

        return rebuild(arguments, placed)

    def _setting(
        self, traced: Trace, ranks: int | None = None, machine: Machine | None = None, memory_limit: int | None = None
    ) -> Setting:
        limit = self._memory_limit if memory_limit is None else memory_limit
        if limit is not None and not (isinstance(limit, Real) and 0 <= float(limit) < math.inf):
            raise ValueError(f"memory_limit must be a number of bytes, such as 2**30, not {limit!r}")
        memory: float
        if on_gpu := traced.device != "cpu":
            machine = machine or Machine.gpu(memory=None)
        if traced.distributed and ranks in (None, (job := world()).ranks):
            ranks, threads, memory, machine = job.ranks, job.threads, job.memory, machine or job.machine
            memory = memory_of(traced.device) if on_gpu else memory
        else:  # this host's memory is no limit on ranks that are only imagined
            ranks, threads, machine = ranks or 1, get_num_threads(), machine or configured_machine() or Machine()
            memory = memory_of(traced.device) if ranks == 1 else math.inf
        room = memory if limit is None else int(limit)
        return Setting(self._reorder, ranks, threads, machine, room, limit is not None, traced.device, self._replay)

    def _traced(self, arguments: tuple, options: dict) -> Trace:
        return trace(self._function, arguments, options)

    def _new_call(self, arguments: tuple, options: dict) -> Call:
        traced = self._traced(arguments, options)
        refuse_stand_ins((arguments, options, traced.captured))
        is_plain = traced.device == "cpu" and not traced.distributed
        setting = self._setting(traced, machine=Machine() if is_plain else None)  # not some cluster's memory
        present = present_layouts(traced.signatures, setting.ranks)
        call = new_call(traced, setting, functools.partial(make_plan, traced.graph, present, setting))
        call.bindings = bindings_of(self._function, (arguments, options))
        warn_of_frozen_history(traced.captured, call.bindings)
        return call


class _Method(functools.partial):
    """A program that is bound to an object."""

    def plan(self, *arguments: Any, **options: Any) -> ProgramPlan:
        """It is called with the object first, as the function is."""
        return cast(Program, self.func).plan(*self.args, *arguments, **options)


@overload
def program(
    function: Callable, *, reorder: bool = ..., memory_limit: int | None = ..., replay: bool = ...
) -> Program: ...
@overload
def program(
    *, reorder: bool = ..., memory_limit: int | None = ..., replay: bool = ...
) -> Callable[[Callable], Program]: ...
def program(
    function: Callable | None = None, *, reorder: bool = True, memory_limit: int | None = None, replay: bool = False
) -> Any:
    """Trace a function of tensors and optimise it as a whole. Write `@el.program`, or `@el.program(...)` with options.

    - With `reorder=False`, products are neither merged, reordered nor factored.
    - `memory_limit` bounds a plan's `peak_bytes`. Contractions are sliced to meet it, and on ranks streamed. If they
      cannot be, the `MemoryError` gives the least that would do.
    - With `replay`, repeated calls on a GPU run as one CUDA graph, which keeps its memory between them.

    >>> program(lambda x, y: x * y + 1)(2.0, 3.0)
    np.float64(7.0)
    """
    if function is None:
        return functools.partial(Program, reorder=reorder, memory_limit=memory_limit, replay=replay)
    return Program(function, reorder, memory_limit, replay)
