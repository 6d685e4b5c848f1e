"""Opaque operations that take a gradient back through a selection."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from einloom.graph.nodes import Node, Opaque, Tensor, make_node
from einloom.graph.topk import TakeAlong
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored


@dataclass(frozen=True)
class Pullback(Opaque):
    """Puts each entry of the first operand where `selection` took it from, and adds up those that meet.

    A sparse result has the pattern of the tensor that was selected from, which is the second operand. The selection's
    positions come last, if it has any.
    """

    selection: Opaque

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        gradient, *rest = operands
        if rest and isinstance(rest[0], Stored):
            pattern, given = rest[0].checked().pattern, values_of(gradient)
            numbers = self.selection.run([Stored(pattern, np.arange(1, pattern.nnz + 1)), *rest[1:]], gradient.shape)
            np.add.at(total := np.zeros(pattern.nnz + 1, given.dtype), values_of(numbers), given)
            return Stored(pattern, total[1:])
        total = np.zeros(shape, gradient.dtype)
        if isinstance(self.selection, TakeAlong):
            np.put_along_axis(total, rest[0], gradient, self.selection.mode)
        else:
            self.selection.run([total], gradient.shape)[...] = gradient  # type: ignore[index]
        return total

    def nnz(self, node: Node) -> float:
        return node.operands[1].spec.entries


def values_of(tensor: Tensor) -> np.ndarray:
    return tensor.checked().values if isinstance(tensor, Stored) else tensor


def pullback(node: Node, gradient: Node) -> Node:
    """A sparse `gradient` must have the pattern of `node`."""
    assert isinstance(node.operation, Opaque)
    source, indices = node.terms[0]
    output = [index if index < node.ndim else (index,) for index in indices]  # so that no selected mode is split
    terms = [(gradient, node.output), *node.terms[not source.sparse :]]
    return make_node(
        Pullback(node.operation), terms, output, source.dtype, source.sparse, dict(zip(output, source.shape))
    )


def reselected(node: Node, tensor: Node) -> Node:
    """The selection that the pullback `node` undoes, of `tensor`, which has the pattern of `node`."""
    assert isinstance(node.operation, Pullback)
    (gradient, indices), positions = node.terms[0], node.terms[1 + node.sparse :]
    terms, extents = [(tensor, node.output), *positions], dict(enumerate(node.extents))
    return make_node(node.operation.selection, terms, indices, gradient.dtype, gradient.sparse, extents)


@dataclass(frozen=True)
class OneHot(Opaque):
    """A further mode for an array of positions that are in range, with a single True at each."""

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        (wanted,) = operands
        columns = [
            *np.indices(wanted.shape).reshape(wanted.ndim, wanted.size),
            wanted.astype(np.int64).ravel() % max(shape[-1], 1),
        ]
        return Stored(Pattern.from_sorted(columns, shape, wanted.size), np.ones(wanted.size, bool))

    def nnz(self, node: Node) -> float:
        return node.operands[0].size


def one_hot(wanted: Node, extent: int) -> Node:
    return make_node(
        OneHot(), [(wanted, wanted.output)], [*wanted.output, "new"], np.dtype(bool), True, {"new": extent}
    )
