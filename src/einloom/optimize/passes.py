"""From a traced graph to the candidates that the later stages choose from."""

import heapq
from collections.abc import Iterator

from einloom.graph.nodes import Graph, Node
from einloom.graph.verify import verify
from einloom.optimize.cost import CostModel, Tree
from einloom.optimize.merge import absorb_rearrangements, merge_products
from einloom.optimize.order import ordered
from einloom.optimize.sample import sample_dense_operands
from einloom.optimize.search import as_written, best_tree, ranked_trees
from einloom.optimize.share import share_subexpressions
from einloom.optimize.slicing import sliced

PASSES = (absorb_rearrangements, share_subexpressions, merge_products, sample_dense_operands, absorb_rearrangements)
SLICES = (4, 16, 64, 256)  # each slice is planned on its own, and 256 of them take about a second


def candidates(graph: Graph, reorder: bool = True, orders: int = 1) -> Iterator[list[Graph]]:
    """Equivalent graphs: first the fastest, in up to `orders` orders, then ones that need less and less memory."""
    merged, search = _simplified(graph, reorder), best_tree if reorder else as_written
    best = merged.rewrite(lambda node, _: ordered(node, search))
    fastest = [best]
    if reorder and orders > 1:  # on ranks, an order with more flops may move fewer bytes
        fastest += _ranked_orders(merged, orders)
        if not any(node.sparse for node in graph.nodes):
            fastest += next(candidates(graph, reorder=False))
    distinct = {each.structure: each for each in map(share_subexpressions, fastest)}
    yield list(map(verify, distinct.values()))
    for parts in SLICES:
        leaner = merged.rewrite(lambda node, _: sliced(node, search, parts))  # noqa: B023
        if len(leaner.nodes) <= len(best.nodes):
            return
        best = leaner
        yield [verify(share_subexpressions(leaner))]


def _simplified(graph: Graph, reorder: bool) -> Graph:
    for rewrite in PASSES:
        if reorder or rewrite is not merge_products:
            graph = rewrite(graph)
    return graph


def _ranked_orders(graph: Graph, most: int) -> list[Graph]:
    """The cheapest ways to choose a tree for every product."""
    ways: list[tuple[float, dict[Node, Tree]]] = [(0.0, {})]
    for node in graph.nodes:
        trees: list[Tree] = []

        def search(model: CostModel) -> Tree:
            trees.extend(ranked_trees(model, most))  # noqa: B023
            return trees[0]  # noqa: B023

        if len(node.operands) > 2 and ordered(node, search) and len(trees) > 1:
            longer = ((cost + tree.cost, chosen | {node: tree}) for cost, chosen in ways for tree in trees)
            ways = heapq.nsmallest(most, longer, key=lambda way: way[0])
    return [_in_order(graph, chosen) for _, chosen in ways[1:]]


def _in_order(graph: Graph, trees: dict[Node, Tree]) -> Graph:
    return graph.rewrite(lambda node, old: ordered(node, lambda model: trees.get(old) or best_tree(model)))
