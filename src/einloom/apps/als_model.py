"""What a recommender minimises, and a fitted one."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from einloom.api.eager import einsum, topk
from einloom.api.labels import Labels
from einloom.api.operands import is_sparse
from einloom.api.program import program
from einloom.api.tensor import SparseTensor
from einloom.apps.data import checked_data, located, relabelled
from einloom.apps.devices import on_host
from einloom.apps.least_squares import Constants
from einloom.apps.model import Model, fit_of, in_range
from einloom.apps.observed import GRAM_BYTES
from einloom.apps.options import whole_number
from einloom.apps.padding import padded_rows, power_of_two, rounded
from einloom.apps.ranks import whole
from einloom.report.models import Component, ModelView

SCORES_AT_ONCE = 1 << 22  # of users times items: enough rows to repay reading the items' factors
ITEM_STEP, USER_STEP = 64, 4  # to multiples of which the allowed items, and new users, are padded


class Feedback(NamedTuple):
    """A row x minimises Σ weight·(x·y)² - 2 target·(x·y) over its entries, its ridge, and if implicit all (x·y)²."""

    implicit: bool
    ridge: float
    alpha: float
    mean: float

    def entries(self, ratings: Any) -> tuple[Any, Any]:
        """The weights and the targets, in a program."""
        if not self.implicit:
            return ratings.map(lambda own: own * 0 + 1), ratings.map(lambda own: own - self.mean)
        return ratings.map(lambda own: abs(own) * self.alpha - (own != 0)), np.maximum(ratings, 0) * self.alpha

    def ridges(self, ratings: Any) -> Any:
        return (
            self.ridge if self.implicit else self.ridge * np.maximum(self.entries(ratings)[0].sum(axis=1), 1)[:, None]
        )

    def without_factors(self, ratings: Any) -> float:
        """The objective if they were 0, or 1 if that is 0."""
        return float(_constant_part(ratings, self)) or 1.0


@program
def _constant_part(ratings: Any, feedback: Feedback) -> Any:
    targets = feedback.entries(ratings)[1]
    return (targets if feedback.implicit else targets * targets).sum(dtype=float)


@program
def objective(ratings: Any, users: Any, items: Any, feedback: Feedback) -> Any:
    (weights, targets), scores = feedback.entries(ratings), users @ items.T
    total = _constant_part(ratings, feedback) + ((weights * scores - 2 * targets) * scores).sum(dtype=float)
    for own, rows in ((ratings, users), (ratings.T, items)):
        total = total + (feedback.ridges(own) * rows * rows).sum(dtype=float)
    return total + ((users.T @ users) * (items.T @ items)).sum(dtype=float) if feedback.implicit else total


@program
def _solved(ratings: Any, items: Any, feedback: Feedback, constants: Constants) -> Any:
    (weights, targets), eye = feedback.entries(ratings), np.eye(items.shape[1], dtype=items.dtype)
    grams = einsum("ui,ir,is->urs", weights, items, items, sparse=False)
    grams = grams + (
        items.T @ items + feedback.ridge * eye if feedback.implicit else feedback.ridges(ratings)[:, :, None] * eye
    )
    return np.linalg.solve(constants.steadied(grams), (targets @ items)[:, :, None])[:, :, 0]


@program
def _inverse_lengths(items: Any) -> Any:
    squares = einsum("ir,ir->i", items, items)
    return 1 / np.sqrt(np.where(squares > 0, squares, 1))


@program
def _scores(rows: Any, items: Any, scales: Any) -> Any:
    return rows @ items.T if scales is None else (rows @ items.T) * scales


def compact(coordinates: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Joined, in the shortest type that holds the extents too."""
    return np.concatenate(coordinates, 1, dtype=np.min_scalar_type(max(shape)), casting="unsafe")


class Ranking(NamedTuple):
    items: np.ndarray  # labels, or coordinates, best first
    scores: np.ndarray


