"""Contenders take turns; a turn is a pause for other threads to fall asleep, then a short burst of calls."""

import gc
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.processes import process_threads

BURST_SECONDS = 0.003  # long enough for a steady median of microsecond calls
COLD_SECONDS = 0.02  # a call longer than this hides the cost of waking workers and refilling caches
CASE_SECONDS = 0.5  # after this, a case stops at the least number of rounds
LEAST_ROUNDS, MOST_ROUNDS = 3, 9
LONGEST_PAUSE_SECONDS = 0.3  # above the 0.2 s for which LLVM's OpenMP spins by default
BLIND_PAUSE_SECONDS = 0.03  # where thread states cannot be read; GNU OpenMP spins for a few milliseconds

TASKS = Path("/proc/self/task")


@dataclass(frozen=True)
class Contender:
    """One library in one mode, prepared so that `call` does only what is to be timed."""

    call: Callable[[], Any]
    mode: str = ""
    answer: Callable[[], Any] | None = None  # where the result of `call` cannot be checked as it is
    before: Callable[[], None] = lambda: None  # runs at the start of each turn, untimed
    pinned: bool = False  # whether its turns run under `caller_apart`

    def result(self) -> Any:
        self.before()
        return (self.answer or self.call)()


@dataclass(frozen=True)
class Timing:
    seconds: float
    busy_cores: float  # CPU time over wall time, which shows how many threads the library really used


def others_are_running() -> bool:
    for task in TASKS.iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def pause() -> None:
    """Wait until no other thread of this process is spinning."""
    if not TASKS.exists():
        time.sleep(BLIND_PAUSE_SECONDS)
        return
    deadline = time.perf_counter() + LONGEST_PAUSE_SECONDS
    while others_are_running() and time.perf_counter() < deadline:
        time.sleep(0.0005)


def set_affinities(caller: set[int], others: set[int]) -> None:
    for task in (int(path.name) for path in TASKS.iterdir()):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(task, caller if task == threading.get_native_id() else others)


@contextmanager
def caller_apart() -> Iterator[None]:
    """Keep the workers off the caller's core. An OpenMP worker that wakes there stalls each call for milliseconds."""
    cores = os.sched_getaffinity(0) if TASKS.exists() else set()
    if len(cores) < 2 or process_threads() == 1:
        yield
        return
    set_affinities({min(cores)}, cores - {min(cores)})
    try:
        yield
    finally:
        set_affinities(cores, cores)


def time_call(call: Callable[[], Any]) -> float:
    """Seconds for one call, with the allocation and the release of its result."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def burst(call: Callable[[], Any]) -> Timing:
    cpu, start = time.process_time(), time.perf_counter()
    samples = [time_call(call)]
    if samples[0] < COLD_SECONDS:
        deadline = time.perf_counter() + BURST_SECONDS
        samples = [time_call(call)]
        while time.perf_counter() < deadline:
            samples.append(time_call(call))
    return Timing(median(samples), (time.process_time() - cpu) / (time.perf_counter() - start))


def turn(contender: Contender) -> Timing:
    contender.before()
    pause()
    with caller_apart() if contender.pinned else nullcontext():
        return burst(contender.call)


def fastest(modes: Iterable[Contender]) -> Contender:
    """A peer's best mode. Every mode gets a turn, and the best two get another."""
    modes = list(modes)
    if len(modes) == 1:
        return modes[0]
    modes[0].call()  # starts the library's workers, which would inherit a pinned caller's one core
    trials = sorted(((turn(mode).seconds, mode) for mode in modes), key=lambda trial: trial[0])
    return min(trials[:2], key=lambda trial: min(trial[0], turn(trial[1]).seconds))[1]


def alternate(contenders: dict[str, Contender], least_rounds: int = LEAST_ROUNDS) -> dict[str, Timing]:
    """Medians over rounds in which each warmed-up contender has one turn. The order rotates."""
    turns: dict[str, list[Timing]] = {name: [] for name in contenders}
    order = list(contenders)
    deadline = time.perf_counter() + CASE_SECONDS
    gc.disable()
    try:
        for rounds in range(1, MOST_ROUNDS + 1):
            for name in order:
                turns[name].append(turn(contenders[name]))
            order.append(order.pop(0))
            if rounds >= least_rounds and time.perf_counter() > deadline:
                break
    finally:
        gc.enable()
    return {
        name: Timing(median(each.seconds for each in taken), median(each.busy_cores for each in taken))
        for name, taken in turns.items()
    }
