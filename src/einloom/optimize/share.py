"""Computing equal subexpressions once."""

from einloom.graph.nodes import Graph, Node


def share_subexpressions(graph: Graph) -> Graph:
    seen: dict[tuple, Node] = {}

    def rule(node: Node, _: Node) -> Node:
        key = node.operation, node.operands, node.inputs, node.extents, node.ndim, node.dtype, node.sparse
        return seen.setdefault(key, node)

    return graph.rewrite(rule)
