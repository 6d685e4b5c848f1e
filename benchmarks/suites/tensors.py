"""MTTKRP in every mode, and TTM in the longest, on SparseTensor operands."""

from collections.abc import Iterator
from math import prod

from benchmarks import inputs, peers, workloads
from benchmarks.cases import TENSORS, Selection
from benchmarks.contest import compare
from benchmarks.results import Comparison

TTM_ELEMENTS = 2**26  # the result of TTM is dense, so larger ones are left out


def run(selection: Selection) -> Iterator[Comparison]:
    for variant in selection.variants(TENSORS):
        _, _, shape = inputs.entries(variant.case)
        jobs = [(workloads.mttkrp, mode) for mode in range(len(shape))]
        if prod(shape) // max(shape) * variant.width <= TTM_ELEMENTS:
            jobs.append((workloads.ttm, shape.index(max(shape))))
        for build, mode in jobs:
            workload, operation = build(variant, mode), build.__name__
            scipy = peers.prepare(["scipy"], operation, mode, *workload.operands)
            yield compare(f"{operation} mode {mode}", variant, workload, scipy)
