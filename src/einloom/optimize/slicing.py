"""Choosing loops over slices, so that no intermediate is larger than a cap.

A node that is within the cap, or is a result, but reads larger ones becomes a loop over some of its indices. Its body
makes just the slices of them that it needs. What is still too large there gets a loop of its own, further in.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from statistics import fmean

from einloom.graph.loop import Loop
from einloom.graph.nodes import Constant, Contract, Graph, Input, Map, Node, depth_first, leaf, make_node
from einloom.optimize.cost import ENTRY, STEP, is_fused

MOST_SLICES, MOST_CUTS = 2**26, 2**14  # of all loops around a step, which take an hour for that; and of one index
MOST_USES = 2000  # of nodes in one body; a node is there once for each way in which it is sliced

Labels = tuple[int | None, ...]  # for each index of a node, the loop's index that cuts it
Use = tuple[Node, Labels]  # with a label for each mode


def largest_intermediate(graph: Graph) -> int:
    """In bytes, among those that slices could stand in for."""
    made = (node for node in graph.nodes if _can_slice(node) and node not in graph.outputs)
    return max((node.spec.nbytes for node in made if _is_stored(node, graph)), default=0)


def sliced(graph: Graph, cap: float, most: float = MOST_SLICES) -> Graph:
    # What another kind of operation reads must be whole, and is made as a result is.
    whole = {*graph.outputs, *(operand for node in graph.nodes if not _can_slice(node) for operand in node.operands)}
    large = {n: _is_stored(n, graph) for n in graph.nodes if _can_slice(n) and n.spec.nbytes > cap and n not in whole}
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        body = _Body(node, large, cap, most) if node not in large and large.keys() & node.operands else None
        new[node] = body.loop(new) if body and body.cut else _over(node, [new[operand] for operand in node.operands])
    return Graph(tuple(new[output] for output in graph.outputs))


def _is_stored(node: Node, graph: Graph) -> bool:
    """A dense value that is spread out from smaller ones is computed where it is read."""
    return node.sparse or not is_fused(node, graph) or any(operand.size == node.size for operand in node.operands)


def _can_slice(node: Node) -> bool:
    if not isinstance(node.operation, Contract | Map):
        return False
    return 0 not in node.extents and all(
        node.extents[index] == 1 for index in set(node.output).difference(*node.inputs)
    )


def _over(node: Node, operands: list[Node]) -> Node:
    return node if tuple(operands) == node.operands else replace(node, operands=tuple(operands))


class _Body:
    """The slices of `root`, as long as may be. `large` tells, for each node over the cap, whether it is stored."""

    def __init__(self, root: Node, large: dict[Node, bool], cap: float, most: float) -> None:
        self.root, self.large, self.cap, self.most = root, large, cap, most
        lengths = dict(enumerate(root.extents))
        while excess := self._excess(lengths):
            halved = (
                lengths | {index: -(-length // 2)}
                for index, length in lengths.items()
                if length > -(-root.extents[index] // MOST_CUTS)
            )
            rated = [(self._rating(each), each) for each in halved if self._excess(each) < excess]
            rating, best = min(rated, key=lambda option: option[0], default=(math.inf, lengths))
            if rating == math.inf:
                break
            lengths = best
        self.lengths = {index: -(-extent // -(-extent // lengths[index])) for index, extent in enumerate(root.extents)}
        self.cut = self._cut(self.lengths)

    def _cut(self, lengths: dict[int, int]) -> set[int]:
        return {index for index, length in lengths.items() if length < self.root.extents[index]}

    def _reads(self, use: Use) -> list[Use]:
        node, labels = use
        terms = node.terms if node is self.root or node in self.large else []
        return [(operand, tuple(labels[i] if i < len(labels) else None for i in indices)) for operand, indices in terms]

    def _uses(self, cut: set[int], nearest: bool = False) -> tuple[Use, ...]:
        """The root comes last, with a label for each of its indices. The `nearest` end at those that are stored."""
        top = self.root, tuple(index if index in cut else None for index in range(len(self.root.extents)))
        return depth_first([top], lambda use: [] if nearest and self.large.get(use[0]) else self._reads(use))

    def _share(self, lengths: dict[int, int], labels: Labels) -> float:
        return math.prod(lengths[label] / self.root.extents[label] for label in labels if label is not None)

    def _sizes(self, lengths: dict[int, int], uses: Iterable[Use]) -> list[float]:
        """Of the stored slices, in caps, and at least one."""
        stored = (use for use in uses if self.large.get(use[0]))
        return [max(node.spec.nbytes * self._share(lengths, labels) / self.cap, 1) for node, labels in stored]

    def _excess(self, lengths: dict[int, int]) -> float:
        return fmean(self._sizes(lengths, self._uses(self._cut(lengths), nearest=True)) or [1]) - 1

    def _slices(self, lengths: dict[int, int]) -> int:
        return math.prod(-(-extent // lengths[index]) for index, extent in enumerate(self.root.extents))

    def _rating(self, lengths: dict[int, int]) -> float:
        """The work, times the size of what is stored."""
        uses, work = self._uses(self._cut(lengths)), 0.0
        if len(uses) > MOST_USES or self._slices(lengths) > self.most:
            return math.inf
        for node, labels in uses:
            share, is_made = self._share(lengths, labels), node is self.root or node in self.large
            work += (node.flops * is_made + ENTRY * (1 + is_made) * node.spec.entries) * share + STEP * is_made
        return work * self._slices(lengths) * fmean(self._sizes(lengths, uses))

    def loop(self, outside: dict[Node, Node]) -> Node:
        root, cut = self.root, set(self.cut)
        count = len(self._uses(cut))
        for index in range(len(root.extents)):  # ranks may split whatever else costs nothing
            if root.extents[index] > 1 and len(self._uses(cut | {index})) == count:
                cut.add(index)
        inner: dict[Use, Node] = {}
        terms: list[tuple[Node, list[Hashable]]] = []
        for use in self._uses(cut):
            node, labels = use
            if node is root or node in self.large or isinstance(node.operation, Constant):
                inner[use] = _over(node, [inner[read] for read in self._reads(use)])
            else:
                operation = Input(number := len(terms), node.spec.nnz, blocks=node.blocks)
                inner[use] = leaf(operation, node.shape, node.dtype, node.sparse)
                terms.append((outside[node], [(number, m) if own is None else own for m, own in enumerate(labels)]))
        reduce = root.operation.reduce if isinstance(root.operation, Contract) else "add"
        loop = Loop(Graph((inner[use],)), (), reduce, root.spec.entries, root.blocks)
        node = make_node(loop, terms, root.output, root.dtype, root.sparse, dict(enumerate(root.extents)))
        numbers = {label: index for (_, labels), own in zip(terms, node.inputs) for label, index in zip(labels, own)}
        loop = replace(loop, lengths=tuple((numbers[index], self.lengths[index]) for index in sorted(cut)))
        first = loop.sized(loop.specs(node, tuple(parts[0] for parts in loop.cuts(node))))
        if largest_intermediate(first) > self.cap:
            loop = replace(loop, body=sliced(first, self.cap, self.most / self._slices(self.lengths)))
        return replace(node, operation=loop)
