"""Computing a dense value only where a sparse consumer reads it.

In `C / einsum("qw,qd->wd", K, u)` the product is needed at the stored entries of C alone. It becomes a sparse node on
C's pattern, and so do the element-wise operations between the two.
"""

from collections.abc import Iterator
from dataclasses import replace

from einloom.graph.contraction import contract, is_product, spliced
from einloom.graph.elementwise import ones_at
from einloom.graph.nodes import Contract, Graph, Indices, Map, Node, make_node

MAX_DEPTH = 64  # dense operations in a row that are sampled, which bounds the recursion
WIDENED_FROM = 4  # places for each entry of a mask; a fuller one saves too little to repay a copy with a dense tail


def sample_dense_operands(graph: Graph) -> Graph:
    graph = _sampled(graph)
    while any(map(_wider_operand, graph.nodes)):
        graph = _sampled(graph.rewrite(_with_wider_mask))
    return graph


def _wider_operand(node: Node) -> Indices | None:
    """The indices of a computed dense operand that has further ones beside all those of the one sparse operand."""
    masks = [term for term in node.terms if term[0].sparse] if isinstance(node.operation, Contract) else []
    if len(masks) != 1 or (mask := masks[0][0]).ndim < 2 or mask.blocks is not None or node.is_symbolic:
        return None
    for operand, indices in node.terms:
        is_wider = set(indices) > set(masks[0][1]) and operand.size > mask.size > WIDENED_FROM * mask.spec.entries
        if is_wider and isinstance(operand.operation, Map) and not any(own.sparse for own in operand.operands):
            return indices
    return None


def _with_wider_mask(node: Node, _: Node) -> Node:
    """The sparse operand gets those indices as a dense tail, as for the distances `(X[:, None] - X) ** 2` on edges."""
    if (wider := _wider_operand(node)) is None:
        return node
    extents, terms = dict(enumerate(node.extents)), node.terms
    for position, (operand, indices) in enumerate(terms):
        if operand.sparse:
            own = tuple(dict.fromkeys(indices + wider))
            terms[position] = contract([(operand, indices)], own, operand.dtype, True, extents), own
    return make_node(node.operation, terms, node.output, node.dtype, node.sparse, extents)


def _sampled(graph: Graph) -> Graph:
    whole = needed_whole(graph)
    new: dict[Node, Node] = {}
    done: dict[tuple, Node] = {}

    def sampled(dense: Node, mask: Node, modes: Indices, depth: int) -> tuple[Node, Indices]:
        """`dense`, whose modes are the `modes` of `mask`, as an operand of a node on the pattern of `mask`."""
        if dense in whole or depth > MAX_DEPTH or not _worth_sampling(dense, mask, modes):
            return new[dense], modes
        if (dense, mask, modes) not in done:
            terms: list = []
            for operand, labels in spliced(dense, list(modes), "summed"):
                covered = tuple(label for label in labels if isinstance(label, int))
                if operand.sparse:
                    terms.append((contract([(new[operand], labels)], mask.output, operand.dtype, True), mask.output))
                elif len(covered) == len(labels):
                    terms.append(sampled(operand, mask, covered, depth + 1))
                else:
                    terms.append((new[operand], labels))
            if isinstance(dense.operation, Map):
                operation, terms = replace(dense.operation, masked=True), [(new[mask], mask.output), *terms]
                done[dense, mask, modes] = make_node(operation, terms, mask.output, dense.dtype, True)
            else:
                terms = [(ones_at(new[mask]), mask.output), *terms]
                done[dense, mask, modes] = contract(terms, mask.output, dense.dtype, True)
        return done[dense, mask, modes], mask.output

    def rule(node: Node, old: Node) -> Node:
        terms = node.terms
        for position, mask, mask_indices, modes in _masks(old):
            operand, _ = sampled(old.operands[position], mask, modes, 0)
            if operand.sparse:
                terms[position] = operand, mask_indices
        if terms != node.terms:
            node = make_node(node.operation, terms, node.output, node.dtype, node.sparse, dict(enumerate(node.extents)))
        new[old] = node
        return node

    return graph.rewrite(rule)


def _masks(node: Node) -> Iterator[tuple[int, Node, Indices, Indices]]:
    """For each dense operand that is read only at a sparse one's entries: its position, that one, and the modes."""
    if any(operand.blocks is not None for operand in node.operands):
        return
    if isinstance(node.operation, Contract):
        masks = [term for term in node.terms if term[0].sparse]
    elif isinstance(node.operation, Map) and node.sparse:
        sparse = [term for term in node.terms if term[0].sparse]
        masks = sparse[:1] if node.operation.masked or len(dict(sparse)) == 1 else []
    else:
        return
    for position, (operand, indices) in enumerate(node.terms):
        for mask, mask_indices in masks:
            if not operand.sparse and set(indices) <= set(mask_indices):
                yield position, mask, mask_indices, tuple(map(mask_indices.index, indices))
                break


def _worth_sampling(dense: Node, mask: Node, modes: Indices) -> bool:
    if dense.sparse or len(modes) < 2 or (len(modes) < mask.ndim and dense.size <= mask.spec.entries):
        return False
    if any(operand.blocks is not None for operand in dense.operands):
        return False
    if isinstance(dense.operation, Map):
        return all(not o.sparse or (o.ndim == mask.ndim and max(indices) < dense.ndim) for o, indices in dense.terms)
    return is_product(dense) and not any(operand.sparse for operand in dense.operands)


def needed_whole(graph: Graph) -> set[Node]:
    """The nodes that something reads in full: sampling those would only add work."""
    whole = set(graph.outputs)
    for node in reversed(graph.nodes):
        masked = {
            position
            for position, mask, _, modes in _masks(node)
            if _worth_sampling(node.operands[position], mask, modes)
        }
        for position, (operand, indices) in enumerate(node.terms):
            follows = not node.sparse and node not in whole and max(indices, default=0) < node.ndim
            if position not in masked and not follows:
                whole.add(operand)
    return whole
