"""Checking what a decomposition is given."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom.api.blocks import BlockTensor
from einloom.api.devices import device_of
from einloom.api.distributed import DistTensor
from einloom.api.labels import Labels
from einloom.api.operands import is_sparse, read_operand
from einloom.api.program import program
from einloom.api.tensor import SparseTensor, sparse
from einloom.apps.devices import DeviceArray, on_host
from einloom.apps.ranks import team_of, whole
from einloom.mapping.placement import Replicated

Data = SparseTensor | np.ndarray | DistTensor
Start = str | list[np.ndarray]  # the name of a way to start, or the factors
_BLOCK = 1 << 16  # values that are squared at a time, in double precision


def checked_data(tensor: Any, name: str = "the tensor", dtype: np.dtype | None = None) -> tuple[Data, float]:
    """The tensor with finite values in single or double precision, and the sum of their squares."""
    data: Any = tensor
    if not isinstance(tensor, DistTensor):
        dense = DeviceArray if device_of(tensor) != "cpu" else lambda array: read_operand(array, name)[1]
        data = sparse(tensor) if is_sparse(tensor) else dense(tensor)
    elif isinstance(tensor.local, BlockTensor):
        raise TypeError(f"{name} is distributed in blocks; distribute el.sparse of it instead")
    if data.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {data.dtype}")
    if data.ndim < 2:
        raise ValueError(f"{name} needs two modes or more, but has the shape {data.shape}")
    dtype = dtype or np.dtype(np.float32 if data.dtype.kind == "f" and data.dtype.itemsize <= 4 else np.float64)
    if isinstance(data, np.ndarray):
        data = np.ascontiguousarray(data, dtype)
    elif data.dtype != dtype:
        is_dense = isinstance(data, DeviceArray)
        data = DeviceArray(data.astype(dtype)) if is_dense else data.map(lambda values: values.astype(dtype))
    sums, nonzero = zip(*team_of(data).each(lambda: _squares(data, name)))
    copies = data.layout.parts(Replicated()) if isinstance(data, DistTensor) else 1
    squares, info = sum(sums) / copies, np.finfo(dtype)
    if not float(info.tiny) ** 0.7 < squares < float(info.max) ** 0.7 and any(nonzero):
        raise ValueError(f"the values of {name} are too {'large' if squares > 1 else 'small'} for {dtype}; scale them")
    return data, squares


def _squares(data: Any, name: str) -> tuple[float, bool]:
    """Of this rank's values, which must be finite; and whether any is not 0."""
    if device_of(data) != "cpu":
        own = data.local if isinstance(data, DistTensor) else data
        if 0 < (squares := float(_summed_squares(own))) < math.inf:
            return squares, True
    own, corner = (
        (data.local, [part.start for part in data.local_slices]) if isinstance(data, DistTensor) else (data, 0)
    )
    own = on_host(own)
    values = own.reshape(-1) if isinstance(own, np.ndarray) else own.values
    blocks = (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))
    with np.errstate(over="ignore"):
        squares = float(np.sum([np.square(block, dtype=float).sum() for block in blocks]))
    if not math.isfinite(squares) and (wrong := np.flatnonzero(~np.isfinite(values))).size:
        at = own.coords[:, wrong[0]] if isinstance(own, SparseTensor) else np.unravel_index(wrong[0], own.shape)
        raise ValueError(
            f"{name} has {values[wrong[0]]} at {position(np.add(at, corner), labels_of(data))}"
            + f", and {len(wrong) - 1:,} more values that are not finite" * (len(wrong) > 1)
            + "; replace them, or leave them out of a sparse tensor and use completion=True"
        )
    return squares, bool(squares or values.any())


@program
def _summed_squares(data: Any) -> Any:
    return np.square(data.astype(float)).sum()


def require_values(data: Data, squares: float) -> None:
    if not squares:
        raise ValueError(f"the tensor of shape {data.shape} has no value other than 0, so there is nothing to fit")


def labels_of(data: Data) -> Labels | None:
    return None if isinstance(data, np.ndarray) else data.labels


def position(coordinates: Any, labels: Labels | None) -> str:
    text = str(tuple(map(int, coordinates)))
    if labels is None:
        return text
    named = (f"{name} is {own[at].item()!r}" for (name, own), at in zip(labels.items(), coordinates))
    return f"{text}, where {', '.join(named)}"


def checked_start(init: Any, shape: Sequence[int], ranks: Sequence[int], dtype: np.dtype) -> Start:
    """Factors that were given are copied."""
    if isinstance(init, str):
        if init not in ("random", "svd"):
            raise ValueError(f'init must be "random", "svd" or a list of factors, not {init!r}')
        return init
    given = list(getattr(init, "factors", init))
    if len(given) != len(shape):
        raise ValueError(f"init needs a factor for each of {len(shape)} modes, not {len(given)}")
    factors = [
        checked_data(on_host(whole(factor)), f"factor {mode} of init", dtype)[0] for mode, factor in enumerate(given)
    ]
    for mode, (factor, wanted) in enumerate(zip(factors, zip(shape, ranks))):
        if factor.shape != wanted:
            raise ValueError(f"factor {mode} of init must have the shape {wanted}, not {factor.shape}")
    return [factor.to_dense() if isinstance(factor, SparseTensor) else np.array(factor) for factor in factors]


def relabelled(tensor: SparseTensor, labels: Labels) -> np.ndarray:
    """The coordinates of a labelled tensor's entries under other labels, with the modes in their order."""
    assert tensor.labels is not None
    if sorted(tensor.labels.modes) != sorted(labels.modes):
        raise ValueError(f"the tensor has the modes {tensor.labels.modes}, but the model has {labels.modes}")
    own = tensor.labels
    return np.array([located(labels, name, own[name])[tensor.coords[own.number(name)]] for name in labels.modes])


def located(labels: Labels, mode: str, wanted: Any) -> np.ndarray:
    if (unknown := (found := labels.find(mode, wanted)) < 0).any():
        raise ValueError(f"the model has no label {np.asarray(wanted)[unknown].tolist()[0]!r} in {mode!r}")
    return found
