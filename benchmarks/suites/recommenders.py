"""Implicit ALS beside the conjugate-gradient solver of the package implicit, with its defaults, in float32."""

import gzip
import os
import time
from collections.abc import Callable, Iterator
from math import inf, nan
from pathlib import Path
from statistics import mean, median

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import einloom as el
from benchmarks import limits
from benchmarks.cases import DATA_VARIABLE, HELD_OUT, TUNING, Selection
from benchmarks.processes import process_threads
from benchmarks.results import SUBJECT, Comparison, Reading, Row
from benchmarks.timing import Timing

RANK, ITERATIONS, SCORED_USERS = 64, 15, 3000
Fitted = tuple[list[float], Callable[[np.ndarray], list]]  # when each iteration ended, and the best ten items of users


def movielens() -> sp.coo_array | None:
    path = Path(os.environ.get(DATA_VARIABLE, "data"), "ratings", "ml-latest-small-ratings.csv.gz")
    if not path.exists():
        print(f"movielens: missing, because {path} does not exist; set {DATA_VARIABLE}", flush=True)
        return None
    with gzip.open(path, "rt") as file:
        users, items, ratings, _ = np.loadtxt(file, delimiter=",", skiprows=1).T
    return sp.coo_array((ratings.astype("f4"), [np.unique(own, return_inverse=True)[1] for own in (users, items)]))


def generated() -> sp.coo_array:
    """Each user draws from three of 100 tastes, and each taste ranks the items otherwise. A fifth are held out."""
    rng, users, items = np.random.default_rng(0), 200_000, 30_000
    owners, orders = (
        (users * rng.random(27_500_000) ** 1.5).astype("i4"),
        rng.permuted(np.tile(np.arange(items, dtype="i4"), (100, 1)), axis=1),
    )
    tastes = rng.integers(100, size=(users, 3))[owners, rng.integers(3, size=len(owners))]
    chosen = orders[tastes, (items * rng.random(len(owners)) ** 4).astype(int)]
    matrix = sp.csr_array((np.ones(len(owners), "f4"), (owners, chosen)), (users, items))
    matrix.data = rng.integers(1, 6, matrix.nnz).astype("f4")
    return matrix.tocoo()


def by_einloom(train: sp.csr_array, seed: int) -> Fitted:
    ends: list[float] = []
    model = el.als(
        train, RANK, max_iter=ITERATIONS, tol=0, seed=seed, callback=lambda _: ends.append(time.perf_counter())
    )
    return ends, lambda users: [own.items for own in model.recommend(users)]


def by_implicit(train: sp.csr_array, seed: int) -> Fitted:
    from implicit.cpu.als import AlternatingLeastSquares

    ends, matrix = list[float](), sp.csr_matrix(train)
    with threadpool_limits(1, "blas"):  # as it asks
        model = AlternatingLeastSquares(RANK, iterations=ITERATIONS, num_threads=process_threads(), random_state=seed)
        model.fit(matrix, show_progress=False, callback=lambda *_: ends.append(time.perf_counter()))
    return ends, lambda users: model.recommend(users, matrix[users])[0]


def run(selection: Selection) -> Iterator[Row]:
    for name, set, load, seeds in (("movielens", TUNING, movielens, 10), ("generated", HELD_OUT, generated, 1)):
        if selection.only not in name or selection.set not in (set, "all") or (ratings := load()) is None:
            continue
        kept = np.random.default_rng(0).random(ratings.nnz) < 0.8
        train, test = (
            sp.csr_array(
                (ratings.data[own], (ratings.row[own].astype("i4"), ratings.col[own].astype("i4"))), ratings.shape
            )
            for own in (kept, ~kept)
        )
        users = np.flatnonzero(np.diff(test.indptr))
        users = users[:: -(-len(users) // SCORED_USERS)]
        seconds, precisions = ({SUBJECT: [], "implicit": []} for _ in range(2))
        for seed in range(seeds):
            for own, fit in ((SUBJECT, by_einloom), ("implicit", by_implicit)):
                ends, best = fit(train, seed)
                seconds[own] += np.diff(ends).tolist()
                precisions[own].append((test[np.repeat(users, 10), np.ravel(best(users))] != 0).mean())
        timings, label = (
            {own: Timing(median(times), nan) for own, times in seconds.items()},
            f"{name}, {train.nnz:,} ratings",
        )
        yield Comparison(label, set, timings, {}, 32 * RANK * train.nnz / limits.peak_flops("float32"), ())
        ours, theirs = map(mean, precisions.values())
        yield Reading(
            f"{name}: {ours:.4f} beside {theirs:.4f}",
            1e3 * (ours - theirs),
            inf,
            "e-3",
            floor=-5,
            kind="precision@10, less implicit's",
        )
