"""The meaning of a graph, in plain NumPy on densified tensors: slow, and what every rewrite is tested against."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from einloom.graph.loop import Loop
from einloom.graph.nodes import (
    Constant,
    Contract,
    Graph,
    Indices,
    Input,
    Map,
    Node,
    Tensor,
    combination,
    constant_value,
    identity,
)
from einloom.storage.stored import Stored, from_blocks, from_coordinates


class Masked(NamedTuple):
    values: np.ndarray  # 0 where absent
    present: np.ndarray


def interpret(graph: Graph, inputs: Sequence[Tensor | Masked]) -> list[Masked]:
    done: dict[Node, Masked] = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            done[node] = _evaluate(node, [done[operand] for operand in node.operands], inputs)
    return [done[output] for output in graph.outputs]


def _evaluate(node: Node, operands: list[Masked], inputs: Sequence[Tensor | Masked]) -> Masked:
    operation = node.operation
    if isinstance(operation, Input):
        if isinstance(tensor := inputs[operation.position], Masked):
            return tensor
        return _masked(tensor if operation.blocks is None else from_blocks(operation.blocks, np.asarray(tensor)))
    if isinstance(operation, Constant):
        return _masked(constant_value(node))
    if isinstance(operation, Loop):
        return _looped(node, operation, operands)
    if not isinstance(operation, Contract | Map):
        tensors = [_stored(value) if o.sparse else value.values for o, value in zip(node.operands, operands)]
        return _masked(operation.run(tensors, node.shape))
    values = [_spread(value.values, indices, node) for value, indices in zip(operands, node.inputs)]
    masks = [_spread(value.present, indices, node) for value, indices in zip(operands, node.inputs)]
    summed = tuple(range(node.ndim, len(node.extents)))
    if isinstance(operation, Contract):
        present = np.all(masks, axis=0)
        combine = getattr(np, combination(operation))
        terms = combine.reduce([value.astype(operation.accumulator) for value in values], 0, operation.accumulator)
        start = identity(operation.reduce, operation.accumulator)
        result = getattr(np, operation.reduce).reduce(terms, summed, terms.dtype, where=present, initial=start)
    else:
        sparse = [mask for o, mask in zip(node.operands, masks) if o.sparse]
        present = masks[0] if operation.masked or not sparse else np.any(sparse, axis=0)
        arguments = [value.astype(dtype) for value, dtype in zip(values[operation.masked :], operation.types)]
        result = np.reshape(operation.function(*arguments), node.shape)
    present = np.any(present, summed) if node.sparse else np.ones(node.shape, bool)
    return Masked(np.where(present, result, False).astype(node.dtype), present)


def _looped(node: Node, loop: Loop, operands: list[Masked]) -> Masked:
    values, present = np.full(node.shape, identity(loop.reduce, node.dtype), node.dtype), np.zeros(node.shape, bool)
    for box in product(*loop.cuts(node)):
        cuts = [slice(part.start, part.stop) for part in box]
        keys: list[Any] = [(*(cuts[index] for index in indices), ...) for indices in (*node.inputs, node.output)]
        parts = [Masked(operand.values[key], operand.present[key]) for operand, key in zip(operands, keys)]
        (part,), key = interpret(loop.sized(loop.specs(node, box)), parts), keys[-1]
        getattr(np, loop.reduce)(values[key], part.values, out=values[key], where=part.present)
        present[key] |= part.present
    return Masked(np.where(present, values, False).astype(node.dtype), present | (not node.sparse))


def _spread(array: np.ndarray, indices: Indices, node: Node) -> np.ndarray:
    """`array` with one axis for each of the node's indices."""
    shape = [extent if index in indices else 1 for index, extent in enumerate(node.extents)]
    return np.broadcast_to(array.transpose(np.argsort(indices)).reshape(shape), node.extents)


def _masked(tensor: Tensor) -> Masked:
    if isinstance(tensor, Stored):
        own = tensor.checked()
        return Masked(own.to_dense(), Stored(own.pattern, np.ones(len(own.values), bool)).to_dense())
    return Masked(np.asarray(tensor), np.ones(tensor.shape, bool))


def _stored(value: Masked) -> Stored:
    return from_coordinates(np.nonzero(value.present), value.values[value.present], value.values.shape)
