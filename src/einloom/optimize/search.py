"""Searches for a contraction tree. Each takes a number of steps that depends on the number of operands alone."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations

from einloom.optimize.cost import CostModel, Tree

EXACT_UP_TO = 8  # operands: 3,025 pairs of subsets, about 20 ms
RANKED_UP_TO = 6  # operands: at most 945 trees
NETWORK_FROM, NETWORK_COST = 20, 1e8  # operands, and the cost of a greedy order, from which cotengra searches too
NETWORK_OPERANDS, NETWORK_SUBTREES = 6000, 100  # in all its greedy orders; and that it solves exactly. About 1.5 s.
CLEAR_GAIN = 0.7  # of the modelled time


def best_tree(model: CostModel) -> Tree:
    """Of dense operands, it has more flops than opt_einsum's order only for a clear gain in modelled time."""
    is_dense = not any(leaf.sparse or leaf.blocks is not None for leaf in model.leaves)
    if len(model.leaves) <= EXACT_UP_TO:
        best = exact(model)
        if not is_dense or len(model.leaves) < 3:
            return best
        usual = _rebuilt(model, exact(replace(model, entry=0)))
    else:
        usual = dense_heuristic(model)
        best = min(usual, *_long_orders(model, usual.cost), key=lambda tree: tree.cost)
    is_close = is_dense and best.cost > CLEAR_GAIN * usual.cost
    return usual if is_close and _flops(model, best) > _flops(model, usual) else best


def subtrees(tree: Tree) -> list[Tree]:
    """Children before their parents."""
    found = [tree]
    for each in found:
        found += each.children
    return found[::-1]


def _rebuilt(model: CostModel, tree: Tree) -> Tree:
    new = {leaf.members: leaf for leaf in model.leaves}
    for each in subtrees(tree):
        if each.children:
            left, right = (new[child.members] for child in each.children)
            new[each.members] = model.product(left, right, each.indices)
    return new[tree.members]


def _flops(model: CostModel, tree: Tree) -> float:
    return _rebuilt(replace(model, entry=0), tree).cost


def _long_orders(model: CostModel, known_cost: float) -> list[Tree]:
    def growth(tree: Tree) -> float:
        return tree.entries(model.extents) - sum(child.entries(model.extents) for child in tree.children)

    def step_cost(tree: Tree) -> float:
        return tree.cost - sum(child.cost for child in tree.children)

    trees = [as_written(model)]
    if any(leaf.sparse for leaf in model.leaves):
        trees += [greedy(model, growth), greedy(model, step_cost)]
    if len(model.leaves) >= NETWORK_FROM and known_cost >= NETWORK_COST:
        trees.append(annealed(model))
    return trees


def as_written(model: CostModel) -> Tree:
    return reduce(model.product, model.leaves)


def _halves(members: int) -> Iterator[int]:
    """One side of each way to split a set of operands in two."""
    part = members
    while (part := (part - 1) & members) > members ^ part:
        yield part


def exact(model: CostModel) -> Tree:
    """Dynamic programming over the subsets of operands."""
    best = {leaf.members: leaf for leaf in model.leaves}
    for members in range(3, 1 << len(model.leaves)):
        kept = model.kept(members)
        for part in _halves(members):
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
        trees = ranked.get(members, [])
        for part in _halves(members):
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

    inputs = [set(tree.indices) for tree in model.leaves]
    return _followed(model, paths.auto(inputs, set(model.output), dict(enumerate(model.extents))))


def annealed(model: CostModel) -> Tree:
    """cotengra's best of some seeded greedy orders, annealed and then improved subtree by subtree."""
    import cotengra

    repeats = max(NETWORK_OPERANDS // len(model.leaves), 1)
    inputs, objective = [sorted(tree.indices) for tree in model.leaves], f"combo-{int(model.entry / 2)}"
    search = cotengra.RandomGreedyOptimizer(repeats, seed=0, accel=False, parallel=False)
    first = search.search(inputs, sorted(model.output), dict(enumerate(model.extents)))
    trees = (
        each.subtree_reconfigure(maxiter=NETWORK_SUBTREES, minimize=objective, seed=0)
        for each in (first, first.simulated_anneal(tsteps=repeats, numiter=10, minimize=objective, seed=0))
    )
    return min((_followed(model, tree.get_path()) for tree in trees), key=lambda tree: tree.cost)


def _followed(model: CostModel, path: Iterable[Sequence[int]]) -> Tree:
    trees = list(model.leaves)
    for step in path:
        trees.append(reduce(model.product, [trees.pop(position) for position in sorted(step, reverse=True)]))
    return trees[0]
