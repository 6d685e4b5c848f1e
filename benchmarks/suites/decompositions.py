"""CP and Tucker in float64, through `el.cp` and `el.tucker`."""

import math
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from types import ModuleType

import numpy as np
import psutil

import einloom as el
from benchmarks import inputs, limits, peers, timing
from benchmarks.cases import DECOMPOSED, DENSE_SHAPES, Case, Selection, Variant
from benchmarks.processes import in_fresh_process
from benchmarks.results import SUBJECT, Comparison, Reading
from benchmarks.suites.memory import MIB, WARM_TENSOR, reset_peak, status_bytes
from benchmarks.timing import Contender, Timing

PROGRAMS = ("alto", "splatt")
RUN_SECONDS, LEAST_ITERATIONS, MOST_ITERATIONS = 0.15, 3, 1000  # of einloom's iterations in one turn
SMALL_ROUNDS = 3  # a large tensor has one, since each turn of a program reads and sorts it again
FILE_ITERATIONS, FILE_RANKS = 10, (16,)
TOUR_RANKS, TOUR_SECONDS = (8, 32), (4, 20)  # to search for, on a small and a large tensor
TUCKER_RANK = 8


def _variants(selection: Selection, cases: tuple | list, ranks: tuple[int, ...] | None = ()) -> Iterator[Variant]:
    return replace(selection, dtypes=("float64",)).variants(cases, ranks)


def _programs(selection: Selection) -> dict[str, ModuleType]:
    return {name: module for name in PROGRAMS if name in selection.peers and (module := peers.load(name))}


def _iterations(tensor: el.SparseTensor, rank: int, count: int) -> tuple[Timing, el.CPModel]:
    """The median time from one iteration to the next, and the model."""
    clock: list[tuple[float, float]] = []
    timing.pause()
    model = el.cp(
        tensor,
        rank,
        max_iter=count,
        tol=0,
        callback=lambda _: clock.append((time.perf_counter(), time.process_time())),
    )
    wall, cpu = np.diff(clock, axis=0).T
    return Timing(float(np.median(wall)), float(cpu.sum() / wall.sum())), model


def _fit_by_numpy(case: Case, model: el.CPModel) -> float:
    coords, values, _ = inputs.entries(case)
    inner, squares = 0.0, float(values @ values)
    for block in (slice(start, start + 4096) for start in range(0, len(values), 4096)):
        inner += values[block] @ math.prod(f[column[block]] for f, column in zip(model.factors, coords)) @ model.weights
    own = model.weights @ math.prod(factor.T @ factor for factor in model.factors) @ model.weights
    return 1 - math.sqrt(max(squares - 2 * inner + own, 0) / squares)


