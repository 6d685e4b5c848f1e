"""Distances from queries to a corpus, and each query's nearest documents."""

import math
import warnings
from typing import Any

import numpy as np

from einloom.api.devices import device_of
from einloom.api.distributed import DistTensor, distribute
from einloom.api.eager import einsum
from einloom.api.operands import is_sparse
from einloom.api.tensor import sparse
from einloom.apps.data import checked_data
from einloom.apps.devices import beside, on_host
from einloom.apps.options import not_negative, whole_number
from einloom.apps.padding import padded_rows, rounded
from einloom.apps.ranks import team_of, whole
from einloom.apps.wmd import newton, sinkhorn

LANES = 4  # to a multiple of which a query is lengthened, by splitting a word's mass, so that kernels are shared
AT_ONCE = 5  # iterations in one call
SCALING_ITERATIONS = 20  # and two more for each word of the query, before Newton's method takes over
SHARPEST = 1e8  # the greatest cost over the regularisation. A smaller one would change less than rounding does.
COLD = 16.0  # the same ratio, at which Newton's method starts from nothing
FIRST_CANDIDATES = 32  # documents that are solved to learn how far the nearest can be
WEAK_BOUNDS = 0.75  # of the documents; if more are still candidates then, solving all at once costs less
WORD_STEP, DOCUMENT_STEP = 64, 16  # to multiples of which a corpus on one rank is padded


def wmd(
    queries: Any,
    documents: Any,
    embeddings: Any,
    reg: float = 0.1,
    *,
    tol: float = 1e-8,
    max_iter: int = 1000,
    k: int | None = None,
) -> Any:
    """The cost of moving each query's words onto each document's, by the plan that is best at the regularisation `reg`.

    Queries and documents are rows of word counts, and `embeddings` has a row for each of their columns. A plan is done
    when the mass that it misplaces is below `tol`. With `tol=0` it is that after `max_iter` of Sinkhorn's iterations.
    An empty row is infinitely far from all. With `k`, it gives the distances and the numbers of each query's `k`
    nearest documents, and skips those that a lower bound rules out.

    >>> wmd([[1, 0]], [[0, 2], [1, 1], [0, 0]], [[0.0, 0.0], [3.0, 4.0]])
    array([[5. , 2.5, inf]])
    """
    if not 0 < reg < math.inf:
        raise ValueError(f"reg must be a number above 0, not {reg}")
    corpus = _Corpus(documents, embeddings, float(reg), not_negative(tol, "tol"), whole_number(max_iter, "max_iter"))
    counts = _checked_counts(on_host(whole(queries)), "the queries", len(corpus.embeddings)).to_scipy()
    counts.eliminate_zeros()
    rows = (slice(*counts.indptr[row : row + 2]) for row in range(counts.shape[0]))
    asked = (_Query(corpus, counts.indices[own], counts.data[own]) if own.stop > own.start else None for own in rows)
    if k is None:
        result: Any = np.full((counts.shape[0], corpus.count), np.inf)
        for row, query in enumerate(asked):
            result[row] = query.distances() if query else np.inf
    else:
        shape = counts.shape[0], min(whole_number(k, "k"), corpus.count)
        result = np.full(shape, np.inf), np.broadcast_to(np.arange(shape[1]), shape).copy()
        for row, query in enumerate(asked):
            if query:
                result[0][row], result[1][row] = query.nearest(shape[1])
    if unfinished := sum(corpus.team.share(corpus.unfinished)):
        warnings.warn(
            f"{unfinished:,} distances did not reach tol={tol:g} in {max_iter} steps; raise max_iter", stacklevel=2
        )
    return result


