"""The operators, methods and NumPy functions that traced values, sparse tensors and distributed tensors share."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

Axis = int | Sequence[int] | None


class Operators(NDArrayOperatorsMixin):
    """Each method names one of `tracer.OPERATIONS`; a subclass says whether that is recorded or run."""

    __array_priority__ = 100.0

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _apply(self, operation: str, *arguments: Any) -> Any:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def real(self) -> Any:
        return self._apply("elementwise", np.real, self)

    @property
    def imag(self) -> Any:
        return self._apply("elementwise", np.imag, self)

    def conj(self) -> Any:
        return self._apply("elementwise", np.conjugate, self)

    def astype(self, dtype: DTypeLike) -> Any:
        return self._apply("astype", self, np.dtype(dtype))

    def detach(self) -> Any:
        """The same values, through which no gradient passes."""
        return self._apply("detach", self)

    def map(self, function: Callable) -> Any:
        """Apply `function` to the stored entries only."""
        return self._apply("map", self, function)

    def sum(self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        return self._apply("reduce", self, "add", axis, keepdims, None if dtype is None else np.dtype(dtype))

    def mean(self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        return self._apply("mean", self, axis, keepdims, None if dtype is None else np.dtype(dtype))

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        """Absent entries count as 0."""
        return self._apply("reduce", self, "maximum", axis, keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        """Absent entries count as 0."""
        return self._apply("reduce", self, "minimum", axis, keepdims)

    def transpose(self, *axes: Any) -> Any:
        return self._apply("transpose", self, permutation(axes, self.ndim))

    def reshape(self, *shape: Any) -> Any:
        return self._apply("reshape", self, _unpacked(shape))

    def take(self, indices: Any, axis: int | None = None) -> Any:
        return self._apply("take", self, as_operand(indices), axis)

    def __getitem__(self, key: Any) -> Any:
        return self._apply("subscript", self, *map(as_operand, key if isinstance(key, tuple) else (key,)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0] + 0  # a symbolic extent refuses the addition

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if dtype is not None:
            raise TypeError(f"a {type(self).__name__} is not a NumPy array; use to_dense() or el.gather for its data")
        boxed = np.empty((), object)  # as for SciPy's arrays, whose operators take this as the sign to defer to ours
        boxed[()] = self
        return boxed

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `x += y` passes out=x. These tensors never change, so the name is bound to a new one, as for a number.
        in_place = len(options) == 1 and options.get("out", (None,))[0] is self is inputs[0]
        if method != "__call__" or (options and not in_place):
            raise TypeError(
                f"np.{ufunc.__name__} on a {type(self).__name__} takes operands only, and no out= or method"
            )
        if ufunc is np.matmul:
            return self._apply("matmul", *map(as_operand, inputs))
        return self._apply("elementwise", ufunc, *map(as_operand, inputs))

    def __matmul__(self, other: Any) -> Any:
        return self._apply("matmul", self, as_operand(other))

    def __array_function__(self, function: Callable, types: Any, arguments: Sequence, options: dict) -> Any:
        if function not in _FUNCTIONS:
            raise TypeError(f"np.{function.__name__} does not take a {type(self).__name__}")
        return _FUNCTIONS[function](self._apply, *arguments, **options)


def as_operand(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list | tuple) else value


def permutation(axes: Sequence, ndim: int) -> tuple[int, ...]:
    """The order of modes that `transpose(*axes)` asks for."""
    if not axes or axes[0] is None:
        return tuple(range(ndim))[::-1]
    if len(modes := normalize_axis_tuple(_unpacked(axes), ndim)) != ndim:
        raise ValueError(f"the axes {modes} do not list all {ndim} modes")
    return modes


def _unpacked(arguments: Sequence) -> tuple:
    return tuple(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Iterable) else arguments)


def _einsum(apply: Callable, subscripts: str, *operands: Any, dtype: Any = None, optimize: Any = None) -> Any:
    return apply("einsum", subscripts, dtype, None, None, None, *map(as_operand, operands))


def _dot(apply: Callable, a: Any, b: Any) -> Any:
    if not (np.ndim(a) >= 1 and 1 <= np.ndim(b) <= 2):
        raise TypeError("np.dot is supported where it equals '@'; use einsum")
    return apply("matmul", as_operand(a), as_operand(b))


def _qr(apply: Callable, a: Any, mode: str = "reduced") -> Any:
    if mode != "reduced":
        raise ValueError(f"np.linalg.qr is supported with mode='reduced' only, not {mode!r}")
    return apply("qr", a)


def _method(name: str) -> Callable:
    return lambda _, tensor, *arguments, **options: getattr(tensor, name)(*arguments, **options)


_FUNCTIONS: dict[Callable, Callable] = {
    **{getattr(np, name): _method(name) for name in ("sum", "mean", "max", "min", "astype")},
    np.amax: _method("max"),
    np.amin: _method("min"),
    np.shape: lambda _, a: a.shape,
    np.ndim: lambda _, a: a.ndim,
    np.real: lambda _, a: a.real,
    np.imag: lambda _, a: a.imag,
    np.transpose: lambda _, a, axes=None: a.transpose(axes),
    np.reshape: lambda _, a, shape: a.reshape(shape),
    np.take: lambda apply, a, indices, axis=None: apply("take", a, as_operand(indices), axis),
    np.where: lambda apply, condition, x, y: apply("elementwise", np.where, *map(as_operand, (condition, x, y))),
    np.einsum: _einsum,
    np.dot: _dot,
    np.linalg.solve: lambda apply, a, b: apply("solve", as_operand(a), as_operand(b)),
    np.linalg.inv: lambda apply, a: apply("inv", a),
    np.linalg.eigh: lambda apply, a, UPLO="L": apply("eigh", a, UPLO),
    np.linalg.qr: _qr,
}
