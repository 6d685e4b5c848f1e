"""A Tucker model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from einloom.apps.model import Model
from einloom.report.models import Component, ModelView


@dataclass(eq=False, repr=False, kw_only=True)
class TuckerModel(Model):
    """The `core` times a factor in each mode. Columns are orthonormal, and the core's slices fall in size."""

    KIND = "tucker"
    core: np.ndarray

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.core.shape

    def to_tensorly(self) -> Any:
        import tensorly

        return tensorly.tucker_tensor.TuckerTensor((tensorly.tensor(self.core), [*map(tensorly.tensor, self.factors)]))

    def to_pyttb(self) -> Any:
        import pyttb

        return pyttb.ttensor(pyttb.tensor(self.core.astype(float)), [f.astype(float, order="F") for f in self.factors])

    def _check(self) -> None:
        super()._check()
        if self.core.shape != tuple(factor.shape[1] for factor in self.factors):
            raise ValueError(f"the factors' columns do not match a core of shape {self.core.shape}")

    @property
    def _width(self) -> int:
        return self.core.size // max(self.ranks) + super()._width

    def _terms(self, rows: list[np.ndarray], indices: list[int]) -> list:
        columns = list(range(len(rows), 2 * len(rows)))
        return [self.core, columns, *(term for own, *pair in zip(rows, indices, columns) for term in (own, pair))]

    def _squares(self) -> float:
        return float(np.square(self.core, dtype=float).sum())

    def _view(self, top: int) -> ModelView:
        components = []
        for mode, rank in enumerate(self.ranks if top else ()):
            shares = np.square(unfolded(self.core, mode)).sum(1) / (self._squares() or 1)
            for column in range(rank):
                own = self._column(mode, column, top)
                title = f"Component {column + 1} of {own.mode}, {shares[column]:.1%} of the core's squares"
                components.append(Component(title, shares[column], [own]))
        return self._viewed(f"Tucker model of ranks {' x '.join(map(str, self.ranks))}", components, {})


def unfolded(core: np.ndarray, mode: int) -> np.ndarray:
    return np.moveaxis(core, mode, 0).reshape(core.shape[mode], -1)
