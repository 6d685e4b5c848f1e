"""A dense product as a batch of matrix products, with its modes grouped so that the operands need no copy."""

import math
from typing import NamedTuple

from einloom.graph.nodes import Indices, Node
from einloom.schedule.indices import MemoryOrders

LEAST_ROWS = 32  # in each matrix, from which a batch that shares one operand beats a transposed copy of the other


class Matrices(NamedTuple):
    """Each field but the first lists indices from the slowest. The result lies as batch, rows, columns."""

    left: int  # which operand has the rows
    batch: Indices  # an operand that lacks one of these is broadcast
    rows: Indices
    inner: Indices
    columns: Indices

    def output_modes(self, node: Node) -> Indices:
        return tuple(dict.fromkeys([*self.batch, *self.rows, *self.columns, *node.output]))


def as_matrices(node: Node, memory: MemoryOrders) -> Matrices:
    lying = [
        [indices[mode] for mode in memory.get(operand, operand.output) if operand.shape[mode] > 1]
        for operand, indices in node.terms
    ]
    larger = int(node.operands[1].size > node.operands[0].size)
    big, small = lying[larger], lying[1 - larger]
    inner = tuple(index for index in big if index >= node.ndim)
    batch = tuple(index for index in big if index in small and index < node.ndim)
    own, other = (tuple(index for index in side if index not in inner + batch) for side in (big, small))
    before = tuple(index for index in big[: big.index(inner[0])] if index in own)
    after = tuple(index for index in own if index not in before)
    if before and not batch and math.prod(node.extents[index] for index in after) >= LEAST_ROWS:
        batch, own = before, after
    if other and own and min(other) < min(own):  # nearer to the result's own order
        return Matrices(1 - larger, batch, other, inner, own)
    return Matrices(larger, batch, own, inner, other)
