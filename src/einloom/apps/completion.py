"""CP of a tensor whose absent entries are unknown.

A row with few entries overfits them, and no fixed ridge suits all data. So by default each entry of a factor has a
variance too, and the noise and each column's mean and spread are estimated on the way, as in variational Bayes.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from einloom.api.distributed import DistTensor, distribute
from einloom.api.tensor import SparseTensor
from einloom.apps.cp_model import CPModel, starting_factors
from einloom.apps.data import Start, checked_data, relabelled, require_values
from einloom.apps.devices import beside, on_host
from einloom.apps.iteration import State
from einloom.apps.model import fit_of, from_data
from einloom.apps.observed import Prior, Slices
from einloom.apps.ranks import team_of, whole

FIRST_NOISE = 1e-3  # of the mean square of the values. From a high estimate, components die before they have formed.
NOISE_GROWTH = 2.0  # of that estimate in a sweep, at most, for the same reason
TRIM = 1.5  # times its root mean square, at which a singular vector is clipped to start from


def held_out(data: Any, holdout: Any, seed: int | None) -> tuple[Any, SparseTensor | None]:
    """The entries to fit, and those to measure the error on."""
    if holdout is None:
        return data, None
    if not isinstance(holdout, int | float | np.number):
        other = checked_data(on_host(whole(holdout)), "holdout", data.dtype)[0]
        if not isinstance(other, SparseTensor) or not other.nnz:
            raise TypeError("holdout must be a share of the entries, or a sparse tensor with some entries")
        if other.labels and data.labels:
            other = SparseTensor(relabelled(other, data.labels), other.values, data.shape)
        if other.shape != data.shape:
            raise ValueError(f"holdout has the shape {other.shape}, but the tensor has {data.shape}")
        return data, other
    if not 0 < holdout < 1 or not 0 < (count := round(float(holdout) * data.nnz)) < data.nnz:
        raise ValueError(f"holdout must be a share between 0 and 1 that splits the {data.nnz:,} entries, not {holdout}")
    chosen = np.zeros(data.nnz, bool)
    chosen[np.random.default_rng(seed).choice(data.nnz, count, replace=False)] = True
    if not isinstance(data, DistTensor):
        return beside(data, _entries(own := on_host(data), ~chosen)), _entries(own, chosen)
    data = distribute(data, mode=0)  # so that the ranks have the entries in order
    chosen = chosen[sum(team_of(data).share(data.local.nnz)[: team_of(data).rank]) :][: data.local.nnz]
    known, kept_back = (data._like(_entries(data.local, own)._data, data.layout) for own in (~chosen, chosen))
    return known, whole(kept_back)


def _entries(data: SparseTensor, chosen: np.ndarray) -> SparseTensor:
    return SparseTensor(data.coords[:, chosen], data.values[chosen], data.shape, data.labels)


class Completion:
    """Its state is the factors, the variances of their entries, and that of the noise."""

    kind = CPModel

    def __init__(
        self,
        data: Any,
        squares: float,
        rank: int,
        init: Start,
        ridge: float | None,
        nonnegative: bool,
        kept_back: SparseTensor | None,
    ) -> None:
        require_values(data, squares)
        self.data, self.squares, self.rank, self.init, self.kept_back = data, squares, rank, init, kept_back
        self.options: dict[str, Any] = {"rank": rank, "ridge": ridge, "nonnegative": nonnegative, "completion": True}
        self.slices = [Slices(data, mode, rank) for mode in range(data.ndim)]

    def start(self, init: Start, rng: np.random.Generator) -> State:
        data, mean_square = self.data, self.squares / self.data.nnz
        factors = starting_factors(data, self.rank, init, rng, mean_square * data.size, self.options["nonnegative"])
        if init == "svd":  # whose vectors lean on the slices with the most entries
            for factor in factors:
                bound = TRIM * np.sqrt(np.square(factor).mean(0))
                factor[:] = factor.clip(-bound, bound)
        return [*factors, *map(np.zeros_like, factors), np.array(FIRST_NOISE * mean_square)]

    def sweep(self, state: State) -> tuple[State, float]:
        order, dtype, ridge = self.data.ndim, self.data.dtype, self.options["ridge"]
        factors, variances, noise = state[:order], state[order:-1], float(state[-1])
        for mode, slices in enumerate(self.slices):
            if ridge is None:
                prior = Prior.like(factors[mode], noise, dtype, variances[mode])
            else:
                prior = Prior.fixed(self.rank, ridge, self.data)
            found = slices.solved(factors, variances if ridge is None else None, prior, self.options["nonnegative"])
            factors[mode] = found.rows
            if ridge is None:
                variances[mode] = noise / found.precision
        if ridge is None:
            own = float(((found.precision - prior.ridge) * variances[-1]).sum())
            expected = max(self.squares + found.excess + found.doubt + own, self.squares * float(np.finfo(dtype).eps))
            noise = min(expected / self.data.nnz, NOISE_GROWTH * noise)
        return [*factors, *variances, np.array(noise)], fit_of(self.squares + found.excess, self.squares)

    def model(self, state: State) -> CPModel:
        settings = {name: self.options[name] for name in ("ridge", "nonnegative", "completion")}
        model = replace(CPModel.normalised(state[: self.data.ndim]), **settings, **from_data(self.data, self.squares))
        if self.kept_back is not None:
            errors = model.predict(self.kept_back.coords) - self.kept_back.values
            model.holdout_error = math.sqrt(np.square(errors, dtype=float).mean())
        return model
