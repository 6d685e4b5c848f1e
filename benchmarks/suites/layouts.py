"""How good the model's choice of a layout is, and what the layout costs."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

import einloom as el
from benchmarks import timing, workloads
from benchmarks.cases import MATRICES, TINY_MATRIX, Selection
from benchmarks.results import Reading
from benchmarks.timing import Contender

CASES = [case for case in MATRICES if case is not TINY_MATRIX]
MODEL_WIDTHS, LARGE_MODEL_WIDTHS, COST_WIDTHS = (1, 7, 32, 128, 300), (1, 32), (1, 32, 128)
YARDSTICK_WIDTH = 128
EXHAUSTIVE_SECONDS = 3600  # more than any search takes


def model(selection: Selection) -> Iterator[Reading]:
    """The search times every candidate. Its winner and the model's are timed afresh, so luck does not count."""
    for case in CASES:
        for variant in selection.variants([case], LARGE_MODEL_WIDTHS if case.large else MODEL_WIDTHS):
            workload = workloads.spmm(variant)
            (a, b), einsum = workload.operands, workload.function
            tensors = {"model": el.sparse(a).tune(einsum, b, seconds=0)}
            tensors["search"] = el.sparse(a).tune(einsum, b, seconds=EXHAUSTIVE_SECONDS)
            wrong = tuple(
                name for name, x in tensors.items() if not workloads.agrees(einsum(x, b), workload.reference())
            )
            times = timing.alternate({name: Contender(partial(einsum, x, b)) for name, x in tensors.items()}, 7)
            ratio = times["model"].seconds / times["search"].seconds
            yield Reading(f"model {variant}", ratio, 1.1, "x", wrong, kind=f"model over search, {case.set}")


def costs(selection: Selection) -> Iterator[Reading]:
    """Without compiling, which a process does once for each kind of kernel."""
    for variant in selection.variants(CASES, COST_WIDTHS):
        workload = workloads.spmm(variant)
        (a, b), einsum = workload.operands, workload.function
        _, wide = workloads.spmm(workloads.Variant(variant.case, variant.dtype, YARDSTICK_WIDTH)).operands
        spmm = timing.turn(Contender(partial(einsum, el.sparse(a).tune(einsum, wide, seconds=0), wide))).seconds
        samples = []
        for _ in range(4):
            x, start = el.sparse(a), time.perf_counter()
            x.tune(einsum, b, seconds=0)
            samples.append(time.perf_counter() - start - timing.time_call(partial(einsum, x, b)))
        yield Reading(f"time {variant}", median(samples[1:]) / spmm, 20, "x", kind="time over an SpMM of width 128")
        usage = x._data.pattern.usage
        arrays = [*(table for panels in usage.layouts.values() for table in panels.tables), *x._data.spread.values()]
        share = sum(array.nbytes for array in arrays) / workloads.stored_bytes(a)
        yield Reading(f"bytes {variant}", share, 1.5, "x", kind="bytes over CSR's")
