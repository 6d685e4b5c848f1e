"""Tracing: stand-ins for tensors, and the operations that record nodes when they are called on them."""

import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from einloom.graph import contraction, indexing, linalg, reduction, subscripts, topk
from einloom.graph.elementwise import Argument, broadcast, cast, detach, elementwise
from einloom.graph.functions import Static
from einloom.graph.nodes import Node, constant
from einloom.graph.operators import Operators
from einloom.graph.spec import checked_dtype

# While a program is traced: the function that turns a tensor from outside it into a further input.
CAPTURE: ContextVar[Callable[[object], Node] | None] = ContextVar("einloom_capture", default=None)


class Tracer(Operators):
    """A value inside a program that is being traced. It has a shape and a type, but no data."""

    _WAY_OUT = "it has no data yet, so use an operation that programs support, or do this step outside the program"

    def __init__(self, node: Node, weak: type | None = None, stored_only: bool = False) -> None:
        self.node = node
        self.weak = weak
        self.stored_only = stored_only  # inside `map`, where functions apply to stored entries alone
        self.capture = CAPTURE.get()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    @property
    def _noun(self) -> str:
        return "a traced value"

    def _apply(self, operation: str, *arguments: Any) -> Any:
        result = operate(operation, *arguments)
        if isinstance(result, Tracer) and result.ndim == 2 and (result.node.sparse or not self.node.sparse):
            result._from_matrix = self._from_matrix  # as A.T and 2 * A keep the class of A
        return result

    def transpose(self, *axes: Any) -> Any:
        if self.ndim == 2 and axes in ((0, 1), (-2, -1)) and "torch" in sys.modules:
            warnings.warn(f"transpose{axes} keeps the order, as in NumPy; for PyTorch's meaning write .T", stacklevel=2)
        return super().transpose(*axes)

    @classmethod
    def __torch_function__(cls, function: Callable, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"PyTorch's {function.__name__} does not take a traced value: inside a program, write NumPy's functions, "
            "such as np.tanh or np.maximum(x, 0). They serve PyTorch's tensors too, with gradients"
        )

    def __repr__(self) -> str:
        return f"<traced {'sparse ' * self.node.sparse}{self.dtype}{list(self.shape)}>"

    def _no_data(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "a traced value has no data while its program is traced: return it from the program, choose with np.where, "
            "or pass a number that steers the program as an int"
        )

    __bool__ = __float__ = __int__ = __index__ = __complex__ = item = tolist = _no_data


def lift(value: Any) -> Tracer:
    capture = CAPTURE.get()
    if capture is None or (isinstance(value, Tracer) and value.capture is not capture):
        raise TypeError("a traced value was used outside the program that made it; return it from the program instead")
    if isinstance(value, Tracer):
        return value
    if type(value) in (int, float, complex):
        as_float = type(value) is int and not -(2**63) <= value < 2**64
        return Tracer(constant(float(value) if as_float else value), type(value))
    if isinstance(value, bool | np.generic):
        return Tracer(constant(value, checked_dtype(np.asarray(value).dtype, "a scalar")))
    return Tracer(capture(value))


def operate(operation: str, *arguments: Any) -> Any:
    return OPERATIONS[operation](*(a.value if type(a) is Static else a for a in arguments))


def _node(value: Any) -> Node:
    return lift(value).node


def _einsum(
    written: str | subscripts.Subscripts,
    dtype: Any,
    at_least: np.dtype | None,
    sparse: bool | None,
    semiring: str | None,
    *operands: Any,
) -> Tracer:
    nodes = [_node(operand) for operand in operands]
    parsed = subscripts.parse(written) if isinstance(written, str) else written
    inputs, output = subscripts.expand(parsed, [node.ndim for node in nodes])
    if dtype is None and at_least is not None:
        dtype = np.result_type(at_least, *(node.dtype for node in nodes))
    for position, node in enumerate(nodes):
        if dtype is not None and not np.can_cast(node.dtype, dtype, "same_kind"):
            raise TypeError(
                f"operand {position} has type {node.dtype}, which cannot be cast to dtype={np.dtype(dtype)}"
            )
    return Tracer(contraction.einsum(nodes, inputs, output, dtype, sparse, semiring))


def _elementwise(function: Callable, *operands: Any) -> Tracer:
    tracers = [lift(operand) for operand in operands]
    stored_only = any(tracer.stored_only for tracer in tracers)
    node = elementwise(function, [Argument(tracer.node, tracer.weak) for tracer in tracers], stored_only)
    weak = all(tracer.weak for tracer in tracers) and {"i": int, "f": float, "c": complex}.get(node.dtype.kind)
    return Tracer(node, weak or None, stored_only)


