"""Splitting a contraction over a semiring into steps of two operands, of which a generated kernel runs each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from einloom.graph.contraction import contract
from einloom.graph.elementwise import BOOL, Argument, elementwise, ones_at
from einloom.graph.nodes import Graph, Node, Tropical, constant, identity, make_node
from einloom.optimize.cost import CostModel, Tree
from einloom.optimize.order import Term
from einloom.optimize.search import best_tree, subtrees
from einloom.storage.statistics import Support


def split_semirings(graph: Graph) -> Graph:
    return graph.rewrite(lambda node, _: _in_steps(node) if isinstance(node.operation, Tropical) else node)


def _in_steps(node: Node) -> Node:
    """A negative factor turns a least product into a greatest one, so products carry both bounds from step to step."""
    operation = node.operation
    assert isinstance(operation, Tropical)
    if len(node.operands) <= 2:
        return _step(operation, node.terms, node.output, node.dtype, node.sparse)
    leaves = (
        Tree(1 << n, span, Support(span, o.spec.entries) if o.sparse else Support(), order=indices)
        for n, (o, indices) in enumerate(node.terms)
        for span in [frozenset(indices)]
    )
    tree = best_tree(CostModel(tuple(leaves), frozenset(node.output), node.extents, may_densify=not node.sparse))
    multiplies = operation.combine == "multiply"
    bounds: dict[int, list[Term]] = {1 << n: [term] for n, term in enumerate(node.terms)}
    occupied: list[Node] = []  # of the parts that are either absent throughout, or nowhere
    for part in (part for part in subtrees(tree) if part.children):
        left, right = (bounds[child.members] for child in part.children)
        output = node.output if part is tree else sorted(part.indices)
        masks = [(ones_at(own), indices) for own, indices in (left[0], right[0]) if own.sparse]
        inherits = any(not set(indices).isdisjoint(output) for _, indices in masks)
        sparse = node.sparse if part is tree else inherits and (multiplies or node.sparse or part.sparse)
        if masks and not inherits and multiplies and part is not tree:
            occupied.append(contract(masks, [], BOOL, False))
        bounds[part.members] = []
        for reduce in ("maximum", "minimum") if multiplies and part is not tree else (operation.reduce,):
            own, dtype = replace(operation, reduce=reduce), node.dtype if part is tree else operation.accumulator
            best, *others = (_step(own, [first, second], output, dtype, sparse) for first in left for second in right)
            for other in others:
                best = elementwise(getattr(np, reduce), [Argument(best), Argument(other)])
            bounds[part.members].append((best, output))
    result, absent = bounds[tree.members][0][0], constant(identity(operation.reduce, node.dtype), node.dtype)
    for flag in occupied:
        result = elementwise(np.where, [*map(Argument, (flag, result, absent))], stored_only=True)
    return result


def _step(operation: Tropical, terms: Sequence[Term], output: Sequence[int], dtype: np.dtype, sparse: bool) -> Node:
    """SpGEMM can only add, so for two sparse operands it lists the terms, and a walk reduces them."""
    if len({frozenset(indices) for own, indices in terms if own.sparse}) > 1:
        every = list(dict.fromkeys([*output, *(index for _, indices in terms for index in indices)]))
        first, second = ((ones_at(own), indices) for own, indices in terms)
        products = [terms] if operation.combine == "multiply" else [[terms[0], second], [first, terms[1]]]
        terms = [(contract(own, every, operation.accumulator, True), every) for own in products]
    return make_node(operation, terms, output, dtype, sparse)
