"""From a traced graph to the candidates that the later stages choose from."""

import heapq
from collections.abc import Iterator

from einloom.graph.blocked import expose_entries
from einloom.graph.nodes import Graph, Node
from einloom.graph.verify import verify
from einloom.optimize.cost import CostModel, Tree
from einloom.optimize.merge import absorb_rearrangements, merge_products
from einloom.optimize.minimize import minimized
from einloom.optimize.order import ordered
from einloom.optimize.pairs import share_pairs
from einloom.optimize.sample import sample_dense_operands
from einloom.optimize.search import as_written, best_tree, ranked_trees
from einloom.optimize.semirings import split_semirings
from einloom.optimize.share import share_subexpressions
from einloom.optimize.slicing import largest_intermediate, sliced

PASSES = (
    split_semirings,
    expose_entries,
    absorb_rearrangements,
    share_subexpressions,
    merge_products,
    sample_dense_operands,
    absorb_rearrangements,
)
CAP_STEP, MOST_CAPS, LEAST_CAP = 4, 16, 1024  # for the bytes of an intermediate; each cap is planned on its own


def candidates(graph: Graph, reorder: bool = True, orders: int = 1) -> Iterator[list[Graph]]:
    """Equivalent graphs: first the fastest, in up to `orders` orders, then ones that need less and less memory."""
    merged, search = simplified(graph, reorder), best_tree if reorder else as_written
    merged = share_pairs(merged) if reorder else merged
    fewer = minimized(merged) if reorder else None
    best = (absorb_rearrangements(fewer) if fewer else merged).rewrite(lambda node, _: ordered(node, search))
    fastest = [best]
    if reorder and orders > 1:  # on ranks, an order with more flops may move fewer bytes
        fastest += _ranked_orders(merged, orders)[not fewer :]
        if not any(node.sparse for node in graph.nodes):
            fastest += next(candidates(graph, reorder=False))
    distinct = {each.structure: each for each in map(share_subexpressions, fastest)}
    yield list(map(verify, distinct.values()))
    cap: float = largest_intermediate(best)
    for _ in range(MOST_CAPS):
        if (cap := cap / CAP_STEP) < LEAST_CAP:
            return
        yield [verify(sliced(share_subexpressions(best), cap))]


def term_by_term(graph: Graph, reorder: bool) -> Graph:
    """With each product in its best order, or in the written one, and only equal nodes shared."""
    search = best_tree if reorder else as_written
    return share_subexpressions(simplified(graph, reorder).rewrite(lambda node, _: ordered(node, search)))


def simplified(graph: Graph, reorder: bool) -> Graph:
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
    return [_in_order(graph, chosen) for _, chosen in ways]


def _in_order(graph: Graph, trees: dict[Node, Tree]) -> Graph:
    return graph.rewrite(lambda node, old: ordered(node, lambda model: trees.get(old) or best_tree(model)))
