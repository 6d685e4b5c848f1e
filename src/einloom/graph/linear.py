"""Sums, differences, transposes and multiples of dense or block-sparse tensors, seen as one weighted sum."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from einloom.graph.nodes import Constant, Contract, Graph, Indices, Map, Node, constant_value

Summand = tuple[Node, Indices]  # with the index of each mode; one past the sum's own has extent 1
Weights = dict[Summand, float]

_SIGNS: dict[Callable, tuple[int, ...]] = {np.add: (1, 1), np.subtract: (1, -1), np.negative: (-1,), np.positive: (1,)}
_WEIGHTS = 2.0**-40, 2.0**40  # the least and the greatest factor that is folded into others, far from overflow


def is_strided(node: Node) -> bool:
    """Whether `node` and its operands are dense or block-sparse, and it is computed in a floating-point type."""
    plain = all(each.blocks is not None or not each.sparse for each in (node, *node.operands))
    return plain and node.dtype.char in "fdFD" and 0 not in node.extents


def factor_of(node: Node) -> float | None:
    """The value of a real constant that may be folded into a weight."""
    if not isinstance(node.operation, Constant):
        return None
    value = complex(constant_value(node))
    return value.real if not value.imag and _WEIGHTS[0] <= abs(value.real) <= _WEIGHTS[1] else None


def summands(node: Node) -> list[tuple[float, Summand]] | None:
    """If `node` alone is a weighted sum of its operands."""
    operation, terms = node.operation, node.terms
    if not isinstance(operation, Contract | Map) or not is_strided(node) or set(node.extents[node.ndim :]) - {1}:
        return None
    found = []
    if isinstance(operation, Contract):
        factors = [factor for operand in node.operands if (factor := factor_of(operand))]
        if len(tensors := [term for term in terms if not factor_of(term[0])]) == 1 and operation.reduce == "add":
            found = [(math.prod(factors), tensors[0])]
    elif operation.function in _SIGNS and not operation.masked:
        found = list(zip(_SIGNS[operation.function], terms))
    elif operation.function is np.divide and terms[0] == terms[-2] and (divisor := factor_of(terms[-1][0])):
        found = [(1 / divisor, terms[0])] if is_exact(divisor) or is_contraction(terms[0][0]) else []
    return found if found and all(operand.dtype == node.dtype for _, (operand, _) in found) else None


def is_exact(weight: float) -> bool:
    """Whether multiplying by it rounds nothing."""
    return abs(math.frexp(weight)[0]) == 0.5


def is_contraction(node: Node) -> bool:
    """Whether `node` is a product that is not element-wise, so that its rounding may depend on the plan anyway."""
    if not isinstance(node.operation, Contract) or node.operation.reduce != "add" or not is_strided(node):
        return False
    long = {index for index, extent in enumerate(node.extents) if extent != 1}
    return not long <= set(node.output) or (len(node.operands) > 1 and not any(long <= set(own) for own in node.inputs))


def is_whole(node: Node, indices: Indices) -> bool:
    """Whether an operand with these indices has exactly the modes of `node`."""
    return sorted(indices) == list(node.output)


class Sums:
    """The largest weighted sums of a graph, each under its last node.

    A sum takes in another only if that keeps the order and the rounding of element-wise code, as in (a - b) + c, or if
    a contraction rounds there anyway. So a + (b - c) and 0.3 * (b - c) stay as they are written.
    """

    def __init__(self, graph: Graph, shared: bool) -> None:
        """With `shared`, a sum also takes in what it reads several times, as it does X in X - X.T."""
        self._own = {node: found for node in graph.nodes if (found := summands(node))}
        rounded: set[Node] = set()
        for node in graph.nodes:
            if is_contraction(node) or any(operand in rounded for _, (operand, _) in self._own.get(node, ())):
                rounded.add(node)
        self.private: dict[Node, Node] = {}  # for each node that only one sum reads, and reads whole: that sum
        self._absorbed: dict[Node, Node] = {}
        scales: dict[Node, float] = {}
        later: set[Node] = set()  # parts of a sum that do not start it
        outputs = set(graph.outputs)
        for node in reversed(graph.nodes):
            readers = list(dict.fromkeys(graph.readers[node]))
            uses = [(r, n, *use) for r in readers for n, use in enumerate(self._own.get(r, ())) if use[1][0] is node]
            owners = {self._absorbed.get(reader, reader) for reader in readers}
            if node in outputs or len(owners) != 1 or {use[0] for use in uses} != set(readers):
                continue
            if not all(is_whole(reader, indices) for reader, *_, (_, indices) in uses):
                continue
            self.private[node] = owners.pop()
            weight = max((own * scales.get(reader, 1) for reader, _, own, _ in uses), key=abs)
            is_later = len(uses) > 1 or uses[0][1] > 0 or readers[0] in later
            keeps_rounding = not is_later and is_exact(weight) and not (shared and self.private[node] in rounded)
            may_join = node in self._own and (shared or len(uses) == 1) and _WEIGHTS[0] <= abs(weight) <= _WEIGHTS[1]
            if may_join and (keeps_rounding or node in rounded or len(self._own[node]) == 1):
                self._absorbed[node], scales[node] = self.private[node], weight
                later.update([node] * is_later)
        self.weights: dict[Node, Weights] = {}
        inner: dict[Node, Weights] = {}
        for node, own in self._own.items():
            (inner if node in self._absorbed else self.weights)[node] = _combined(own, inner)

    def absorbs(self, node: Node) -> bool:
        """Whether `node` is a sum within a larger one."""
        return node in self._absorbed


def _combined(own: Iterable[tuple[float, Summand]], inner: dict[Node, Weights]) -> Weights:
    total: Weights = {}
    for weight, (operand, indices) in own:
        if operand not in inner:
            total[operand, indices] = total.get((operand, indices), 0) + weight
        for (leaf, modes), factor in inner.get(operand, {}).items():
            key = leaf, tuple(indices[mode] if mode < operand.ndim else mode for mode in modes)
            total[key] = total.get(key, 0) + weight * factor
    return total
