"""What a node's work and a tensor's move cost on a grid."""

import math
from itertools import pairwise

from einloom.graph.nodes import Node
from einloom.graph.spec import Spec
from einloom.machine.constants import Machine
from einloom.mapping.placement import Grid, Partial, Placements, Replicated, Split, cuts

Assignment = tuple[int | None, ...]  # the index that each axis of the grid splits; None repeats the work along it

SORT_FLOPS = 1000.0  # the time to sort one received entry of a sparse tensor into its block, about 15 ns


def work_seconds(node: Node, assignment: Assignment, grid: Grid, machine: Machine) -> float:
    """On the rank with the largest block."""
    shares = {i: -(-node.extents[i] // n) / max(node.extents[i], 1) for i, n in zip(assignment, grid) if i is not None}
    tensors = [*node.terms, (node, node.output)]
    nbytes = sum(tensor.spec.nbytes * math.prod(shares.get(i, 1) for i in indices) for tensor, indices in tensors)
    return machine.compute_seconds(node.flops * math.prod(shares.values()), nbytes)


def moved_bytes(spec: Spec, source: Placements, target: Placements, grid: Grid) -> int:
    """Sent by all ranks together: exact for a dense tensor, and for evenly spread entries of a sparse one."""
    (old,), (new,), (ranks,) = source, target, grid
    if old == new or isinstance(old, Replicated) or not spec.entries:
        return 0
    nbytes = spec.entries * (spec.dtype.itemsize + 8 * len(spec.shape) * spec.sparse)
    if isinstance(old, Split) and isinstance(new, Split):
        rows, columns = spec.shape[old.mode], spec.shape[new.mode]
        blocks = zip(pairwise(cuts(rows, ranks)), pairwise(cuts(columns, ranks)))
        staying = sum((b - a) * (d - c) for (a, b), (c, d) in blocks)
        return nbytes - nbytes * staying // (rows * columns)
    if isinstance(old, Partial) and isinstance(new, Replicated):  # in two rounds, but a scalar goes from all to all
        return nbytes * (ranks - 1) * (2 if spec.shape else ranks)
    return nbytes * (ranks - 1)


def move_seconds(spec: Spec, source: Placements, target: Placements, grid: Grid, machine: Machine) -> float:
    if source == target:
        return 0.0
    ranks, nbytes = math.prod(grid), moved_bytes(spec, source, target, grid)
    handled = spec.entries / (1 if isinstance(target[0], Replicated) else ranks)
    sorting = machine.compute_seconds(SORT_FLOPS * handled, 0) if spec.sparse else 0.0
    return sorting + (machine.transfer_seconds(ranks - 1, nbytes / ranks) if nbytes else 0.0)
