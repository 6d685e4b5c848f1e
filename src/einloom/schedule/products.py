"""A product of two dense tensors as a batch of matrix products, with as few copies as their memory order allows.

BLAS takes a matrix if its rows, and its columns, are each a run of neighbouring modes, and one of the runs is the
fastest. Indices outside those runs become loops around BLAS, which beats a copy unless the matrices get small.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from einloom.graph.nodes import Indices, Node

# In the time that BLAS takes to pack one entry, about 0.3 ns.
COPIED_ENTRY, CALL = 6.0, 400.0
TURNED_ENTRY = 1.0  # of a result that is not in C order, which a move or a reader may have to copy


class Product(NamedTuple):
    """Indices of extent 1 are not listed."""

    first: int  # the operand on the left
    loops: Indices
    rows: Indices
    inner: Indices
    columns: Indices
    output: Indices  # all of the result's modes, from slowest to fastest
    copied_bytes: int


def plan_product(node: Node, memory: Mapping[Node, Indices]) -> Product:
    """`memory` has the order of the modes of each operand that is not in C order."""
    extents = node.extents

    def long(indices: Sequence[int]) -> Indices:
        return tuple(index for index in indices if extents[index] > 1)

    def size(indices: Indices) -> int:
        return math.prod(extents[index] for index in indices)

    orders = [long([indices[mode] for mode in memory.get(o, o.output)]) for o, indices in node.terms]
    wanted = long(node.output)
    own = [index for index in wanted if (index in orders[0]) != (index in orders[1])]
    first = int(own[-1] in orders[0])
    left, right = orders[first], orders[1 - first]

    def option(copy_left: bool, copy_right: bool, turn: bool) -> tuple[float, Product] | None:
        a, b, c = [left] * (not copy_left), [right] * (not copy_right), [wanted] * (not turn)
        summed = [index for index in (right if copy_left else left) if index >= node.ndim]
        inner = _run(summed, a + b, extents)
        rows = _run([index for index in left if index not in right], a + c, extents)
        columns = _run([index for index in right if index not in left], b + c, extents)
        if len(inner) < len(summed) or any(order[-1] not in rows + inner + columns for order in a + b + c):
            return None
        loops = tuple(index for index in wanted if index not in rows + columns)
        output = tuple(dict.fromkeys(loops + rows + columns + node.output)) if turn else node.output
        copied = [node.operands[first]] * copy_left + [node.operands[1 - first]] * copy_right
        cost = size(loops) * (CALL + size(rows + inner) + size(inner + columns) + size(rows + columns))
        cost += COPIED_ENTRY * sum(operand.size for operand in copied) + TURNED_ENTRY * turn * node.size
        nbytes = sum(o.size * node.dtype.itemsize for o in node.operands if o in copied or o.dtype != node.dtype)
        return cost, Product(first, loops, rows, inner, columns, output, nbytes)

    options = filter(None, (option(*flags) for flags in product((False, True), repeat=3)))
    return min(options, key=lambda each: each[0])[1]


def _run(indices: list[int], orders: list[Indices], extents: Indices) -> Indices:
    """Of the runs of `indices` that are neighbours in all `orders`: one with a fastest mode, or else the longest."""
    runs: list[list[int]] = []
    for index in sorted(indices, key=orders[0].index) if orders else indices:
        if runs and all(order.index(index) == order.index(runs[-1][-1]) + 1 for order in orders):
            runs[-1].append(index)
        else:
            runs.append([index])

    def merit(run: list[int]) -> tuple[bool, int]:
        return any(order[-1] in run for order in orders), math.prod(extents[index] for index in run)

    return tuple(max(runs, key=merit, default=()))
