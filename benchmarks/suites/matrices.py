"""Sparse matrix operations beside their peers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse as sp

import einloom as el
from benchmarks import inputs, peers, timing, workloads
from benchmarks.cases import MATRICES, SQUARED, WIDTHS, Selection, Variant
from benchmarks.contest import compare
from benchmarks.results import BORROWED, SUBJECT, Comparison
from benchmarks.timing import Contender
from benchmarks.workloads import Workload

FUSED_WIDTHS, LARGE_DOT_WIDTHS = (1, 7, 32, 100, 512), (1, 7, 32, 100)
INTERFACE_WIDTHS = (32,)
INTERFACE_INPUTS = ("bcsstk16", "ca-CondMat")


def prepared(workload: Workload) -> dict[str, Contender]:
    """einloom on a SparseTensor with the layout that its model picks, and on the SciPy matrix as it is."""
    a, *dense = workload.operands
    tensor = el.sparse(a).tune(workload.function, *dense, seconds=0)
    return {SUBJECT: Contender(partial(workload.function, tensor, *dense)), BORROWED: Contender(workload.call)}


def beside_peers(
    operation: str, build: Callable[[Variant], Workload], variants: Iterable[Variant], names: Iterable[str]
) -> Iterator[Comparison]:
    for variant in variants:
        workload = build(variant)
        own = {} if sp.issparse(workload.operands[1]) else prepared(workload)
        yield compare(operation, variant, workload, own | peers.prepare(names, operation, *workload.operands))


def with_dots(selection: Selection, widths: tuple[int, ...]) -> Iterator[Variant]:
    """Checking wider dot products on the large matrices would take minutes."""
    for case in MATRICES:
        yield from selection.variants([case], LARGE_DOT_WIDTHS if case.large else widths)


def spmm(selection: Selection) -> Iterator[Comparison]:
    return beside_peers("spmm", workloads.spmm, selection.variants(MATRICES), selection.peers)


def spmv(selection: Selection) -> Iterator[Comparison]:
    return beside_peers("spmv", workloads.spmm, selection.variants(MATRICES, None), selection.peers)


def sddmm(selection: Selection) -> Iterator[Comparison]:
    return beside_peers("sddmm", workloads.sddmm, with_dots(selection, WIDTHS), ["pytorch"])


def spgemm(selection: Selection) -> Iterator[Comparison]:
    return beside_peers("spgemm", workloads.spgemm, selection.variants(SQUARED, None), selection.peers)


def masked(selection: Selection) -> Iterator[Comparison]:
    square = (
        variant for variant in selection.variants(SQUARED, None) if len(set(inputs.entries(variant.case)[2])) == 1
    )
    return beside_peers("masked", workloads.masked, square, selection.peers)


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
    for variant in with_dots(selection, FUSED_WIDTHS):
        workload = workloads.fused(variant)
        yield compare("fused", variant, workload, prepared(workload) | unfused(workload, selection.peers))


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
