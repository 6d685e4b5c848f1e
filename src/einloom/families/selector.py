"""Picking a class and a grid for given sizes, by evaluating formulas."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from einloom.families.file import Contents
from einloom.families.formulas import Formulas, Model, candidate_grids
from einloom.mapping.grids import Grids
from einloom.mapping.prices import prices

CACHED_RANK_COUNTS = 64  # each keeps up to 1 MB of coefficients


class Selector:
    def __init__(self, contents: Contents) -> None:
        self._model = Model(contents.source.operands, contents.source.graph, contents.machine)
        for order in contents.built.orders:
            self._model.add_order(order)
        self.symbols = self._model.symbols
        self._formulas = Formulas(self._model, contents.built.classes)
        self._prepared = lru_cache(CACHED_RANK_COUNTS)(self._prepare)

    def _prepare(self, ranks: int) -> tuple[Grids, np.ndarray, np.ndarray]:
        grids = Grids(candidate_grids(ranks), self._model.machine)
        return grids, grids.members.T.copy(), self._formulas.coefficients(grids, partial(prices, grids))

    def seconds(self, ranks: int, sizes: Sequence[int]) -> tuple[np.ndarray, Grids]:
        """By class and grid. `sizes` is in the order of `symbols`."""
        model, (grids, members, coefficients) = self._model, self._prepared(ranks)
        extents = [*model.fixed, *sizes]
        conditions = np.array(model.conditions(extents, ranks), float)
        factors = model.factors(np.array(extents, float)[:, None], members, conditions[:, None])
        return self._formulas.seconds(factors, coefficients), grids
