"""The processor that kernels are generated for, and how many threads run them."""

import math
import operator
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from einloom.machine.cgroups import cpu_quota

CACHE_LINE = 64  # bytes, on x86-64 and most Arm cores
MAX_THREADS = 1024  # the pool packs the number of threads into 11 bits

# What MPICH and Intel MPI, Open MPI, and Slurm's srun tell the processes that they start.
_JOB_SIZE: tuple[str, ...] = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_JOB_RANK: tuple[str, ...] = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_NODE_SIZE: tuple[str, ...] = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ
if UNDER_TORCHRUN:  # which srun may have started in its turn
    _JOB_SIZE, _JOB_RANK, _NODE_SIZE = ("WORLD_SIZE",), ("RANK",), ("LOCAL_WORLD_SIZE",)
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class VectorUnit:
    name: str
    width: int  # bytes in a register
    registers: int


AVX512 = VectorUnit("avx512", 64, 32)
AVX2 = VectorUnit("avx2", 32, 16)
SSE2 = VectorUnit("sse2", 16, 16)
NEON = VectorUnit("neon", 16, 32)


class Caches(NamedTuple):
    """Bytes of data that each level holds for one core; it shares the last with others."""

    first: int = 32 << 10
    second: int = 1 << 20
    last: int = 16 << 20


@cache
def host_caches() -> Caches:
    """As Linux lists them. Other systems get sizes that most processors have."""
    sizes = dict(enumerate(Caches(), 1))
    for size in _CACHES.glob("index*/size"):
        if (size.parent / "type").read_text().strip() != "Instruction":
            sizes[int((size.parent / "level").read_text())] = int(size.read_text().strip().removesuffix("K")) << 10
    return Caches(*(sizes[level] or usual for level, usual in enumerate(Caches(), 1)))  # a virtual machine may say 0


_requested: int | None = None
_neighbours = 1


def set_num_threads(threads: int | None) -> None:
    """Use `threads` threads from now on; `None` goes back to the environment's choice."""
    global _requested
    if threads is not None and not 1 <= operator.index(threads) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {threads}")
    _requested = threads and int(threads)


def get_num_threads() -> int:
    """`set_num_threads`, else EINLOOM_NUM_THREADS, else OMP_NUM_THREADS, else this process's share of the cores."""
    return _requested or _default_threads()


def launched_ranks() -> int:
    """The number of processes that the launcher started, known without initialising MPI."""
    return _first_set(_JOB_SIZE) or 1


def launched_rank() -> int:
    return _first_set(_JOB_RANK) or 0


def ranks_on_node() -> int:
    return max(_first_set(_NODE_SIZE) or 1, _neighbours)


def share_node(ranks: int) -> None:
    """Take note of the ranks that were counted on this node, since not every launcher tells."""
    global _neighbours
    _neighbours = ranks
    _default_threads.cache_clear()


@cache
def _default_threads() -> int:
    return min(_first_set(("EINLOOM_NUM_THREADS", "OMP_NUM_THREADS")) or _share_of_cores(), MAX_THREADS)


def _share_of_cores() -> int:
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    cores = math.ceil(min(cores, cpu_quota()))
    # Ranks that the launcher bound to cores of their own keep them all; unbound ones share the node.
    return max(1, min(allowed, cores // ranks_on_node()))


def _first_set(names: tuple[str, ...]) -> int | None:
    for name in names:
        if text := os.environ.get(name, "").split(",")[0].strip():  # OpenMP lists one count per nesting level
            if not text.isdecimal():
                raise ValueError(f"{name} must be a whole number, not {text!r}")
            return int(text)
    return None
