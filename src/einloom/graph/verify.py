"""What must hold of every graph, after tracing and after each rewrite."""

from einloom.graph.nodes import Contract, Graph, Map, Node, Opaque


def verify(graph: Graph) -> Graph:
    """Raise `AssertionError` for a malformed graph, which is einloom's fault and never the user's."""
    for node in graph.nodes:
        if problem := _problem(node):
            raise AssertionError(f"{problem}: {node}")
    return graph


def _problem(node: Node) -> str | None:
    if len(node.operands) != len(node.inputs):
        return "each operand needs its indices"
    if node.sparse and not node.ndim:
        return "a scalar cannot be sparse"
    for operand, indices in node.terms:
        if operand.shape != tuple(node.extents[index] for index in indices):
            return f"an operand of shape {operand.shape} does not match its indices {indices}"
        if len(set(indices)) < len(indices):
            return "an operand repeats an index"
    if node.sparse and isinstance(node.operation, Contract | Map) and not any(o.sparse for o in node.operands):
        return "a sparse result needs a sparse operand"
    if isinstance(node.operation, Map):
        if len(node.operation.types) != len(node.operands) - node.operation.masked:
            return "each argument needs a type"
        if any(extent != 1 for extent in node.extents[node.ndim :]):
            return "a map cannot reduce"
        if node.sparse and any(o.sparse and indices != node.output for o, indices in node.terms):
            return "the sparse operands of a sparse map need its indices"
    elif node.operands and not isinstance(node.operation, Contract | Opaque):
        return "a leaf has no operands"
    return None
