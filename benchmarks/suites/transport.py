"""Word mover's distance: Sinkhorn's iteration beside SciPy and POT, and the converged distances on TREC."""

import os
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from math import inf, nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import einloom as el
from benchmarks import limits, timing
from benchmarks.cases import DATA_VARIABLE, HELD_OUT, TUNING, Selection
from benchmarks.results import SUBJECT, Comparison, Reading, Row
from benchmarks.timing import Contender, Timing
from einloom.io.words import read_lines, read_vectors

ITERATIONS, REG = 15, 0.1
POT_DOCUMENTS = 300  # on which its loop is timed, for one query
GATHERED = 1 << 14  # entries that SciPy's version takes at a time, so that their rows stay in the cache


class Texts(NamedTuple):
    queries: sp.csr_array
    documents: sp.csr_array
    embeddings: np.ndarray
    labels: tuple = ()  # of the queries and of the documents


def trec() -> Texts | None:
    folder = Path(os.environ.get(DATA_VARIABLE, "data"), "text")
    if not folder.exists():
        print(f"trec: missing, because {folder} does not exist; set {DATA_VARIABLE}", flush=True)
        return None
    parts = [
        [line.lower().split() for line in read_lines(folder / f"trec-{name}.txt.gz", "latin-1")]
        for name in ("test", "train")
    ]
    vectors = read_vectors(
        folder / "glove.6B.50d.subset.txt.gz", {w for lines in parts for line in lines for w in line[1:]}
    )
    numbers = {word: number for number, word in enumerate(vectors)}

    def counts(lines: list[list[str]]) -> sp.csr_array:
        entries = np.array([(row, numbers[w]) for row, line in enumerate(lines) for w in line[1:] if w in numbers])
        return sp.csr_array((np.ones(len(entries)), entries.T), (len(lines), len(numbers)))

    labels = tuple(np.array([line[0].partition(":")[0] for line in lines]) for lines in parts)
    return Texts(*map(counts, parts), np.array([*vectors.values()]), labels)


def generated() -> Texts:
    """100,000 documents of about 60 words, drawn by Zipf's law from 50,000, and vectors as long as GloVe's."""
    rng, words = np.random.default_rng(0), 50_000

    def counts(rows: int, length: int) -> sp.csr_array:
        owners = np.repeat(np.arange(rows), rng.poisson(length, rows) + 1)
        return sp.csr_array(
            (np.ones(len(owners)), (owners, (words ** rng.random(len(owners))).astype(int) - 1)), (rows, words)
        )

    return Texts(counts(3, 35), counts(100_000, 60), 0.35 * rng.standard_normal((words, 300)))


def by_scipy(texts: Texts) -> np.ndarray:
    """All documents at once, with the products sampled at their entries."""
    queries, documents, embeddings, _ = texts
    lengths, squares, results = np.diff(documents.indptr), (embeddings**2).sum(1), []
    owners, masses = np.repeat(np.arange(len(lengths)), lengths), documents.data / np.repeat(documents.sum(1), lengths)
    shares, dots = documents.copy(), np.empty(documents.nnz)

    def divide(kernel: np.ndarray, u: np.ndarray) -> sp.csr_array:
        for start in range(0, len(dots), GATHERED):
            part = slice(start, start + GATHERED)
            np.einsum("ea,ea->e", kernel.take(documents.indices[part], 0), u.take(owners[part], 0), out=dots[part])
        np.divide(masses, dots, out=shares.data)
        return shares

    for start, stop in pairwise(queries.indptr):
        words, weights = queries.indices[start:stop], queries.data[start:stop] / queries.data[start:stop].sum()
        costs = np.sqrt(np.maximum(squares[:, None] + squares[words] - 2 * (embeddings @ embeddings[words].T), 0))
        kernel, u = np.exp(-costs / REG), np.tile(weights, (len(lengths), 1))
        for _ in range(ITERATIONS):
            u = weights / (divide(kernel, u) @ kernel)
        results.append(np.einsum("da,da->d", u, divide(kernel, u) @ (kernel * costs)))
    return np.array(results)


