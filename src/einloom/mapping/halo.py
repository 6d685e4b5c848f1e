"""A matrix times rows of which a rank owns nearly all. It reads those where they lie, and adds the rest: its *halo*."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from einloom.graph.contraction import is_product
from einloom.graph.indexing import select
from einloom.graph.nodes import Indices, Input, Node, make_node
from einloom.mapping.dealing import within
from einloom.mapping.mapping import Mapping, Redistribution
from einloom.mapping.renumbering import HALO_SHARE, AddRows, compacted_in_place
from einloom.mapping.routes import RowRoute, Touches, hops, row_route
from einloom.storage.compaction import half, halves, occupied
from einloom.storage.pattern import Pattern


class Halo(NamedTuple):
    node: Node
    matrix: Redistribution
    block: Redistribution  # the dense operand
    indices: tuple[Indices, Indices]  # of those two
    pattern: Pattern  # of this rank's part of the matrix
    mode: int  # of the matrix, that is summed
    run: range  # the rank's own coordinates in it, counted within that part
    near: list[range | None]  # and where the rank's block of the dense operand has them
    way: RowRoute  # of the other rows

    def product(self, extents: tuple[int, ...], held: Node, fetched: Node, derived: Callable[..., Node]) -> Node:
        """From the rows that are `held` and `fetched`. `derived` makes a further input from the matrix."""
        node, parts = self.node, []
        (inner, _), (outer, _) = halves(self.pattern, self.mode, self.run)
        compact = tuple(len(occupied(outer, mode)) for mode in (0, 1))
        for own, shape, rows in (inner, inner.shape, select(held, self.near)), (outer, compact, fetched):
            matrix = derived(partial(half, mode=self.mode, run=self.run, outer=own is outer), shape, own.nnz)
            terms = list(zip((matrix, rows), self.indices))
            parts.append(make_node(node.operation, terms, node.output, node.dtype, False, dict(enumerate(extents))))
        kept = self.indices[0][1 - self.mode]
        few = tuple(node.ndim if index == kept else index for index in node.output)
        adding = AddRows(occupied(outer, 1 - self.mode), kept)
        return make_node(adding, [(parts[0], node.output), (parts[1], few)], node.output, node.dtype, False)


def small_halo(mapping: Mapping, node: Node, process_rank: int, touches: Touches) -> Halo | None:
    """None unless the node is such a product on this rank."""
    reads = sorted(zip(mapping.reads(node), node.inputs), key=lambda read: not read[0].tensor.sparse)
    if not is_product(node) or node.sparse or len(reads) != 2 or len(mapping.running(node).touched) != 1:
        return None
    ((matrix, both), (block, indices)), ((index, touch),) = reads, mapping.running(node).touched
    pattern, spec = touches.patterns.get(touch.position), block.tensor.spec
    is_plain = isinstance(matrix.tensor.operation, Input) and compacted_in_place(matrix.tensor, *matrix[1:3])
    if not (is_plain and pattern and len(both) == 2) or spec.sparse or index < node.ndim or index not in indices:
        return None
    if (kept := both[1 - touch.mode]) in indices or kept >= node.ndim:
        return None
    if len(mapping.graph.readers[block.tensor]) > 1 or len(hops(spec, block.source, block.target)) > 1:
        return None

    mode, rows = indices.index(index), touches.rows[touch]
    owned, wanted = (layout.block(spec.shape, process_rank) for layout in (block.source, block.target))
    run = range(*np.clip([owned[mode].start, owned[mode].stop], wanted[mode].start, wanted[mode].stop).tolist())
    far = rows[(rows < run.start) | (rows >= run.stop)]
    is_whole = all(a == b for m, (a, b) in enumerate(zip(owned, wanted)) if m != mode)
    if not is_whole or not 0 < len(far) < HALO_SHARE * (len(rows) - len(far)):
        return None
    way = row_route(spec, block.source, block.target, touches)
    assert way is not None
    way = way._replace(rows=far, asked=way.asked | {process_rank: far[:0]})
    in_owned, in_wanted = within((run, run), (owned[mode], wanted[mode]))
    near = [in_owned if m == mode and run != own else None for m, own in enumerate(owned)]
    return Halo(node, matrix, block, (both, indices), pattern, touch.mode, in_wanted, near, way)
