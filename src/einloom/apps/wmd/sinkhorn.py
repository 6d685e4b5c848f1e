"""The programs that compare one query with all documents at once. Their rows add up to 1, or are empty."""

from typing import Any

import numpy as np

from einloom.api.eager import einsum
from einloom.api.program import program

WIDEST = 300.0  # of the costs of one word over the regularisation, up to which no product of scalings underflows


@program
def ground_costs(corpus: list, query: list) -> tuple:
    """From each word of the corpus to the query's: the least distance, what the others add, and the most of that."""
    (vectors, squares, words), (own, own_squares, own_words) = corpus, query
    costs = np.sqrt(np.maximum(squares[:, None] + own_squares - 2 * (vectors @ own.T), 0))
    costs = np.where(words[:, None] == own_words, 0, costs)  # which rounding would miss
    extra = costs - (least := costs.min(axis=1))[:, None]
    return least, extra, extra.max()


@program
def started(documents: Any, extra: Any, weights: Any, reg: float) -> tuple:
    """The kernel, and a first scaling of the query's words for each document."""
    return np.exp(extra * (-1 / reg)), documents.sum(axis=1)[:, None] * weights


@program
def iterated(documents: Any, kernel: Any, weights: Any, scalings: Any, count: int) -> Any:
    for _ in range(count):
        scalings = weights / ((documents / (scalings @ kernel.T)) @ kernel)
    return scalings


@program
def costs_of(documents: Any, kernel: Any, extra: Any, least: Any, scalings: Any) -> Any:
    shares = documents / (scalings @ kernel.T)
    return einsum("dw,wa,da->d", shares, kernel * (extra + least[:, None]), scalings)


@program
def errors_of(documents: Any, kernel: Any, weights: Any, scalings: Any) -> Any:
    """By how much the mass that the query's words send to each document misses their weights."""
    return abs(scalings * ((documents / (scalings @ kernel.T)) @ kernel) - weights).sum(axis=1)


@program
def lower_bounds(documents: Any, extra: Any, least: Any, weights: Any) -> Any:
    """No plan costs less than one in which every word of one side goes to its nearest on the other."""
    nearest = einsum("dw,wa->da", documents * 0, extra + least[:, None], semiring="min-plus")
    return np.maximum(documents @ least, nearest @ weights)
