"""From a traced graph to the candidates that the later stages choose from."""

from collections.abc import Iterator

from einloom.graph.nodes import Graph
from einloom.graph.verify import verify
from einloom.optimize.merge import absorb_rearrangements, merge_products
from einloom.optimize.order import ordered
from einloom.optimize.sample import sample_dense_operands
from einloom.optimize.search import as_written, best_tree
from einloom.optimize.share import share_subexpressions
from einloom.optimize.slicing import sliced

PASSES = (absorb_rearrangements, share_subexpressions, merge_products, sample_dense_operands, absorb_rearrangements)
SLICES = (4, 16, 64, 256)  # each slice is planned on its own, and 256 of them take about a second


def candidates(graph: Graph, reorder: bool = True) -> Iterator[Graph]:
    """Equivalent graphs: the fastest first, then ones that need less and less memory."""
    for rewrite in PASSES:
        if reorder or rewrite is not merge_products:
            graph = rewrite(graph)
    search = best_tree if reorder else as_written
    best = graph.rewrite(lambda node, _: ordered(node, search))
    yield verify(share_subexpressions(best))
    for parts in SLICES:
        leaner = graph.rewrite(lambda node, _: sliced(node, search, parts))  # noqa: B023
        if len(leaner.nodes) <= len(best.nodes):
            return
        best = leaner
        yield verify(share_subexpressions(leaner))
