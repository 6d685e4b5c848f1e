"""What a node's local work costs, and how it may be split."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from einloom.graph.loop import Loop
from einloom.graph.nodes import Contract, Graph, Indices, Node, Opaque
from einloom.graph.spec import Spec
from einloom.machine.constants import Machine
from einloom.mapping.prices import REPLICATED
from einloom.optimize.cost import is_fused, is_nest
from einloom.storage.levels import index_type
from einloom.storage.statistics import volume

STEP_SECONDS = 5e-6  # the interpreter's part
BLAS_PASSES = 1.75  # over each tensor, as it packs operands and clears results; fitted to skinny products on a Zen 5
# Fitted to our kernels on an AMD Zen 5.
SORT_BYTES = 400  # sorting a received entry of a sparse tensor into its block takes as long as copying so many
WIRE_PASSES = 5  # of copying, that a byte costs to send
WALK_FLOP, WALK_ENTRY, PAIR_FLOP = 4.0, 80.0, 100.0  # in dense flops: a flop and an entry of a walk, a flop of SpGEMM


class Term(NamedTuple):
    """Seconds on one rank, of which a rank on a grid spends its share of each of `indices`."""

    seconds: float
    indices: Indices
    follows: Node | None = None  # the sparse operand whose entries it is for, or the node for its own


def flop_terms(node: Node, machine: Machine) -> list[Term]:
    flops = [(node.flops, tuple(range(len(node.extents))))]
    if isinstance(node.operation, Opaque):
        flops = [(count * volume(indices, node.extents), indices) for count, indices in node.operation.flops(node)]
    weight = {"c": node.dtype.itemsize / 4, "f": max(node.dtype.itemsize / 8, 0.5)}.get(node.dtype.kind, 1.0)
    spans = {frozenset(indices) for operand, indices in node.terms if operand.sparse and operand.blocks is None}
    if not spans or isinstance(node.operation, Opaque):
        return [Term(count * weight / machine.flop_rate, indices) for count, indices in flops]
    ((count, indices),) = flops
    if len(spans) > 1:
        return [Term(count * PAIR_FLOP / machine.flop_rate, indices, node)]
    entries = Term(node.support.tuples * WALK_ENTRY / machine.flop_rate, tuple(sorted(*spans)), node)
    return [Term(count * weight * WALK_FLOP / machine.flop_rate, indices, node), entries]


def work_terms(node: Node, graph: Graph, machine: Machine) -> list[Term]:
    if not node.operands:
        return []
    if isinstance(node.operation, Opaque) and node.operation.view and not node.sparse:
        return [Term(STEP_SECONDS, ())]
    stored = [term for term in node.terms if not is_fused(term[0], graph)]
    stored += [(node, node.output)] * (not is_fused(node, graph))
    passes = BLAS_PASSES if isinstance(node.operation, Contract) and not is_nest(node) else 1
    traffic = (
        Term(passes * tensor.spec.nbytes / machine.memory_bandwidth, indices, tensor if tensor.sparse else None)
        for tensor, indices in stored
    )
    return [Term(STEP_SECONDS, ()), *flop_terms(node, machine), *traffic]


def entry_bytes(spec: Spec) -> int:
    """On the wire."""
    return spec.dtype.itemsize + _has_coordinates(spec) * sum(index_type(extent).itemsize for extent in spec.shape)


def priced_bytes(spec: Spec) -> float:
    return float(spec.entries * (entry_bytes(spec) + SORT_BYTES / WIRE_PASSES * _has_coordinates(spec)))


def _has_coordinates(spec: Spec) -> bool:
    return spec.sparse and spec.blocks is None


def splittable(node: Node) -> Indices:
    if isinstance(node.operation, Loop):
        return node.operation.indices
    if isinstance(node.operation, Contract) or not node.operands:
        return tuple(range(len(node.extents)))
    return tuple(index for index in node.output if any(index in own for own in node.inputs))


@lru_cache(maxsize=256)
def assignments(indices: Indices, axes: int) -> np.ndarray:
    """Every way to give each axis one of `indices` to split, or none, as a row."""
    return np.array(list(product([*indices, REPLICATED], repeat=axes)))


def split_masks(assigned: np.ndarray, count: int) -> np.ndarray:
    """The axes that split each of `count` indices, with a column for each row of `assigned`."""
    return (assigned == np.arange(count)[:, None, None]) @ (1 << np.arange(assigned.shape[1]))


def shares(extents: Sequence[int], assigned: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The part of each index that its longest block has, by index, grid and row of `assigned`."""
    whole = np.array(extents, float)[:, None, None]
    parts = members[:, split_masks(assigned, len(extents))].transpose(1, 0, 2)
    return np.ceil(whole / parts) / np.maximum(whole, 1)


def work_seconds(terms: Sequence[Term], parts: np.ndarray) -> np.ndarray:
    """By grid and assignment, from the `shares` of the node's indices."""
    total = np.zeros(parts.shape[1:])
    for seconds, indices, _ in terms:
        total += seconds * parts[list(indices)].prod(axis=0)
    return total
