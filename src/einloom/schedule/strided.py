"""The two operations on strided and block-sparse tensors: a weighted sum, and a product that may add to one.

A block-sparse tensor is now a flat dense node, and the operations that read and write it know its structure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from einloom.graph.nodes import Flops, Indices, Node, Opaque, Tensor
from einloom.schedule.boxes import Boxes, boxes_of, joined
from einloom.storage.blocks import Blocks, Key, Views, common_bounds, overlaps, product_structure, sliced, whole
from einloom.storage.stored import from_blocks


class Form(NamedTuple):
    """How an operation sees one tensor."""

    indices: Indices
    blocks: Blocks | None = None
    key: Key | None = None  # if it sees only a slice, whose modes have the `indices`

    def structure(self, extents: Sequence[int]) -> Blocks:
        if self.blocks is None:
            return whole([extents[index] for index in self.indices])
        return sliced(self.blocks, tuple(self.key)) if self.key else self.blocks


@dataclass(frozen=True)
class Strided(Opaque):
    extents: tuple[int, ...]
    forms: tuple[Form, ...]  # of the operands, and then of the result, whose indices are the first
    weights: tuple[float, ...]
    adds: bool = False  # the first operand is the running total of a sum, in the result's form

    def boxes(self, views: Sequence[Views]) -> Boxes:
        """`views` has where each tensor lies, whole."""
        raise NotImplementedError

    def _seen(self, views: Sequence[Views]) -> list[tuple[Views, Indices]]:
        return [(own.sliced(form.key) if form.key else own, form.indices) for own, form in zip(views, self.forms)]


@dataclass(frozen=True)
class Product(Strided):
    """Its one weight times the product of its last two operands."""

    def boxes(self, views: Sequence[Views]) -> Boxes:
        tensors = self._seen(views)[-3:]
        return boxes_of(overlaps([(own.blocks, indices) for own, indices in tensors], self.extents), tensors)

    def flops(self, node: Node) -> Flops:
        terms = tuple((form.structure(self.extents), form.indices) for form in self.forms[-3:])
        dense = all(form.blocks is None for form in self.forms)
        points = math.prod(self.extents) if dense else product_structure(terms, self.extents, 0)[1]
        return [(points * (1 + (self.adds or len(self.extents) > len(self.forms[-1].indices))), ())]


@dataclass(frozen=True)
class Sum(Strided):
    """Of its operands, each times its weight. They may be transposed, sliced, broadcast and tiled in any way."""

    def boxes(self, views: Sequence[Views]) -> Boxes:
        """The second of three tensors is a stand-in, whose offset numbers the operand."""
        *operands, result = tensors = self._seen(views)
        bounds = common_bounds([(own.blocks, indices) for own, indices in tensors], self.extents)
        pairs = [(operand, result) for operand in operands]
        met = [overlaps([(own.blocks, indices) for own, indices in pair], self.extents, bounds) for pair in pairs]
        return joined([boxes_of(*each) for each in zip(met, pairs)])

    def flops(self, node: Node) -> Flops:
        sizes = [
            node.size if f.blocks is None else min(f.structure(self.extents).size, node.size) for f in self.forms[:-1]
        ]
        return [(sum(size * ((n > 0) + (abs(w) != 1)) for n, (size, w) in enumerate(zip(sizes, self.weights))), ())]


@dataclass(frozen=True)
class Repeat(Opaque):
    """A loop over slices, on flat values."""

    loop: Node

    def nnz(self, node: Node) -> float:
        return self.loop.spec.entries

    def flops(self, node: Node) -> Flops:
        return [(self.loop.flops, ())]

    def __str__(self) -> str:
        return "loop"


@dataclass(frozen=True)
class Listed(Opaque):
    """From the flat values of a block-sparse tensor to a sparse one."""

    blocks: Blocks

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return from_blocks(self.blocks, operands[0])

    def nnz(self, node: Node) -> float:
        return self.blocks.size

    def __str__(self) -> str:
        return "entries"
