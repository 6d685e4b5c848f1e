"""`python -m tests.faults.test_changing_shapes 100000` makes that many calls, and prints the memory as it goes."""

import gc
import sys
import time

import numpy as np
import psutil
import scipy.sparse as sp

import einloom as el
from einloom.api import eager
from einloom.native import compiler
from einloom.runtime.executor import Executor

_chain = el.program(lambda a, b: (np.maximum(a @ b, 2) * b.sum(axis=0)).sum(axis=1))


def new_case(rng, widths):
    """Each width has kernels of its own."""
    return rng.integers(5), *rng.integers(1, 100, 2), rng.integers(1, widths + 1)


def call(rng, kind, rows, columns, width):
    a, b = 1.0 * (rng.random((rows, columns)) < 0.2), rng.random((columns, width))
    if kind == 0:
        np.testing.assert_allclose(_chain(a, b), _chain.__wrapped__(a, b))
    elif kind == 1:
        np.testing.assert_array_equal((el.sparse(a) @ el.sparse(a.T)).to_dense(), a @ a.T)
    else:
        np.testing.assert_allclose(el.einsum("ij,jk->ik", [np.asarray, sp.csr_array, el.sparse][kind - 2](a), b), a @ b)


def live_executors():
    gc.collect()
    return sum(type(each) is Executor for each in gc.get_objects())


def test_nothing_keeps_a_plan_that_its_cache_has_dropped(monkeypatch):
    for cache in (eager._plain_einsums, *(c for p in (eager._operations, _chain) for c in (p._calls, p._shortcuts))):
        monkeypatch.setattr(cache, "limit", 4)
        cache.clear()
    rng, before = np.random.default_rng(0), live_executors()
    for _ in range(100):
        call(rng, *new_case(rng, widths=2))
    assert 0 < live_executors() - before <= 5 * 4


if __name__ == "__main__":
    rng, calls = np.random.default_rng(0), int(sys.argv[1])
    cases = [new_case(rng, 20) for _ in range(100)]
    for done in range(1, calls + 1):
        if done % 8 == 0:
            cases[rng.integers(100)] = new_case(rng, 20 if done % 32 else 1000)
        call(rng, *cases[rng.integers(100)])
        if done % (calls // 20) == 0:
            held = f"{psutil.Process().memory_info().rss >> 20} MiB, {len(compiler._engines)} kernels"
            print(f"{done} calls in {time.process_time():.0f} s: {held}, {live_executors()} plans", flush=True)
