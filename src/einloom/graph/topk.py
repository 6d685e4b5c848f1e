"""The largest entries along a mode."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from einloom.graph.contraction import contract
from einloom.graph.nodes import Flops, Node, Opaque, Tensor, make_node


@dataclass(frozen=True)
class TopK(Opaque):
    """The positions of the largest entries along `mode`: largest first, ties by position, NaN last."""

    mode: int

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        (array,) = operands
        keys, count = np.moveaxis(-array if array.dtype.kind == "f" else ~array, self.mode, -1), shape[self.mode]
        if 0 < 8 * count < keys.shape[-1]:
            order = np.sort(np.argpartition(keys, count - 1)[..., :count])
            chosen = np.take_along_axis(keys, order, -1)
            order = np.take_along_axis(order, np.argsort(chosen, kind="stable"), -1)
            tied = (keys <= chosen.max(-1, keepdims=True)).sum(-1) != count  # at the last place, or with NaN
            order[tied] = np.argsort(keys[tied], kind="stable")[..., :count]
        else:
            order = np.argsort(keys, kind="stable")[..., :count]
        return np.array(np.moveaxis(order, -1, self.mode), np.int64, order="C")

    def flops(self, node: Node) -> Flops:
        return [(20, node.inputs[0])]


@dataclass(frozen=True)
class TakeAlong(Opaque):
    mode: int

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return np.take_along_axis(operands[0], operands[1], self.mode)


def topk(node: Node, k: int, axis: int) -> tuple[Node, Node]:
    if node.dtype.kind == "c":
        raise TypeError("topk cannot order complex numbers; take np.abs or np.real first")
    if operator.index(k) < 0:
        raise ValueError(f"topk: k must be 0 or more, not {k}")
    if node.sparse:  # absent entries compete as zeros, as they do in max
        node = contract([(node, node.output)], node.output, node.dtype, False)
    mode = normalize_axis_index(axis, node.ndim)
    output, extents = ["k" if m == mode else m for m in node.output], {"k": min(int(k), node.shape[mode])}
    positions = make_node(TopK(mode), [(node, node.output)], output, np.dtype(np.int64), False, extents)
    return make_node(TakeAlong(mode), [(node, node.output), (positions, output)], output, node.dtype, False), positions