@dataclass(eq=False, repr=False, kw_only=True)
class ALSModel(Model):
    """A pair's score is `mean` plus the product of its factors. `fit` is 1 - √(objective / objective of no factors).

    Users and items are named by their labels if the ratings had some, and else by their coordinates.
    """

    KIND = "als"
    seen: np.ndarray  # the coordinates of the ratings, in order
    implicit: bool
    ridge: float
    alpha: float
    mean: float

    @property
    def user_factors(self) -> np.ndarray:
        """A row for each user."""
        return self.factors[0]

    @property
    def item_factors(self) -> np.ndarray:
        """A row for each item."""
        return self.factors[1]

    def recommend(self, users: Any, count: int = 10, *, exclude_seen: bool = True, among: Any = None) -> Any:
        """A `Ranking` of up to `count` items for one user, or a list of those for several. `among` limits the items."""
        rows = self._coordinates_of(0, users)
        bounds = np.searchsorted(self.seen[0], np.array([rows, rows + 1], self.seen.dtype)).T.tolist()
        excluded = [self.seen[1, start : stop if exclude_seen else start] for start, stop in bounds]
        rankings = self._best(self.user_factors[rows], False, excluded, count, among)
        return rankings if np.ndim(users) else rankings[0]

    def similar_items(self, items: Any, count: int = 10, *, among: Any = None) -> Any:
        """As `recommend`, by the cosine of the factors, and without the item itself."""
        lengths = np.linalg.norm(own := self.item_factors[rows := self._coordinates_of(1, items)], axis=1)
        rankings = self._best(own / np.where(lengths > 0, lengths, 1)[:, None], True, [*rows[:, None]], count, among)
        return rankings if np.ndim(items) else rankings[0]

    def add_users(self, ratings: Any) -> Self:
        """Append a user for each row of a sparse matrix, in place, with the items' factors as they are.

        With labels, items that the model does not know are left out.
        """
        if not is_sparse(ratings) or len(ratings.shape) != 2:
            raise TypeError("add_users needs a sparse matrix with a row for each new user")
        data: Any = checked_data(on_host(whole(ratings)), "the ratings", self.item_factors.dtype)[0]
        labels, (users, items) = self.labels, self.shape
        if labels is not None:
            if data.labels is None:
                raise ValueError("the model has labels, so the new ratings need them too: see el.read_table")
            known = (columns := labels.find(1, data.labels[1])[data.coords[1]]) >= 0
            labels = Labels({labels.modes[0]: np.concatenate([labels[0], data.labels[0]]), labels.modes[1]: labels[1]})
            data = SparseTensor([data.coords[0, known], columns[known]], data.values[known], (len(data), items))
        if data.shape[1] != items:
            raise ValueError(f"the ratings have {data.shape[1]} columns, but the model has {items} items")
        rank, own = self.item_factors.shape[1], (self.item_factors, self._feedback)
        step, constants = max(GRAM_BYTES // (8 * rank**2), 1), Constants.of(rank, data, 0)
        rows = data.to_scipy()
        blocks = [rows] if len(data) <= step else (rows[start : start + step] for start in range(0, len(data), step))
        solved = [_solved(padded_rows(block, USER_STEP), *own, constants)[: block.shape[0]] for block in blocks]
        self.factors, self.labels = [np.concatenate([self.user_factors, *solved]), self.item_factors], labels
        self.seen = compact([self.seen, data.coords + np.array([[users], [0]])], self.shape)
        return self

    def predict(self, coords: Any = None, /, **labels: Any) -> np.ndarray:
        return super().predict(coords, **labels) + self.mean

    def to_dense(self) -> np.ndarray:
        return super().to_dense() + self.mean

    def score(self, tensor: Any) -> float:
        data: Any = checked_data(on_host(whole(tensor)), dtype=self.item_factors.dtype)[0]
        if getattr(data, "labels", None) and self.labels:
            data = SparseTensor(relabelled(data, self.labels), data.values, self.shape)
        if data.shape != self.shape or not is_sparse(data):
            raise ValueError(f"the ratings must be a sparse matrix of the model's shape {self.shape}")
        return fit_of(float(objective(data, *self.factors, self._feedback)), self._feedback.without_factors(data))

    @property
    def _feedback(self) -> Feedback:
        return Feedback(self.implicit, float(self.ridge), float(self.alpha), float(self.mean))

    def _coordinates_of(self, mode: int, named: Any) -> np.ndarray:
        if self.labels is not None:
            return located(self.labels, self.labels.modes[mode], np.ravel(named))
        return in_range(np.ravel(named), mode, self.shape[mode])

    def _best(self, rows: np.ndarray, by_cosine: bool, excluded: list, count: int, among: Any) -> list[Ranking]:
        count, items, names = whole_number(count, "count"), self.item_factors, self.labels and self.labels[1]
        if among is not None:
            allowed = np.unique(self._coordinates_of(1, among))
            excluded = [np.searchsorted(allowed, own[np.isin(own, allowed)]) for own in excluded]
            items = items.take(np.resize(allowed, rounded(len(allowed) + 1, ITEM_STEP)), 0)
            names = allowed if names is None else names[allowed]
        step, rankings = power_of_two(SCORES_AT_ONCE // len(items) // 2), []
        scales = _inverse_lengths(items) if by_cosine else None
        for start in range(0, len(rows), step):
            block, left_out = rows[start : start + step], excluded[start : start + step]
            scores = _scores(np.resize(block, (power_of_two(len(block)), block.shape[1])), items, scales)
            scores[:, len(items if names is None else names) :] = -np.inf
            for own, columns in zip(scores, left_out):
                own[columns] = -np.inf
            values, best = (own[: len(block)] for own in topk(scores, count))
            lengths, values = (values > -np.inf).sum(axis=1).tolist(), values + (0.0 if by_cosine else self.mean)
            for own, found, n in zip(best, values, lengths):
                rankings.append(Ranking(own[:n] if names is None else names[own[:n]], found[:n]))
        return rankings

    def _check(self) -> None:
        super()._check()
        if (
            len({factor.shape[1] for factor in self.factors}) > 1
            or self.seen.shape[:-1] != (2,)
            or len(self.factors) != 2
        ):
            raise ValueError("a recommender needs two factors of one rank, and two rows of coordinates that were seen")
        self._coordinates(self.seen, {})

    def _terms(self, rows: list[np.ndarray], indices: list[int]) -> list:
        return [rows[0], [indices[0], 2], rows[1], [indices[1], 2]]

    def _squares(self) -> float:
        return float(((self.user_factors.T @ self.user_factors) * (self.item_factors.T @ self.item_factors)).sum())

    def _view(self, top: int) -> ModelView:
        rank = self.item_factors.shape[1]
        components = [Component(f"Factor {r + 1}", 1.0, [self._column(1, r, top)]) for r in range(rank if top else 0)]
        return self._viewed(f"{'implicit' if self.implicit else 'explicit'} ALS model of rank {rank}", components, {})
