"""The loop around a decomposition's sweeps: restarts, convergence, progress, callbacks, checkpoints and Ctrl-C."""

import math
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from einloom.apps.data import Data, Start
from einloom.apps.devices import beside, on_host
from einloom.apps.model import Model
from einloom.apps.options import not_negative, whole_number
from einloom.apps.progress import Display
from einloom.apps.ranks import deferred_interrupts, team_of, whole
from einloom.io import models
from einloom.io.naming import reading
from einloom.machine.cache import cached_property
from einloom.native.buffers import recycling_all

SMALL_FIT = 0.01  # below it the tolerance shrinks too: fits of very sparse tensors start near 0, and grow by factors

Kind = TypeVar("Kind", bound=Model)
State = list[np.ndarray]  # all that the next sweep needs


class Method(Protocol[Kind]):
    kind: type[Kind]
    data: Data
    init: Start
    options: dict[str, Any]  # on which its sweeps depend

    def start(self, init: Start, rng: np.random.Generator) -> State: ...

    def sweep(self, state: State) -> tuple[State, float]:
        """The next state, and its fit."""

    def model(self, state: State) -> Kind:
        """It shares no memory with `state`."""


class Run(NamedTuple):
    """From one start. It is replaced as a whole, so that Ctrl-C never finds it half done."""

    restart: int
    state: State
    history: list[float]
    stopped: str = "running"


@dataclass
class Step(Generic[Kind]):
    """What a callback is given after each iteration. Iterations count from 1, and restarts from 0."""

    iteration: int
    fit: float
    restart: int
    _build: Callable[[], Kind]

    @cached_property
    def model(self) -> Kind:
        return self._build()


@dataclass
class Loop:
    max_iter: int
    tol: float
    seed: int | None
    restarts: int
    callback: Callable[[Step], object] | None
    progress: bool | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_seconds: float

    def __post_init__(self) -> None:
        self.max_iter, self.restarts = whole_number(self.max_iter, "max_iter"), whole_number(self.restarts, "restarts")
        self.tol = not_negative(self.tol, "tol")
        self.checkpoint_seconds = not_negative(self.checkpoint_seconds, "checkpoint_seconds")
        self.seed = None if self.seed is None else whole_number(self.seed, "seed", 0)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function, not {self.callback!r}")

    def shared_seed(self, data: Data) -> int | None:
        """Ranks must draw alike, even without a seed."""
        if self.seed is not None or team_of(data).ranks == 1:
            return self.seed
        return team_of(data).share(int(np.random.default_rng().integers(2**63)))[0]

    def run(self, method: Method[Kind]) -> Kind:
        return _Fitting(self, method).finished()


def _fetched(state: State) -> State:
    return [on_host(whole(array)) for array in state]


