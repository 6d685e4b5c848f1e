"""Building sums, maxima and minima along modes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from einloom.graph.contraction import contract, rearranged
from einloom.graph.elementwise import BOOL, Argument, elementwise, ones_at
from einloom.graph.nodes import Input, Map, Node, constant, make_node
from einloom.graph.spec import checked_dtype, number

Axis = int | Sequence[int] | None


def reduced_modes(node: Node, axis: Axis) -> tuple[int, ...]:
    return node.output if axis is None else normalize_axis_tuple(axis, node.ndim)


def reduced_count(node: Node, axis: Axis) -> int:
    """The places, stored or absent, that a reduction takes into each entry of its result."""
    return math.prod(number(node.shape[mode]) for mode in reduced_modes(node, axis))


def reduce(node: Node, operation: str, axis: Axis, keepdims: bool, dtype: np.dtype | None = None) -> Node:
    """`operation` is the name of a ufunc: add, maximum or minimum."""
    modes = reduced_modes(node, axis)
    kept = [mode for mode in node.output if mode not in modes]
    if operation == "add":
        dtype = checked_dtype(np.zeros(0, node.dtype).sum().dtype if dtype is None else dtype, "dtype=")
    elif node.dtype.kind == "c":
        raise TypeError(f"complex numbers have no {operation}; take np.abs or np.real first")
    elif any(node.shape[mode] == 0 for mode in modes):
        raise ValueError(f"a tensor of shape {node.shape} has no {operation} along an empty mode")
    sparse = node.sparse and len(kept) >= 2
    result = contract([(node, node.output)], kept, dtype or node.dtype, sparse, reduce=operation)
    if node.sparse and operation != "add":
        result = _with_absent_zeros(result, node, kept, operation)
    return rearranged(result, [kept.index(m) if m in kept else None for m in node.output]) if keepdims else result


def _with_absent_zeros(extreme: Node, node: Node, kept: list[int], operation: str) -> Node:
    """Let 0 compete wherever a fibre is not full."""
    full = reduced_count(node, [mode for mode in node.output if mode not in kept])
    bounded = elementwise(getattr(np, operation), [Argument(extreme), Argument(constant(0, node.dtype))])
    if isinstance(node.operation, Input) and not node.is_symbolic and node.spec.entries < full:
        return bounded
    count = contract([(ones_at(node), node.output)], kept, np.dtype(np.int64), extreme.sparse)
    is_full = elementwise(np.equal, [Argument(count), Argument(constant(min(full, 2**63 - 1)))])
    terms = [(term, extreme.output) for term in (is_full, extreme, bounded)]
    return make_node(Map(np.where, (BOOL, node.dtype, node.dtype)), terms, extreme.output, node.dtype, extreme.sparse)
