"""Bringing a CP model up to date with new slices of one mode.

At a fixed point of ALS, a factor's MTTKRP with the data is the same as with the model. So the model stands in for the
earlier slices, at a cost that follows its factors.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom.api.eager import einsum
from einloom.api.labels import Labels
from einloom.api.program import program
from einloom.api.tensor import SparseTensor
from einloom.apps.data import Data, labels_of, relabelled
from einloom.apps.least_squares import Constants, hadamard, mttkrp, others, solved
from einloom.apps.observed import Prior, Slices


def aligned(data: Data, shape: tuple[int, ...], labels: Labels | None, mode: int) -> tuple[Data, Labels | None]:
    """The new slices in the model's coordinates, and the model's labels afterwards."""
    if data.ndim != len(shape):
        raise ValueError(f"the new slices need {len(shape)} modes, as the model has, but their shape is {data.shape}")
    if not data.shape[mode]:
        raise ValueError(f"there are no new slices in the shape {data.shape}")
    if labels is None:
        if others(data.shape, mode) != others(shape, mode):
            raise ValueError(f"slices of shape {data.shape} do not fit the model's {shape} outside mode {mode}")
        return data, None
    if not isinstance(data, SparseTensor) or (own := labels_of(data)) is None:
        raise ValueError("the model has labels, so the new slices need them too: see el.read_table or SparseTensor")
    grown = {name: _extended(old, own[name][labels.find(name, own[name]) < 0]) for name, old in labels.items()}
    if (seen := own[name := labels.modes[mode]][labels.find(name, own[name]) >= 0]).size:
        raise ValueError(f"the model has the slice {seen[0].item()!r} of {name!r} already")
    fresh = Labels(grown | {name: own[name]})
    return SparseTensor(relabelled(data, fresh), data.values, tuple(map(len, fresh))), Labels(grown)


def _extended(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.concatenate([old, new]) if len(new) else old


def updated(
    data: Data, factors: list[np.ndarray], mode: int, ridge: float, nonnegative: bool, sweeps: int
) -> tuple[list[np.ndarray], float]:
    """The new factors, and their squared error on the old model and the new slices, less those slices' squares."""
    earlier, old = factors[mode], _padded(factors, data.shape, mode, None)
    grams = [einsum("ir,is->rs", factor, factor) for factor in factors]
    constants, new, state = Constants.of(earlier.shape[1], data, ridge), old, (grams, grams)
    for _ in range(sweeps):
        new, state, excess = _sweep(data, old, grams[mode], new, state, mode, constants, ridge, nonnegative)
    new[mode] = np.concatenate([earlier, new[mode]])
    return new, float(excess) + float(hadamard(grams).sum())


@program
def _sweep(
    slices: Any, old: list, earlier: Any, factors: list, state: tuple, mode: int, constants: Constants, ridge: Any,
    nonnegative: bool,
) -> tuple:  # fmt: skip
    """`earlier` is the Gram matrix of the rows that stay. `state` has each factor's, and its product with the old."""
    grams, crossed = state
    for turn in (mode, *others(range(slices.ndim), mode)):
        gram, products = hadamard(others(grams, turn)), mttkrp(slices, factors, turn)
        if turn != mode:  # the old factor has felt the ridge already, and must not shrink again
            products = products + old[turn] @ hadamard(others(crossed, turn))
        pulled = products if turn == mode else products + ridge * old[turn]
        factors[turn] = new = solved(pulled, constants.steadied(gram), factors[turn], nonnegative)
        grams[turn] = new.T @ new + earlier if turn == mode else new.T @ new
        crossed[turn] = earlier if turn == mode else old[turn].T @ new
    return factors, (grams, crossed), (gram * grams[turn]).sum() - 2 * (products * new).sum()


def folded_in(
    data: Any, factors: list[np.ndarray], mode: int, ridge: float | None, nonnegative: bool, error: float
) -> tuple[list[np.ndarray], float]:
    """As `updated`, for a completion model with this relative `error`. Only the new rows are solved for."""
    earlier, rank = factors[mode], factors[mode].shape[1]
    new = _padded(factors, data.shape, mode, [factor.mean(0) for factor in factors])
    if ridge is None:
        prior = Prior.like(earlier, error**2 * float(np.square(data.values).sum()) / max(data.nnz, 1), data.dtype)
    else:
        prior = Prior.fixed(rank, ridge, data)
    found = Slices(data, mode, rank).solved(new, None, prior, nonnegative)
    new[mode] = np.concatenate([earlier, found.rows])
    return new, found.excess


def _padded(
    factors: Sequence[np.ndarray], shape: Sequence[int], mode: int, rows: Sequence[np.ndarray] | None
) -> list[np.ndarray]:
    """With one of `rows`, or zeros, for each new label. The factor of `mode` starts from its last row."""
    new = list(factors)
    for own, (factor, extent) in enumerate(zip(factors, shape)):
        if own == mode:
            new[own] = np.tile(factor[-1], (extent, 1))
        elif extent > len(factor):
            row = rows[own] if rows else np.zeros_like(factor[0])
            new[own] = np.concatenate([factor, np.tile(row, (extent - len(factor), 1))])
    return new
