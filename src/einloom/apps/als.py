"""Recommenders by alternating least squares. Each side takes a few steps of conjugate gradients, all rows at once."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from einloom.api.eager import einsum
from einloom.api.operands import is_sparse
from einloom.api.program import program
from einloom.api.tensor import sparse
from einloom.apps.als_model import ALSModel, Feedback, compact, objective
from einloom.apps.data import Start, checked_data, labels_of, require_values
from einloom.apps.devices import beside, on_host, replayed
from einloom.apps.iteration import Loop, State, Step
from einloom.apps.model import fit_of
from einloom.apps.options import not_negative, whole_number
from einloom.apps.ranks import placed, whole

FIRST_SIZE = 0.01  # of the random factors that it starts from


def als(
    ratings: Any,
    rank: int = 64,
    *,
    implicit: bool = True,
    ridge: float | None = None,
    alpha: float = 1.0,
    max_iter: int = 15,
    tol: float = 1e-5,
    steps: int = 3,
    seed: int | None = 0,
    callback: Callable[[Step[ALSModel]], object] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 60,
) -> ALSModel:
    """Factors for the rows (users) and the columns (items) of a sparse matrix.

    With `implicit` feedback, every pair counts: one with a positive entry as 1 and any other as 0, with the weight
    `alpha` times the size of its entry, or 1 without one. Otherwise only the entries count, as ratings around their
    mean. `ridge` weighs the squares of the factors: by default 0.01, or for ratings 0.1 for each entry of a row.
    `steps` are of conjugate gradients. The other options are as for `cp`.
    """
    loop = Loop(max_iter, tol, seed, 1, callback, progress, checkpoint, checkpoint_seconds)
    if not is_sparse(ratings):
        raise TypeError("als needs a sparse matrix with a row for each user; el.sparse takes a dense one's non-zeros")
    if len(ratings.shape) != 2:
        raise TypeError(f"als needs two modes, of users and of items, but the ratings have the shape {ratings.shape}")
    data, squares = checked_data(ratings, "the ratings")
    require_values(data, squares)
    ridge = not_negative((0.01 if implicit else 0.1) if ridge is None else ridge, "ridge")
    mean = 0.0 if implicit else float(data.sum(dtype=float)) / data.nnz  # type: ignore[union-attr, operator]
    feedback = Feedback(bool(implicit), ridge, not_negative(alpha, "alpha"), mean)
    return loop.run(_Alternating(data, whole_number(rank, "rank"), feedback, whole_number(steps, "steps")))


def _improved(ratings: Any, rows: Any, others: Any, feedback: Feedback, steps: int) -> tuple[Any, Any]:
    """The rows after some steps, and by how much those lowered the objective."""
    (weights, targets), ridges = feedback.entries(ratings), feedback.ridges(ratings)
    gram = others.T @ others

    def common(vectors: Any) -> Any:
        return ridges * vectors + vectors @ gram if feedback.implicit else ridges * vectors

    def dots(first: Any, second: Any) -> Any:
        return einsum("ir,ir->i", first, second)[:, None]

    def quotient(top: Any, bottom: Any) -> Any:
        return np.where(bottom > np.finfo(rows.dtype).tiny ** 0.5, top / bottom, 0)

    direction = residual = (targets - weights * (rows @ others.T)) @ others - common(rows)
    squares, gain = dots(residual, residual), 0.0
    for _ in range(steps):
        image = (weights * (direction @ others.T)) @ others + common(direction)
        length = quotient(squares, dots(direction, image))
        rows, residual, gain = rows + length * direction, residual - length * image, gain + length * squares
        squares, earlier = dots(residual, residual), squares
        direction = residual + quotient(squares, earlier) * direction
    return rows, np.sum(gain, dtype=float)


@program
def sweep(ratings: Any, state: list, feedback: Feedback, steps: int) -> list:
    users, items, loss = state
    users, first = _improved(ratings, users, items, feedback, steps)
    items, second = _improved(ratings.T, items, users, feedback, steps)
    return [users, items, loss - first - second]


class _Alternating:
    """Its state is the factors and their objective."""

    kind = ALSModel
    init: Start = "random"

    def __init__(self, data: Any, rank: int, feedback: Feedback, steps: int) -> None:
        self.data, self.rank, self.feedback, self.steps = data, rank, feedback, steps
        self.options: dict[str, Any] = {"rank": rank, "steps": steps, **feedback._asdict()}
        self.options["mean"] = float(f"{feedback.mean:.9g}")  # whose last digits depend on the number of ranks
        self._sweep, self._worst = replayed(sweep, data), feedback.without_factors(data)
        seen = sparse(on_host(whole(data)))
        self._seen: dict[str, Any] = {"seen": compact([seen.coords], seen.shape), "labels": labels_of(data)}

    def start(self, init: Start, rng: np.random.Generator) -> State:
        data = self.data
        factors = [FIRST_SIZE * rng.random((extent, self.rank), np.float32).astype(data.dtype) for extent in data.shape]
        return [*factors, np.array(float(objective(data, *(beside(data, own) for own in factors), self.feedback)))]

    def sweep(self, state: State) -> tuple[State, float]:
        self.data, state = placed(sweep, self.data, state, self.feedback, self.steps)
        users, items, loss = self._sweep(self.data, state, self.feedback, self.steps)
        return [users, items, np.asarray(loss) if np.isscalar(loss) else loss], fit_of(float(loss), self._worst)

    def model(self, state: State) -> ALSModel:
        return ALSModel(
            factors=[np.array(own, order="C") for own in state[:2]], **self.feedback._asdict(), **self._seen
        )
