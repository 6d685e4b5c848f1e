"""The parts of alternating least squares, for use inside programs.

A factor minimises a·G·a - 2 a·m for each row a, where m is its row of an MTTKRP. G is one Gram matrix for all rows, or
one for each row where only some entries are observed.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from einloom.api.eager import einsum
from einloom.apps.devices import beside

ADMM_STEPS = 6  # for a non-negative factor, in each sweep


class Constants(NamedTuple):
    """Matrices of the rank's size that a sweep reads."""

    bump: np.ndarray  # times a Gram matrix, which raises its diagonal by a little so that it has an inverse
    shift: np.ndarray  # added to that: the ridge, and enough for a column of zeros

    @classmethod
    def of(cls, rank: int, data: Any, ridge: float) -> "Constants":
        """A singular matrix loses eps / bump to rounding, and any other is biased by the bump, which is eps^(2/3)."""
        info, eye = np.finfo(data.dtype), beside(data, np.eye(rank, dtype=data.dtype))
        return cls(1 + float(info.eps) ** (2 / 3) * eye, (ridge + float(info.tiny) ** 0.9) * eye)

    def steadied(self, gram: Any) -> Any:
        return gram * self.bump + self.shift


def hadamard(matrices: Iterable[Any]) -> Any:
    return reduce(operator.mul, matrices)


def others(items: Sequence[Any], mode: int) -> list[Any]:
    return [*items[:mode], *items[mode + 1 :]]


def with_indices(factors: Sequence[Any], modes: Iterable[int], column: int) -> list[Any]:
    """Some of the factors as an einsum's interleaved operands. A mode's index is its number."""
    return [term for mode in modes for term in (factors[mode], [mode, column])]


def mttkrp(tensor: Any, factors: Sequence[Any], mode: int) -> Any:
    modes, column = list(range(len(factors))), len(factors)
    return einsum(tensor, modes, *with_indices(factors, others(modes, mode), column), [mode, column])


def times(rows: Any, matrices: Any) -> Any:
    return rows @ matrices if matrices.ndim == 2 else einsum("ir,irs->is", rows, matrices)


def solved(products: Any, gram: Any, previous: Any, nonnegative: bool) -> Any:
    """The new factor. `gram` has its ridge already."""
    return non_negative(products, gram, previous) if nonnegative else times(products, np.linalg.inv(gram))


def non_negative(products: Any, gram: Any, factor: Any) -> Any:
    """Some steps of ADMM, from the dual that would make `factor` optimal. Each column's penalty follows its scale."""
    penalty = einsum("...rr->...r", gram)
    inverse = np.linalg.inv(gram * (1 + np.eye(gram.shape[-1], dtype=gram.dtype)))
    slope = np.minimum(products - times(factor, gram), 0) / penalty
    both = np.where(factor > 0, factor, slope)  # the factor where it is positive, and else the scaled dual
    for _ in range(ADMM_STEPS):
        both = times(products + penalty * np.abs(both), inverse) + np.minimum(both, 0)
    return np.maximum(both, 0)
