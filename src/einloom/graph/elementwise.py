"""Building element-wise operations: their types, broadcasting, and whether the result is sparse."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from einloom.graph.contraction import contract
from einloom.graph.nodes import Constant, Map, Node, constant, constant_value, make_node
from einloom.graph.spec import Symbol, checked_dtype, checked_extent

Term = tuple[Node, Sequence[Hashable]]

BOOL = np.dtype(bool)
_QUOTIENTS = (np.divide, np.floor_divide)
_POWERS = {1: np.positive, 2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


class Argument(NamedTuple):
    node: Node
    weak: type | None = None  # int, float or complex for a Python number, which adapts to the other operands' type


def elementwise(function: Callable, arguments: Sequence[Argument], stored_only: bool = False) -> Node:
    """Apply a ufunc, `np.where`, `np.real` or `np.imag`; with `stored_only`, absent entries stay absent."""
    *types, dtype = _resolve_types(function, arguments)
    operands = [_literal(argument, as_type) for argument, as_type in zip(arguments, types)]
    if function is np.power and isinstance(operands[1].operation, Constant) and operands[0].dtype == dtype:
        exponent = constant_value(operands[1]).item()
        if exponent in _POWERS and (dtype.kind == "f" or exponent == 2):
            return elementwise(_POWERS[exponent], [Argument(operands[0])], stored_only)
    shape = broadcast_shape([operand.shape for operand in operands])
    output = range(len(shape))
    terms: list[Term] = [
        (operand, _broadcast_labels(operand, position, shape)) for position, operand in enumerate(operands)
    ]
    sparse = [term for term in terms if term[0].sparse]
    if function is np.multiply or (function in (np.logical_and, np.bitwise_and) and dtype == BOOL):
        return contract(terms, output, dtype, bool(sparse))

    def widened(term: Term, mask: Node | None = None) -> Term:
        if not term[0].sparse or term[0].shape == shape:
            return term
        factors = [term] if mask is None else [(ones_at(mask), output), term]
        return contract(factors, output, term[0].dtype, True, dict(enumerate(shape))), output

    if sparse and ((stored_only and len(sparse) == 1) or (function in _QUOTIENTS and operands[0].sparse)):
        mask, _ = widened(sparse[0])
        terms = [(mask, output) if term is sparse[0] else widened(term, mask) for term in terms]
        return make_node(Map(function, tuple(types), masked=True), [(mask, output), *terms], output, dtype, True)
    if sparse and (stored_only or _keeps_zeros(function, operands, types)):
        return make_node(Map(function, tuple(types)), map(widened, terms), output, dtype, True)
    return make_node(Map(function, tuple(types)), terms, output, dtype, False)


@dataclass(frozen=True)
class Detach(Map):
    """A copy, through which no gradient passes."""


def detach(node: Node) -> Node:
    return make_node(Detach(np.asarray, (node.dtype,)), [(node, node.output)], node.output, node.dtype, node.sparse)


def on_pattern(mask: Node, node: Node) -> Node:
    """The values of `node`, which has the same shape, at each stored entry of `mask`."""
    terms = [(mask, mask.output), (node, mask.output)]
    return make_node(Map(np.asarray, (node.dtype,), masked=True), terms, mask.output, node.dtype, True)


def cast(node: Node, dtype: np.dtype) -> Node:
    if node.dtype == dtype:
        return node
    return make_node(Map(np.asarray, (dtype,)), [(node, node.output)], node.output, dtype, node.sparse)


def ones_at(node: Node) -> Node:
    """True at each stored entry of `node`."""
    terms = [(node, node.output), (constant(True), ())]
    return make_node(Map(np.asarray, (BOOL,), masked=True), terms, node.output, BOOL, True)


def is_ones(node: Node) -> bool:
    """Whether `node` is the result of `ones_at`."""
    marks = node.operation == Map(np.asarray, (BOOL,), masked=True)
    return marks and node.operands[1].operation == Constant(np.True_.tobytes())


def is_zero(node: Node) -> bool:
    return isinstance(node.operation, Constant) and not any(node.operation.bits)


def _resolve_types(function: Callable, arguments: Sequence[Argument]) -> list[np.dtype]:
    """The types that the arguments are cast to, then the result's, as NumPy picks them."""
    if isinstance(function, np.ufunc):
        if function.nout != 1 or function.signature:
            raise TypeError(f"np.{function.__name__} is not supported: it is not element-wise with one result")
        strong = all(argument.weak for argument in arguments)
        given = [node.dtype if strong else weak or node.dtype for node, weak in arguments]
        return [checked_dtype(t, f"np.{function.__name__}") for t in function.resolve_dtypes((*given, None))]
    if function is np.where:
        dtype = np.result_type(*(weak() if weak else node.dtype for node, weak in arguments[1:]))
        return [BOOL, dtype, dtype, dtype]
    return [arguments[0].node.dtype, function(np.zeros((), arguments[0].node.dtype)).dtype]


def _literal(argument: Argument, dtype: np.dtype) -> Node:
    if not argument.weak or not isinstance(argument.node.operation, Constant):
        return argument.node
    try:
        return constant(constant_value(argument.node).item(), dtype)
    except OverflowError as error:
        raise ValueError(f"{error}; cast the tensor to a wider type first") from None


def broadcast_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """As NumPy's, but it keeps symbolic extents."""
    shape = []
    for extents in itertools.zip_longest(*(each[::-1] for each in shapes), fillvalue=1):
        if len(long := set(extents) - {1}) > 1:
            raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
        shape.append(long.pop() if long else 1)
    return tuple(shape[::-1])


def broadcast(node: Node, wanted: int | Sequence[int]) -> Node:
    extents = wanted if isinstance(wanted, Sequence) else (wanted,)
    shape = tuple(extent if isinstance(extent, Symbol) else checked_extent(extent) for extent in extents)
    if broadcast_shape([node.shape, shape]) != shape:
        raise ValueError(f"the shape {node.shape} does not broadcast to {shape}")
    terms = [(node, _broadcast_labels(node, 0, shape))]
    return contract(terms, range(len(shape)), node.dtype, node.sparse, dict(enumerate(shape)))


def _broadcast_labels(operand: Node, position: int, shape: tuple[int, ...]) -> list:
    modes = range(len(shape) - operand.ndim, len(shape))
    return [mode if extent == shape[mode] else (position, mode) for mode, extent in zip(modes, operand.shape)]


def _keeps_zeros(function: Callable, operands: Sequence[Node], types: Sequence[np.dtype]) -> bool:
    """Whether absent entries give zero, with constants as they are and dense operands of any sign, zero or NaN."""
    probes = []
    for operand, dtype in zip(operands, types):
        if isinstance(operand.operation, Constant):
            probes.append(constant_value(operand).astype(dtype).ravel())
        else:
            values = [0] if operand.sparse else [0, 1, -1, np.nan][: {"b": 2, "u": 2, "i": 3}.get(operand.dtype.kind)]
            probes.append(np.array(values).astype(dtype))
    if function is np.power and types[1].kind == "i" and probes[1].min() < 0:
        return False  # NumPy raises for these, and the exponent 0 gives 1 anyway
    with np.errstate(all="ignore"):
        return not np.any(function(*np.meshgrid(*probes)))
