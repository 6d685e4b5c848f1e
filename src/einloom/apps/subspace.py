"""The leading left singular vectors of a tensor's unfolding, which is never formed densely."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom.api.distributed import DistTensor, distribute, from_local, gather
from einloom.api.eager import einsum
from einloom.api.program import program
from einloom.api.tensor import SparseTensor
from einloom.apps.data import Data
from einloom.apps.devices import on_host
from einloom.apps.least_squares import others

SPARE_VECTORS, STEPS = 10, 8  # of subspace iteration, as randomised SVDs usually take
WHOLE_UP_TO = 128  # rows; then the whole Gram matrix costs less than those steps
BLOCK_BYTES = 1 << 20  # of a dense tensor that are multiplied at a time


def leading_vectors(data: Data, mode: int, count: int, rng: np.random.Generator) -> np.ndarray:
    extent = data.shape[mode]
    squared = _square_of(on_host(data), mode)
    whole = extent <= max(WHOLE_UP_TO, count + SPARE_VECTORS)
    basis = (
        np.eye(extent, dtype=data.dtype) if whole else rng.standard_normal((extent, count + SPARE_VECTORS), data.dtype)
    )
    for _ in range(0 if whole else STEPS):
        basis = np.ascontiguousarray(np.linalg.qr(squared(basis))[0])
    return basis @ np.linalg.eigh(basis.T @ squared(basis))[1][:, : -count - 1 : -1]


def _square_of(data: Any, mode: int) -> Callable[[np.ndarray], np.ndarray]:
    """On ranks, each takes whole fibres, and their products add up."""
    if not isinstance(data, DistTensor):
        return _sparse_square(data, mode) if isinstance(data, SparseTensor) else _dense_square(data, mode)
    local = distribute(data, mode=max(others(range(data.ndim), mode), key=data.shape.__getitem__)).local
    is_empty = not getattr(local, "nnz", local.size)
    own = np.zeros_like if is_empty else _square_of(local, mode)
    return lambda vectors: gather(from_local(own(vectors)[None]).sum(axis=0))


def _sparse_square(data: SparseTensor, mode: int) -> Callable[[np.ndarray], np.ndarray]:
    """What multiplies by the unfolding and its transpose. That has a column for each fibre with entries."""
    order = [*others(range(data.ndim), mode), mode]
    turned = SparseTensor(data.coords[order], data.values, [data.shape[own] for own in order])
    fibres = np.cumsum(np.append(False, (turned.coords[:-1, 1:] != turned.coords[:-1, :-1]).any(0)))
    return partial(
        _square, SparseTensor([fibres, turned.coords[-1]], turned.values, (fibres[-1] + 1, data.shape[mode]))
    )


@program(reorder=False)
def _square(fibres: Any, vectors: Any) -> Any:
    return einsum("fi,fr->ir", fibres, fibres @ vectors)


def _dense_square(data: np.ndarray, mode: int) -> Callable[[np.ndarray], np.ndarray]:
    extent = data.shape[mode]
    stacked = data.reshape(math.prod(data.shape[:mode]), extent, -1)
    columns = max(BLOCK_BYTES // (extent * data.itemsize), 64)
    height = max(columns // stacked.shape[2], 1)

    def squared(vectors: np.ndarray) -> np.ndarray:
        total = np.zeros_like(vectors)
        for first in range(0, len(stacked), height):
            for start in range(0, stacked.shape[2], columns):
                block = (
                    stacked[first : first + height, :, start : start + columns].transpose(1, 0, 2).reshape(extent, -1)
                )
                total += block @ (block.T @ vectors)
        return total

    return squared