def cp(selection: Selection) -> Iterator[Comparison]:
    """The programs draw their own starts, so their fits are only checked to be near einloom's."""
    programs = _programs(selection)
    for variant in _variants(selection, DECOMPOSED):
        case, rank, tensor = variant.case, variant.width, inputs.tensor(variant)
        first, model = _iterations(tensor, rank, LEAST_ITERATIONS)
        count = min(max(round(RUN_SECONDS / first.seconds), LEAST_ITERATIONS), MOST_ITERATIONS)
        turns: dict[tuple[str, str], list[Timing]] = {}
        wrong = set()
        for _ in range(1 if case.large else SMALL_ROUNDS):
            ours, model = _iterations(tensor, rank, count)
            turns.setdefault((SUBJECT, ""), []).append(ours)
            for name, module in programs.items():
                for mode in module.MODES:
                    run = module.cp(module.prepared(case), rank, count, mode)
                    turns.setdefault((name, mode), []).append(Timing(run.iteration_seconds, math.nan))
                    wrong |= set() if abs(run.fit - model.fit) <= 0.01 + 0.3 * model.fit else {name}
        wrong |= set() if abs(_fit_by_numpy(case, model) - model.fit) < 1e-7 else {SUBJECT}
        medians = {key: sorted(own, key=lambda turn: turn.seconds)[len(own) // 2] for key, own in turns.items()}
        slowest_first = sorted(medians, key=lambda key: -medians[key].seconds)
        rows = sum(tensor.shape)
        flops, nbytes = 4 * tensor.nnz * rank + 3 * rows * rank**2, 24 * tensor.nnz + 16 * rows * rank
        yield Comparison(
            f"cp {variant}",
            case.set,
            {name: medians[name, mode] for name, mode in slowest_first},
            dict(slowest_first),
            limits.least_seconds(flops, nbytes, variant.dtype),
            tuple(wrong),
        )


def _from_file(variant: Variant) -> tuple[float, int]:
    """Seconds for a process's first fit, compiling included, and the peak above a warmed interpreter."""
    path = inputs.text_file(variant.case)
    el.einsum(
        "ijk,jr,kr->ir",
        warm := inputs.tensor(replace(variant, case=WARM_TENSOR)),
        *map(np.ones, [(n, 3) for n in warm.shape[1:]]),
    )
    before, start = reset_peak(), time.perf_counter()
    el.cp(el.read(path), variant.width, max_iter=FILE_ITERATIONS, tol=0)
    return time.perf_counter() - start, status_bytes("VmHWM") - before


def files(selection: Selection) -> Iterator[Reading]:
    for variant in _variants(selection, [case for case in DECOMPOSED if case.large], FILE_RANKS):
        path = inputs.text_file(variant.case)
        seconds, peak = in_fresh_process(_from_file, variant)
        programs = _programs(selection)
        runs = {name: module.cp(path, variant.width, FILE_ITERATIONS) for name, module in programs.items()}
        if runs:
            parts = {SUBJECT: seconds} | {name: run.seconds for name, run in runs.items()}
            ratio = min(run.seconds for run in runs.values()) / seconds
            yield Reading(f"time {variant}", ratio, math.inf, "x", parts=parts, floor=1, kind="file to model")
        if "splatt" in runs:
            theirs = runs["splatt"].peak_bytes
            parts = {SUBJECT: peak / MIB, "splatt": theirs / MIB}
            yield Reading(f"memory {variant}", peak / theirs, 1, "x", parts=parts, kind="peak over SPLATT's")


def tours(selection: Selection) -> Iterator[Reading]:
    """The search's winner and the model's choice are timed afresh, so luck does not count."""
    for variant in _variants(selection, DECOMPOSED, TOUR_RANKS):
        tensors, rank = {name: inputs.tensor(variant) for name in ("model", "search")}, variant.width
        tensors["search"].tune(partial(el.cp, rank=rank, max_iter=1), seconds=TOUR_SECONDS[variant.case.large])
        count, times, fits = LEAST_ITERATIONS if variant.case.large else 15, {}, []
        for _ in range(3):
            for name, tensor in tensors.items():
                turn, model = _iterations(tensor, rank, count)
                times.setdefault(name, []).append(turn.seconds)
                fits.append(model.fit)
        ratio, wrong = median(times["model"]) / median(times["search"]), ("search",) * int(np.ptp(fits) > 1e-6)
        yield Reading(f"tour {variant}", ratio, math.inf, "x", wrong, kind=f"model over search, {variant.case.set}")


def _start(shape: tuple[int, ...], ranks: list[int]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.random(own) for own in zip(shape, ranks)]


def _tucker_alone(name: str, case: Case, count: int) -> tuple[float, float, int] | None:
    """Seconds for an iteration, the fit after `count`, and the peak above the tensor; None if memory ran out."""

    def prepared(own: Case) -> Callable[[int], float]:
        coords, values, shape = inputs.entries(own)
        ranks = [min(TUCKER_RANK, extent) for extent in shape]
        start = [np.linalg.qr(factor)[0] for factor in _start(shape, ranks)]
        if name != SUBJECT:
            return peers.load(name).tucker(coords, values, shape, start)
        tensor = el.SparseTensor(coords, values, shape)
        return lambda iterations: el.tucker(tensor, ranks, max_iter=iterations, tol=0, init=start).fit

    prepared(replace(WARM_TENSOR, source=partial(WARM_TENSOR.source.func, (60, 50, 40), 5000)))(1)
    fitted, before = prepared(case), reset_peak()
    resource.setrlimit(resource.RLIMIT_AS, (psutil.virtual_memory().available,) * 2)  # an error, in place of a kill
    try:
        fit = fitted(count)
        peak = status_bytes("VmHWM") - before
        first, more = timing.time_call(partial(fitted, 1)), timing.time_call(partial(fitted, count))
    except MemoryError:
        return None
    return (more - first) / (count - 1), fit, peak


def tucker(selection: Selection) -> Iterator[Comparison | Reading]:
    names = [SUBJECT, *(name for name in ("pyttb",) if name in selection.peers and peers.load(name))]
    for variant in _variants(selection, [case for case in DECOMPOSED if not case.large], None):
        runs = {name: in_fresh_process(_tucker_alone, name, variant.case, 3) for name in names}
        failed = tuple(f"{name} ran out of memory" for name, run in runs.items() if not run)
        runs = {name: run for name, run in runs.items() if run}
        timings, (_, fit, peak) = {name: Timing(run[0], math.nan) for name, run in runs.items()}, runs[SUBJECT]
        wrong = tuple(name for name, run in runs.items() if abs(run[1] - fit) > 0.02 * fit)
        tags = tuple(f"{name} fit {run[1]:.6f}" for name, run in runs.items())
        yield Comparison(f"tucker {variant}", variant.case.set, timings, {}, 0, wrong, tags + failed)
        if "pyttb" in runs:
            parts = {SUBJECT: peak / MIB, "pyttb": runs["pyttb"][2] / MIB}
            yield Reading(
                f"memory {variant}", peak / runs["pyttb"][2], 0.25, "x", parts=parts, kind="peak over pyttb's"
            )


def dense(selection: Selection) -> Iterator[Comparison]:
    """Whole calls of ten iterations, from one start."""
    module = peers.load("tensorly") if "tensorly" in selection.peers else None
    for shape in DENSE_SHAPES:
        tensor = np.random.default_rng(1).random(shape)
        for rank in selection.widths or (8, 32, 128):
            start = _start(shape, [rank] * len(shape))
            ours = partial(el.cp, tensor, rank, max_iter=10, tol=0, init=start)
            contenders = {SUBJECT: Contender(lambda call=ours: call().fit)}
            contenders |= {"tensorly": Contender(partial(module.cp(tensor, start), 10))} if module else {}
            fits = {name: contender.result() for name, contender in contenders.items()}
            wrong = tuple(name for name, fit in fits.items() if abs(fit - fits[SUBJECT]) > 1e-5)
            least = 10 * limits.least_seconds(4 * tensor.size * rank, 2 * tensor.nbytes, "float64")
            label = f"dense cp {'x'.join(map(str, shape))} x{rank}"
            yield Comparison(label, "held-out", timing.alternate(contenders), {}, least, wrong)


def stream(selection: Selection) -> Iterator[Reading]:
    """Planted sparse factors with 10% noise. Half the slices are fitted, and the rest come in batches of 1%."""
    for shape, rank, density in (((300, 300, 400), 8, 0.15), ((3000, 2000, 500), 16, 0.02)):
        rng = np.random.default_rng(0)
        planted = [rng.uniform(0.5, 1.5, (n, rank)) * (rng.random((n, rank)) < density) for n in shape[:-1]]
        parts = [*map(el.sparse, planted), el.sparse(rng.random((shape[-1], rank)))]
        whole = el.einsum("ijr,kr->ijk", el.einsum("ir,jr->ijr", *parts[:2]), parts[2])
        whole = whole.map(lambda values, rng=rng: values * rng.normal(1, 0.1, len(values)))
        half, batch = shape[-1] // 2, shape[-1] // 100
        model, updates = el.cp(whole[..., :half], rank, init="svd"), []
        for start in range(half, shape[-1], batch):
            updates.append(timing.time_call(partial(model.update, whole[..., start : start + batch])))
        refit = el.cp(whole, rank, init="svd")  # which also compiles
        seconds = min(
            timing.time_call(partial(el.cp, el.SparseTensor(whole.coords, whole.values, shape), rank, init=init))
            for init in ("svd", "random")
        )
        label, parts = (
            f"stream {'x'.join(map(str, shape))} x{rank}",
            {"update": 1e3 * median(updates), "refit": 1e3 * seconds},
        )
        yield Reading(label, seconds / median(updates), math.inf, "x", parts=parts, floor=10, kind="refit over update")
        yield Reading(label, model.score(whole) / refit.fit, math.inf, "x", floor=0.98, kind="fit over the refit's")
