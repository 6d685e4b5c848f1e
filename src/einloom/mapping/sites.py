"""The nodes whose work follows the pattern of a sparse input, which is their *anchor*."""

from collections.abc import Collection
from typing import NamedTuple

from einloom.graph.contraction import is_product, keeps_pattern
from einloom.graph.nodes import Contract, Graph, Indices, Input, Map, Node
from einloom.mapping.placement import Layout


class Origin(NamedTuple):
    """The pattern of the input at `position`, whose modes have these `indices` here."""

    position: int
    indices: Indices

    def layout(self, own: Layout) -> Layout:
        """Where that input's entries lie under a layout of these indices."""
        return own.plain().projected(self.indices)


class Site(NamedTuple):
    anchor: Origin
    is_walk: bool  # it has no other pattern, so the anchor's entries are all that it visits
    partner: Origin | None = None  # in a product of two patterns that share one index
    joint: int = -1  # that index


class Sites(dict[Node, Site]):
    def __init__(self, graph: Graph, known: Collection[int]) -> None:
        """Of the inputs at the `known` positions."""
        self.origins: dict[Node, Origin] = {}  # of the tensors that have the pattern of one
        for node in graph.nodes:
            if isinstance(node.operation, Input) and node.operation.position in known:
                self.origins[node] = Origin(node.operation.position, node.output)
            elif isinstance(node.operation, Contract | Map):
                self._add(node)

    def seen(self, operand: Node, indices: Indices) -> Origin | None:
        origin = self.origins.get(operand)
        return origin and Origin(origin.position, tuple(indices[mode] for mode in origin.indices))

    def _add(self, node: Node) -> None:
        every = list(dict.fromkeys(self.seen(*term) for term in node.terms if term[0].sparse))
        if not (known := [origin for origin in every if origin]):
            return
        self[node] = Site(known[0], len(every) == 1 and (node.sparse or is_product(node)))
        if len(every) == 1 and keeps_pattern(node):
            self.origins[node] = known[0]
        for first, second in ((a, b) for n, a in enumerate(known) for b in known[n + 1 :] if is_product(node)):
            shared = set(first.indices) & set(second.indices)
            if len(shared) == 1 and (not self[node].partner or min(shared) >= node.ndim):
                self[node] = Site(first, False, second, min(shared))


def followed_inputs(graph: Graph, candidates: Collection[int]) -> list[int]:
    """Those whose patterns matter to a mapping, since they meet other tensors over some of their indices."""
    sites, found = Sites(graph, candidates), set[int]()
    for node in sites:
        if is_product(node) and len({frozenset(indices) for indices in node.inputs if indices}) > 1:
            found.update(origin.position for term in node.terms if (origin := sites.seen(*term)))
    return sorted(found)
