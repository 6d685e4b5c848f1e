"""Least squares on the stored entries alone, where each row of a factor has a Gram matrix of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom.api.eager import einsum
from einloom.api.program import program
from einloom.api.tensor import SparseTensor
from einloom.apps.devices import beside, concatenated
from einloom.apps.least_squares import Constants, mttkrp, others, solved, times, with_indices
from einloom.apps.ranks import whole

GRAM_BYTES = 128 << 20  # for the rows that are solved at once
LEAST_SPREAD = 1e-4  # of a column, over the mean square of its factor, so that none is ever fixed for good


class Prior(NamedTuple):
    """Rows are drawn towards `centre`, by a `ridge` for each column."""

    centre: np.ndarray
    ridge: np.ndarray

    @classmethod
    def fixed(cls, rank: int, ridge: float, data: Any) -> "Prior":
        return cls(*(beside(data, np.full(rank, value, data.dtype)) for value in (0, ridge)))

    @classmethod
    def like(cls, factor: np.ndarray, noise: float, dtype: np.dtype, variances: np.ndarray | None = None) -> "Prior":
        """For rows that spread as those of `factor` do, under noise of this variance."""
        centre = factor.mean(0)
        spread = ((factor - centre) ** 2).mean(0) + (0 if variances is None else variances.mean(0))
        least = LEAST_SPREAD * (factor**2).mean() + float(np.finfo(dtype).tiny) ** 0.5
        return cls(centre, noise / spread.clip(least))


class Solution(NamedTuple):
    rows: np.ndarray
    precision: np.ndarray  # of each of their entries, in units of the noise's
    excess: float  # the squared error less the squares of the values
    doubt: float  # what the variances of the other factors add to that


class Slices:
    """The slices of one mode, in blocks."""

    def __init__(self, data: SparseTensor, mode: int, rank: int) -> None:
        extent, step = data.shape[mode], max(GRAM_BYTES // (rank**2 * data.dtype.itemsize), 1)
        self.mode, self.constants = mode, Constants.of(rank, data, 0)
        self.spans = [slice(start, start + step) for start in range(0, extent, step)]
        blocks = [data] if extent <= step else [data[(*[slice(None)] * mode, span)] for span in self.spans]
        self.blocks = [(block, block.map(np.isfinite)) for block in blocks]

    def solved(
        self, factors: Sequence[np.ndarray], variances: Sequence[np.ndarray] | None, prior: Prior, nonnegative: bool
    ) -> Solution:
        """With the `variances` of the other factors' entries, the rows minimise the expected error."""
        mode, parts = self.mode, []
        moments = None if variances is None else [factor**2 + own for factor, own in zip(factors, variances)]
        for span, block in zip(self.spans, self.blocks):
            own = [factor[span] if m == mode else factor for m, factor in enumerate(factors)]
            parts.append([*map(whole, _solve(*block, own, moments, mode, prior, self.constants, nonnegative))])
        rows, precision, excess, doubt = zip(*parts)
        return Solution(concatenated(rows), concatenated(precision), float(sum(excess)), float(sum(doubt)))


@program
def _solve(
    tensor: Any, mask: Any, factors: list, moments: list | None, mode: int, prior: Prior, constants: Constants,
    nonnegative: bool,
) -> tuple:  # fmt: skip
    modes, r, s = list(range(tensor.ndim)), tensor.ndim, tensor.ndim + 1
    pairs = [*with_indices(factors, others(modes, mode), r), *with_indices(factors, others(modes, mode), s)]
    grams, products = einsum(mask, modes, *pairs, [mode, r, s]), mttkrp(tensor, factors, mode)
    diagonal = einsum("irr->ir", grams)
    extra = 0 * diagonal if moments is None else np.maximum(mttkrp(mask, moments, mode) - diagonal, 0)
    eye = np.eye(grams.shape[-1], dtype=grams.dtype)
    steadied = constants.steadied(grams) + (extra + prior.ridge)[:, None, :] * eye
    rows = solved(products + prior.ridge * prior.centre, steadied, factors[mode], nonnegative)
    excess = (rows * (times(rows, grams) - 2 * products)).sum()
    return rows, diagonal + extra + prior.ridge, excess, (rows * rows * extra).sum()
