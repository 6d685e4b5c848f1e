"""What all models have in common."""

import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from einloom.api.eager import einsum
from einloom.api.labels import Labels
from einloom.api.tensor import SparseTensor
from einloom.apps.data import Data, checked_data, labels_of, located, relabelled
from einloom.apps.devices import on_host
from einloom.apps.options import whole_number
from einloom.apps.padding import power_of_two
from einloom.apps.ranks import whole
from einloom.io import models
from einloom.machine.atomic import write_text
from einloom.report.models import Column, Component, ModelView, model_page, model_text
from einloom.report.page import embedded

PREDICTED_AT_ONCE = 1 << 18  # numbers in the rows that are gathered for that, which then stay in the cache
LEAST_PREDICTED = 16


@dataclass(eq=False, repr=False, kw_only=True)
class Model(ABC):
    """`fit` is 1 - ‖X - model‖ / ‖X‖, and `history` has it after each iteration.

    `stopped` is why the iterations ended: "converged", "max_iter", "callback" or "interrupted"; or "running".
    """

    KIND: ClassVar[str]
    factors: list[np.ndarray]
    fit: float = math.nan
    history: list[float] = field(default_factory=list)
    stopped: str = "running"
    labels: Labels | None = None
    norm: float = math.nan  # of the tensor that was fitted

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the tensor that it models."""
        return tuple(map(len, self.factors))

    @property
    def iterations(self) -> int:
        """Of the best start."""
        return len(self.history)

    @abstractmethod
    def _terms(self, rows: list[np.ndarray], indices: list[int]) -> list:
        """The model as an einsum's interleaved operands, on `rows` of the factors. Other indices start at the order."""

    @abstractmethod
    def _squares(self) -> float:
        """The sum over the whole model."""

    @abstractmethod
    def _view(self, top: int) -> ModelView: ...

    def _check(self) -> None:
        if len(self.factors) < 2 or any(factor.ndim != 2 or factor.dtype.kind != "f" for factor in self.factors):
            raise ValueError("a model needs two factors or more, which are matrices of real numbers")
        if self.labels is not None:
            self.labels.fitting(self.shape)

    def mode_number(self, mode: int | str) -> int:
        if not isinstance(mode, str):
            return normalize_axis_index(mode, len(self.factors))
        if self.labels is None:
            raise ValueError(f"this model's modes have no names, so give a number in place of {mode!r}")
        return self.labels.number(mode)

    def to_dense(self) -> np.ndarray:
        """The model's value at every place."""
        modes = list(range(len(self.factors)))
        return einsum(*self._terms(self.factors, modes), modes)

    def predict(self, coords: Any = None, /, **labels: Any) -> np.ndarray:
        """The model's values at `coords` of shape (ndim, n), at a sparse tensor's entries, or at labels by mode.

        >>> model.predict(user=["ann", "bo"], item="tea", month=3)  # doctest: +SKIP
        """
        columns = np.broadcast_arrays(*self._coordinates(coords, labels))
        flat, values = [column.reshape(-1) for column in columns], np.empty(columns[0].size, self.factors[0].dtype)
        step = power_of_two(PREDICTED_AT_ONCE // self._width // 2, LEAST_PREDICTED)
        for start in range(0, len(values), step):
            own, parts = values[start : start + step], [column[start : start + step] for column in flat]
            if spare := power_of_two(len(own), LEAST_PREDICTED) - len(own):
                parts = [np.concatenate([part, np.zeros(spare, int)]) for part in parts]
            rows = [factor.take(part, 0) for factor, part in zip(self.factors, parts)]
            own[:] = einsum(*self._terms(rows, [0] * len(rows)), [0])[: len(own)]
        return values.reshape(columns[0].shape)

    @property
    def _width(self) -> int:
        """Numbers that are held for each value that is predicted."""
        return sum(factor.shape[1] for factor in self.factors)

    def _coordinates(self, coords: Any, labels: dict[str, Any]) -> list[np.ndarray]:
        if coords is None:
            if self.labels is None or sorted(labels) != sorted(self.labels.modes):
                names = "" if self.labels is None else f", or labels for each of {', '.join(self.labels.modes)}"
                raise TypeError(f"predict needs coordinates of shape (ndim, n){names}")
            return [located(self.labels, mode, labels[mode]) for mode in self.labels.modes]
        if labels:
            raise TypeError("predict takes coordinates or labels, not both")
        if isinstance(coords := on_host(coords), SparseTensor):
            coords = relabelled(coords, self.labels) if coords.labels and self.labels else coords.coords
        if len(columns := [np.asarray(column) for column in coords]) != len(self.factors):
            raise ValueError(f"coordinates must have the shape ({len(self.factors)}, n), but have {len(columns)} rows")
        return [in_range(column, mode, extent) for mode, (column, extent) in enumerate(zip(columns, self.shape))]

    def score(self, tensor: Any) -> float:
        """The fit to a tensor of this shape, or with these labels."""
        data, squares = checked_data(on_host(tensor), dtype=self.factors[0].dtype)
        if (labels := labels_of(data)) and self.labels and labels != self.labels:
            data = SparseTensor(relabelled(own := whole(data), self.labels), own.values, self.shape)
        if data.shape != self.shape:
            raise ValueError(f"the tensor has the shape {data.shape}, but the model has {self.shape}")
        return fit_of(self._residual(data, squares), squares) if squares else math.nan

    def _residual(self, data: Data, squares: float) -> float:
        modes = list(range(data.ndim))
        return squares - 2 * float(einsum(data, modes, *self._terms(self.factors, modes), [])) + self._squares()

    def top(self, mode: int | str, component: int, count: int = 5) -> list[tuple[Any, float]]:
        """The labels, or coordinates, that weigh most in a column of a factor, and their entries there."""
        column = self.factors[number := self.mode_number(mode)][:, component]
        count = min(whole_number(count, "count", 0), len(column))
        rows = np.argpartition(-np.abs(column), count - 1)[:count]
        rows = rows[np.lexsort((rows, -np.abs(column[rows])))]
        return list(zip((rows if self.labels is None else self.labels[number][rows]).tolist(), column[rows].tolist()))

    def _column(self, mode: int, component: int, top: int) -> Column:
        name, labels = (self.labels.modes[mode], self.labels[mode]) if self.labels else (f"mode {mode}", None)
        return Column(name, labels, self.factors[mode][:, component], self.top(mode, component, top))

    def _viewed(self, kind: str, components: list[Component], figures: dict[str, str]) -> ModelView:
        names = [f" {name}" for name in self.labels.modes] if self.labels else [""] * len(self.factors)
        title = f"{kind[0].upper()}{kind[1:]}: {' x '.join(f'{n:,}{name}' for n, name in zip(self.shape, names))}"
        own = {"fit": f"{self.fit:.6f}", **figures, "iterations": f"{self.iterations} ({self.stopped})"}
        return ModelView(title, own, self.history, components)

    def summary(self, top: int = 3) -> str:
        """The fit, and the `top` labels of each component."""
        return model_text(self._view(top))

    def to_html(self, top: int = 6) -> str:
        """A self-contained page, with pictures of the convergence and the factors."""
        return model_page(self._view(top))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the page of `to_html` to a file."""
        write_text(Path(path), self.to_html())

    def _repr_html_(self) -> str:
        return embedded(self.to_html())

    def __repr__(self) -> str:
        return f"<{self._view(0).title}, fit {self.fit:.6f}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a .npz file, which appears whole or not at all."""
        models.write(Path(path), self.KIND, self._contents())

    def _contents(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)} | {"history": np.array(self.history, float)}

    @classmethod
    def _from_contents(cls, contents: dict[str, Any]) -> Self:
        model = cls(**{own.name: contents[own.name] for own in fields(cls) if own.name in contents})
        model.history = np.asarray(model.history, float).tolist()
        model._check()
        return model


def in_range(column: np.ndarray, mode: int, extent: int) -> np.ndarray:
    """Checked coordinates of one mode."""
    if column.size and column.dtype.kind not in "iu":
        raise TypeError(f"coordinates must be integers, not {column.dtype}; pass labels by their mode's name")
    if column.size and not 0 <= column.min() <= column.max() < extent:
        outside = column[(column < 0) | (column >= extent)][0]
        raise ValueError(f"the coordinate {outside} is out of range for mode {mode}, of extent {extent}")
    return column.astype(np.int64, copy=False)


def fit_of(residual: float, squares: float) -> float:
    """From sums of squares. Rounding may have taken that of the residual below 0."""
    return 1 - math.sqrt(max(residual, 0) / squares)


def from_data(data: Data, squares: float) -> dict[str, Any]:
    """The fields of a model that its tensor gives."""
    return {"labels": labels_of(data), "norm": math.sqrt(squares)}
