"""NumPy's functions that are written in einsums and operators, so that every pass and back end knows them already.

Each has the arguments of its namesake, and takes traced values before the `/`.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from einloom.graph.reduction import Axis, reduced_count
from einloom.graph.spec import number

Traced = Any  # a Tracer, which is defined above this module, and which NumPy's annotations do not admit


def tensordot(a: Traced, b: Traced, /, axes: Any = 2) -> Traced:
    if not isinstance(axes, Iterable):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise ValueError(f"cannot sum over {axes} modes of the shapes {a.shape} and {b.shape}")
        axes = range(-axes, 0), range(axes)
    left, right = (normalize_axis_tuple(own, x.ndim) for own, x in zip(axes, (a, b), strict=True))
    if [a.shape[mode] for mode in left] != [b.shape[mode] for mode in right]:
        raise ValueError(f"the modes {left} of the shape {a.shape} do not match the modes {right} of {b.shape}")
    summed = dict(zip(right, left))
    labels = [summed.get(mode, a.ndim + mode) for mode in range(b.ndim)]
    return np.einsum(a, range(a.ndim), b, labels, [n for n in (*range(a.ndim), *labels) if n not in left])


def dot(a: Traced, b: Traced, /) -> Traced:
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


def inner(a: Traced, b: Traced, /) -> Traced:
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


def outer(a: Traced, b: Traced, /) -> Traced:
    return tensordot(a.ravel(), b.ravel(), 0)


def vdot(a: Traced, b: Traced, /) -> Traced:
    a, b = (a, b) if a.shape == b.shape else (a.ravel(), b.ravel())
    return tensordot(_conjugated(a), b, a.ndim)


def vecdot(a: Traced, b: Traced, /, axis: int = -1) -> Traced:
    if a.shape[normalize_axis_index(axis, a.ndim)] != b.shape[normalize_axis_index(axis, b.ndim)]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} differ along the mode {axis}")
    return np.einsum("...i,...i->...", np.moveaxis(_conjugated(a), axis, -1), np.moveaxis(b, axis, -1))


def kron(a: Traced, b: Traced, /) -> Traced:
    ndim = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (ndim - x.ndim)] for x in (a, b))
    pairs = np.einsum(a, range(0, 2 * ndim, 2), b, range(1, 2 * ndim, 2), range(2 * ndim))
    return pairs.reshape([m * n for m, n in zip(a.shape, b.shape)])


def matrix_power(a: Traced, /, n: int) -> Traced:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"np.linalg.matrix_power needs square matrices, not the shape {a.shape}")
    if operator.index(n) < 0:
        return matrix_power(np.linalg.inv(a), -n)
    if n <= 1:
        return a if n else np.ones_like(a) * np.eye(number(a.shape[-1]), dtype=a.dtype)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def diagonal(a: Traced, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    if offset or a.shape[-2] != a.shape[-1]:
        row, column = max(-offset, 0), max(offset, 0)
        length = max(min(a.shape[-2] - row, a.shape[-1] - column), 0)
        a = a[..., row : row + length, column : column + length]
    return np.einsum("...ii->...i", a)


def trace(a: Traced, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    return diagonal(a, offset, axis1, axis2).sum(-1)


def diag(v: Traced, /, k: int = 0) -> Traced:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1 or k:
        raise ValueError(f"np.diag takes a matrix, or a vector and k=0, not the shape {v.shape} and k={k}")
    return np.where(np.eye(number(v.shape[0]), dtype=bool), v, v.dtype.type(0))


def moveaxis(a: Traced, /, source: Axis, destination: Axis) -> Traced:
    sources, targets = (normalize_axis_tuple(own, a.ndim) for own in (source, destination))  # type: ignore[arg-type]
    if len(sources) != len(targets):
        raise ValueError(f"cannot move the modes {sources} to the places {targets}: their numbers differ")
    moved, rest = dict(zip(targets, sources)), (mode for mode in range(a.ndim) if mode not in sources)
    return a.transpose([moved[place] if place in moved else next(rest) for place in range(a.ndim)])


def swapaxes(a: Traced, /, axis1: int, axis2: int) -> Traced:
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    return a.transpose([{first: second, second: first}.get(mode, mode) for mode in range(a.ndim)])


def squeeze(a: Traced, /, axis: Axis = None) -> Traced:
    short = [mode for mode, extent in enumerate(a.shape) if extent == 1]
    modes = short if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not set(modes) <= set(short):
        raise ValueError(f"cannot squeeze the modes {modes} of the shape {a.shape}: their extents must be 1")
    return a[tuple(0 if mode in modes else slice(None) for mode in range(a.ndim))]


def expand_dims(a: Traced, /, axis: int | Sequence[int]) -> Traced:
    modes = normalize_axis_tuple(axis, ndim := a.ndim + np.size(axis))
    return a[tuple(None if mode in modes else slice(None) for mode in range(ndim))]


def full_like(a: Traced, fill_value: Traced, /, dtype: DTypeLike | None = None) -> Traced:
    return np.broadcast_to(fill_value.astype(a.dtype if dtype is None else dtype), a.shape)


def count_nonzero(a: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    return a.astype(bool).sum(axis, keepdims=keepdims)


def any_(a: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    return count_nonzero(a, axis, keepdims=keepdims) > 0


def all_(a: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    return count_nonzero(a, axis, keepdims=keepdims) == reduced_count(a.node, axis)


def argmax(a: Traced, /, axis: int | None = None) -> Traced:
    return _first_place(a, np.max, axis)


def argmin(a: Traced, /, axis: int | None = None) -> Traced:
    return _first_place(a, np.min, axis)


def _first_place(a: Traced, extreme: Callable, axis: int | None) -> Traced:
    a = a.ravel() if axis is None else np.moveaxis(a, axis, -1)
    places = np.arange(number(a.shape[-1]))
    return np.where((a == extreme(a, -1, keepdims=True)) | (a != a), places, len(places)).min(-1)


def var(a: Traced, /, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    dtype, count = _inexact(a.dtype), reduced_count(a.node, axis)
    a = a.astype(np.result_type(dtype, np.float32))
    mean = a.mean(axis, keepdims=True).to_dense()
    total = a.map(lambda values: _squared(values - mean)).sum(axis, keepdims=True)
    if a.node.sparse:  # all absent entries of a fibre are equally far from its mean
        stored = a.map(lambda values: np.logical_or(values, True)).sum(axis, keepdims=True)
        total = total + (float(count) - stored.astype(float)) * _squared(mean)
    total = total if keepdims else squeeze(total, range(a.ndim) if axis is None else axis)
    return (total / float(max(count - ddof, 0))).astype(np.finfo(dtype).dtype)


def std(a: Traced, /, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def norm(x: Traced, /, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False) -> Traced:
    x = x.astype(_inexact(x.dtype))
    modes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if ord is None or (ord, len(modes)) in ((2, 1), ("fro", 2)):
        return np.sqrt(_squared(x).sum(modes, keepdims=keepdims))
    if len(modes) == 2 and ord in (1, math.inf):
        return abs(x).sum(modes[ord != 1], keepdims=True).max(modes, keepdims=keepdims)
    if len(modes) != 1 or isinstance(ord, str):
        raise ValueError(f"np.linalg.norm takes any ord for vectors, and 'fro', 1 or inf for matrices, not {ord!r}")
    if abs(ord) == math.inf:
        return (np.max if ord > 0 else np.min)(abs(x), modes, keepdims=keepdims)
    if ord == 0:
        return count_nonzero(x, modes, keepdims=keepdims).astype(np.finfo(x.dtype).dtype)
    return (abs(x) ** float(ord)).sum(modes, keepdims=keepdims) ** (1 / float(ord))


def multi_dot(*arrays: Traced) -> Traced:
    return functools.reduce(operator.matmul, arrays)


def _conjugated(a: Traced) -> Traced:
    return a.conj() if a.dtype.kind == "c" else a


def _squared(a: Traced) -> Traced:
    """Its absolute value, squared."""
    return np.square(a.real) + np.square(a.imag) if a.dtype.kind == "c" else np.square(a)


def _inexact(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind in "fc" else np.dtype(float)
