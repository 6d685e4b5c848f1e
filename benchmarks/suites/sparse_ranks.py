"""SpMM, SpGEMM and CP on two MPI ranks of one core each, and CP's memory on four. All are in float64.

The *limit* is the efficiency when each rank runs the whole job of one rank at the same time: with no communication,
they still share the memory and its caches.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import inf, nan
from statistics import median
from typing import Any

import numpy as np

import einloom as el
from benchmarks import inputs, jobs, peers, timing
from benchmarks.cases import DECOMPOSED, MATRICES, SQUARED, Selection, Variant
from benchmarks.results import SUBJECT, Comparison, Reading, Row
from benchmarks.suites.memory import MIB, WARM_TENSOR, reset_peak, status_bytes
from benchmarks.timing import Contender, Timing

RANKS, MEMORY_RANKS = 2, 4
WIDTHS, CP_RANKS = (32, 128), (32,)
PRODUCTS = "email-Enron", "fem-3d", "banded", "rmat-15"
ITERATIONS, SETTLING = 8, 3  # of CP; the first ones plan and compile
CASE_SECONDS = 600
LEAST_EFFICIENCY, MOST_ITERATIONS, MOST_MEMORY = 80, 5, 40  # per cent, iterations to partition, per cent
ENTRIES_OVER_FACTORS = 4  # in bytes, for the target on memory


def _efficiency(label: str, kind: str, seconds: dict[str, float], wrong: bool) -> Iterator[Reading]:
    """The target is the lower of 80% and nearly the limit."""
    one = min(seconds["alone"], seconds["both"])
    value, limit = 100 * one / (RANKS * seconds[SUBJECT]), 100 * one / seconds["both"]
    parts = {"ms": 1e3 * seconds[SUBJECT], "limit": limit}
    floor = min(LEAST_EFFICIENCY, 0.85 * limit)
    yield Reading(label, value, inf, "%", (SUBJECT,) * wrong, parts, floor, f"efficiency of {kind}")


def _product(variant: Variant) -> Iterator[Reading]:
    from benchmarks.lockstep import together

    matrix = inputs.matrix(variant)
    other = matrix if variant.width is None else inputs.dense(matrix.dtype, (matrix.shape[1], variant.width))[0]
    operands = [el.sparse(matrix), el.sparse(other) if variant.width is None else other]
    product, name = el.program(lambda a, b: a @ b), "SpMM" if variant.width else "SpGEMM"
    lying = list(map(el.distribute, operands))
    alone = Contender(partial(product, *operands))
    ways = {"placed": product.place(*lying), "as distributed": lying}
    contenders = {way: Contender(partial(product, *own)) for way, own in ways.items()} | {"alone": alone, "both": alone}
    for _ in range(1 if variant.width is None else 30):  # until layouts have repaid their building
        totals = {way: float(each.call().sum()) for way, each in contenders.items()}
    expected = matrix.sum(axis=0) @ other.sum(axis=1)
    timings = together(partial(timing.alternate, least_rounds=7), contenders, ["alone"])
    for way in ways:
        seconds = {key: own.seconds for key, own in timings.items()} | {SUBJECT: timings[way].seconds}
        wrong = not np.isclose(totals[way], expected)
        yield from _efficiency(f"{name} {variant}, {way}", f"{name}, {way}", seconds, wrong)


def _iterations(tensor: Any, rank: int) -> tuple[float, float]:
    """The median seconds of one, and the fit."""
    clock: list[float] = []
    model = el.cp(tensor, rank, max_iter=ITERATIONS, tol=0, callback=lambda _: clock.append(time.perf_counter()))
    return float(np.median(np.diff(clock)[SETTLING - 1 :])), model.fit


def _decomposition(variant: Variant) -> Iterator[Reading | tuple[float, float]]:
    from benchmarks.lockstep import WORLD, together
    from einloom.apps import cp

    tensor, placing, found = inputs.tensor(variant), [], {}
    spread, place = el.distribute(tensor), cp.placed

    def timed_place(*arguments: Any) -> Any:
        start, result = time.perf_counter(), place(*arguments)
        placing.append(time.perf_counter() - start)
        return result

    def turn(name: str, data: Any) -> Callable[[], None]:
        return lambda: found.setdefault(name, []).append(_iterations(data, variant.width))

    def in_turns(joined: dict[str, Contender]) -> dict:
        for contender in [*joined.values()] * 3:
            contender.result()
        return found

    el.cp(el.distribute(inputs.tensor(replace(variant, case=WARM_TENSOR))), 2, max_iter=1)  # loads the compilers
    cp.placed = timed_place
    turns = {SUBJECT: spread, "alone": tensor, "both": tensor}
    found = together(in_turns, {name: Contender(turn(name, data)) for name, data in turns.items()}, ["alone"])
    seconds = {name: median(own for own, _ in each) for name, each in found.items()}
    fit = found[SUBJECT][0][1]
    yield from _efficiency(f"CP {variant}", "CP", seconds, abs(fit - found["alone"][0][1]) > 1e-8)
    iterations = WORLD.allreduce(placing[0], max) / seconds[SUBJECT]
    yield Reading(f"  placing {variant}", iterations, MOST_ITERATIONS, "its", kind="partitioning and moving")
    yield seconds[SUBJECT], fit


def run(selection: Selection) -> Iterator[Row]:
    selection = replace(selection, dtypes=("float64",))
    large = [case for case in MATRICES if case.large]
    for variant in (
        *selection.variants(large, WIDTHS),
        *selection.variants([c for c in SQUARED if c.name in PRODUCTS], None),
    ):
        inputs.entries(variant.case)  # once, before the ranks want it
        yield from jobs.on_ranks(RANKS, CASE_SECONDS, _product, variant)
    splatt = "splatt" in selection.peers and peers.load("splatt")
    for variant in selection.variants([case for case in DECOMPOSED if case.large], CP_RANKS):
        inputs.entries(variant.case)
        *rows, (seconds, fit) = jobs.on_ranks(RANKS, CASE_SECONDS, _decomposition, variant)
        yield from rows
        if splatt and (theirs := splatt.cp_on_ranks(inputs.text_file(variant.case), variant.width, ITERATIONS, RANKS)):
            timings = {SUBJECT: Timing(seconds, nan), "splatt": Timing(theirs.iteration_seconds, nan)}
            wrong = ("splatt",) * (abs(theirs.fit - fit) > 0.01 + 0.3 * fit)
            yield Comparison(f"  CP {variant}", variant.case.set, timings, {}, 0.0, wrong)


def _peak(variant: Variant, path: Any) -> Iterator[int]:
    """Of any rank, from the file to the model, above an interpreter that has compiled such a job."""
    from mpi4py import MPI

    def fit(file: Any) -> None:
        """No name holds the tensor, so it is freed once it has been moved."""
        el.cp(el.read(file, distributed=MPI.COMM_WORLD.size > 1), variant.width, max_iter=SETTLING, tol=0)

    fit(inputs.text_file(WARM_TENSOR))
    before = reset_peak()
    fit(path)
    yield MPI.COMM_WORLD.allreduce(status_bytes("VmHWM") - before, max)


def memory(selection: Selection) -> Iterator[Reading]:
    inputs.text_file(WARM_TENSOR)
    for variant in replace(selection, dtypes=("float64",)).variants([c for c in DECOMPOSED if c.large], (16,)):
        coords, _, shape = inputs.entries(variant.case)
        if coords.nbytes + 8 * coords.shape[1] > ENTRIES_OVER_FACTORS * 8 * sum(shape) * variant.width:
            path = inputs.text_file(variant.case)
            one, each = (max(jobs.on_ranks(ranks, CASE_SECONDS, _peak, variant, path)) for ranks in (1, MEMORY_RANKS))
            parts = {"one rank, MiB": one / MIB, "the largest of four": each / MIB}
            yield Reading(str(variant), 100 * each / one, MOST_MEMORY, "%", parts=parts)
