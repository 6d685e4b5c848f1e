"""Opaque operations that select or renumber entries, of dense and sparse tensors alike."""

import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from einloom.graph.nodes import Node, Opaque, Tensor, make_node
from einloom.graph.spec import number
from einloom.storage import indexing
from einloom.storage.blocks import Blocks, sliced
from einloom.storage.stored import Stored, from_dense


@dataclass(frozen=True)
class Select(Opaque):
    key: tuple[int | range | None, ...]  # None keeps a whole mode
    view = True

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        (tensor,) = operands
        key = self.parts(tensor.shape)
        if isinstance(tensor, Stored):
            return indexing.select(tensor, key, shape)
        return tensor[(*(_as_slice(part) if isinstance(part, range) else part for part in key), ...)]

    def parts(self, shape: tuple[int, ...]) -> tuple[int | range, ...]:
        return tuple(range(extent) if part is None else part for part, extent in zip(self.key, shape))

    def blocks_of(self, node: Node) -> Blocks | None:
        blocks = node.operands[0].blocks
        return None if blocks is None else sliced(blocks, self.parts(blocks.shape))


def _as_slice(part: range) -> slice:
    return slice(part.start, part.stop if part.stop >= 0 else None, part.step) if part else slice(0)


def select(node: Node, key: Sequence[int | range | None]) -> Node:
    if all(part is None for part in key):
        return node
    ranges = {(mode,): len(part) for mode, part in enumerate(key) if isinstance(part, range)}
    output = [mode if part is None else (mode,) for mode, part in enumerate(key) if not isinstance(part, int)]
    return make_node(
        Select(tuple(key)), [(node, node.output)], output, node.dtype, node.sparse and bool(output), ranges
    )


def selector(part: object, extent: int, mode: int) -> int | range | None:
    """One element of a subscript, as `select` takes it."""
    if isinstance(part, slice):
        return None if part == slice(None) else range(number(extent))[part]
    if isinstance(part, bool) or not isinstance(part, int | np.integer):
        raise TypeError(f"cannot index with {type(part).__name__}; use integers, slices, None, '...' or np.take")
    if not -extent <= part < extent:
        raise OutOfRange(f"index {part} is out of range for mode {mode}, of extent {extent}")
    return int(part) % extent


class OutOfRange(ValueError, IndexError):
    """A user's mistake that is also what Python expects of a subscript."""


@dataclass(frozen=True)
class Diagonal(Opaque):
    labels: tuple[int, ...]
    view = True

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        if isinstance(operands[0], Stored):
            return indexing.diagonal(operands[0], self.labels, shape)
        return np.einsum(operands[0], self.labels, range(len(shape)))

    def nnz(self, node: Node) -> float:
        return node.operands[0].spec.entries


def diagonal(node: Node, labels: Sequence[Hashable]) -> Node:
    """One mode for each distinct label, in order of first appearance."""
    distinct = list(dict.fromkeys(labels))
    output = [labels.index(a) if labels.count(a) == 1 else (a,) for a in distinct]
    extents = {(label,): extent for label, extent in zip(labels, node.shape)}
    operation = Diagonal(tuple(map(distinct.index, labels)))
    return make_node(operation, [(node, node.output)], output, node.dtype, node.sparse, extents)


@dataclass(frozen=True)
class Reshape(Opaque):
    view = True

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return indexing.reshape(operands[0], shape) if isinstance(operands[0], Stored) else operands[0].reshape(shape)


def reshape(node: Node, wanted: Sequence[int]) -> Node:
    shape = [number(extent) for extent in wanted]
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape[shape.index(-1)] = node.size // rest
    if min(shape, default=0) < 0 or math.prod(shape) != node.size:
        raise ValueError(f"cannot reshape {node.shape} to {tuple(wanted)}")
    if not shape:
        return select(node, [0] * node.ndim)
    output: list[Hashable] = [(mode,) for mode in range(len(shape))]
    extents = dict(zip(output, shape))
    for old, new in indexing.matching_groups(node.shape, shape) if node.size else ():
        if math.prod(shape[new]) >= 2**63:
            raise ValueError(f"cannot reshape {node.shape} to {tuple(shape)}: the merged modes pass 2**63")
        if len(shape[new]) == len(node.shape[old]) == 1:
            output[new.start] = old.start
    return make_node(Reshape(), [(node, node.output)], output, node.dtype, node.sparse, extents)


@dataclass(frozen=True)
class Take(Opaque):
    mode: int

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        tensor, wanted = operands
        extent = tensor.shape[self.mode]
        if (bad := wanted[(wanted < -extent) | (wanted >= extent)]).size:
            raise OutOfRange(f"take: index {bad[0]} is out of range for mode {self.mode}, of extent {extent}")
        wanted = wanted.astype(np.int64)
        if not isinstance(tensor, Stored):
            return np.asarray(np.take(tensor, wanted, self.mode))
        wanted = np.where(wanted < 0, wanted + extent, wanted)
        if wanted.ndim:
            return indexing.take(tensor, wanted, self.mode, shape)
        key = [int(wanted) if mode == self.mode else range(n) for mode, n in enumerate(tensor.shape)]
        return indexing.select(tensor, key, shape)


def take(node: Node, wanted: Node, axis: int | None) -> Node:
    if wanted.dtype.kind == "b":
        raise TypeError(
            "a mask of booleans would give a shape that depends on data: choose with np.where, or index with "
            "np.flatnonzero(mask)"
        )
    if wanted.sparse or (wanted.dtype.kind not in "iu" and wanted.size):
        raise TypeError(f"take needs a dense array of integers, not {wanted.spec}")
    if axis is None:
        node, axis = reshape(node, [-1]), 0
    mode = normalize_axis_index(operator.index(axis), node.ndim)
    labels = [(n,) for n in wanted.output]
    output = [*node.output[:mode], *labels, *node.output[mode + 1 :]]
    terms: list = [(node, node.output), (wanted, labels)]
    return make_node(Take(mode), terms, output, node.dtype, node.sparse and bool(output))


@dataclass(frozen=True)
class Sparsify(Opaque):
    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return from_dense(*operands)

    def nnz(self, node: Node) -> float:
        return node.size


def sparsify(node: Node) -> Node:
    """Store the entries of a dense tensor that are not zero."""
    return make_node(Sparsify(), [(node, node.output)], node.output, node.dtype, True)
