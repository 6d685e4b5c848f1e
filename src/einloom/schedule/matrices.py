"""A product of two sparse tensors as a batch of matrix products, for SpGEMM. A third, if there is one, masks it."""

from typing import NamedTuple

from einloom.graph.nodes import Indices, Node


class MatrixModes(NamedTuple):
    """Indices that are in neither operand or summed in only one have extent 1 and are not listed by role."""

    batch: Indices  # indices in both operands and the output
    rows: Indices  # in the left operand and the output
    inner: Indices  # in both operands only
    columns: Indices  # in the right operand and the output
    operands: tuple[tuple[int, Indices], ...]  # left, right and mask: which it is, and its modes in the order wanted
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

    wanted = {first: kept + inner, 1 - first: batch + inner + columns, 2: kept + columns}
    operands = tuple((n, modes(order, node.inputs[n])) for n, order in wanted.items() if n < len(node.inputs))
    return MatrixModes(batch, rows, inner, columns, operands, modes(kept + columns, node.output))
