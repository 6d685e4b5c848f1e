"""Single operations outside a program: each is a program of one line."""

import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from einloom.api.call import Call
from einloom.api.compiling import is_compiling, uncompiled
from einloom.api.operands import is_sparse
from einloom.api.plans import ProgramPlan
from einloom.api.program import Program
from einloom.api.shortcuts import Shortcuts
from einloom.api.signature import Held
from einloom.graph.functions import Static, as_operand, einsum_arguments
from einloom.graph.spec import checked_dtype
from einloom.graph.tracer import CAPTURE, operate

_operations = Program(operate)
_plain_einsums = Shortcuts()


def _prepare_einsum(arguments: tuple) -> tuple[Call, list]:
    return _operations.prepared(_as_operation(arguments, None, None, None, None))


class Eager(Held):
    """A tensor with data, whose operations run at once."""

    def _apply(self, operation: str, *arguments: Any) -> Any:
        # Whether `X + c` or `X > c` is sparse depends on the number, so it is part of the expression. For `X * c` it
        # does not, and one plan serves every c.
        if (
            operation == "elementwise"
            and arguments[0] not in (np.multiply, np.divide)
            and any(map(is_sparse, arguments))
        ):
            arguments = tuple(Static.of(a) if isinstance(a, float | complex | np.inexact) else a for a in arguments)
        return _operations(operation, *arguments)

    def item(self) -> Any:
        """The value of a tensor with one entry, as `float(x)` and `bool(x)` take it."""
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single number; use any(), all() or sum()")
        return self._only_entry()

    def _only_entry(self) -> Any:
        return self.to_dense().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())


def einsum(
    *arguments: Any,
    out: Any = None,
    dtype: DTypeLike | None = None,
    sparse: bool | None = None,
    semiring: str | None = None,
    optimize: Any = None,
) -> Any:
    """`np.einsum` for any mix of sparse and dense operands, in the cheapest order.

    It takes implicit output, `...`, repeated indices, broadcasting of extent 1 and the interleaved form. Any letter of
    any alphabet is an index, and in the interleaved form any word.

    - `out` is a NumPy array for a dense result. It is written last, so it may overlap an operand, and it is untouched
      after an error.
    - `dtype` is the type to compute in, to which the operands must cast within their kind.
    - `sparse` forces the kind of the result. If none of its indices comes from a sparse operand, `True` stores its
      non-zeros. A scalar stays a scalar.
    - `semiring` is "max-plus", "min-plus" or "max-times".
    - `optimize` is taken so that calls of NumPy and opt_einsum carry over, and has no effect.

    >>> einsum("ij,j->i", np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """
    if "torch._dynamo" in sys.modules and is_compiling():
        return uncompiled(einsum, *arguments, out=out, dtype=dtype, sparse=sparse, semiring=semiring)
    if out is None:
        if dtype is None and sparse is None and semiring is None and CAPTURE.get() is None:
            return _plain_einsums.run(arguments, _prepare_einsum)
        return _operations(*_as_operation(arguments, dtype, None, sparse, semiring))
    if not isinstance(out, np.ndarray) or sparse or CAPTURE.get() is not None:
        raise TypeError("out= must be a NumPy array, for a dense result outside a program")
    if not out.flags.writeable:
        raise ValueError("out= is read-only")
    result = _operations(*_as_operation(arguments, dtype, checked_dtype(out.dtype, "out="), False, semiring))
    if isinstance(result, Held):
        raise TypeError("out= cannot take a distributed result; use el.gather")
    result = np.asarray(result)
    if result.shape != out.shape:
        raise ValueError(f"out= has shape {out.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, out.dtype):
        raise TypeError(f"out= has type {out.dtype}, which cannot hold a result of type {result.dtype}")
    out[...] = result
    return out


def einsum_plan(
    *arguments: Any,
    dtype: DTypeLike | None = None,
    sparse: bool | None = None,
    semiring: str | None = None,
    optimize: Any = None,
    **options: Any,
) -> ProgramPlan:
    """The plan of `einsum(*arguments)`; `options` are those of `Program.plan`. Call it with the operands alone."""
    name, subscripts, *fixed = _as_operation(arguments, dtype, None, sparse, semiring)
    plan = Program(lambda *operands: operate(name, subscripts, *fixed[:4], *operands)).plan(*fixed[4:], **options)
    plan.name = subscripts if isinstance(subscripts, str) else name
    return plan


def _as_operation(
    arguments: tuple, dtype: DTypeLike | None, at_least: np.dtype | None, sparse: bool | None, semiring: str | None
) -> tuple:
    subscripts, *operands = einsum_arguments(arguments)
    if dtype is not None:
        dtype = checked_dtype(dtype, "dtype=")
    if sparse not in (None, True, False):
        raise TypeError(f"sparse= must be True, False or None, not {sparse!r}")
    return "einsum", subscripts, dtype, at_least, sparse, semiring, *operands


def topk(tensor: Any, k: int, axis: int = -1) -> tuple[Any, Any]:
    """The `k` largest values along `axis`, largest first, and their positions. Ties go to the earlier position.

    Absent entries compete as zeros, and NaN comes last.

    >>> topk(np.array([3.0, 9.0, 5.0]), 2)
    (array([9., 5.]), array([1, 2]))
    """
    return _operations("topk", as_operand(tensor), operator.index(k), axis)
