"""What a suite measures, and the targets that it is held to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from benchmarks.timing import Timing

SUBJECT = "einloom"
OTHER_WAYS = WRITTEN_ORDER, BORROWED = "reorder=False", "on SciPy's arrays"  # einloom too, and so no peers


@dataclass(frozen=True)
class Comparison:
    """einloom and its peers on one case."""

    label: str
    set: str
    timings: dict[str, Timing]
    modes: dict[str, str]
    least_seconds: float
    wrong: tuple[str, ...]  # the contenders whose answer failed the check
    tags: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return self.timings[SUBJECT].seconds

    def fastest(self, peers: tuple[str, ...] = ()) -> str | None:
        """The fastest of `peers` that ran, or of all the peers."""
        present = [name for name in peers or self.timings if name in self.timings.keys() - {SUBJECT, *OTHER_WAYS}]
        return min(present, key=lambda name: self.timings[name].seconds, default=None)

    def speedup(self, peers: tuple[str, ...] = (), subject: str = SUBJECT) -> float | None:
        peer = self.fastest(peers)
        return self.timings[peer].seconds / self.timings[subject].seconds if peer else None


@dataclass(frozen=True)
class Reading:
    """One figure that must lie between its floor and its bound."""

    label: str
    value: float
    bound: float
    unit: str
    wrong: tuple[str, ...] = ()
    parts: dict[str, float] = field(default_factory=dict)  # what the bound is made of
    floor: float = -inf
    kind: str = ""  # readings of one kind are summed up together

    @property
    def met(self) -> bool:
        return self.floor <= self.value <= self.bound and not self.wrong


Row = Comparison | Reading


@dataclass(frozen=True)
class Target:
    """A speed-up over the fastest of `peers` (of all, if empty), with bounds on its geometric mean and worst case."""

    title: str
    peers: tuple[str, ...] = ()
    mean: float | None = None
    worst: float | None = None
    covers: Callable[[Comparison], bool] = lambda row: True
    subject: str = SUBJECT