def _checked_counts(given: Any, name: str, words: int) -> Any:
    if len(np.shape(given) if isinstance(given, list) else given.shape) != 2:
        raise ValueError(f"{name} must be a matrix with a row of word counts for each")
    if isinstance(given, DistTensor) and not is_sparse(given):
        raise TypeError(f"{name} must be sparse to be distributed")
    counts: Any = checked_data(given if isinstance(given, DistTensor) else sparse(given), name, np.dtype(float))[0]
    if counts.shape[1] != words:
        raise ValueError(f"{name} have {counts.shape[1]} columns, but there are embeddings for {words} words")
    own = on_host(counts.local if isinstance(counts, DistTensor) else counts)
    if (least := min(team_of(counts).share(own.values.min(initial=0)))) < 0:
        raise ValueError(f"{name} have the count {least:g}, but none may be negative")
    return counts


class _Corpus:
    """The documents over the words that they use, and this rank's rows of them as SciPy's."""

    def __init__(self, documents: Any, embeddings: Any, reg: float, tol: float, steps: int) -> None:
        self.embeddings = np.asarray(on_host(whole(embeddings)))
        if self.embeddings.ndim != 2 or self.embeddings.dtype.kind not in "iuf":
            raise ValueError("the embeddings must be a matrix of real numbers, with a row for each word")
        counts = _checked_counts(documents, "the documents", len(self.embeddings))
        self.reg, self.tol, self.steps, self.team, self.unfinished = reg, tol, steps, team_of(counts), 0
        is_spread, self.count = isinstance(counts, DistTensor), len(counts)
        if is_spread:
            counts = distribute(counts, mode=0)
        self.span = counts.local_slices[0] if is_spread else slice(0, self.count)
        rows = (counts.local if is_spread else counts).to_scipy()
        rows.eliminate_zeros()
        is_used = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
        self.words = np.flatnonzero(np.any(self.team.share(is_used), axis=0))
        lengths, places = np.diff(rows.indptr), np.zeros(rows.shape[1], rows.indices.dtype)
        places[self.words] = np.arange(len(self.words))
        arrays = rows.data / np.repeat(rows.sum(axis=1), lengths), places[rows.indices], rows.indptr
        self.words = np.resize(self.words, rounded(len(self.words), WORD_STEP))
        self.rows, self.is_empty = type(rows)(arrays, (len(lengths), len(self.words))), lengths == 0
        self.documents: Any = (sparse(self.rows) if is_spread else padded_rows(self.rows, DOCUMENT_STEP)).to(
            device_of(counts)
        )
        if is_spread:
            self.documents = DistTensor(self.documents._data, (self.count, len(self.words)), counts.layout)
        self.centre = self.embeddings[self.words[:1]].sum(axis=0)  # any word's, so that no large offset cancels
        self.placed = [beside(counts, own) for own in self.vectors_of(self.words)]

    def vectors_of(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With their squares, and the words."""
        vectors = self.embeddings.take(words, 0).astype(float, copy=False)
        vectors -= self.centre
        if not np.isfinite(squares := einsum("wx,wx->w", vectors, vectors)).all():
            wrong = words[~np.isfinite(np.square(self.embeddings[words], dtype=float).sum(axis=1))]
            raise ValueError(f"the embedding of word {[*wrong, *self.words][0]} is not finite")
        return vectors, squares, words

    def own_rows(self, tensor: Any) -> Any:
        return tensor._moved(self.documents.layout).local if isinstance(tensor, DistTensor) else tensor[: self.count]


class _Query:
    def __init__(self, corpus: _Corpus, words: np.ndarray, counts: np.ndarray) -> None:
        copies = np.ones(len(words), int)
        copies[counts.argmax()] += rounded(len(words), LANES) - len(words)
        words, self.masses = np.repeat(words, copies), np.repeat(counts / counts.sum() / copies, copies)
        own = (beside(corpus.documents, array) for array in (self.masses, *corpus.vectors_of(words)))
        self.corpus, self.weights = corpus, next(own)
        if len(corpus.words):
            self.least, self.extra, widest = sinkhorn.ground_costs(corpus.placed, [*own])
            self.widest = float(widest)
            self.reg = max(corpus.reg, self.widest / SHARPEST)

    def distances(self) -> np.ndarray:
        corpus = self.corpus
        if not len(corpus.words):
            return np.full(corpus.count, np.inf)
        reg = max(self.reg, self.widest / sinkhorn.WIDEST)
        is_plain = corpus.tol == 0 and reg == self.reg
        kernel, scalings = sinkhorn.started(corpus.documents, self.extra, self.weights, reg)
        count = corpus.steps if is_plain else min(SCALING_ITERATIONS + 2 * len(self.masses), corpus.steps // 2)
        for done in range(0, count, AT_ONCE):
            scalings = sinkhorn.iterated(corpus.documents, kernel, self.weights, scalings, min(AT_ONCE, count - done))
        costs = corpus.own_rows(sinkhorn.costs_of(corpus.documents, kernel, self.extra, self.least, scalings))
        costs = np.where(corpus.is_empty, np.inf, on_host(costs))
        if not is_plain:
            errors = on_host(corpus.own_rows(sinkhorn.errors_of(corpus.documents, kernel, self.weights, scalings)))
            scalings = corpus.own_rows(scalings)
            if len(rows := np.flatnonzero(~corpus.is_empty & ((errors > corpus.tol) | (reg != self.reg)))):
                costs[rows] = self._finished(rows, np.log(on_host(scalings[rows])), reg, corpus.steps - count)
        return np.concatenate(corpus.team.share(costs))

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each rank finds the nearest of its own documents."""
        corpus = self.corpus
        is_bounded = corpus.tol > 0 and len(corpus.words)  # a plan that misplaces mass may cost less than the bound
        if not is_bounded or (distances := self._candidates(count)) is None:
            return (distances := self.distances())[rows := np.argsort(distances, kind="stable")[:count]], rows
        rows = np.argsort(distances, kind="stable")[:count]
        distances, rows = map(np.concatenate, zip(*corpus.team.share((distances[rows], rows + corpus.span.start))))
        return distances[best := np.argsort(distances, kind="stable")[:count]], rows[best]

    def _candidates(self, count: int) -> np.ndarray | None:
        """The distances of this rank's documents, or infinity where a bound rules one out. None if few are."""
        corpus = self.corpus
        bounds = on_host(corpus.own_rows(sinkhorn.lower_bounds(corpus.documents, self.extra, self.least, self.weights)))
        order, distances = np.argsort(bounds, kind="stable"), np.full(len(bounds), np.inf)

        def solve(batch: np.ndarray, reach: float) -> float:
            """Those within `reach`, which then shrinks."""
            if len(rows := batch[bounds[batch] <= reach]):
                potentials = np.tile(np.log(self.masses), (len(rows), 1))
                distances[rows] = self._finished(rows, potentials, max(self.reg, self.widest / COLD), corpus.steps)
                reach = min(np.sort(distances)[:count][-1] + 2 * self.widest * corpus.tol + 1e-12, reach)
            return reach

        done = max(2 * count, FIRST_CANDIDATES)
        reach = solve(order[:done], float(np.finfo(float).max))
        if sum(corpus.team.share(int((bounds[order[done:]] <= reach).sum()))) > WEAK_BOUNDS * corpus.count:
            return None
        while done < len(order) and bounds[order[done]] <= reach:
            reach, done = solve(order[done : 5 * done], reach), 5 * done
        return distances

    def _finished(self, rows: np.ndarray, potentials: np.ndarray, reg: float, steps: int) -> np.ndarray:
        """From `potentials` at the regularisation `reg`."""
        corpus, stages = self.corpus, math.ceil(math.log(reg / self.reg, newton.STAGE))
        regs = [*np.geomspace(reg, self.reg, stages + 1).tolist()[:-1], self.reg]
        tol = max(corpus.tol, 1e-13, 8 * newton.EPSILON * self.widest / self.reg)
        costs, errors = newton.finished(
            own := corpus.rows[rows], self.extra, self.weights, potentials, regs, tol, steps
        )
        corpus.unfinished += int((errors > tol).sum())
        return costs + own @ on_host(self.least)
