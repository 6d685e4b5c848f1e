"""Finishing the documents that Sinkhorn's iteration cannot: its kernel would underflow, or it converges too slowly.

This maximises the same dual in the query's potentials by Newton's method, in logarithms, within a radius that adapts
for each document. A small regularisation is reached in stages.
"""

from typing import Any, NamedTuple

import numpy as np

from einloom.api.devices import device_of
from einloom.api.eager import einsum
from einloom.api.program import program
from einloom.api.tensor import SparseTensor
from einloom.apps.devices import beside, on_host
from einloom.apps.padding import power_of_two

BLOCK = 1 << 21  # numbers in one array of a block of documents
STAGE, STAGE_TOLERANCE = 4.0, 1e-3  # from one regularisation to the next
FIRST_RADIUS = 2.0  # of a step, in units of the regularisation
EPSILON = float(np.finfo(float).eps)


class Search(NamedTuple):
    """With a row for each document."""

    potentials: Any  # the best so far, over the regularisation
    value: Any  # of the dual there
    step: Any  # to try next
    radius: Any
    error: Any
    cost: Any


@program
def _advanced(masses: Any, owners: Any, extra: Any, weights: Any, reg: float, search: Search) -> Search:
    """`masses` has a row for each document and a column for each entry, and `extra` has each entry's costs."""
    trial = search.potentials + search.step
    logits = trial[owners] - extra * (1 / reg)
    top = logits.max(axis=1, keepdims=True)
    total = (powers := np.exp(logits - top)).sum(axis=1, keepdims=True)
    shares = powers / total
    value, sent = (trial @ weights)[:, None] - masses @ (top + np.log(total)), masses @ shares
    slope, eye = weights - sent, np.eye(len(weights))
    error = abs(slope).sum(axis=1, keepdims=True)
    gains = value >= search.value - 16 * EPSILON * (1 + abs(trial).max(axis=1, keepdims=True))
    radius = np.where(gains, np.minimum(2 * search.radius, 1e3), abs(search.step).max(axis=1, keepdims=True) / 4 + 1e-3)
    diagonal = sent + error / radius + 1e-13
    curvature = diagonal[:, :, None] * eye - einsum("de,ea,eb->dab", masses, shares, shares, sparse=False)
    step = np.where(gains, np.linalg.solve(curvature, slope[:, :, None])[:, :, 0], search.step / 4)
    found = Search(trial, value, step, radius, error, masses @ (shares * extra).sum(axis=1, keepdims=True))
    return Search(*(np.where(gains, new, old) for new, old in zip(found, search)))._replace(step=step, radius=radius)


def finished(
    documents: Any, extra: Any, weights: Any, potentials: np.ndarray, regs: list[float], tol: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The costs beyond each word's least, and the errors. `documents` is SciPy's; `potentials` are for `regs[0]`."""
    width, lengths = potentials.shape[1], np.diff(documents.indptr)
    blocks = np.flatnonzero(np.diff(np.cumsum(width * np.maximum(lengths, width)) // BLOCK)) + 1
    costs, errors = np.empty((2, len(lengths)))
    for rows in np.split(np.arange(len(lengths)), blocks):
        own, left = potentials[rows], steps
        for earlier, reg in zip([regs[0], *regs], regs):
            wanted = tol if reg == regs[-1] else max(tol, STAGE_TOLERANCE)
            search, left = _converged(documents[rows], extra, weights, own * (earlier / reg), reg, wanted, left)
            own = search.potentials
        costs[rows], errors[rows] = search.cost[:, 0], search.error[:, 0]
    return costs, errors


def _converged(
    documents: Any, extra: Any, weights: Any, potentials: np.ndarray, reg: float, tol: float, steps: int
) -> tuple[Search, int]:
    """And the steps that are left. Finished documents drop out, and sizes are rounded up so that plans are shared."""
    count, device = len(potentials), device_of(extra)
    columns = (np.full((count, 1), value) for value in (-np.inf, FIRST_RADIUS, np.inf, np.nan))
    whole = Search(potentials.copy(), next(columns), np.zeros_like(potentials), *columns)
    rows = np.arange(count)
    while len(rows):
        own = documents[rows]
        height, length = power_of_two(len(rows) + 1, 64), power_of_two(own.nnz, 512)
        owners = np.append(np.repeat(np.arange(len(rows)), np.diff(own.indptr)), np.full(length - own.nnz, height - 1))
        masses = SparseTensor([owners, np.arange(length)], np.resize(own.data, length), (height, length)).to(device)
        fixed = masses, beside(extra, owners), extra[np.resize(own.indices, length)], weights, reg
        search = Search(*(beside(extra, field[np.resize(rows, height)]) for field in whole))
        while True:
            search, steps = _advanced(*fixed, search), steps - 1
            left = int((search.error[: len(rows)] > tol).sum()) if steps > 0 else 0
            if not left or power_of_two(left + 1, 64) < height:
                break
        for field, new in zip(whole, search):
            field[rows] = on_host(new[: len(rows)])
        rows = rows[whole.error[rows, 0] > tol][: len(rows) * bool(left)]
    return whole, steps
