"""Opaque operations on batches of dense matrices. A node has one result, so pairs are packed and cut apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from einloom.graph.contraction import rearranged
from einloom.graph.elementwise import Argument, broadcast_shape, elementwise
from einloom.graph.indexing import select
from einloom.graph.nodes import Flops, Node, Opaque, Tensor, make_node


@dataclass(frozen=True)
class Solve(Opaque):
    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return np.linalg.solve(*operands)

    def flops(self, node: Node) -> Flops:
        row = node.output[-2]
        return [(2 / 3, (*node.inputs[0], row)), (2, (*node.output, row))]


def solve(matrix: Node, right: Node) -> Node:
    dtype = _matrix_type("solve", matrix, right, square=True)
    if right.ndim == 1:
        solved = solve(matrix, rearranged(right, [0, None]))
        return rearranged(solved, solved.output[:-1])
    if right.ndim == 0 or right.shape[-2] != matrix.shape[-1]:
        raise ValueError(f"solve: a matrix of shape {matrix.shape} does not match a right side of shape {right.shape}")
    batch = dict(enumerate(broadcast_shape([matrix.shape[:-2], right.shape[:-2]])[::-1]))

    def labels(node: Node, name: str) -> list:
        modes = range(node.ndim - 3, -1, -1)
        return [mode if extent == batch[mode] else (name, mode) for mode, extent in zip(modes, node.shape)]

    terms = [(matrix, [*labels(matrix, "a"), "i", "j"]), (right, [*labels(right, "b"), "k", "column"])]
    return make_node(Solve(), terms, [*reversed(batch), "row", "column"], dtype, False, {"row": right.shape[-2]})


@dataclass(frozen=True)
class Inverse(Opaque):
    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return np.linalg.inv(operands[0])

    def flops(self, node: Node) -> Flops:
        return [(2, (*node.output, node.output[-1]))]


def inv(matrix: Node) -> Node:
    dtype = _matrix_type("inv", matrix, square=True)
    return _batched(Inverse(), matrix, (matrix.shape[-2], matrix.shape[-1]), dtype)


@dataclass(frozen=True)
class Eigh(Opaque):
    """The eigenvalues as row 0, above the eigenvectors."""

    triangle: str

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        values, vectors = np.linalg.eigh(operands[0], "U" if self.triangle == "U" else "L")
        return np.concatenate([values[..., None, :], vectors], -2)

    def flops(self, node: Node) -> Flops:
        return [(9, (*node.output, node.output[-1]))]


def eigh(matrix: Node, triangle: str) -> tuple[Node, Node]:
    dtype = _matrix_type("eigh", matrix, square=True)
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"eigh: UPLO must be 'L' or 'U', not {triangle!r}")
    n = matrix.shape[-1]
    packed = _batched(Eigh(triangle.upper()), matrix, (n + 1, n), dtype)
    return elementwise(np.real, [Argument(_rows(packed, 0))]), _rows(packed, range(1, n + 1))


@dataclass(frozen=True)
class Qr(Opaque):
    """The reduced Q above the transpose of R."""

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        q, r = np.linalg.qr(operands[0])
        return np.concatenate([q, r.mT], -2)

    def flops(self, node: Node) -> Flops:
        return [(4, (*node.inputs[0], node.output[-1]))]


def qr(matrix: Node) -> tuple[Node, Node]:
    dtype = _matrix_type("qr", matrix)
    m, n = matrix.shape[-2:]
    packed = _batched(Qr(), matrix, (m + n, min(m, n)), dtype)
    *batch, row, column = packed.output
    return _rows(packed, range(m)), rearranged(_rows(packed, range(m, m + n)), [*batch, column, row])


def _matrix_type(name: str, matrix: Node, *others: Node, square: bool = False) -> np.dtype:
    if any(node.sparse or node.dtype == np.float16 for node in (matrix, *others)):
        raise TypeError(f"np.linalg.{name} takes dense operands of at least single precision")
    if matrix.ndim < 2 or (square and matrix.shape[-1] != matrix.shape[-2]):
        raise ValueError(f"np.linalg.{name} needs {'square ' * square}matrices, not the shape {matrix.shape}")
    return np.result_type(*(node.dtype if node.dtype.kind in "fc" else float for node in (matrix, *others)))


def _batched(operation: Opaque, matrix: Node, shape: tuple[int, int], dtype: np.dtype) -> Node:
    output = [*matrix.output[:-2], "row", "column"]
    return make_node(operation, [(matrix, matrix.output)], output, dtype, False, dict(zip(output[-2:], shape)))


def _rows(packed: Node, rows: int | range) -> Node:
    return select(packed, [*[None] * (packed.ndim - 2), rows, None])
