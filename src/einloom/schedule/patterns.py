"""Knowing, before anything runs, which sparse nodes share a pattern, and arranging it where a nest needs that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from einloom.graph.contraction import contract, keeps_pattern, rearranged, without_terms
from einloom.graph.nodes import Contract, Graph, Indices, Input, Map, Node, Opaque, Tensor, make_node


@dataclass(frozen=True)
class Merge(Opaque):
    """Two sparse tensors on one pattern: their `union`, their `intersection` or the `first` one's.

    The back end runs it, and gives a pair that only `Merged` reads.
    """

    keep: str

    def nnz(self, node: Node) -> float:
        first, second = (operand.spec.entries for operand in node.operands)
        return {"union": first + second, "intersection": min(first, second), "first": first}[self.keep]

    def __str__(self) -> str:
        return f"merge patterns ({self.keep})"


@dataclass(frozen=True)
class Merged(Opaque):
    """One `side` of a merge. If it has a second operand, it is on that one's pattern."""

    side: int
    view = True

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return operands[0][self.side]

    def nnz(self, node: Node) -> float:
        return node.operands[0].spec.entries


class Origin(NamedTuple):
    """A node's pattern is that of `source`, and its mode m is mode `modes[m]` there."""

    source: Node
    modes: Indices


class Patterns(dict[Node, Origin]):
    def __missing__(self, node: Node) -> Origin:
        if isinstance(node.operation, Merged) and len(node.operands) == 2:
            origin = self[node.operands[1]]
        elif keeps_pattern(node):
            source, modes = self.walked(node)
            origin = Origin(source, tuple(modes[index] for index in node.output))
        else:
            origin = Origin(node, node.output)
        self[node] = origin
        return origin

    def walked(self, node: Node) -> tuple[Node, dict[int, int]]:
        """The source of the pattern of the sparse operands of `node`, and the mode there of each of their indices."""
        return self.seen_as(*next(term for term in node.terms if term[0].sparse))

    def seen_as(self, operand: Node, indices: Indices) -> tuple[Node, dict[int, int]]:
        source, modes = self[operand]
        return source, dict(zip(indices, modes))


def keeps_layouts(source: Node | None) -> bool:
    """Whether layouts that are built for `source` outlive the call."""
    return source is not None and isinstance(source.operation, Input) and not source.operation.borrowed


def is_sparse_product(node: Node) -> bool:
    """Whether `node` multiplies sparse tensors over different indices."""
    spans = {frozenset(indices) for operand, indices in node.terms if operand.sparse}
    return isinstance(node.operation, Contract) and len(spans) > 1


def align_patterns(graph: Graph) -> tuple[Graph, Patterns]:
    """An equivalent graph in which the sparse operands of each node, but for a sparse product, share a pattern."""
    patterns = Patterns()

    def rule(node: Node, _: Node) -> Node:
        node = without_terms(node) or node
        if isinstance(node.operation, Contract | Map) and not is_sparse_product(node):
            node = _aligned(node, patterns)
        if node.sparse:
            patterns[node]  # in order, so that no look-up recurses far
        return node

    return graph.rewrite(rule), patterns


def _aligned(node: Node, patterns: Patterns) -> Node:
    sparse = list(dict.fromkeys(term for term in node.terms if term[0].sparse))
    if isinstance(node.operation, Map) and not node.sparse:
        new = {(o, indices): (contract([(o, o.output)], o.output, o.dtype, False), indices) for o, indices in sparse}
    elif others := [term for term in sparse if patterns.seen_as(*term) != patterns.seen_as(*sparse[0])]:
        mask, order = sparse[0]
        masked = isinstance(node.operation, Map) and node.operation.masked
        keep = "first" if masked else "union" if isinstance(node.operation, Map) else "intersection"
        turned = {(o, indices): rearranged(o, [indices.index(index) for index in order]) for o, indices in sparse}
        if not masked and len(sparse) == 2:
            merge = _merge(keep, mask, turned[others[0]])
            first = _merged(merge, 0)
            new = {sparse[0]: (first, order), others[0]: (_merged(merge, 1, first), order)}
        else:
            for term in () if masked else others:
                mask = _merged(_merge(keep, mask, turned[term]), 0)
            moved = others if masked else sparse
            new = {term: (_merged(_merge("first", mask, turned[term]), 1, mask), order) for term in moved}
    else:
        return node
    operands, inputs = zip(*(new.get(term, term) for term in node.terms)) if new else (node.operands, node.inputs)
    return replace(node, operands=operands, inputs=inputs)


def _merge(keep: str, first: Node, second: Node) -> Node:
    return make_node(Merge(keep), [(first, first.output), (second, first.output)], first.output, first.dtype, True)


def _merged(merge: Node, side: int, *like: Node) -> Node:
    terms = [(operand, merge.output) for operand in (merge, *like)]
    return make_node(Merged(side), terms, merge.output, merge.operands[side].dtype, True)
