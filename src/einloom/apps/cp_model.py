"""A CP model, and the factors that one starts from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from einloom.api.eager import einsum
from einloom.api.operands import is_sparse
from einloom.api.tensor import SparseTensor
from einloom.apps import streaming
from einloom.apps.data import Data, Start, checked_data
from einloom.apps.devices import on_host
from einloom.apps.least_squares import hadamard
from einloom.apps.model import Model, fit_of
from einloom.apps.options import whole_number
from einloom.apps.ranks import whole
from einloom.apps.subspace import leading_vectors
from einloom.machine.memory import require_memory
from einloom.report.models import Component, ModelView

_ROWS = 1 << 10  # of a factor whose columns are put in order at a time, in the cache


@dataclass(eq=False, repr=False, kw_only=True)
class CPModel(Model):
    """The sum over r of `weights[r]` times the outer product of the factors' columns r.

    Columns have length 1, or are 0, and the weights fall. After completion, the fit is over the known entries, and
    `holdout_error` is the root mean square error on those that were held out.
    """

    KIND = "cp"
    weights: np.ndarray
    ridge: float | None = 0.0
    nonnegative: bool = False
    completion: bool = False
    holdout_error: float | None = None

    @classmethod
    def normalised(cls, factors: Sequence[np.ndarray], in_place: bool = False) -> Self:
        """From factors that carry the weights. Columns get positive sums, except in the last mode."""
        lengths = np.sqrt([np.einsum("ir,ir->r", factor, factor) for factor in factors])
        signs = np.where([np.einsum("ir->r", factor) < 0 for factor in factors[:-1]], -1, 1)
        scales = (np.vstack([signs, signs.prod(0)]) / np.where(lengths > 0, lengths, 1)).astype(lengths.dtype)
        order = np.argsort(-lengths.prod(0), kind="stable")
        ordered = [factor if in_place else np.empty(factor.shape, factor.dtype) for factor in factors]
        for old, new, scale in zip(factors, ordered, scales):
            for rows in (slice(start, start + _ROWS) for start in range(0, len(old), _ROWS)):
                np.multiply(old[rows].take(order, 1), scale[order], out=new[rows])
        return cls(weights=lengths.prod(0)[order], factors=ordered)

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    def balanced(self) -> list[np.ndarray]:
        """The factors, each with an equal share of the weights."""
        return [factor * self.weights ** (1 / len(self.factors)) for factor in self.factors]

    def to_tensorly(self) -> Any:
        """As TensorLy's `CPTensor`."""
        import tensorly

        return tensorly.cp_tensor.CPTensor((tensorly.tensor(self.weights), [*map(tensorly.tensor, self.factors)]))

    def to_pyttb(self) -> Any:
        """As pyttb's `ktensor`."""
        import pyttb

        return pyttb.ktensor([factor.astype(float, order="F") for factor in self.factors], self.weights.astype(float))

    def update(self, slices: Any, mode: int | str = -1, *, sweeps: int = 2) -> Self:
        """Append new slices of `mode`, and adapt the other factors to them, in place. Returns this model.

        The model stands in for the earlier data, so `fit` is an estimate from then on. With labels, the other modes
        gain those that are new. A completion model keeps its other factors as they are.
        """
        number, sweeps = self.mode_number(mode), whole_number(sweeps, "sweeps")
        data, squares = checked_data(on_host(whole(slices)), "the new slices", self.factors[0].dtype)
        data, labels = streaming.aligned(data, self.shape, self.labels, number)
        if self.completion and not isinstance(data, SparseTensor):
            raise TypeError("a completion model needs sparse slices, whose stored entries are the known ones")
        earlier = (self.norm * (1 - self.fit)) ** 2
        if self.completion:
            factors, added = streaming.folded_in(
                data, self.balanced(), number, self.ridge, self.nonnegative, 1 - self.fit
            )
        else:
            factors, added = streaming.updated(data, self.balanced(), number, self.ridge or 0, self.nonnegative, sweeps)
        new, total = self.normalised(factors), self.norm**2 + squares
        self.weights, self.factors, self.labels, self.norm = new.weights, new.factors, labels, math.sqrt(total)
        self.fit, self.holdout_error = fit_of(earlier + squares + added, total), None
        return self

    def _check(self) -> None:
        super()._check()
        if self.weights.ndim != 1 or any(factor.shape[1] != self.rank for factor in self.factors):
            raise ValueError(f"the factors' columns do not match weights of shape {self.weights.shape}")

    def _terms(self, rows: list[np.ndarray], indices: list[int]) -> list:
        column = len(rows)
        return [self.weights, [column], *(term for own, index in zip(rows, indices) for term in (own, [index, column]))]

    def _squares(self) -> float:
        return float(self.weights @ hadamard(einsum("ir,is->rs", own, own) for own in self.factors) @ self.weights)

    def _residual(self, data: Data, squares: float) -> float:
        if self.completion and isinstance(data, SparseTensor):
            return float(np.square(self.predict(data.coords) - data.values, dtype=float).sum())
        if self.completion and is_sparse(data):
            modes, known = list(range(data.ndim)), data.map(np.ones_like)  # type: ignore[union-attr]
            errors = einsum(known, modes, *self._terms(self.factors, modes), modes) - data
            return float((errors * errors).sum())
        return super()._residual(data, squares)

    def _view(self, top: int) -> ModelView:
        kinds = "non-negative " * self.nonnegative + "CP" + " completion" * self.completion
        modes, share = range(len(self.factors)), self.weights / (self.weights.max() or 1)
        components = [
            Component(f"Component {r + 1}, weight {weight:.6g}", share[r], [self._column(m, r, top) for m in modes])
            for r, weight in enumerate(self.weights if top else ())
        ]
        held = {} if self.holdout_error is None else {"held-out RMS error": f"{self.holdout_error:.6g}"}
        return self._viewed(f"{kinds} model of rank {self.rank}", components, held)


def starting_factors(
    data: Data, rank: int, init: Start, rng: np.random.Generator, squares: float, nonnegative: bool
) -> list[np.ndarray]:
    """Those that are not given are scaled to make a model with about these `squares`."""
    nbytes = (2 * sum(data.shape) + max(data.shape) + 8 * rank) * rank * data.dtype.itemsize
    require_memory(nbytes, f"a model of rank {rank} for the shape {data.shape}", "use a lower rank, or shorter modes")
    if not isinstance(init, str):
        return [np.abs(factor) if nonnegative else factor for factor in init]
    factors = [rng.random((extent, rank)).astype(data.dtype, copy=False) for extent in data.shape]
    length = (math.sqrt(squares) / rank) ** (1 / data.ndim)
    for mode, factor in enumerate(factors):
        if init == "svd":  # columns beyond the mode's extent stay random
            vectors = leading_vectors(data, mode, min(rank, len(factor)), rng)
            factor[:, : vectors.shape[1]] = np.abs(vectors) if nonnegative else vectors
        factors[mode] = einsum("ir,r->ir", factor, length / np.sqrt(np.einsum("ir,ir->r", factor, factor)))
    return factors
