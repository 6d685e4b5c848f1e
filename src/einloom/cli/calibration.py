"""Measuring a machine's constants with einloom's own steps, on all ranks of the job at once."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import einloom as el
from einloom.cli.job import on_root, say
from einloom.cli.options import Threads, output_option
from einloom.distributed.job import world
from einloom.machine.atomic import check_replaceable
from einloom.machine.host import launched_ranks
from einloom.machine.memory import total_memory
from einloom.mapping.work import BLAS_PASSES

# One rate must serve all shapes, and thin ones are slower. Together these take 35 ms on a core.
PRODUCTS = (768, 768, 768), (4096, 384, 160), (768, 1536, 128), (128, 1536, 768)
STREAM_ENTRIES = 1 << 22  # float64: three such arrays are well past a last-level cache
MESSAGE_BYTES, BURST = 1 << 23, 64
ROUNDS = 61  # about 3 s, which outlasts most spells in which a shared machine is slow

Trials = dict[str, Callable[[], object]]


def calibrate(
    output: Annotated[Path | None, output_option("The .toml file to save them in.")] = None,
    threads: Threads = None,
) -> None:
    """Measure this machine's constants. Under mpiexec, those of the job's links too."""
    el.set_num_threads(threads)
    if output is not None:
        on_root(lambda: check_replaceable(output))
    machine, measured = _measured()
    if output is not None:
        on_root(lambda: machine.save(output))
    for line in machine.to_toml().splitlines():
        say(f"{line:<40}# measured" if line.partition(" ")[0] in measured else line)


def _measured() -> tuple[el.Machine, list[str]]:
    """The constants, and the names of those that were measured. The rest keep their defaults."""
    pairs, stream = [(np.ones((m, k)), np.ones((k, n))) for m, k, n in PRODUCTS], np.ones((2, STREAM_ENTRIES))
    add, multiply = el.program(np.add), el.program(lambda pairs: [a @ b for a, b in pairs])
    seconds = _timed({"add": lambda: add(*stream), "products": lambda: multiply(pairs)})
    bandwidth = 3 * stream[0].nbytes / seconds["add"]
    passing = BLAS_PASSES * 8 * sum(m * k + k * n + m * n for m, k, n in PRODUCTS) / bandwidth
    flop_rate = sum(2 * m * k * n for m, k, n in PRODUCTS) / max(seconds["products"] - passing, seconds["products"] / 4)
    found: dict[str, Any] = {"flop_rate": flop_rate, "memory_bandwidth": bandwidth}
    found |= {"memory": total_memory()} if launched_ranks() == 1 else {"memory": world().memory, **_links()}
    found |= {name: float(f"{value:.3g}") for name, value in found.items() if isinstance(value, float)}
    return el.Machine(**found), list(found)


def _links() -> dict[str, Any]:
    """Ranks talk in pairs: with the next on their node, and with their like on the next node."""
    job, found = world(), dict[str, Any]()
    nodes = [[rank for rank, own in enumerate(job.hosts) if own == host] for host in dict.fromkeys(job.hosts)]
    near = [pair for ranks in nodes for pair in zip(ranks[::2], ranks[1::2])]
    far = [pair for first, second in zip(nodes[::2], nodes[1::2]) for pair in zip(first, second)]
    if far:
        found["network_latency"], bandwidth, found["overhead"] = _link(far)
        found["network_bandwidth"] = bandwidth * len(nodes[0])
    if near:
        found["latency"], found["bandwidth"], found["overhead"] = _link(near)
    return found | {"ranks_per_node": len(nodes[0])}


def _link(pairs: list[tuple[int, int]]) -> tuple[float, float, float]:
    """Latency, bandwidth and overhead."""
    job = world()
    partners = [pair[1 - pair.index(job.rank)] for pair in pairs if job.rank in pair]
    sent, received = np.ones((2, MESSAGE_BYTES), np.uint8)
    burst = [
        [(rank, side[at : at + 8]) for rank in partners for at in range(0, 8 * BURST, 8)] for side in (sent, received)
    ]

    def exchanges(nbytes: int, count: int) -> None:
        for _ in range(count):
            job.exchange(dict.fromkeys(partners, sent[:nbytes]), dict.fromkeys(partners, received[:nbytes]))

    seconds = _timed(
        {
            "short": lambda: exchanges(8, BURST),
            "burst": lambda: job.send_and_receive(*burst),
            "write": lambda: sent.fill(1),  # as after a real step, the bytes are then in the sender's cache alone
            "long": lambda: exchanges(MESSAGE_BYTES, 1),
        }
    )
    return seconds["short"] / BURST, MESSAGE_BYTES / seconds["long"], seconds["burst"] / BURST


def _timed(trials: Trials) -> dict[str, float]:
    """Medians over rounds in which the trials take turns, each as long as on the slowest rank."""
    times: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(ROUNDS):
        for name, trial in trials.items():
            start = time.perf_counter()
            trial()
            own = time.perf_counter() - start
            times[name].append(own if launched_ranks() == 1 else max(world().share(own)))
    return {name: statistics.median(taken) for name, taken in times.items()}
