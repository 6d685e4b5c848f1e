"""einloom on two threads against one, alternating in one process."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import einloom as el
from benchmarks import limits, workloads
from benchmarks.cases import MATRICES, SKEWED, TENSORS, Selection
from benchmarks.contest import compare
from benchmarks.results import SUBJECT, Comparison
from benchmarks.timing import Contender

SERIAL = "one thread"
LONG_SECONDS = 0.001
# A case is bound by memory when moving its compulsory bytes, at one thread's bandwidth, takes this share of its time
# on one thread. The time on two threads has no say, so poor scaling cannot excuse itself.
MEMORY_SHARE = 0.5
MEMORY_BOUND = "memory-bound"

OPERATIONS = (
    ("spmv", workloads.spmm, MATRICES, None),
    ("spmm", workloads.spmm, MATRICES, (7, 32, 100)),
    ("sddmm", workloads.sddmm, MATRICES, (32, 100)),
    ("mttkrp", workloads.mttkrp, TENSORS, ()),
)


def should_scale(row: Comparison) -> bool:
    return row.timings[SERIAL].seconds > LONG_SECONDS and MEMORY_BOUND not in row.tags


def run(selection: Selection, operations: tuple = OPERATIONS) -> Iterator[Comparison]:
    for operation, build, cases, widths in operations:
        for variant in selection.variants(cases, widths):
            workload = build(variant)
            contenders = {
                name: Contender(workload.call, before=partial(el.set_num_threads, threads))
                for name, threads in ((SUBJECT, 2), (SERIAL, 1))
            }
            row = compare(operation, variant, workload, contenders)
            bound = limits.memory_seconds(workload.bytes, 1) >= MEMORY_SHARE * row.timings[SERIAL].seconds
            yield replace(row, tags=(MEMORY_BOUND,)) if bound else row


def skew(selection: Selection) -> Iterator[Comparison]:
    builders = (workloads.spmm, workloads.sddmm, workloads.fused)
    return run(selection, tuple((build.__name__, build, SKEWED, ()) for build in builders))
