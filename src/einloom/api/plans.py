"""The plans that programs give to users: they run, and they know what else might have been chosen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from einloom.api.arguments import flatten, leaves
from einloom.api.call import Call, new_call
from einloom.api.signature import Held, Signature
from einloom.api.survey import Survey, spread_layouts
from einloom.api.tracing import Trace, trace
from einloom.distributed.job import world
from einloom.graph.spec import Spec
from einloom.machine.cache import BoundedCache
from einloom.mapping.grids import MAX_RANKS
from einloom.mapping.loads import Loads
from einloom.mapping.mapper import best_mapping
from einloom.mapping.placement import Layout, replicated
from einloom.mapping.refine import Refinement, may_refine
from einloom.optimize.passes import candidates
from einloom.report.figures import Alternatives, Winner, around
from einloom.report.mappings import describe_class
from einloom.report.page import embedded, page
from einloom.runtime.plan import Plan, Setting
from einloom.runtime.planner import LEAN, make_plan
from einloom.runtime.touring import Tours
from einloom.storage.pattern import Pattern
from einloom.storage.profile import Profile

FACTORS = (1 / 16, 1 / 4, 1, 4, 16)  # by which a report varies a size or the bandwidth


@contextmanager
def failing_together(arguments: Any) -> Iterator[None]:
    """If a distributed call cannot be prepared on this rank, tell the others, which are about to agree on it."""
    try:
        yield
    except Exception as error:
        if any(isinstance(value, Held) and value._distributed for value in leaves(arguments)):
            world().agree(error)
        raise


def refuse_stand_ins(values: tuple) -> None:
    if any(isinstance(value, Spec) for value in leaves(values)):
        raise TypeError("a spec has no data to run on: pass it to plan() instead")


def present_layouts(signatures: list[Signature], ranks: int) -> list[Layout | None]:
    """An operand that is not distributed is on every rank."""
    return [signature.layout or replicated(ranks) for signature in signatures]


def report_ranks(ranks: int) -> list[int]:
    """Up to nine counts from 1 to a step past `ranks`."""
    step = 2 ** max(-(-ranks.bit_length() // 7), 1)
    return around(ranks, [0, *(step**power for power in range(-6, 2 if ranks > 8 else 4))], MAX_RANKS)


class RunnablePlan(Plan, ABC):
    """Call it to run it, on operands like those that it was made for."""

    name: str
    _wanted: list[Spec]
    _calls: BoundedCache[Call]

    @abstractmethod
    def _traced(self, arguments: tuple, options: dict) -> Trace: ...

    @abstractmethod
    def _adapted(self, traced: Trace, profiles: dict[int, Profile]) -> Plan:
        """This plan, for the way in which the operands are stored and placed."""

    @abstractmethod
    def _alternatives(self) -> Alternatives: ...

    def to_html(self) -> str:
        """A self-contained page. It plans for other numbers of ranks too, which may take some seconds."""
        return page(
            self.name,
            self._totals,
            self.mapping,
            self.setting.machine,
            self._counts,
            self.by_rank,
            self._alternatives(),
            repr(self),
        )

    def _repr_html_(self) -> str:
        return embedded(self.to_html())

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        key: list = []
        data: list = []
        with failing_together((arguments, options)):
            flatten((arguments, options), key, data)
            call = self._calls.get(tuple(key)) or self._calls.add(tuple(key), self._new_call(arguments, options))
            if not call.add_captured(data, key):
                raise ValueError(
                    "a tensor that the program captured has changed its shape or type since it was planned"
                )
        return call(call.with_operands((arguments, options), data))

    def _new_call(self, arguments: tuple, options: dict) -> Call:
        refuse_stand_ins((arguments, options))
        traced = self._traced(arguments, options)
        ranks = world().ranks if traced.distributed else 1
        if ranks != self.ranks:
            raise ValueError(f"the plan is for {self.ranks} ranks, but these operands are on {ranks}")
        if len(traced.signatures) != len(self._wanted):
            raise TypeError(f"the plan is for {len(self._wanted)} operands, not {len(traced.signatures)}")
        for position, (wanted, given) in enumerate(zip(self._wanted, traced.signatures)):
            if wanted != given.seen:
                raise ValueError(f"operand {position} is {given.seen}, but the plan is for {wanted}")
        return new_call(traced, self.setting, partial(self._adapted, traced))


class ProgramPlan(RunnablePlan):
    def __init__(
        self,
        function: Callable,
        traced: Trace,
        sizes: Mapping[str, int],
        setting: Setting,
        survey: Survey,
        placed: bool,
    ) -> None:
        self.name, self._function, self._trace = getattr(function, "__name__", "program"), function, traced
        self._sizes, self._calls = sizes, BoundedCache()
        self._wanted = [signature.seen.with_sizes(sizes) for signature in traced.signatures]
        self._profiles, self._placed, lying = survey.profiles, placed, survey.layouts(sizes)
        lean = make_plan(traced.graph.with_sizes(sizes), self._present(lying), setting, survey.profiles, lying)
        if sweeps := lean.schedule().sweeps:
            super().__init__(lean.mapping, setting, lean._written)
            tours, patterns = Tours(lean, lean.schedule()), self._patterns()
            self._choices = {name: tours.choice(name, patterns.get(name.position)) for name in sweeps}
        else:
            vars(self).update(vars(lean))  # with its schedule
        if counts := survey.counted(lean.mapping, setting.machine):
            self._counts, self.seconds = counts, counts.seconds if lean.mapping.loads else lean.seconds

    def _present(self, lying: list[Layout]) -> list[Layout | None]:
        return [None if self._placed else own for own in lying]

    def _patterns(self) -> dict[int, Pattern]:
        return self._trace.patterns if self.ranks == 1 else {}

    def _traced(self, arguments: tuple, options: dict) -> Trace:
        return trace(self._function, arguments, options)

    def _adapted(self, traced: Trace, profiles: dict[int, Profile]) -> Plan:
        return make_plan(traced.graph, present_layouts(traced.signatures, self.ranks), self.setting, profiles)

    def _alternatives(self) -> Alternatives:
        """Over the longest symbolic extent, or over the bandwidth between ranks if there is none."""
        sizes, machine = self._sizes, self.setting.machine
        if sizes:
            quantity = max(sizes, key=sizes.__getitem__)
            cases = {f"{n:,}": ({**sizes, quantity: n}, machine) for n in around(sizes[quantity], FACTORS, 2**62)}
        else:
            quantity, own = "bandwidth", (machine.bandwidth, machine.network_bandwidth)
            scaled = (replace(machine, bandwidth=own[0] * f, network_bandwidth=own[1] * f) for f in FACTORS)
            cases = {f"x {factor:g}": (dict(sizes), each) for factor, each in zip(FACTORS, scaled)}
        own_value = next((row for row, case in enumerate(cases.values()) if case == (sizes, machine)), 0)
        counts, numbers, rows = report_ranks(self.ranks), dict[tuple[str, ...], int](), []
        for row, (its_sizes, its_machine) in enumerate(cases.values()):
            graph = self._trace.graph.with_sizes(its_sizes)
            orders, winners = next(candidates(graph, self.setting.reorder, LEAN.orders(graph))), []
            for ranks in counts:
                found = self.mapping
                if (row, ranks) != (own_value, self.ranks):
                    lying = spread_layouts(self._trace.signatures, its_sizes, ranks, self._profiles)
                    found = best_mapping(orders, ranks, self._present(lying), its_machine, effort=LEAN) or found
                    if may_refine(found.graph, lying, ranks):
                        found = Refinement(found, Loads(found.graph, ranks, its_machine, self._profiles), lying).best()
                number = numbers.setdefault(tuple(describe_class(found.graph, found.assignments)), len(numbers))
                winners.append(Winner(number, found.grid, found.seconds(its_machine)))
            rows.append(winners)
        return Alternatives(counts, quantity, list(cases), rows, own_value, {n: list(c) for c, n in numbers.items()})
