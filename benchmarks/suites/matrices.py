"""Sparse matrix operations beside their peers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import matmul
from typing import Any

import numpy as np

import einloom as el
from benchmarks import inputs, peers, timing, workloads
from benchmarks.cases import MATRICES, Selection, Variant
from benchmarks.contest import compare
from benchmarks.results import Comparison
from benchmarks.timing import Contender
from benchmarks.workloads import Workload

FUSED_WIDTHS = (32, 100)
INTERFACE_WIDTHS = (32,)
INTERFACE_INPUTS = ("bcsstk16", "ca-CondMat")
SPGEMM_ENTRIES = 300_000  # beyond this, SciPy takes about a second for the square of a power-law graph


def beside_peers(
    operation: str, build: Callable[[Variant], Workload], variants: Iterable[Variant], names: Iterable[str]
) -> Iterator[Comparison]:
    for variant in variants:
        workload = build(variant)
        yield compare(operation, variant, workload, peers.prepare(names, operation, *workload.operands))


def spmm(selection: Selection) -> Iterator[Comparison]:
    return beside_peers("spmm", workloads.spmm, selection.variants(MATRICES), selection.peers)


def spmv(selection: Selection) -> Iterator[Comparison]:
    return beside_peers("spmv", workloads.spmm, selection.variants(MATRICES, None), selection.peers)


def sddmm(selection: Selection) -> Iterator[Comparison]:
    return beside_peers("sddmm", workloads.sddmm, selection.variants(MATRICES), ["pytorch"])


def spgemm(selection: Selection) -> Iterator[Comparison]:
    def small_and_square(variant: Variant) -> bool:
        _, values, (rows, columns) = inputs.entries(variant.case)
        return rows == columns and len(values) <= SPGEMM_ENTRIES

    variants = selection.variants([case for case in MATRICES if case.path], None)
    return beside_peers("spgemm", workloads.spgemm, filter(small_and_square, variants), ["scipy"])


def unfused(workload: Workload, names: Iterable[str]) -> dict[str, Contender]:
    """PyTorch's SDDMM, then the fastest SpMM. Scaling and handing over the sampled matrix are not charged."""
    first = peers.prepare(["pytorch"], "sddmm", *workload.operands).get("pytorch")
    if first is None:
        return {}
    products = peers.prepare(sorted({*names, "pytorch"}), "spmm", first.result(), workload.operands[2])
    second = timing.fastest(replace(product, mode=f"{name} {product.mode}") for name, product in products.items())
    mode = f"{first.mode}; {second.mode}"
    return {"unfused": Contender(lambda: (first.call(), second.call()), mode, second.result, pinned=True)}


def fused(selection: Selection) -> Iterator[Comparison]:
    for variant in selection.variants(MATRICES, FUSED_WIDTHS):
        workload = workloads.fused(variant)
        yield compare("fused", variant, workload, unfused(workload, selection.peers))


def product(a: Any, b: Any) -> Any:
    return el.einsum("ij,jk->ik", a, b)


def interfaces(selection: Selection) -> Iterator[Comparison]:
    """SciPy gets the same formats as einloom, and CSR in place of a SparseTensor."""
    cases = [case for case in MATRICES if selection.only or case.name in INTERFACE_INPUTS]
    for variant in selection.variants(cases, INTERFACE_WIDTHS):
        workload = workloads.spmm(variant)
        (a, b), einsum = workload.operands, workload.function
        csc, coo, tensor, fortran = a.tocsc(), a.tocoo(), el.sparse(a), np.asfortranarray(b)
        ways = {
            "CSR": (einsum, a, a, b),
            "CSC": (einsum, csc, csc, b),
            "COO": (einsum, coo, coo, b),
            "SparseTensor": (einsum, tensor, a, b),
            "operator @": (matmul, tensor, a, b),
            "program": (el.program(product), a, a, b),
            "Fortran order": (einsum, a, a, fortran),
        }
        for name, (function, ours, theirs, dense) in ways.items():
            way = replace(workload, function=function, operands=(ours, dense))
            yield compare(name, variant, way, peers.prepare(["scipy"], "spmm", theirs, dense))
