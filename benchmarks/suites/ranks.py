"""The dense programs on two MPI ranks of one core each, from inputs that are split by rows.

All contenders share one job and take turns in it. The peers keep the written order of products. A result may stay in
any layout, but not as partial sums.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from math import inf, sqrt
from pathlib import Path
from typing import Any

import numpy as np

import einloom as el
from benchmarks import inputs, jobs, limits, peers, timing
from benchmarks.cases import Selection
from benchmarks.programs import NUMPY, PROGRAMS, SHAPES, Benchmark, as_tuple
from benchmarks.results import SUBJECT, WRITTEN_ORDER, Comparison, Reading, Row
from benchmarks.timing import Contender, Timing
from einloom.machine.constants import MACHINE_VARIABLE

RANKS = 2
ALONE = "einloom on one core", "NumPy on one core"
ROUNDS = 15
TOLERANCE = 1e-11  # of a result's greatest entry: far above rounding in float64, far below any in float32
START_SECONDS, PROGRAM_SECONDS = 120, 120  # the time limit of a job, and what each program adds to it
LEAST_EFFICIENCY, MODEL_ERROR = 85, 20  # per cent


def operands_of(benchmark: Benchmark, shape: str) -> list[np.ndarray]:
    """All but the first are scaled as weights are, so that a softmax sees values of about 1."""
    first, *others = inputs.dense(np.dtype(float), *benchmark.extents(shape))
    return [first, *(each / sqrt(len(each)) for each in others)]


def agrees(results: list[np.ndarray], reference: tuple[np.ndarray, ...]) -> bool:
    return len(results) == len(reference) and all(
        result.shape == expected.shape and np.abs(result - expected).max() <= TOLERANCE * np.abs(expected).max()
        for result, expected in zip(results, reference)
    )


def on_einloom(program: Any, tensors: list[Any]) -> Contender:
    def answer() -> list[np.ndarray]:
        """Each rank's own block is laid over the whole, so partial sums would fail the check."""
        results = as_tuple(program(*tensors))
        wholes = [np.array(el.gather(result)) for result in results]
        for whole, result in zip(wholes, results):
            whole[result.local_slices] = result.local
        return wholes

    return Contender(partial(program, *tensors), answer=answer)


