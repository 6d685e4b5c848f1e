"""What NumPy's functions do when one of their arguments is einloom's.

Each entry of the table takes `apply`, which records or runs one of `tracer.OPERATIONS`, and then NumPy's arguments.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from einloom.graph import composites
from einloom.graph.subscripts import split_interleaved


@dataclass(frozen=True)
class Static:
    """An argument that a program is traced for, instead of looking into it or taking it as an operand."""

    text: str
    value: Any = field(compare=False)

    @classmethod
    def of(cls, value: Any) -> "Static":
        return cls(repr(value), value)


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


def as_operand(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list | tuple) else value


def einsum_arguments(arguments: tuple) -> tuple:
    """The subscripts and then the operands, from either of NumPy's forms."""
    if arguments and isinstance(arguments[0], str):
        return arguments[0], *map(as_operand, arguments[1:])
    subscripts, operands = split_interleaved(arguments)
    return Static.of(subscripts), *map(as_operand, operands)


def _einsum(apply: Callable, *arguments: Any, dtype: Any = None, optimize: Any = None) -> Any:
    subscripts, *operands = einsum_arguments(arguments)
    return apply("einsum", subscripts, dtype, None, None, None, *operands)


def _where(apply: Callable, condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise TypeError("np.where needs a condition and two choices here: the positions alone have no fixed shape")
    return apply("elementwise", np.where, *map(as_operand, (condition, *choices)))


def _clip(_: Callable, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for function, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else function(a, bound)
    return a


def _qr(apply: Callable, a: Any, mode: str = "reduced") -> Any:
    if mode != "reduced":
        raise ValueError(f"np.linalg.qr is supported with mode='reduced' only, not {mode!r}")
    return QRResult(*apply("qr", a))


def _method(name: str) -> Callable:
    return lambda _, tensor, *arguments, **options: getattr(tensor, name)(*arguments, **options)


def _composite(function: Callable, tensors: int | None = None) -> Callable:
    """As one operation, so that outside a program too its steps are fused."""
    count = function.__code__.co_posonlyargcount if tensors is None else tensors

    def applied(apply: Callable, *arguments: Any, **options: Any) -> Any:
        rest = Static.of((arguments[count:], options))
        return apply("composite", function, rest, *map(as_operand, arguments[:count]))

    return applied


_full_like = _composite(composites.full_like)
_METHODS = "sum mean max min astype reshape ravel copy"
_COMPOSITES = (
    "tensordot dot inner outer vdot vecdot kron diagonal trace diag moveaxis swapaxes squeeze expand_dims "
    "count_nonzero var std argmax argmin"
)

FUNCTIONS: dict[Callable, Callable] = {
    **{getattr(np, name): _method(name) for name in _METHODS.split()},
    **{getattr(np, name): _composite(getattr(composites, name)) for name in _COMPOSITES.split()},
    np.amax: _method("max"),
    np.amin: _method("min"),
    np.any: _composite(composites.any_),
    np.all: _composite(composites.all_),
    np.shape: lambda _, a: a.shape,
    np.ndim: lambda _, a: a.ndim,
    np.size: lambda _, a, axis=None: a.size if axis is None else a.shape[axis],
    np.result_type: lambda _, *given: np.result_type(*(x.dtype if hasattr(x, "to_dense") else x for x in given)),
    np.iscomplexobj: lambda _, x: x.dtype.kind == "c",
    np.real: lambda _, a: a.real,
    np.imag: lambda _, a: a.imag,
    np.transpose: lambda _, a, axes=None: a.transpose(axes),
    np.matrix_transpose: lambda _, x: x.mT,
    np.take: lambda apply, a, indices, axis=None: apply("take", a, as_operand(indices), axis),
    np.broadcast_to: lambda apply, array, shape: apply("broadcast", array, shape),
    np.full_like: lambda apply, a, fill_value, dtype=None: _full_like(apply, a, fill_value, dtype),
    np.zeros_like: lambda apply, a, dtype=None: _full_like(apply, a, 0, dtype),
    np.ones_like: lambda apply, a, dtype=None: _full_like(apply, a, 1, dtype),
    np.where: _where,
    np.clip: _clip,
    np.einsum: _einsum,
    np.linalg.multi_dot: lambda apply, arrays: _composite(composites.multi_dot, len(arrays))(apply, *arrays),
    np.linalg.matrix_power: _composite(composites.matrix_power),
    np.linalg.norm: _composite(composites.norm),
    np.linalg.solve: lambda apply, a, b: apply("solve", as_operand(a), as_operand(b)),
    np.linalg.inv: lambda apply, a: apply("inv", a),
    np.linalg.eigh: lambda apply, a, UPLO="L": EighResult(*apply("eigh", a, UPLO)),
    np.linalg.qr: _qr,
}
