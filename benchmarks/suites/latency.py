"""The costs that do not grow with the input: a repeated call, a new expression and a cold process."""

import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import matmul
from statistics import median

import numpy as np

import einloom as el
from benchmarks import inputs, timing, workloads
from benchmarks.cases import TINY_MATRIX, TINY_TENSOR, Selection, Variant
from benchmarks.contest import wrong_answers
from benchmarks.results import SUBJECT, Reading

REPEATED_MICROSECONDS, FIRST_MILLISECONDS, COLD_MILLISECONDS = 15, 100, 1000
REPEATED_WIDTH = 8
COLD_STARTS = 5

# The first operand is sparse. None of these is among the repeated calls, which warm the process.
NEW_EXPRESSIONS = (
    "ij,ik->jk",
    "ij,kj->ki",
    "ij,i,j->",
    "ij,ir,jr->r",
    "ij,jr,rs->is",
    "ij,ir,jr,js->is",
    "ijk,kr->ijr",
    "ijk,jr,kr->ir",
    "ijk,ir,jr->kr",
    "ijk,jr,ks->irs",
)
NEW_WIDTH = 33

COLD_SCRIPT = """
import numpy as np, scipy.sparse as sp, einloom as el
a, b = sp.csr_array(np.tri(64)), np.ones((64, 32))
assert (el.einsum("ij,jk->ik", a, b) == a @ b).all()
"""


def repeated_calls(dtype: str) -> Iterator[Reading]:
    """Whole calls on a tiny input, and so upper bounds on the overhead."""
    variant = Variant(TINY_MATRIX, dtype, REPEATED_WIDTH)
    spmm = workloads.spmm(variant)
    a, b = spmm.operands
    calls = {
        "SpMV": workloads.spmm(replace(variant, width=None)),
        "SpMM": spmm,
        "SDDMM": workloads.sddmm(variant),
        "program": workloads.fused(variant),
        "operator @": replace(spmm, function=matmul, operands=(el.sparse(a), b)),
    }
    for name, workload in calls.items():
        contenders = {SUBJECT: timing.Contender(workload.call)}
        wrong = wrong_answers(workload, contenders)
        seconds = timing.alternate(contenders)[SUBJECT].seconds
        yield Reading(f"repeated {name} {dtype}", seconds * 1e6, REPEATED_MICROSECONDS, "µs", wrong)


def first_call(subscripts: str, dtype: str) -> Reading:
    first, *terms = subscripts.partition("->")[0].split(",")
    is_matrix = len(first) == 2
    variant = Variant(TINY_MATRIX if is_matrix else TINY_TENSOR, dtype, None)
    sparse = inputs.matrix(variant) if is_matrix else inputs.tensor(variant)
    extents = dict(zip(first, sparse.shape))
    dense = inputs.dense(sparse.dtype, *(tuple(extents.get(index, NEW_WIDTH) for index in term) for term in terms))
    start = time.perf_counter()
    result = el.einsum(subscripts, sparse, *dense)
    seconds = time.perf_counter() - start
    operands = [each.astype(float) for each in (sparse.toarray() if is_matrix else sparse.to_dense(), *dense)]
    expected, magnitude = np.einsum(subscripts, *operands), np.einsum(subscripts, *map(np.abs, operands))
    wrong = () if workloads.agrees(np.asarray(result), (expected, np.ravel(magnitude))) else (SUBJECT,)
    return Reading(f"first {subscripts} {dtype}", seconds * 1e3, FIRST_MILLISECONDS, "ms", wrong)


def cold_start() -> Reading:
    """The whole life of an interpreter, with the imports of NumPy and SciPy."""
    start = partial(subprocess.run, [sys.executable, "-c", COLD_SCRIPT], check=True)
    seconds = median(timing.time_call(start) for _ in range(COLD_STARTS))
    return Reading("cold process, import and first SpMM", seconds * 1e3, COLD_MILLISECONDS, "ms")


def run(selection: Selection) -> Iterator[Reading]:
    for dtype in selection.dtypes:
        yield from repeated_calls(dtype)
        yield from (first_call(subscripts, dtype) for subscripts in NEW_EXPRESSIONS)
    yield cold_start()
