"""Choosing loops over slices, so that no intermediate is larger than a cap.

A node that is within the cap, or is a result, but reads larger ones becomes a loop over some of its indices. Its body
makes just the slices of them that it needs. What is still too large there gets a loop of its own, further in.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace

from einloom.graph.loop import Loop
from einloom.graph.nodes import Constant, Contract, Graph, Input, Map, Node, depth_first, leaf, make_node
from einloom.optimize.cost import ENTRY, STEP

MOST_SLICES = 2**32  # of all loops around a step; more would not end in a lifetime
MOST_USES = 2000  # of nodes in one body; a node is there once for each way in which it is sliced

Labels = tuple[int | None, ...]  # for each index of a node, the loop's index that cuts it
Use = tuple[Node, Labels]  # with a label for each mode


def largest_intermediate(graph: Graph) -> int:
    """In bytes, among those that slices could stand in for."""
    return max((node.spec.nbytes for node in graph.nodes if _can_slice(node) and node not in graph.outputs), default=0)


def sliced(graph: Graph, cap: float, most: float = MOST_SLICES) -> Graph:
    large = {node for node in graph.nodes if _can_slice(node) and node.spec.nbytes > cap} - set(graph.outputs)
    for node in reversed(graph.nodes):  # what another kind of operation reads must be whole, and is made as a result is
        if not _can_slice(node):
            large.difference_update(node.operands)
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        if node not in large:
            is_loop = not large.isdisjoint(node.operands)
            new[node] = (
                _Body(node, large, cap, most).loop(new) if is_loop else _over(node, [new[o] for o in node.operands])
            )
    return Graph(tuple(new[output] for output in graph.outputs))


def _can_slice(node: Node) -> bool:
    if not isinstance(node.operation, Contract | Map):
        return False
    return 0 not in node.extents and all(
        node.extents[index] == 1 for index in set(node.output).difference(*node.inputs)
    )


def _over(node: Node, operands: list[Node]) -> Node:
    return node if tuple(operands) == node.operands else replace(node, operands=tuple(operands))


class _Body:
    def __init__(self, root: Node, large: set[Node], cap: float, most: float) -> None:
        self.root, self.large, self.cap, self.most = root, large, cap, most
        self.lengths = dict(enumerate(root.extents))
        while self._excess(self.lengths, list(self._reads(self._top(self._cut(self.lengths))))):
            halved = (self.lengths | {index: -(-length // 2)} for index, length in self.lengths.items() if length > 1)
            rated = [(rating, -n, each) for n, each in enumerate(reversed([*halved])) if (rating := self._rating(each))]
            if not rated:
                break
            self.lengths = min(rated, key=lambda option: option[:2])[2]
        for index, length in self.lengths.items():  # as many slices, but equal ones
            self.lengths[index] = -(-root.extents[index] // -(-root.extents[index] // length))

    def _cut(self, lengths: dict[int, int]) -> set[int]:
        return {index for index, length in lengths.items() if length < self.root.extents[index]}

    def _top(self, cut: set[int]) -> Use:
        """The root has a label for each of its indices."""
        return self.root, tuple(index if index in cut else None for index in range(len(self.root.extents)))

    def _reads(self, use: Use) -> Iterator[Use]:
        node, labels = use
        for operand, indices in node.terms if node is self.root or node in self.large else ():
            yield operand, tuple(labels[index] if index < len(labels) else None for index in indices)

    def _uses(self, cut: set[int]) -> tuple[Use, ...]:
        return depth_first([self._top(cut)], lambda use: list(self._reads(use)))

    def _share(self, lengths: dict[int, int], labels: Labels) -> float:
        return math.prod(lengths[label] / self.root.extents[label] for label in labels if label is not None)

    def _excess(self, lengths: dict[int, int], uses: list[Use] | tuple[Use, ...]) -> float:
        sizes = (node.spec.nbytes * self._share(lengths, labels) for node, labels in uses if node in self.large)
        return sum(math.log(size / self.cap) for size in sizes if size > self.cap)

    def _slices(self, lengths: dict[int, int]) -> int:
        return math.prod(-(-extent // max(lengths[index], 1)) for index, extent in enumerate(self.root.extents))

    def _rating(self, lengths: dict[int, int]) -> float | None:
        """The work times the size of what is still too large. None if that is no way forward."""
        uses, reads = self._uses(self._cut(lengths)), list(self._reads(self._top(self._cut(lengths))))
        if self._excess(lengths, reads) >= self._excess(
            self.lengths, list(self._reads(self._top(self._cut(self.lengths))))
        ):
            return None
        if len(uses) > MOST_USES or self._slices(lengths) > self.most:
            return None
        work, over = 0.0, []
        for node, labels in uses:
            share, is_made = self._share(lengths, labels), node is self.root or node in self.large
            work += (node.flops * is_made + ENTRY * (1 + is_made) * node.spec.entries) * share + STEP * is_made
            over += [max(node.spec.nbytes * share, self.cap)] * (node in self.large)
        return work * self._slices(lengths) * sum(over) / len(over)

    def loop(self, outside: dict[Node, Node]) -> Node:
        root, cut = self.root, self._cut(self.lengths)
        count = len(self._uses(cut))
        for index in range(len(root.extents)):  # ranks may split whatever else costs nothing
            if root.extents[index] > 1 and len(self._uses(cut | {index})) == count:
                cut.add(index)
        inner: dict[Use, Node] = {}
        terms: list[tuple[Node, list[Hashable]]] = []
        for use in self._uses(cut):
            node, labels = use
            if node is root or node in self.large:
                inner[use] = _over(node, [inner[read] for read in self._reads(use)])
            elif isinstance(node.operation, Constant):
                inner[use] = node
            else:
                inner[use] = leaf(
                    Input(len(terms), node.spec.nnz, blocks=node.blocks), node.shape, node.dtype, node.sparse
                )
                terms.append(
                    (outside[node], [(len(terms), m) if label is None else label for m, label in enumerate(labels)])
                )
        reduce = root.operation.reduce if isinstance(root.operation, Contract) else "add"
        loop = Loop(Graph((inner[self._top(cut)],)), (), reduce, root.spec.entries, root.blocks)
        node = make_node(loop, terms, root.output, root.dtype, root.sparse, dict(enumerate(root.extents)))
        numbers = {label: index for (_, labels), own in zip(terms, node.inputs) for label, index in zip(labels, own)}
        loop = replace(loop, lengths=tuple((numbers[index], self.lengths[index]) for index in sorted(cut)))
        first = (
            loop.sized(loop.specs(node, tuple(own[0] for own in loop.cuts(node)))) if self._cut(self.lengths) else None
        )
        if first is not None and largest_intermediate(first) > self.cap:
            loop = replace(loop, body=sliced(first, self.cap, self.most / self._slices(self.lengths)))
        return replace(node, operation=loop)
