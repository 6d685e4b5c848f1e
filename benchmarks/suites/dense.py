"""Single dense contractions into a new array in C order, and batches of tiny matrices."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from math import prod

import numpy as np

import einloom as el
from benchmarks import limits, peers, timing
from benchmarks.cases import Selection
from benchmarks.contractions import CONTRACTIONS, TINY, Contraction
from benchmarks.results import SUBJECT, Comparison
from benchmarks.timing import Contender

COMPUTE_BOUND = "compute-bound"
BOUND_FROM = 4  # times as long for the flops, at GEMM's peak, as for the bytes


def compared(cases: Iterable[Contraction], selection: Selection) -> Iterator[Comparison]:
    for case, dtype in product(cases, selection.dtypes):
        if selection.only not in case.name or selection.set not in (case.set, "all"):
            continue
        operands = case.operands(dtype)
        ours = Contender(lambda: np.ascontiguousarray(el.einsum(case.subscripts, *operands)))  # noqa: B023
        contenders = {SUBJECT: ours} | peers.prepare(selection.peers, "contract", case.subscripts, *operands)
        expected = np.einsum(case.subscripts, *(operand.astype(float) for operand in operands), optimize=True)
        agrees = partial(np.allclose, b=expected, rtol=1000 * np.finfo(dtype).eps)
        results = ((name, contender.result()) for name, contender in contenders.items())
        wrong = tuple(name for name, result in results if not (agrees(result) and result.flags.c_contiguous))
        timings, modes = timing.alternate(contenders), {name: each.mode for name, each in contenders.items()}
        size = sum(map(prod, case.shapes)) * np.dtype(dtype).itemsize
        least = limits.least_seconds(case.flops, size, dtype)
        tags = (COMPUTE_BOUND,) * (least > BOUND_FROM * limits.least_seconds(0, size, dtype))
        yield Comparison(f"{case.name} {dtype}", case.set, timings, modes, least, wrong, tags)


contractions, tiny = partial(compared, CONTRACTIONS), partial(compared, TINY)
