"""Measuring candidates, which only `SparseTensor.tune` asks for."""

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

FINALISTS, ROUNDS = 4, 5  # the fastest candidates take turns this often

Candidate = TypeVar("Candidate")


class Tuning:
    """One call of `tune`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds  # for each job to measure in
        self._done: set[Hashable] = set()

    def is_new(self, *job: Hashable) -> bool:
        """True once for each job, so that a function that repeats one is not measured again and again."""
        new = job not in self._done
        self._done.add(job)
        return new


TUNING: ContextVar[Tuning | None] = ContextVar("tuning", default=None)


def fastest(
    first: Sequence[Candidate], others: Iterable[Candidate], trial: Callable[[Candidate], Callable], deadline: float
) -> tuple[Candidate, float, float, int]:
    """Time the `first` candidates, the `others` until the `deadline`, then the fastest few in turns with `first[0]`.

    Gives the winner, its seconds, those of `first[0]`, and how many were timed.
    """

    def timed(candidate: Candidate) -> tuple[float, Candidate, Callable]:
        (call := trial(candidate))()
        return min(_seconds(call) for _ in range(2)), candidate, call

    (reference, *best), count = map(timed, first), len(first)
    for candidate in others:
        if time.perf_counter() > deadline:
            break
        best, count = sorted([*best, timed(candidate)], key=lambda each: each[0])[:FINALISTS], count + 1
    finalists = [reference, *best]
    times = np.median([[_seconds(call) for *_, call in finalists for _ in range(2)][1::2] for _ in range(ROUNDS)], 0)
    return finalists[times.argmin()][1], float(times.min()), float(times[0]), count


def _seconds(call: Callable) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
