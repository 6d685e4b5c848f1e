"""Searches for a contraction tree. Each takes a number of steps that depends on the number of operands alone."""

import heapq
from collections.abc import Callable
from functools import reduce
from itertools import combinations

from einloom.optimize.cost import CostModel, Tree

EXACT_UP_TO = 8  # operands: 3,025 pairs of subsets, about 20 ms
RANKED_UP_TO = 6  # operands: at most 945 trees


def best_tree(model: CostModel) -> Tree:
    if len(model.leaves) <= EXACT_UP_TO:
        return exact(model)

    def growth(tree: Tree) -> float:
        return tree.entries(model.extents) - sum(child.entries(model.extents) for child in tree.children)

    def step_cost(tree: Tree) -> float:
        return tree.cost - sum(child.cost for child in tree.children)

    trees = [dense_heuristic(model), as_written(model)]
    if any(leaf.sparse for leaf in model.leaves):
        trees += [greedy(model, growth), greedy(model, step_cost)]
    return min(trees, key=lambda tree: tree.cost)


def as_written(model: CostModel) -> Tree:
    return reduce(model.product, model.leaves)


def exact(model: CostModel) -> Tree:
    """Dynamic programming over the subsets of operands."""
    best = {leaf.members: leaf for leaf in model.leaves}
    for members in range(3, 1 << len(model.leaves)):
        kept, part = model.kept(members), members
        while (part := (part - 1) & members) > members ^ part:
            left, right = best[members ^ part], best[part]
            if members not in best or left.cost + right.cost < best[members].cost:
                tree = model.product(left, right, kept)
                if members not in best or tree.cost < best[members].cost:
                    best[members] = tree
    return best[(1 << len(model.leaves)) - 1]


def ranked_trees(model: CostModel, most: int) -> list[Tree]:
    """The best tree, then the next cheapest that take no outer product. A sparse or long product has just one."""
    best = best_tree(model)
    if len(model.leaves) > RANKED_UP_TO or any(leaf.sparse for leaf in model.leaves):
        return [best]
    ranked = {leaf.members: [leaf] for leaf in model.leaves}
    for members in range(3, 1 << len(model.leaves)):
        trees, part = ranked.get(members, []), members
        while (part := (part - 1) & members) > members ^ part:
            lefts, rights = ranked[members ^ part], ranked[part]
            if lefts and rights and lefts[0].indices & rights[0].indices:
                trees += [model.product(a, b) for n, a in enumerate(lefts) for b in rights[: most // (n + 1)]]
        ranked[members] = heapq.nsmallest(most, trees, key=lambda tree: tree.cost)
    return [best, *(tree for tree in ranked[best.members] if tree != best)][:most]


def greedy(model: CostModel, score: Callable[[Tree], float]) -> Tree:
    """Multiply the pair with the least `score` until one tree is left; pairs that share an index go first."""
    trees = {leaf.members: leaf for leaf in model.leaves}
    rated: dict[tuple[int, int], tuple[float, Tree]] = {}
    while len(trees) > 1:
        pairs = list(combinations(trees, 2))
        pairs = [(a, b) for a, b in pairs if trees[a].indices & trees[b].indices] or pairs
        for a, b in pairs:
            if (a, b) not in rated:
                tree = model.product(trees[a], trees[b])
                rated[a, b] = score(tree), tree
        a, b = min(pairs, key=lambda pair: rated[pair][0])
        del trees[a], trees[b]
        trees[a | b] = rated[a, b][1]
    return trees.popitem()[1]


def dense_heuristic(model: CostModel) -> Tree:
    """opt_einsum's order, which takes every operand as dense."""
    from opt_einsum import paths

    trees = list(model.leaves)
    for step in paths.auto([set(tree.indices) for tree in trees], set(model.output), dict(enumerate(model.extents))):
        trees.append(reduce(model.product, [trees.pop(position) for position in sorted(step, reverse=True)]))
    return trees[0]
