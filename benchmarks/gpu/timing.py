"""Contenders take turns at bursts of calls, timed from an idle device until it is idle again."""

import math
import time
from collections.abc import Callable, Iterable
from functools import cache
from statistics import median
from typing import Any

import torch

from benchmarks.results import Comparison
from benchmarks.timing import Contender, Timing

BURST_SECONDS, ROUNDS = 0.005, 5


def burst(call: Callable[[], Any], calls: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def fastest(modes: Iterable[Contender]) -> Contender:
    return min(modes, key=lambda mode: min(burst(mode.call, 2) for _ in range(2)))


@cache
def bandwidth() -> float:
    """Bytes read and written in a second by a large copy."""
    source = torch.rand(1 << 28, device="cuda")
    return 2 * source.nbytes / min(burst(source.clone, 5) for _ in range(3))


def is_wrong(result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    """In the norm, against a result in higher precision."""
    tolerance = tolerance or {torch.float16: 3e-3, torch.float32: 2e-5, torch.float64: 1e-12}[result.dtype]
    return result.shape != expected.shape or not (result - expected).norm() <= tolerance * expected.norm()


def compared(
    label: str, set: str, contenders: dict[str, Contender], expected: torch.Tensor, nbytes: int, tolerance: float = 0
) -> Comparison:
    """`nbytes` must cross the device's memory."""
    wrong = tuple(name for name, own in contenders.items() if is_wrong(own.result(), expected, tolerance))
    calls = {name: math.ceil(BURST_SECONDS / min(burst(own.call), burst(own.call))) for name, own in contenders.items()}
    rounds = [{name: burst(own.call, calls[name]) for name, own in contenders.items()} for _ in range(ROUNDS)]
    timings = {name: Timing(median(own[name] for own in rounds), math.nan) for name in contenders}
    modes = {name: own.mode for name, own in contenders.items()}
    return Comparison(label, set, timings, modes, nbytes / bandwidth(), wrong, tuple(filter(None, modes.values())))
