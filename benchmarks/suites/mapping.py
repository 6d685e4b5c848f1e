"""The mapper and its families, on the default `Machine`. Ratios of mappings are modelled; other times are measured."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from math import inf, isclose
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.cases import Selection
from benchmarks.programs import PROGRAMS, TEN_OPERATIONS, Benchmark
from benchmarks.results import SUBJECT, Reading
from einloom.machine.constants import Machine
from einloom.mapping.mapper import best_mapping

DRAWS, SOLVE_DRAWS = 1000, 50
FEW_RANKS, MOST_RANKS = 128, 4096
CLASSES = {False: 16, True: 32}  # by whether the program is reordered
MEAN_PER_CENT, WORST_PER_CENT = 2, 25
SELECT_MICROSECONDS, BUILD_SECONDS, SOLVE_SECONDS = 200, 60, 1
OVER_Z3, Z3_SECONDS, Z3_RANKS = 100, 120, (6, 16)


def draws(benchmark: Benchmark, count: int) -> Iterator[tuple[int, dict[str, int]]]:
    """Sizes and ranks, evenly on a log scale. Every other number of ranks has at most three significant bits."""
    rng = np.random.default_rng(2027)
    for number in range(count):
        sizes = {name: round(low * (high / low) ** rng.random()) for name, (low, high) in benchmark.ranges.items()}
        ranks = round(2 * (MOST_RANKS / 2) ** rng.random())
        unit = 1 << max(ranks.bit_length() - int(rng.integers(1, 4)), 0) if number % 2 else 1
        yield round(ranks / unit) * unit, sizes


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def family_readings(benchmark: Benchmark, reorder: bool) -> Iterator[Reading]:
    label, program = benchmark.name + ("" if reorder else ", reorder=False"), benchmark.program(reorder)
    family, seconds = timed(
        partial(program.family, *benchmark.specs(), max_classes=CLASSES[reorder], sizes=benchmark.ranges)
    )
    cases, selected, first, again, seen = list(draws(benchmark, DRAWS)), [], [], [], set()
    for ranks, sizes in cases:
        taken = timed(partial(family.select, ranks, **sizes))[1]
        first += [taken] * (ranks not in seen)
        seen.add(ranks)
        selected.append(family.select(ranks, **sizes).seconds)
    for (ranks, sizes), (_, other) in pairwise(cases):
        family.select(ranks, **other)
        again.append(timed(partial(family.select, ranks, **sizes))[1])
    plans = (program.plan(*benchmark.specs(), ranks=ranks, sizes=sizes) for ranks, sizes in cases)
    least, exact = zip(*((plan.seconds, plan.exact) for plan in plans))
    ratios = np.divide(selected, least)
    wrong = (SUBJECT,) * bool((ratios[list(exact)] < 1 - 1e-6).any() and not reorder)  # below a proven optimum
    yield Reading(label, 100 * geometric_mean(ratios) - 100, MEAN_PER_CENT, "%", wrong, kind="mean over the optimum")
    yield Reading(label, 100 * ratios.max() - 100, WORST_PER_CENT, "%", kind="worst over the optimum")
    few = ratios[[ranks <= FEW_RANKS for ranks, _ in cases]]
    yield Reading(label, 100 * geometric_mean(few) - 100, inf, "%", kind=f"mean on up to {FEW_RANKS} ranks")
    yield Reading(label, 100 * np.mean(ratios <= 1 + WORST_PER_CENT / 100), inf, "%", kind="draws within that bound")
    yield Reading(label, 100 * np.mean(exact), inf, "%", kind="optima that are proven")
    yield Reading(label, seconds, BUILD_SECONDS, "s", kind="build")
    yield Reading(label, 1e6 * median(again), SELECT_MICROSECONDS, "µs", kind="select, median")
    yield Reading(label, 1e6 * np.percentile(again, 99), SELECT_MICROSECONDS, "µs", kind="select, 99th percentile")
    yield Reading(label, 1e6 * median(first), SELECT_MICROSECONDS, "µs", kind="first select for a number of ranks")


def families(selection: Selection) -> Iterator[Reading]:
    for benchmark in PROGRAMS:
        for reorder in CLASSES if selection.only in benchmark.name else ():
            yield from family_readings(benchmark, reorder)


def beside_z3(benchmark: Benchmark, z3: Any, ranks: int) -> Reading:
    """We are charged for making our tables, and Z3 not for its formula. If Z3 gives up, the ratio is a lower bound."""
    sizes, machine = next(draws(benchmark, 1))[1], Machine()
    plan = benchmark.program(reorder=False).plan(*benchmark.specs(), ranks=ranks, sizes=sizes, machine=machine)
    mapping = plan.mapping
    ours = median(timed(partial(best_mapping, [mapping.graph], ranks, mapping.present, machine))[1] for _ in range(5))
    least, theirs = timed(z3.mapping_problem(mapping.graph, ranks, mapping.present, machine, Z3_SECONDS))
    wrong = (SUBJECT,) * (least is not None and not isclose(least, mapping.seconds(machine), rel_tol=1e-6))
    label = f"{benchmark.name} on {ranks}, {ours * 1e3:.1f} ms; Z3 " + ("agrees" if least else "gave up")
    return Reading(label, theirs / ours, inf, "x", wrong, floor=OVER_Z3, kind="sooner than Z3")


def solves(selection: Selection) -> Iterator[Reading]:
    """A solve is a whole `plan`: tracing, ordering, mapping and scheduling."""
    for benchmark in TEN_OPERATIONS:
        for reorder in CLASSES if selection.only in benchmark.name else ():
            plan, label = partial(benchmark.program(reorder).plan, *benchmark.specs()), f"{benchmark.name}, {reorder=}"
            plans, seconds = zip(*(timed(partial(plan, ranks=r, sizes=s)) for r, s in draws(benchmark, SOLVE_DRAWS)))
            yield Reading(label, median(seconds), SOLVE_SECONDS, "s", kind="solve, median")
            yield Reading(label, max(seconds), SOLVE_SECONDS, "s", kind="solve, longest")
            yield Reading(label, 100 * np.mean([each.exact for each in plans]), inf, "%", kind="solves that are exact")
    if z3 := "z3" in selection.peers and peers.load("z3"):
        for benchmark in (PROGRAMS[0], PROGRAMS[5], *TEN_OPERATIONS):
            yield from (beside_z3(benchmark, z3, ranks) for ranks in Z3_RANKS if selection.only in benchmark.name)
