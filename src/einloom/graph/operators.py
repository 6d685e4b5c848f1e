"""The operators and methods that traced values, sparse tensors and distributed tensors share."""

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from traceback import walk_stack
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from einloom.graph.functions import FUNCTIONS, as_operand
from einloom.graph.reduction import Axis
from einloom.graph.spec import checked_dtype


class Operators(NDArrayOperatorsMixin):
    """Each method names one of `tracer.OPERATIONS`; a subclass says whether that is recorded or run."""

    __array_priority__ = 100.0
    _WAY_OUT: ClassVar[str]  # for a user who needs its data as an array
    _from_matrix = False  # it stands for one of the classes for which `is_matrix` holds

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def _noun(self) -> str:
        return f"a {type(self).__name__}"

    def _apply(self, operation: str, *arguments: Any) -> Any:
        raise NotImplementedError

    def _function(self, function: Callable, *arguments: Any, **options: Any) -> Any:
        return FUNCTIONS[function](self._apply, self, *arguments, **options)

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
    def mT(self) -> Any:
        return self.swapaxes(-2, -1)

    @property
    def real(self) -> Any:
        return self._apply("elementwise", np.real, self)

    @property
    def imag(self) -> Any:
        return self._apply("elementwise", np.imag, self)

    def conj(self) -> Any:
        return self._apply("elementwise", np.conjugate, self)

    conjugate = conj

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Any:
        return self._apply("astype", self, checked_dtype(dtype, "astype"))

    def copy(self) -> Any:
        """This tensor, since it never changes."""
        return self

    def to_dense(self) -> Any:
        """The dense tensor, with zeros for absent entries."""
        return self._apply("einsum", "...->...", None, None, False, None, self)

    def toarray(self) -> Any:
        """SciPy's name for `to_dense`."""
        return self.to_dense()

    def detach(self) -> Any:
        """The same values, through which no gradient passes."""
        return self._apply("detach", self)

    def map(self, function: Callable) -> Any:
        """Apply `function` to the stored entries only."""
        return self._apply("map", self, function)

    def multiply(self, other: Any) -> Any:
        """SciPy's name for the element-wise product."""
        return self._apply("elementwise", np.multiply, self, as_operand(other))

    def dot(self, other: Any) -> Any:
        return self._function(np.dot, other)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return self._function(np.clip, min, max)

    def sum(self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        return self._apply("reduce", self, "add", axis, keepdims, None if dtype is None else np.dtype(dtype))

    def mean(self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        return self._apply("mean", self, axis, keepdims, None if dtype is None else np.dtype(dtype))

    def var(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
        return self._function(np.var, axis, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
        return self._function(np.std, axis, ddof=ddof, keepdims=keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        """Absent entries count as 0."""
        return self._apply("reduce", self, "maximum", axis, keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        """Absent entries count as 0."""
        return self._apply("reduce", self, "minimum", axis, keepdims)

    def argmax(self, axis: int | None = None) -> Any:
        return self._function(np.argmax, axis)

    def argmin(self, axis: int | None = None) -> Any:
        return self._function(np.argmin, axis)

    def any(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        return self._function(np.any, axis, keepdims=keepdims)

    def all(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        return self._function(np.all, axis, keepdims=keepdims)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        return self._function(np.diagonal, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        return self._function(np.trace, offset, axis1, axis2)

    def transpose(self, *axes: Any) -> Any:
        return self._apply("transpose", self, permutation(axes, self.ndim))

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        return self._function(np.swapaxes, axis1, axis2)

    def squeeze(self, axis: Axis = None) -> Any:
        return self._function(np.squeeze, axis)

    def reshape(self, *extents: Any, shape: Any = None, order: str = "C") -> Any:
        wanted = _unpacked(extents if shape is None else (shape,))
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', not {order!r}: how a result lies in memory is not fixed")
        return self._apply("reshape", self, wanted) if order == "C" else self.T.reshape(wanted[::-1]).T

    def ravel(self, order: str = "C") -> Any:
        return self if self.ndim == 1 else self.reshape(-1, order=order)

    flatten = ravel

    def take(self, indices: Any, axis: int | None = None) -> Any:
        return self._apply("take", self, as_operand(indices), axis)

    def __getitem__(self, key: Any) -> Any:
        return self._apply("subscript", self, *map(as_operand, key if isinstance(key, tuple) else (key,)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(f"{self._noun} never changes: make a new one, as with np.where")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0] + 0  # a symbolic extent refuses the addition

    def __mul__(self, other: Any) -> Any:
        if (self._from_matrix or is_matrix(other)) and self.ndim and np.ndim(other):
            _warn_of_matrix("*")
        return self._apply("elementwise", np.multiply, self, as_operand(other))

    def __rmul__(self, other: Any) -> Any:
        if (self._from_matrix or is_matrix(other)) and self.ndim and np.ndim(other):
            _warn_of_matrix("*")
        return self._apply("elementwise", np.multiply, as_operand(other), self)

    def __pow__(self, other: Any) -> Any:
        if self._from_matrix:
            _warn_of_matrix("**")
        return self._apply("elementwise", np.power, self, as_operand(other))

    def __matmul__(self, other: Any) -> Any:
        return self._apply("matmul", self, as_operand(other))

    def _rebind(self, other: Any) -> Any:
        """These tensors never change, so `x += y` is `x = x + y`, as for a number."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __imatmul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _rebind
    __ilshift__ = __irshift__ = __iand__ = __ixor__ = __ior__ = _rebind

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if dtype is not None or not _is_in_scipy_operator():
            raise TypeError(f"{self._noun} cannot become a NumPy array: {self._WAY_OUT}")
        return np.empty((), object)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            raise TypeError(
                f"np.{ufunc.__name__} of {self._noun} cannot write into an array: "
                "write `a = a + x` in place of `a += x`, and leave out out="
            )
        if method == "__call__" and ufunc in FUNCTIONS:
            return FUNCTIONS[ufunc](self._apply, *inputs, **options)
        if method != "__call__" or options:
            raise TypeError(f"np.{ufunc.__name__} of {self._noun} takes operands only, and no option or method")
        if ufunc is np.matmul:
            return self._apply("matmul", *map(as_operand, inputs))
        return self._apply("elementwise", ufunc, *map(as_operand, inputs))

    def __array_function__(self, function: Callable, types: Any, arguments: Sequence, options: dict) -> Any:
        if function not in FUNCTIONS:
            name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
            raise TypeError(f"{name} does not take {self._noun}: {self._WAY_OUT}")
        if options.get("out", ...) is None:
            del options["out"]
        return FUNCTIONS[function](self._apply, *arguments, **options)


def permutation(axes: Sequence, ndim: int) -> tuple[int, ...]:
    """The order of modes that `transpose(*axes)` asks for."""
    if not axes or axes[0] is None:
        return tuple(range(ndim))[::-1]
    if len(modes := normalize_axis_tuple(_unpacked(axes), ndim)) != ndim:
        raise ValueError(f"the axes {modes} do not list all {ndim} modes; swapaxes exchanges two")
    return modes


def is_matrix(value: Any) -> bool:
    """Whether its own `*` is the product of matrices."""
    if isinstance(value, Operators):
        return value._from_matrix
    return isinstance(value, (np.matrix, getattr(sys.modules.get("scipy.sparse"), "spmatrix", ())))


def _warn_of_matrix(symbol: str) -> None:
    warnings.warn(
        f"'{symbol}' is element-wise in einloom, but not for the matrix class of this operand: write '@' for a product "
        "of matrices, or pass an array, such as scipy.sparse.csr_array(A)",
        stacklevel=3,
    )


def _is_in_scipy_operator() -> bool:
    """SciPy's operators defer to an operand only if it becomes a scalar array of objects.

    Any other code would compute on with such an array, and get nonsense without an error.
    """
    callers = (frame for frame, _ in walk_stack(sys._getframe(2)))
    own = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("scipy.sparse._"), callers)
    return any((name := frame.f_code.co_name).startswith("__") and name != "__init__" for frame in own)


def _unpacked(arguments: Sequence) -> tuple:
    return tuple(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Iterable) else arguments)