def by_pot(solve: Any, texts: Texts, query: int, documents: Any) -> np.ndarray:
    asked, rows = texts.queries[[query]], texts.documents
    costs, weights = cdist(texts.embeddings[asked.indices], texts.embeddings), asked.data / asked.data.sum()
    spans = (slice(rows.indptr[row], rows.indptr[row + 1]) for row in documents)
    return np.array(
        [solve(weights, rows.data[own] / rows.data[own].sum(), costs.take(rows.indices[own], 1)) for own in spans]
    )


def _pot() -> Any:
    try:
        import ot
    except ImportError as error:
        print(f"POT: missing ({error})", flush=True)
        return None
    return ot


def speed(selection: Selection) -> Iterator[Row]:
    for name, set, load, count in (
        ("trec", TUNING, trec, 20),
        ("trec", HELD_OUT, trec, 1),
        ("generated", HELD_OUT, generated, 3),
    ):
        if selection.only not in name or selection.set not in (set, "all") or not (texts := load()):
            continue
        texts, label = texts._replace(queries=texts.queries[:count]), f"{name}, {count} queries in a call"
        ours = partial(el.wmd, *texts[:3], REG, tol=0, max_iter=ITERATIONS)
        wrong = () if np.allclose(ours(), by_scipy(texts), rtol=0, atol=1e-6) else (SUBJECT,)
        timings = timing.alternate({SUBJECT: Contender(ours), "scipy": Contender(partial(by_scipy, texts))})
        if ot := _pot():  # scaled up from some of the documents, less the time for the costs
            solve = partial(ot.sinkhorn2, reg=REG, numItermax=ITERATIONS, stopThr=0, warn=False)
            fixed, some = (timing.time_call(partial(by_pot, solve, texts, 0, range(n))) for n in (0, POT_DOCUMENTS))
            timings["pot"] = Timing(count * (some - fixed) * texts.documents.shape[0] / POT_DOCUMENTS, nan)
        flops = 4 * (ITERATIONS + 1) * texts.documents.nnz * texts.queries.nnz
        yield Comparison(label, set, timings, {}, flops / limits.peak_flops("float64"), wrong)
        tracemalloc.start()
        ours()
        yield Reading(label, tracemalloc.get_traced_memory()[1] / 2**20, inf, "MiB", kind="peak of NumPy's allocations")
        tracemalloc.stop()


def answers(selection: Selection) -> Iterator[Reading]:
    if not (texts := trec()) or not (ot := _pot()):
        return
    (asked, known), operands, start = texts.labels, texts[:3], time.perf_counter()
    every, middle = el.wmd(*operands), time.perf_counter()
    distances = el.wmd(*operands, k=10)[0]
    yield Reading("all distances", 1e3 * (middle - start) / len(every), inf, "ms", kind="for a query, converged")
    yield Reading(
        "the nearest ten", 1e3 * (time.perf_counter() - middle) / len(every), inf, "ms", kind="for a query, pruned"
    )
    yield Reading(
        "the nearest ten", 1e9 * abs(distances - np.sort(every)[:, :10]).max(), 1e3, "e-9", kind="from the full search"
    )

    def converged(*problem: Any) -> float:
        plan, log = ot.sinkhorn(*problem, REG, numItermax=20_000, stopThr=1e-10, log=True, warn=False)
        return (plan * problem[2]).sum() if log["err"][-1] < 1e-10 else nan

    gaps = np.array(
        [by_pot(converged, texts, row, range(row, 5000, 100)) - every[row, row:5000:100] for row in range(10)]
    )
    label = f"{np.isfinite(gaps).sum()} of {gaps.size} pairs, on which POT converges"
    yield Reading(label, 1e9 * np.nanmax(abs(gaps)), 1e3, "e-9", kind="from POT")
    yield Reading("einloom", 100 * np.mean(known[every.argmin(1)] == asked), inf, "%", kind="accuracy of the nearest")
    # A plan that is best with the entropy costs at most REG times the greatest entropy more than the exact one.
    near = (
        np.flatnonzero(row <= row.min() + REG * np.log(length) + 1e-6)
        for row, length in zip(every, np.diff(texts.queries.indptr))
    )
    exact = [rows[by_pot(ot.emd2, texts, query, rows).argmin()] for query, rows in enumerate(near)]
    yield Reading("exact EMD", 100 * np.mean(known[exact] == asked), inf, "%", kind="accuracy of the exact nearest")
