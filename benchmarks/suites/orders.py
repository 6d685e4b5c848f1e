"""Single dense expressions beside opt_einsum's default order: the flops, and the time where einloom has more."""

import time
from collections.abc import Iterator
from functools import partial
from math import inf

import numpy as np
import opt_einsum

import einloom as el
from benchmarks import timing
from benchmarks.cases import Selection
from benchmarks.contractions import random_network
from benchmarks.results import SUBJECT, Reading
from benchmarks.timing import Contender

# Tensors, their extents, and the number of draws.
NETWORKS = (
    *((count, (2, 100 if count < 6 else 30), 60) for count in (3, 4, 5, 6, 8, 10, 14)),
    *((count, (2, 3), 2) for count in (150, 300, 600)),
)
LARGE = 100  # tensors


def run(_: Selection) -> Iterator[Reading]:
    rng = np.random.default_rng(0)
    for count, extents, draws in NETWORKS:
        for draw in range(draws):
            terms, output, shapes = random_network(rng, count, extents)
            *inputs, kept = ("".join(map(opt_einsum.get_symbol, term)) for term in (*terms, output))
            subscripts, label = f"{','.join(inputs)}->{kept}", f"{count} tensors, draw {draw}"
            path, theirs = opt_einsum.contract_path(subscripts, *shapes, shapes=True)
            start = time.perf_counter()
            ratio = el.einsum_plan(subscripts, *map(el.spec, shapes), memory_limit=2**999).flops / float(
                theirs.opt_cost
            )
            seconds = time.perf_counter() - start
            yield Reading(
                label, ratio, inf, "x", kind=f"flops over opt_einsum's, {'large' if count > LARGE else 'small'}"
            )
            if count > LARGE:
                yield Reading(label, seconds, 10, "s", kind="planning")
            elif ratio > 1:
                yield _timed(label, subscripts, path, [rng.random(shape) for shape in shapes])


def _timed(label: str, subscripts: str, path: list, operands: list[np.ndarray]) -> Reading:
    """opt_einsum's order runs on einloom's kernels, so that only the orders differ."""

    def theirs(*operands: np.ndarray) -> np.ndarray:
        tensors = list(operands)
        shapes = (operand.shape for operand in operands)
        for positions, _, step, *_ in opt_einsum.contract_path(subscripts, *shapes, shapes=True, optimize=path)[
            1
        ].contraction_list:
            tensors.append(el.einsum(step, *(tensors.pop(position) for position in positions)))
        return tensors[0]

    calls = {
        SUBJECT: el.program(lambda *given: el.einsum(subscripts, *given)),
        "theirs": el.program(theirs, reorder=False),
    }
    wrong = () if np.allclose(*(call(*operands) for call in calls.values())) else (SUBJECT,)
    ours, other = timing.alternate({name: Contender(partial(call, *operands)) for name, call in calls.items()}).values()
    return Reading(label, other.seconds / ours.seconds, inf, "x", wrong, floor=1, kind="speed-up where it has more")
