"""Splitting each contraction into steps that the scheduler can run.

A step is one operand, two dense or block-sparse ones, two sparse ones with perhaps a third as their mask, or one
sparse operand with any number of dense ones.
"""

from collections.abc import Callable, Sequence

import numpy as np

from einloom.graph.blocked import has_blocks
from einloom.graph.contraction import contract, without_terms
from einloom.graph.elementwise import BOOL, Argument, elementwise, ones_at
from einloom.graph.nodes import Contract, Input, Node, Unsorted, constant, make_node
from einloom.optimize.cost import CostModel, Tree, masked_product
from einloom.optimize.search import subtrees
from einloom.storage.statistics import Support, volume

SAMPLED_FROM = 16  # sums for each that is read: a strided read takes a whole cache line, and waits for it
SHRUNK_FROM = 4  # entries for each place of their sum, from which a pass of its own costs less than it saves

Search = Callable[[CostModel], Tree]
Term = tuple[Node, Sequence[int]]


def ordered(node: Node, search: Search) -> Node:
    if type(node.operation) is not Contract or len(node.operands) == 1:
        return node
    if has_blocks(node):
        return _ordered_blocks(node, search)
    if empty := without_terms(node):  # before any partial sum turns "no entries" into a 0 that NaN would spoil
        return empty
    accumulator = node.operation.accumulator

    def presummed(term: Term, needed: frozenset[int]) -> Term:
        """Sum the indices that nothing else needs, before any product multiplies the work."""
        operand, indices = term
        if all(index in needed or node.extents[index] == 1 for index in indices):
            return term
        kept = [index for index in indices if index in needed]
        return contract([term], kept, accumulator, operand.sparse), kept

    terms: list[Term] = []
    for position, (operand, indices) in enumerate(node.terms):
        needed = frozenset(node.output).union(*node.inputs[:position], *node.inputs[position + 1 :])
        walked = operand.sparse and not needed.isdisjoint(indices)  # a walk sums its own indices as it goes
        walked &= not _shrinks_unsorted(operand, volume(needed.intersection(indices), node.extents))
        walked |= not operand.sparse and _is_sampled(node, needed.intersection(indices))
        terms.append((operand, indices) if walked else presummed((operand, indices), needed))
    leaves = tuple(
        Tree(1 << n, span, Support(span, o.spec.entries) if o.sparse else Support(), order=tuple(indices))
        for n, (o, indices) in enumerate(terms)
        for span in [frozenset(indices)]
    )

    def factors(tree: Tree) -> list[Term]:
        """The operands of the step that ends in `tree`."""
        if not tree.children:
            return [terms[tree.members.bit_length() - 1]]
        if masking := masked_product(*tree.children):
            mask = built(masking[1])
            return [(contract([*factors(masking[0]), mask], mask[1], accumulator, True), mask[1])]
        left, right = sorted(tree.children, key=lambda child: not child.sparse)
        if right.sparse:
            return [
                presummed(built(left), tree.indices | right.indices),
                presummed(built(right), tree.indices | left.indices),
            ]
        fused = left.sparse and left.children and not all(child.sparse for child in left.children)
        return [*(factors(left) if fused else [built(left)]), built(right)]

    done: dict[int, Term] = {}

    def built(tree: Tree) -> Term:
        if tree.members in done:
            return done[tree.members]
        step = factors(tree)
        if not tree.children:
            return step[0]
        # Sparse indices first and in the order of their operand, so that the result needs no sorting.
        listed = dict.fromkeys(index for _, indices in step for index in indices)
        if len(step) == 2 and not any(operand.sparse for operand, _ in step):
            listed = dict.fromkeys(_interleaved(step[0][1], step[1][1], tree.indices))
        output = [index for index in listed if index in tree.indices]
        return finished(step, output, accumulator, tree.sparse), output

    def finished(step: list[Term], output: Sequence[int], dtype: np.dtype, sparse: bool) -> Node:
        operand, indices = step[0]
        if len(step) == 1 and (tuple(indices), operand.dtype, operand.sparse) == (tuple(output), dtype, sparse):
            return operand  # a masked product, with nothing left to do
        return contract(step, output, dtype, sparse, dict(enumerate(node.extents)))

    tree = search(CostModel(leaves, frozenset(node.output), node.extents, may_densify=not node.sparse))
    for part in subtrees(tree)[:-1]:  # from the leaves up, as a tree may be deeper than recursion can go
        if not part.sparse or all(child.sparse for child in part.children):
            done[part.members] = built(part)
    return _unless_empty(node, finished(factors(tree), node.output, node.dtype, node.sparse))


def _shrinks_unsorted(operand: Node, places: float) -> bool:
    """Whether a caller's list of entries is better summed into so many places than sorted for a walk."""
    return isinstance(operand.operation, Unsorted) and SHRUNK_FROM * places < operand.spec.entries


def _is_sampled(node: Node, kept: frozenset[int]) -> bool:
    """Whether a sparse operand reads few of the sums that a dense one has over the indices `kept`."""
    sparse = (operand for operand, indices in node.terms if operand.sparse and kept <= set(indices))
    return any(SAMPLED_FROM * operand.spec.entries < volume(kept, node.extents) for operand in sparse)


def _ordered_blocks(node: Node, search: Search) -> Node:
    """Every step has two operands, and every intermediate with a block-sparse factor is block-sparse."""
    leaves = (
        Tree(1 << n, frozenset(indices), Support(), order=indices, blocks=operand.blocks)
        for n, (operand, indices) in enumerate(node.terms)
    )
    tree = search(CostModel(tuple(leaves), frozenset(node.output), node.extents, may_densify=False))
    done: dict[int, Term] = {1 << n: term for n, term in enumerate(node.terms)}
    for part in subtrees(tree)[:-1]:
        if terms := [done[child.members] for child in part.children]:
            output = sorted(part.indices)
            done[part.members] = make_node(node.operation, terms, output, node.dtype, part.blocks is not None), output
    terms = [done[child.members] for child in tree.children]
    return make_node(node.operation, terms, node.output, node.dtype, node.sparse, dict(enumerate(node.extents)))


def _unless_empty(node: Node, result: Node) -> Node:
    """Of two operands, a sparse one that is summed on its own gives 0 if it is empty, whatever the other holds."""
    if len(node.operands) != 2 or node.sparse or node.dtype.kind not in "fc":
        return result
    for (operand, indices), other in zip(node.terms, node.inputs[::-1]):
        if operand.sparse and not isinstance(operand.operation, Input) and {*node.output, *other}.isdisjoint(indices):
            occupied = contract([(ones_at(operand), indices)], [], BOOL, False)
            result = elementwise(np.where, [*map(Argument, (occupied, result, constant(0, node.dtype)))])
    return result


def _interleaved(first: Sequence[int], second: Sequence[int], kept: frozenset[int]) -> list[int]:
    """The longer operand's indices, with the other's own in place of the summed ones: runs of modes stay whole."""
    longer, shorter = sorted((first, second), key=len, reverse=True)
    own = [index for index in shorter if index not in longer]
    if summed := [place for place, index in enumerate(longer) if index not in kept]:
        place = summed[-1] if len(longer) > len(shorter) else len(longer)
    else:
        later = [index for index in shorter[shorter.index(own[0]) :] if index in longer] if own else []
        place = longer.index(later[0]) if later else len(longer)
    return [*longer[:place], *own, *longer[place:]]
