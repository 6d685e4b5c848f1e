"""Problem sizes and numbers of ranks to build a family on, and the time of classes at all of them."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from einloom.families.classes import MappingClass
from einloom.families.formulas import Formulas, Model, candidate_grids
from einloom.mapping.grids import Grids
from einloom.mapping.prices import KINDS, Prices, prices

RANK_COUNTS = 128  # distinct ones among the samples; each brings a table of prices
FINEST, COARSEST = 64, 10  # levels of the size with the most sway, and of one with none
CORNER_SHARE = 0.12  # of the samples, in which each size is at an end of its range with a chance of one half
CHUNK_ENTRIES = 1 << 17  # of terms evaluated at once, which then stay in the cache


class Space(NamedTuple):
    """The least and the greatest of each size, and of the number of ranks."""

    sizes: Mapping[str, tuple[int, int]]
    ranks: tuple[int, int]


class Sampler:
    """A point is a row of numbers from 0 to 1: one for each size on a log scale, and the last for the ranks."""

    def __init__(self, model: Model, space: Space, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self._bounds = np.log([space.sizes[symbol] for symbol in model.symbols]).T
        self.counts = _rank_counts(*space.ranks, rng)
        shapes = [candidate_grids(count) for count in self.counts.tolist()]
        self._grids = Grids(np.concatenate(shapes), model.machine)
        self._starts = np.cumsum([0, *map(len, shapes)])
        self._prices = prices(self._grids, np.arange(KINDS))

    def uniform(self, count: int) -> np.ndarray:
        return self.rng.random((count, len(self.model.symbols) + 1))

    def graded(self, count: int, sway: np.ndarray) -> np.ndarray:
        """On more levels for the sizes with more sway, and with skewed corners."""
        points = self.uniform(count)
        steps = np.rint(COARSEST + (FINEST - COARSEST) * sway / max(sway.max(), 1e-9)) - 1
        sizes = np.floor(points[:, :-1] * (steps + 1)) / steps
        at_end = (self.rng.random(sizes.shape) < 0.5) & (self.rng.random((count, 1)) < CORNER_SHARE)
        points[:, :-1] = np.where(at_end, np.rint(sizes), sizes)
        return points

    def near(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points + self.rng.normal(0, 0.08, points.shape), 0, 1)

    def sizes(self, points: np.ndarray) -> np.ndarray:
        low, high = self._bounds
        return np.rint(np.exp(low + points[:, :-1] * (high - low))).astype(np.int64)

    def _count_numbers(self, points: np.ndarray) -> np.ndarray:
        return np.minimum((points[:, -1] * len(self.counts)).astype(int), len(self.counts) - 1)

    def ranks(self, points: np.ndarray) -> np.ndarray:
        return self.counts[self._count_numbers(points)]

    def seconds(self, classes: Sequence[MappingClass], points: np.ndarray) -> np.ndarray:
        """By class and point, each on its best grid."""
        model, numbers = self.model, self._count_numbers(points)
        formulas, result = Formulas(model, classes), np.empty((len(classes), len(points)))
        extents = np.column_stack([np.tile(model.fixed, (len(points), 1)), self.sizes(points)])
        conditions = np.array(list(map(model.conditions, extents.tolist(), self.counts[numbers].tolist())))
        present = np.unique(numbers).tolist()
        rows = np.concatenate([np.arange(*self._starts[number : number + 2]) for number in present])
        grids = Grids(self._grids.shapes[rows], model.machine)
        every = formulas.coefficients(grids, lambda kinds: Prices(*(price[rows][:, kinds] for price in self._prices)))
        for number, ends in zip(present, pairwise(np.cumsum([0, *np.diff(self._starts)[present]]))):
            own, its = np.flatnonzero(numbers == number), slice(*ends)
            coefficients, members = every[:, None, its].copy(), grids.members[its].T[:, None]
            for part in np.array_split(own, min(math.ceil(len(own) * coefficients.size / CHUNK_ENTRIES), len(own))):
                factors = model.factors(extents[part].T[..., None], members, conditions[part].T[..., None])
                result[:, part] = formulas.seconds(factors, coefficients).min(axis=2)
        return result


def _rank_counts(least: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly on a log scale. Every other one is rounded to few significant bits, as the sizes of real jobs are."""
    counts = np.rint(np.exp(np.linspace(math.log(least), math.log(most), RANK_COUNTS))).astype(np.int64)
    units = 1 << np.maximum(np.frexp(counts)[1] - rng.integers(1, 4, len(counts)), 0)
    counts[::2] = (np.rint(counts / units) * units)[::2]
    return np.sort(np.clip(counts, least, most))
