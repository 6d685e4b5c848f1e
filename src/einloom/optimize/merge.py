"""Merging nested products into one, so that the search sees all their factors."""

from collections.abc import Callable, Hashable

from einloom.graph.contraction import contract, is_product, is_rearrangement, spliced
from einloom.graph.nodes import Contract, Graph, Map, Node, make_node
from einloom.optimize.sample import needed_whole
from einloom.optimize.search import EXACT_UP_TO

Term = tuple[Node, list[Hashable]]


def absorb_rearrangements(graph: Graph) -> Graph:
    """Turn transposes and modes of extent 1 into the labels of whatever consumes them."""

    def absorbs(node: Node, operand: Node) -> bool:
        return is_rearrangement(operand) and (isinstance(node.operation, Contract) or not operand.sparse)

    def rule(node: Node, _: Node) -> Node:
        if not isinstance(node.operation, Contract | Map):
            return node
        return _inlined(node, lambda position: absorbs(node, node.operands[position]))

    return graph.rewrite(rule)


def merge_products(graph: Graph) -> Graph:
    """Merge as far as the search stays exact, so that the result is never rated worse than what was written."""
    whole = needed_whole(graph)

    def rule(node: Node, old: Node) -> Node:
        count = len(node.operands)

        def merges(position: int) -> bool:
            nonlocal count
            inner = node.operands[position]
            if graph.uses[old.operands[position]] > 1 or not _can_merge(node, inner):
                return False
            if old not in whole and any(operand.sparse for operand in inner.operands):
                return False  # only a product of dense operands can be computed at a mask's entries alone
            if count + len(inner.operands) - 1 > EXACT_UP_TO:
                return False
            count += len(inner.operands) - 1
            return True

        return _inlined(node, merges) if is_product(node) else node

    return graph.rewrite(rule)


def _can_merge(outer: Node, inner: Node) -> bool:
    if not is_product(inner) or inner.dtype != outer.dtype:
        return False
    kinds = {each.blocks is None for each in (*outer.operands, *inner.operands) if each.sparse}
    if len(kinds) > 1:
        return False  # blocks and single entries
    if any(inner.extents[index] != 1 for index in set(inner.output).difference(*inner.inputs)):
        return False  # a broadcast, which a sum over it would have to count
    if _has_a_row_for_each_slice(inner) and outer.ndim and not outer.sparse and inner.size <= outer.size:
        return False  # merged, it would have to walk with that mode as the root, or multiply rows for every fibre
    # A dense result has no absent entries, whatever it was made from, so it must not thin out a sparse one.
    return inner.sparse or not outer.sparse or not any(operand.sparse for operand in inner.operands)


def _has_a_row_for_each_slice(node: Node) -> bool:
    """As an MTTKRP has."""
    walked = [
        indices for operand, indices in node.terms if operand.sparse and operand.blocks is None and operand.ndim > 2
    ]
    return not node.sparse and any(sum(index < node.ndim for index in indices) == 1 for indices in walked)


def _inlined(node: Node, chosen: Callable[[int], bool]) -> Node:
    terms: list[Term] = []
    changed = False
    for position, (operand, indices) in enumerate(node.terms):
        if chosen(position):
            terms += spliced(operand, list(indices), position)
            changed = True
        else:
            terms.append((operand, list(indices)))
    if not changed:
        return node
    extents = dict(enumerate(node.extents))
    if type(node.operation) is Contract:
        return contract(terms, node.output, node.dtype, node.sparse, extents, node.operation.reduce)
    return make_node(node.operation, terms, node.output, node.dtype, node.sparse, extents)