def _map(value: Any, function: Callable) -> Tracer:
    return Tracer(_node(function(Tracer(_node(value), stored_only=True))))


def _astype(value: Any, dtype: np.dtype) -> Tracer:
    tracer = lift(value)
    return Tracer(cast(tracer.node, dtype), stored_only=tracer.stored_only)


def _mean(value: Any, axis: reduction.Axis, keepdims: bool, dtype: np.dtype | None) -> Tracer:
    node = _node(value)
    count = reduction.reduced_count(node, axis)
    dtype = dtype or (node.dtype if node.dtype.kind in "fc" else np.dtype(float))
    total = reduction.reduce(node, "add", axis, keepdims, np.result_type(dtype, np.float32))
    return (Tracer(total) / float(count)).astype(dtype)


def _subscript(value: Any, *key: Any) -> Tracer:
    node = _node(value)
    named = sum(part is not None and part is not ... for part in key)
    dots = [position for position, part in enumerate(key) if part is ...]
    if named > node.ndim or len(dots) > 1:
        raise indexing.OutOfRange(f"too many indices for a tensor of shape {node.shape}")
    at = dots[0] if dots else len(key)
    parts = [*key[:at], *[slice(None)] * (node.ndim - named), *key[at + 1 :]]
    given = [part for part in parts if part is not None]
    arrays = list(filter(_is_array, given))
    if len(arrays) > 1:
        raise TypeError("a subscript takes one array of positions at most: index one mode at a time")
    if arrays:
        return _taken(value, parts, is_apart=_are_apart(key))
    node = indexing.select(node, [indexing.selector(part, node.shape[m], m) for m, part in enumerate(given)])
    modes = iter(node.output)
    kept = [part for part in parts if part is None or isinstance(part, slice)]
    return Tracer(contraction.rearranged(node, [None if part is None else next(modes) for part in kept]))


def _is_array(part: Any) -> bool:
    return hasattr(part, "shape") and not isinstance(part, np.generic)


def _are_apart(key: tuple) -> bool:
    """Whether a slice, None or '...' parts an array from an integer. NumPy then puts the array's modes first."""
    places = [n for n, part in enumerate(key) if not (part is None or part is ... or isinstance(part, slice))]
    return places[-1] - places[0] >= len(places)


def _taken(value: Any, parts: list, is_apart: bool) -> Tracer:
    at = next(n for n, part in enumerate(parts) if _is_array(part))
    mode, wanted = sum(part is None or isinstance(part, slice) for part in parts[:at]), _node(parts[at])
    node = indexing.take(_subscript(value, *parts[:at], slice(None), *parts[at + 1 :]).node, wanted, mode)
    own = range(mode, mode + wanted.ndim) if is_apart else ()
    return Tracer(contraction.rearranged(node, [*own, *(other for other in node.output if other not in own)]))


def _composite(function: Callable, rest: tuple[tuple, dict], *tensors: Any) -> Any:
    return function(*map(lift, tensors), *rest[0], **rest[1])


def _on_nodes(build: Callable, tensors: int = 1) -> Callable:
    """`build` on the nodes of its first `tensors` arguments."""

    def traced(*arguments: Any) -> Any:
        result = build(*map(_node, arguments[:tensors]), *arguments[tensors:])
        return tuple(map(Tracer, result)) if isinstance(result, tuple) else Tracer(result)

    return traced


OPERATIONS: dict[str, Callable] = {
    "einsum": _einsum,
    "elementwise": _elementwise,
    "composite": _composite,
    "broadcast": _on_nodes(broadcast),
    "map": _map,
    "astype": _astype,
    "detach": _on_nodes(detach),
    "mean": _mean,
    "transpose": _on_nodes(contraction.rearranged),
    "subscript": _subscript,
    "matmul": _on_nodes(contraction.matmul, 2),
    "reduce": _on_nodes(reduction.reduce),
    "reshape": _on_nodes(indexing.reshape),
    "take": _on_nodes(indexing.take, 2),
    "solve": _on_nodes(linalg.solve, 2),
    "inv": _on_nodes(linalg.inv),
    "eigh": _on_nodes(linalg.eigh),
    "qr": _on_nodes(linalg.qr),
    "topk": _on_nodes(topk.topk),
}