class Job:
    """What each rank does. Only the ranks import the modules that initialise MPI."""

    def __init__(self, names: tuple[str, ...]) -> None:
        from benchmarks import lockstep

        self.world, self.together = lockstep.WORLD, lockstep.together
        self.peers = {name: module for name in names if name in peers.ON_RANKS and (module := peers.load(name))}

    def gemm_rates(self) -> str:
        a, b = inputs.dense(np.dtype(float), *[(limits.GEMM_SIDE,) * 2] * 2)
        calls = {"NumPy": partial(np.matmul, a, b), SUBJECT: partial(el.einsum, "ij,jk->ik", a, b)}
        calls |= {name: module.gemm(a, b) for name, module in self.peers.items() if hasattr(module, "gemm")}
        for call in calls.values():
            call()
        timings = self.together(timing.alternate, {name: Contender(call) for name, call in calls.items()}, calls)
        rates = {name: 2 * limits.GEMM_SIDE**3 / each.seconds / 1e9 for name, each in timings.items()}
        return ", ".join(f"{name} {rate:.0f} GFLOP/s ({rate / rates['NumPy']:.2f})" for name, rate in rates.items())

    def best_mode(self, label: str, modes: Iterator[Contender]) -> Contender | None:
        """A mode that a peer refuses, as it does on all ranks alike, is reported and left out."""
        working = {}
        for mode in modes:
            try:
                mode.call()
                working[mode.mode] = mode
            except RuntimeError as error:
                if self.world.rank == 0:
                    print(f"{label}, {mode.mode}: failed ({str(error).splitlines()[0]})", flush=True)
        if not working:
            return None
        return working[self.together(lambda joined: timing.fastest(joined.values()).mode, working)]

    def one_core(self, benchmark: Benchmark, operands: list[np.ndarray]) -> dict[str, Contender]:
        """NumPy runs the hand-written code, which is spared the transposed copies of `np.einsum`."""
        from benchmarks.peers import mpi4py

        call = partial(benchmark.program(), *operands)
        by_hand = next(mpi4py.program(benchmark, operands, mpi4py.MPI.COMM_SELF))
        return dict(zip(ALONE, (Contender(call, answer=lambda: as_tuple(call())), by_hand)))

    def case(self, benchmark: Benchmark, shape: str) -> Iterator[Row]:
        label, operands = f"{benchmark.name} {shape}", operands_of(benchmark, shape)
        tensors, program = [el.distribute(each, mode=0) for each in operands], benchmark.program()
        contenders = {
            SUBJECT: on_einloom(program, tensors),
            WRITTEN_ORDER: on_einloom(benchmark.program(reorder=False), tensors),
        }
        for name, module in self.peers.items():
            if best := self.best_mode(f"{label}: {name}", module.program(benchmark, operands)):
                contenders[name] = best
        if shape == "square":
            contenders |= self.one_core(benchmark, operands)

        reference = as_tuple(benchmark.function(NUMPY, *operands))
        failed = [name for name, contender in contenders.items() if not agrees(contender.result(), reference)]
        wrong = tuple(dict.fromkeys(self.world.allreduce(failed)))
        timings = self.together(partial(timing.alternate, least_rounds=ROUNDS), contenders, ALONE)
        alone = {name: timings.pop(name) for name in ALONE if name in timings}

        plan, seconds = program.plan(*tensors), timings[SUBJECT].seconds
        modes = {name: contender.mode for name, contender in contenders.items() if contender.mode}
        least = plan.flops / RANKS / limits.peak_flops("float64")
        yield Comparison(label, shape, timings, modes, least, wrong)
        low, high = 100 - MODEL_ERROR, 100 + MODEL_ERROR
        yield Reading(f"  {label}", 100 * plan.seconds / seconds, high, "%", floor=low, kind="modelled over measured")
        if alone:
            yield efficiency(label, alone, seconds)


def efficiency(label: str, alone: dict[str, Timing], seconds: float) -> Reading:
    value = 100 * min(each.seconds for each in alone.values()) / (RANKS * seconds)
    return Reading(f"  {label}", value, inf, "%", floor=LEAST_EFFICIENCY, kind="parallel efficiency")


def measure(selection: Selection) -> Iterator[Row | dict[str, str]]:
    """On every rank: first what there is to say about the peers, then the rows."""
    job = Job(selection.peers)
    yield peers.versions | {"GEMM on one core, float64 (over NumPy's)": job.gemm_rates()}
    for benchmark in selected(selection):
        for shape in SHAPES:
            yield from job.case(benchmark, shape)


def selected(selection: Selection) -> list[Benchmark]:
    return [benchmark for benchmark in PROGRAMS if selection.only in benchmark.name]


def run(selection: Selection) -> Iterator[Row]:
    if not (count := len(selected(selection))):
        return
    if not (find_spec("mpi4py") and jobs.launcher()) or os.cpu_count() < RANKS:
        print(f"not measured: this needs mpi4py, mpiexec and {RANKS} cores", flush=True)
        return
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # gives PyTorch the huge pages that NumPy asks for by itself
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "machine.toml")
        list(jobs.output(RANKS, START_SECONDS, "-m", "einloom", "calibrate", "-o", str(path)))
        os.environ[MACHINE_VARIABLE] = str(path)
        limits.measured["calibrated"] = ", ".join(path.read_text().splitlines()[1:6])
        for item in jobs.on_ranks(RANKS, START_SECONDS + count * PROGRAM_SECONDS, measure, selection):
            if isinstance(item, dict):
                peers.versions.update(item)
            else:
                yield item
