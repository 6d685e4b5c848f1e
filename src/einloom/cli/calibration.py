"""Measuring a machine's constants with einloom's own steps, on all ranks of the job at once."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import einloom as el
from einloom.backends.cpu.buffers import allocate
from einloom.distributed.mpi import world
from einloom.machine.host import launched_ranks
from einloom.machine.memory import total_memory

SIDE = 1024  # of the matrices: BLAS is near its peak, and a product takes 25 ms on a core
STREAM_ENTRIES = 1 << 22  # float64: three such arrays are well past a last-level cache
MESSAGE_BYTES, BURST = 1 << 23, 64
REPEATS = 9


def calibrate() -> tuple[el.Machine, list[str]]:
    """The constants, and the names of those that were measured. The rest keep their defaults."""
    matrix, stream = np.ones((SIDE, SIDE)), np.ones((2, STREAM_ENTRIES))
    add = el.program(lambda a, b: a + b)
    memory_bandwidth = 3 * stream[0].nbytes / _seconds(lambda: add(*stream))
    product = _seconds(lambda: el.einsum("ij,jk->ik", matrix, matrix)) - 3 * matrix.nbytes / memory_bandwidth
    measured: dict[str, Any] = {"flop_rate": 2 * SIDE**3 / max(product, 1e-6), "memory_bandwidth": memory_bandwidth}
    if launched_ranks() == 1:
        measured["memory"] = total_memory()
    else:
        measured |= {"memory": world().memory, **_links()}
    rounded: dict = {
        name: float(f"{value:.3g}") if isinstance(value, float) else value for name, value in measured.items()
    }
    return el.Machine(**rounded), list(measured)


def _links() -> dict[str, Any]:
    """Ranks talk in pairs: with the next on their node, and with their like on the next node."""
    job, found = world(), dict[str, Any]()
    nodes = [[rank for rank, own in enumerate(job.hosts) if own == host] for host in dict.fromkeys(job.hosts)]
    near = [pair for ranks in nodes for pair in zip(ranks[::2], ranks[1::2])]
    far = [pair for first, second in zip(nodes[::2], nodes[1::2]) for pair in zip(first, second)]
    if near:
        found["latency"], found["bandwidth"], found["overhead"] = _link(near)
    if far:
        found["network_latency"], bandwidth, overhead = _link(far)
        found["network_bandwidth"] = bandwidth * len(nodes[0])
        found.setdefault("overhead", overhead)
    return found | {"ranks_per_node": len(nodes[0])}


def _link(pairs: list[tuple[int, int]]) -> tuple[float, float, float]:
    job = world()
    partners = [pair[1 - pair.index(job.rank)] for pair in pairs if job.rank in pair]
    sent, received = np.ones(MESSAGE_BYTES, np.uint8), allocate((MESSAGE_BYTES,), np.dtype(np.uint8))

    def exchanges(nbytes: int, count: int) -> None:
        for _ in range(count):
            job.exchange(dict.fromkeys(partners, sent[:nbytes]), dict.fromkeys(partners, received[:nbytes]))

    def written_and_sent() -> None:
        sent[:] = 1  # as after a real step, the bytes are in the sender's cache and not in the receiver's
        exchanges(MESSAGE_BYTES, 1)

    latency = _seconds(lambda: exchanges(8, BURST)) / BURST
    sending = _seconds(written_and_sent) - _seconds(lambda: sent.fill(1))
    return latency, MESSAGE_BYTES / max(sending, 1e-6), _seconds(lambda: job.burst(partners, BURST)) / BURST


def _seconds(work: Callable[[], object]) -> float:
    """The median over repeats, each on the slowest rank."""
    work()
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        own = time.perf_counter() - start
        times.append(own if launched_ranks() == 1 else max(world().share(own)))
    return statistics.median(times)
