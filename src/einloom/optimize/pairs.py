"""Multiplying a sparse matrix and a dense operand once for several products that have both.

The gradients of A·X·W are Xᵀ·Aᵀ·G and Aᵀ·G·Wᵀ. Each may have a better order alone, and yet both gain from Aᵀ·G.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations

from einloom.graph.contraction import contract, is_product
from einloom.graph.nodes import Graph, Node
from einloom.optimize.cost import NEST_FLOP, is_nest
from einloom.optimize.order import ordered
from einloom.optimize.search import best_tree

Pair = tuple[Node, Node, tuple[int, ...], tuple[int, ...], tuple[int, ...], object]  # operands, labels, output, type
Use = tuple[int, int, list[int]]  # the operands' positions in a product, and its index for each label


def share_pairs(graph: Graph) -> Graph:
    uses: dict[Pair, dict[Node, Use]] = defaultdict(dict)
    for node in graph.nodes:
        for pair, use in _pairs(node):
            uses[pair][node] = use
    chosen: dict[Node, tuple[Pair, Use]] = {}
    for pair, own in uses.items():
        if len(own := {node: use for node, use in own.items() if node not in chosen}) > 1:
            shared = _product(pair, *pair[:2])
            together = _cost(shared) + sum(_cost(_over(node, shared, pair, use)) for node, use in own.items())
            if together < sum(map(_cost, own)):
                chosen |= {node: (pair, use) for node, use in own.items()}
    made: dict[Pair, Node] = {}

    def rule(node: Node, old: Node) -> Node:
        if old not in chosen:
            return node
        pair, use = chosen[old]
        shared = made.setdefault(pair, _product(pair, node.operands[use[0]], node.operands[use[1]]))
        return _over(node, shared, pair, use)

    return graph.rewrite(rule) if chosen else graph


def _pairs(node: Node) -> Iterator[tuple[Pair, Use]]:
    if not is_product(node) or node.sparse or len(node.operands) < 3 or node.dtype.itemsize < 4:
        return
    for (m, (matrix, first)), (n, (dense, second)) in permutations(enumerate(node.terms), 2):
        if matrix.sparse and matrix.ndim == 2 and matrix.blocks is None and not dense.sparse:
            needed = set(node.output).union(*(own for k, own in enumerate(node.inputs) if k not in (m, n)))
            indices = list(dict.fromkeys(first + second))
            kept = tuple(label for label, index in enumerate(indices) if index in needed)
            if len(needed.intersection(first)) == 1:
                yield (matrix, dense, (0, 1), tuple(map(indices.index, second)), kept, node.dtype), (m, n, indices)


def _product(pair: Pair, matrix: Node, dense: Node) -> Node:
    return contract([(matrix, pair[2]), (dense, pair[3])], pair[4], pair[5], False)  # type: ignore[arg-type]


def _over(node: Node, shared: Node, pair: Pair, use: Use) -> Node:
    terms = [
        (shared, [use[2][label] for label in pair[4]]),
        *(own for k, own in enumerate(node.terms) if k not in use[:2]),
    ]
    return contract(terms, node.output, node.dtype, False, dict(enumerate(node.extents)))


def _cost(node: Node) -> float:
    """Of its own steps, in their best order."""
    steps, known = Graph((ordered(node, best_tree),)).nodes, set(Graph(node.operands).nodes)
    return sum(step.flops * (NEST_FLOP if is_nest(step) else 1) for step in steps if step not in known)
