"""Running a program whose sweeps take the tours that suit the tensors it is given.

A plan serves all tensors of one shape and size. Each pattern remembers its tour for each sweep, and the steps are
scheduled again for each tour that turns up.
"""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from einloom.backends.cpu.tuning import TUNING, fastest
from einloom.distributed.transport import Transport
from einloom.graph.nodes import Input, Tensor
from einloom.native.compiler import host_target
from einloom.runtime.executor import Executor
from einloom.runtime.plan import Plan
from einloom.schedule.indices import Tour
from einloom.schedule.jobs import LEAST_ENTRIES
from einloom.schedule.steps import Schedule
from einloom.schedule.sweeps import SweepName
from einloom.schedule.tours import TUNING_STEPS, Choice, Search
from einloom.storage.census import Census
from einloom.storage.pattern import Pattern

KEPT_EXECUTORS, KEPT_CHOICES = 16, 64  # for a plan, and for a pattern
SEARCHED_FROM = 100e-6  # seconds as stored; the expected calls of a briefer sweep would not repay a census and a search


class Tours:
    """Chooses for the sweeps of one rank's `lean` schedule, which goes through each tensor as it is stored."""

    def __init__(self, plan: Plan, lean: Schedule) -> None:
        self.sweeps, self.threads = lean.sweeps, plan.setting.threads
        self.room = (plan.room - plan.peak_bytes) / max(len(lean.sweeps), 1)
        seconds = sum(step.kernel.seconds for step in lean.steps if step.kernel and step.kernel.tour)
        self._brief: dict[SweepName, Choice] | None = {} if seconds < SEARCHED_FROM else None
        inputs = (step.node for step in lean.steps)
        self._specs = {n.operation.position: n.spec for n in inputs if isinstance(n.operation, Input)}

    def search(self, name: SweepName, pattern: Pattern | None) -> Search:
        """Without a pattern, entries are taken to fall uniformly."""
        spec = self._specs[name.position]
        census = Census(spec.shape, pattern.nnz if pattern else spec.entries, pattern)
        return Search(self.sweeps[name], census, host_target().unit, self.threads, self.room)

    def choice(self, name: SweepName, pattern: Pattern | None) -> Choice:
        known, sweep = pattern.tours if pattern else {}, self.sweeps[name]
        if (tuned := known.get((sweep, self.threads))) and tuned.nbytes <= self.room:
            return tuned
        if self._brief is not None:
            return self._brief.get(name) or self._brief.setdefault(name, self.search(name, None).as_stored())
        if (choice := known.get(key := (sweep, self.threads, self.room))) is None:
            if len(known) >= KEPT_CHOICES:
                known.pop(next(iter(known.copy())), None)  # another thread may add to it
            choice = known[key] = self.search(name, pattern).ranked()[0]
        return choice


class TouringExecutor:
    def __init__(self, plan: Plan, lean: Schedule, transport: Transport | None) -> None:
        self._tours, self._alone = Tours(plan, lean), transport is None

        @lru_cache(KEPT_EXECUTORS)
        def executor(*tours: Tour | None) -> Executor:
            chosen = {name: tour for name, tour in zip(lean.sweeps, tours) if tour}
            return Executor(plan.toured(transport.rank if transport else 0, chosen), transport)

        self._executor = executor

    def __call__(self, inputs: Sequence[Any]) -> list[Tensor]:
        if self._alone and (tuning := TUNING.get()):  # ranks could not agree on how many calls to time
            for name, sweep in self._tours.sweeps.items():
                if tuning.is_new(inputs[name.position].pattern, sweep):
                    self._tune(name, inputs, tuning.seconds)
        return self._executor(*self._chosen(inputs).values())(inputs)

    def _chosen(self, inputs: Sequence[Any]) -> dict[SweepName, Tour | None]:
        # A rank's block may have far fewer entries than its plan expects.
        return {
            name: self._tours.choice(name, inputs[name.position].pattern).tour
            if len(inputs[name.position].values) >= LEAST_ENTRIES // 2
            else None
            for name in self._tours.sweeps
        }

    def _tune(self, name: SweepName, inputs: Sequence[Any], seconds: float) -> None:
        """Time the whole program on each tour, in the order of the model."""
        tours, pattern, deadline = self._tours, inputs[name.position].pattern, time.perf_counter() + seconds
        pattern.tours.pop(key := (tours.sweeps[name], tours.threads), None)
        if not seconds:
            return
        default, others = tours.choice(name, pattern), self._chosen(inputs)

        def trial(choice: Choice) -> Callable:
            return partial(self._executor(*(others | {name: choice.tour}).values()), inputs)

        ranked = [choice for choice in tours.search(name, pattern).ranked(TUNING_STEPS) if choice.tour != default.tour]
        winner, best, usual, count = fastest([default], ranked, trial, deadline)
        pattern.tours[key] = winner._replace(seconds=best, default_seconds=usual, candidates=count)
        pattern.arranged = {own: layout for own, layout in pattern.arranged.items() if own == winner.tour.arrangement}
