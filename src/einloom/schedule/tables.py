"""Dense tables in place of sparse tensors that have few more places than there are entries at hand.

A table is a tensor's values, with zeros, and a flag for each place that is stored. A walk adds to it and looks places
up in it, in any order, where the sparse tensor would need a sort or a sparse product.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from einloom.graph.blocked import has_blocks
from einloom.graph.contraction import contract, is_product, keeps_pattern
from einloom.graph.elementwise import BOOL, ones_at
from einloom.graph.indexing import Sparsify
from einloom.graph.nodes import Graph, Indices, Map, Node, Unsorted, constant, make_node
from einloom.schedule.patterns import Patterns, keeps_layouts

PLACES = 4  # for each entry that is walked, at most: clearing and scanning one takes a tenth of sorting an entry
ALWAYS = 1 << 14  # places, which take less time than starting a sparse product

Term = tuple[Node, Indices]


@dataclass(frozen=True)
class Flagged(Sparsify):
    """The entries of a table."""

    entries: int

    def nnz(self, node: Node) -> float:
        return self.entries

    def __str__(self) -> str:
        return "stored entries of a table"


class Table(NamedTuple):
    values: Node
    flags: Node


def with_tables(graph: Graph) -> Graph:
    patterns = Patterns()

    def rule(node: Node, _: Node) -> Node:
        if node.sparse:
            patterns[node]  # in order, so that no look-up recurses far
        if not is_product(node) or has_blocks(node) or node.dtype == np.float16 or 0 in node.extents:
            return node
        sparse = sorted((term for term in node.terms if term[0].sparse), key=lambda t: (t[0].ndim, t[0].spec.entries))
        if not sparse or not all(operand.spec.entries for operand, _ in sparse):
            return node
        room, (walked, indices) = max(ALWAYS, PLACES * sum(o.spec.entries for o, _ in sparse)), sparse[-1]
        if node.sparse and (node.size > room or not set(node.output) <= set(indices)):
            return node
        if len(sparse) == len(node.operands) == 2 and _is_looked_up(sparse[0], sparse[1], room, patterns):
            table = _looking_up(node, *sparse)
        elif len(sparse) == 1 and node.sparse and not keeps_pattern(node) and _needs_sorting(node, walked, indices):
            table = Table(replace(node, sparse=False), contract([(ones_at(walked), indices)], node.output, BOOL, False))
        else:
            return node
        terms = [(own, node.output) for own in table]
        return (
            make_node(Flagged(node.spec.entries), terms, node.output, node.dtype, True) if node.sparse else table.values
        )

    return graph.rewrite(rule)


def _needs_sorting(node: Node, walked: Node, indices: Indices) -> bool:
    in_order = indices[: node.ndim] == node.output and not isinstance(walked.operation, Unsorted)
    return not in_order and not keeps_layouts(walked)


def _is_looked_up(small: Term, large: Term, room: int, patterns: Patterns) -> bool:
    """Tensors over the same indices in the same order are merged instead, which costs nothing if they are alike."""
    if (
        small[0].size > room
        or not set(small[1]) <= set(large[1])
        or patterns.seen_as(*small) == patterns.seen_as(*large)
    ):
        return False
    return small[1] != large[1] or any(isinstance(own.operation, Unsorted) for own, _ in (small, large))


def _table_of(node: Node) -> Table:
    if isinstance(node.operation, Flagged):
        return Table(*node.operands)
    return Table(*(contract([(own, own.output)], own.output, own.dtype, False) for own in (node, ones_at(node))))


def _looking_up(node: Node, small: Term, large: Term) -> Table:
    (values, flags), (walked, indices), extents = _table_of(small[0]), large, dict(enumerate(node.extents))
    terms = [large, (values, small[1])]
    if node.dtype.kind in "fc":  # where an absent entry meets NaN or infinity, there is no term
        product, types = contract(terms, indices, node.dtype, True), (BOOL, node.dtype, node.dtype)
        chosen = [large, (flags, small[1]), (product, indices), (constant(0, node.dtype), ())]
        terms = [(make_node(Map(np.where, types, masked=True), chosen, indices, node.dtype, True), indices)]
    return Table(
        contract(terms, node.output, node.dtype, False, extents),
        contract([(ones_at(walked), indices), (flags, small[1])], node.output, BOOL, False, extents),
    )