class _Fitting(Generic[Kind]):
    """On ranks, all decide alike, and the first one shows the progress and has the checkpoint's file."""

    def __init__(self, loop: Loop, method: Method[Kind]) -> None:
        self.loop, self.method, self.team = loop, method, team_of(method.data)
        self.path = path = None if loop.checkpoint is None else Path(loop.checkpoint)
        self.options = method.options | {"seed": loop.seed, "shape": list(method.data.shape)}
        ends = {name: getattr(loop, name) for name in ("max_iter", "tol", "restarts")}
        views = self.team.share(self.options | ends | {"checkpoint": bool(path)})
        if others := [view for view in views if view != views[0]]:
            raise ValueError(f"the ranks pass different options: {views[0]}, and {others[0]}")
        self.seed = loop.shared_seed(method.data)
        self.earlier: Kind | None = None  # the best of the restarts before this one
        self.run: Run | None = None
        if path and self.team.on_root(lambda: models.check_writable(path) or path.exists()):  # type: ignore[func-returns-value]
            self._resume(path)

    def finished(self) -> Kind:
        loop, name = self.loop, self.method.kind.KIND
        display = Display(name, loop.max_iter, loop.restarts, False if self.team.rank else loop.progress)
        try:
            with recycling_all(), display, deferred_interrupts(self.team) as interrupts:
                self._iterate(display, interrupts)
        except KeyboardInterrupt:
            if self.run is None:
                raise
            self.run = self.run._replace(stopped="interrupted")
        assert self.run is not None
        best = self._best()
        self._save(best)
        if self.run.stopped in ("interrupted", "callback"):
            best.stopped = self.run.stopped
        if best.stopped == "interrupted" and not self.team.rank:
            warnings.warn(f"interrupted: this is the best model so far, with a fit of {best.fit:.6f}", stacklevel=4)
        return best

    def _iterate(self, display: Display, interrupts: list) -> None:
        loop, saved = self.loop, time.monotonic()
        while True:
            if self.run is None:
                self.run = self._advanced(0, self._start(0), [])
            elif self.run.stopped == "running":
                self.run = self._advanced(*self.run[:3])
            elif (restart := self.run.restart + 1) < loop.restarts:
                self.earlier = self._best()
                self.run = self._advanced(restart, self._start(restart), [])
            else:
                return
            run = self.run
            display.show(run.restart, len(run.history), run.history[-1])
            own = time.monotonic() - saved >= loop.checkpoint_seconds, bool(interrupts), bool(loop.callback)
            is_due, is_interrupted, has_callback = map(any, zip(*self.team.share(own)))
            if self.path and is_due:
                self._save(self._best())
                saved = time.monotonic()
            if is_interrupted:
                raise KeyboardInterrupt
            if has_callback and self._calls_back(run):
                self.run = run._replace(stopped="callback")
                return
            del run  # whose factors the next sweep replaces

    def _calls_back(self, run: Run) -> bool:
        """Whether any rank's callback ends the run. Those that are done help gather a model that another wants."""
        team, callback, build = self.team, self.loop.callback, cache(self._later(run))

        def vote(wish: str) -> list[str]:
            return team.each(lambda: wish)

        def model() -> Kind:
            vote("model")
            return build()

        step = Step(len(run.history), run.history[-1], run.restart, model)
        try:
            wish = "stop" if callback and callback(step) else "go on"
        except Exception as error:
            if error is not team.agreed_error:
                team.agree(error)
            raise
        while "model" in (wishes := vote(wish)):
            build()
        step._build = build
        return "stop" in wishes

    def _start(self, restart: int) -> State:
        seed = self.seed
        rng = np.random.default_rng([seed, restart] if restart and seed is not None else seed)
        return self._beside_data(self.method.start("random" if restart else self.method.init, rng))

    def _beside_data(self, state: State) -> State:
        return [beside(self.method.data, array) for array in state]

    def _advanced(self, restart: int, state: State, history: list[float]) -> Run:
        state, fit = self.method.sweep(state)
        if not math.isfinite(fit):
            raise ValueError(
                f"the factors overflowed in iteration {len(history) + 1}; use float64, a ridge or a lower rank"
            )
        return Run(restart, state, history := [*history, fit], self._stopped(history))

    def _stopped(self, history: list[float]) -> str:
        if len(history) > 1 and abs(history[-1] - history[-2]) < self.loop.tol * min(abs(history[-1]) / SMALL_FIT, 1):
            return "converged"
        return "max_iter" if len(history) >= self.loop.max_iter else "running"

    def _later(self, run: Run) -> Callable[[], Kind]:
        return lambda: replace(
            self.method.model(_fetched(run.state)),
            fit=run.history[-1],
            history=run.history.copy(),
            stopped=run.stopped,
        )

    def _best(self) -> Kind:
        assert self.run is not None
        return self.earlier if self.earlier and self.earlier.fit >= self.run.history[-1] else self._later(self.run)()

    def _save(self, best: Kind) -> None:
        """The best model, as any file of one, and the run that is under way."""
        if self.path and self.run:
            own = {"options": self.options, "restart": self.run.restart, "history": tuple(self.run.history)}
            contents = best._contents() | {"checkpoint": own, "state": _fetched(self.run.state)}
            self.team.on_root(partial(models.write, self.path, best.KIND, contents))

    def _resume(self, path: Path) -> None:
        kind, contents = self.team.on_root(partial(models.read, path))
        way_out = "delete it, or name another checkpoint"
        with reading(path):
            if kind != self.method.kind.KIND or "checkpoint" not in contents:
                raise ValueError(f"this is a {kind} model, not a checkpoint of {self.method.kind.KIND}; {way_out}")
            best, own = self.method.kind._from_contents(contents), contents["checkpoint"]
            for name, value in self.options.items():
                if (theirs := own["options"].get(name)) != value:
                    raise ValueError(f"this checkpoint's {name} is {theirs}, not {value}; {way_out}")
            change = (1 - best.score(self.method.data)) ** 2 - (1 - best.fit) ** 2  # of the residual's squares
            if not abs(change) <= 10 * float(np.finfo(self.method.data.dtype).eps) ** 0.5:
                raise ValueError(f"this checkpoint is of another tensor; {way_out}")
        self.earlier = best if best.history != own["history"] else None
        self.run = Run(
            own["restart"], self._beside_data(contents["state"]), own["history"], self._stopped(own["history"])
        )
