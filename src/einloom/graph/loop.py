"""A part of a program that runs slice by slice, so that its large intermediates never exist whole."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from random import Random

import numpy as np

from einloom.graph.nodes import Flops, Graph, Indices, Input, Node, Opaque
from einloom.graph.spec import Spec
from einloom.storage.blocks import Blocks, sliced
from einloom.storage.statistics import bucket, volume

SAMPLED_SLICES = 32  # kinds of slice that stand for all, in a loop's flops and peak memory

Box = tuple[range, ...]  # of each of a loop's indices


@dataclass(frozen=True)
class Loop(Opaque):
    """`body` of a slice of each operand gives a slice of the result, or a term of it if a summed index is cut.

    Every index that `lengths` lists may be cut anywhere, by ranks too.
    """

    body: Graph  # with an input for each operand; its extents are set for each slice
    lengths: tuple[tuple[int, int], ...]  # indices, each with the length of its slices
    reduce: str
    entries: int
    blocks: Blocks | None

    @property
    def indices(self) -> Indices:
        return tuple(index for index, _ in self.lengths)

    def blocks_of(self, node: Node) -> Blocks | None:
        return self.blocks

    def nnz(self, node: Node) -> float:
        return self.entries * node.size / max(self.body.outputs[0].size, 1)

    def flops(self, node: Node) -> Flops:
        total = sum(count * sum(inner.flops for inner in body.nodes) for body, count in self.sample(node))
        return [(total / max(volume(self.indices, node.extents), 1), self.indices)]

    def __str__(self) -> str:
        return "loop"

    def cuts(self, node: Node) -> list[list[range]]:
        """The slices of each of the node's indices."""
        lengths = dict(self.lengths)
        steps = (max(lengths.get(index, extent), 1) for index, extent in enumerate(node.extents))
        return [[range(at, min(at + step, n)) for at in range(0, n, step)] for n, step in zip(node.extents, steps)]

    def specs(self, node: Node, box: Box) -> tuple[Spec, ...]:
        return tuple(_slice_of(operand.spec, tuple(box[index] for index in own)) for operand, own in node.terms)

    def sample(self, node: Node) -> Iterator[tuple[Graph, float]]:
        """Bodies, each with the number of slices that it stands for. Slices differ in their lengths and tiles."""
        kinds = []
        for index, parts in enumerate(self.cuts(node)):
            bounds = [o.blocks.bounds[own.index(index)] for o, own in node.terms if o.blocks and index in own]
            cuts = sorted(set().union(*bounds))
            marks = [(len(part), *np.searchsorted(cuts, (part[0], part[-1]), "right")) for part in parts]
            kinds.append([(parts[marks.index(mark)], count) for mark, count in Counter(marks).items()])
        *steps, every = accumulate(map(len, kinds), mul, initial=1)
        numbers = (
            range(every) if every <= SAMPLED_SLICES else [0, *Random(0).sample(range(1, every), SAMPLED_SLICES - 1)]
        )
        for number in numbers:
            box, counts = zip(*(own[number // step % len(own)] for own, step in zip(kinds, steps)))
            yield self.sized(self.specs(node, box)), math.prod(counts) * every / len(numbers)

    def sized(self, specs: Sequence[Spec]) -> Graph:
        """The body for operands like these."""
        new: dict[Node, Node] = {}
        for node in self.body.nodes:
            operands = tuple(new[operand] for operand in node.operands)
            known = {index: n for operand, own in zip(operands, node.inputs) for index, n in zip(own, operand.shape)}
            extents = tuple(known.get(index, extent) for index, extent in enumerate(node.extents))
            if isinstance(operation := node.operation, Input):
                spec = specs[operation.position]
                operation, extents = replace(operation, nnz=spec.nnz, blocks=spec.blocks), spec.shape
            elif isinstance(operation, Loop):
                (whole,) = operation.sized([operand.spec for operand in operands]).outputs
                operation, extents = replace(operation, blocks=whole.blocks), (*whole.shape, *extents[node.ndim :])
            new[node] = replace(node, operation=operation, operands=operands, extents=extents)
        return Graph((new[self.body.outputs[0]],))


def _slice_of(spec: Spec, key: Box) -> Spec:
    shape = tuple(map(len, key))
    if spec.blocks is not None:
        blocks = sliced(spec.blocks, key)
        return replace(spec, shape=shape, nnz=blocks.size, blocks=blocks)
    share = math.prod(shape) / max(math.prod(spec.shape), 1)
    return replace(spec, shape=shape, nnz=spec.nnz and bucket(math.ceil(spec.nnz * share)))
