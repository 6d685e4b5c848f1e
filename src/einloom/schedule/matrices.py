"""A product of two sparse tensors as a batch of matrix products, for SpGEMM."""

from typing import NamedTuple

from einloom.graph.nodes import Indices, Node


class MatrixModes(NamedTuple):
    """Indices that are in neither operand or summed in only one have extent 1 and are not listed by role."""

    first: int  # the operand on the left
    batch: Indices  # indices in both operands and the output
    rows: Indices  # in the left operand and the output
    inner: Indices  # in both operands only
    columns: Indices  # in the right operand and the output
    left: Indices  # the left operand's modes, in the order in which the product wants them
    right: Indices
    output: Indices  # the output's modes, in the order in which the product makes them


def matrix_modes(node: Node) -> MatrixModes:
    own = [index for index in node.output if (index in node.inputs[0]) != (index in node.inputs[1])]
    first = int(bool(own) and own[0] in node.inputs[1])
    a, b = node.inputs[first], node.inputs[1 - first]
    batch = tuple(index for index in node.output if index in a and index in b)
    inner = tuple(index for index in a if index in b and index >= node.ndim)
    # In the output's order, which then needs no sorting.
    rows, columns = (tuple(index for index in own if index in side) for side in (a, b))
    kept = tuple(sorted(batch + rows))

    def modes(wanted: Indices, indices: Indices) -> Indices:
        return tuple(map(indices.index, dict.fromkeys(wanted + indices)))

    left, right = modes(kept + inner, a), modes(batch + inner + columns, b)
    return MatrixModes(first, batch, rows, inner, columns, left, right, modes(kept + columns, node.output))
