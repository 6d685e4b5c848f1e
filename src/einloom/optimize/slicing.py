"""Running a contraction slice by slice, so that its largest intermediate never exists whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from einloom.graph.elementwise import Argument, elementwise
from einloom.graph.indexing import concatenate, select
from einloom.graph.nodes import Node, Opaque, Tensor, make_node
from einloom.optimize.order import Search, ordered


@dataclass(frozen=True)
class Subtotal(Opaque):
    """Its operand, unchanged. It stops the sum of the slices from being fused into one step that needs them all."""

    view = True

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return operands[0]


def largest_intermediate(node: Node, result: Node) -> int:
    """Bytes of the largest tensor between the operands of `node` and `result`, its ordered form."""
    inner = [operand for operand in result.operands if operand not in node.operands]
    return max((max(o.spec.nbytes, largest_intermediate(node, o)) for o in inner), default=0)


def sliced(node: Node, search: Search, parts: int) -> Node:
    """`node` ordered, in up to `parts` slices along the index that shrinks its largest intermediate most."""
    whole = ordered(node, search)
    if (before := largest_intermediate(node, whole)) <= whole.spec.nbytes:
        return whole

    def after(index: int) -> tuple[int, bool]:
        first = _slice(node, index, range(-(-node.extents[index] // parts)))
        return largest_intermediate(first, ordered(first, search)), index >= node.ndim

    index = min(range(len(node.extents)), key=after)
    if after(index)[0] >= before:
        return whole
    count = min(parts, node.extents[index])
    cuts = [node.extents[index] * part // count for part in range(count + 1)]
    slices = [ordered(_slice(node, index, range(*bounds)), search) for bounds in pairwise(cuts)]
    if index < node.ndim:
        return concatenate(slices, index)
    total = slices[0]
    for part in slices[1:]:
        total = make_node(Subtotal(), [(total, total.output)], total.output, total.dtype, total.sparse)
        total = elementwise(np.add, [Argument(total), Argument(part)])
    return total


def _slice(node: Node, index: int, part: range) -> Node:
    operands = tuple(select(o, [part if i == index else None for i in indices]) for o, indices in node.terms)
    extents = tuple(len(part) if i == index else extent for i, extent in enumerate(node.extents))
    return replace(node, operands=operands, extents=extents)
