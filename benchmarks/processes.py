"""Suites run in fresh processes, because libraries read their thread settings once, as they load."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import psutil

T = TypeVar("T")

THREAD_VARIABLES = ("EINLOOM", "OMP", "MKL", "OPENBLAS", "AOCLSPARSE")


def set_thread_environment(threads: int) -> None:
    """Make every library in the processes started from now on use `threads` threads."""
    os.environ.update({f"{library}_NUM_THREADS": str(threads) for library in THREAD_VARIABLES})
    # Milliseconds that AOCL's idle workers spin: enough to span a burst. The default of 200 would set every pause.
    os.environ["KMP_BLOCKTIME"] = "5"
    # Where these are set, they can halve NumPy's GEMM.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


def process_threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def foreign_cpu_seconds() -> float:
    """A clock of the CPU time spent outside this process and its finished children."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - sum(os.times()[:4])
