"""Operation minimisation across the terms of a whole program of dense or block-sparse tensors.

The graph is read into the normal form of `algebra.py`, its sums are factored, and its products get orders that share
intermediates. That is repeated with seeded noise until a budget of steps is spent, and the cheapest is written back.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product
from random import Random
from typing import Any

import numpy as np

from einloom.graph.linalg import Inverse
from einloom.graph.linear import Sums, factor_of, is_contraction, is_whole
from einloom.graph.nodes import Contract, Graph, Indices, Map, Node, constant, depth_first, make_node
from einloom.optimize.algebra import Algebra, Atom, Factor, Monomial, Placings, Total, Value, add_term
from einloom.optimize.cost import ENTRY
from einloom.optimize.factor import Factoring
from einloom.optimize.search import EXACT_UP_TO
from einloom.optimize.sharing import Orders

BUDGET = 400_000  # steps, each a look at a common factor or at a split; they take about 1 s
TRIALS, FRUITLESS = 64, 16  # in all, and in a row
SUBSETS = 100_000  # that the products of a program may have between them, counting 3 ** factors for each
INLINED_UP_TO = 6  # factors, as a product takes in one that others read too
LARGEST_WEIGHT = 1024  # that a value leaves to its readers; along a chain of steps, more could add up to an overflow
NOISE = 1.0  # in the logarithm of a gain
GAIN = 0.98  # of the cost with the best order for each term, which is kept otherwise

Weighted = tuple[float, Factor]  # the labels are modes of a node


def minimized(graph: Graph) -> Graph | None:
    """None if nothing is gained over ordering each product on its own. Products are merged already."""
    sums = Sums(graph, shared=True)
    products = set(filter(_is_monomial, graph.nodes))
    read = Counter(operand for node in products for operand in set(node.operands) if operand.ndim)
    is_placed_twice = any(len(own) > len({leaf for leaf, _ in own}) for own in sums.weights.values())
    is_read_twice = max(read.values(), default=0) > 1 or any(
        len(n.operands) > len(set(n.operands)) + 1 for n in products
    )
    if not products or not (is_read_twice or is_placed_twice) or sum(3 ** len(n.operands) for n in products) > SUBSETS:
        return None
    algebra, rng = Algebra(), Random(0)
    factoring, steps, last_gain = Factoring(algebra), 0, 0
    plain = _Reader(graph, sums, products, algebra, None, rng, 0, False)
    best, least = None, GAIN * plain.cost_apart
    may_inline = any(operand in products for node in products for operand in node.operands)
    for trial in range(TRIALS):
        noise, inlines = NOISE * (trial > 3), may_inline and trial % 2 == 1
        before = factoring.steps
        reader = _Reader(graph, sums, products, algebra, factoring if trial > 1 else None, rng, noise, inlines)
        for hopeful in (False, True):
            orders = Orders(algebra, reader.results, hopeful)
            steps += orders.steps
            if orders.cost < least and reader.keeps_structures:
                best, least, last_gain = (reader, orders), 0.999 * orders.cost, trial
        has_choices = reader.results != plain.results and factoring.steps > before
        if steps + factoring.steps > BUDGET or trial > last_gain + FRUITLESS or (trial >= 3 and not has_choices):
            break
    found = best and _Writer(best[1], best[0].modes).graph(best[0].results)
    return found if found and [o.blocks for o in found.outputs] == [o.blocks for o in graph.outputs] else None


def _is_monomial(node: Node) -> bool:
    """Element-wise products are left to fusion. Moving an inverse within a product could square its rounding error."""
    if any(isinstance(operand.operation, Inverse) for operand in node.operands):
        return False
    if not is_contraction(node) or len(node.operands) > EXACT_UP_TO:
        return False
    alike = all(operand.dtype == node.dtype for operand in node.operands if not factor_of(operand))
    return alike and set(node.output) <= set().union(*node.inputs)


class _Reader:
    """The values of a graph's results."""

    def __init__(
        self,
        graph: Graph,
        sums: Sums,
        products: set[Node],
        algebra: Algebra,
        factoring: Factoring | None,
        rng: Random,
        noise: float,
        inlines: bool,
    ) -> None:
        self.algebra, self.inlines, self.cost_apart, self.keeps_structures = algebra, inlines, 0.0, True
        self.values: dict[Node, Weighted] = {}
        self.modes: dict[Value, Indices] = {}  # of a value that the program has too, in the node that it has
        given: set[Value] = set()
        for node in graph.nodes:
            terms = sums.weights.get(node, {})
            if any(leaf in products for leaf, _ in terms) and all(is_whole(node, indices) for _, indices in terms):
                listed: dict[Value, Placings] = {}
                for (leaf, indices), weight in terms.items():
                    factor, (value, modes) = self.values[leaf]
                    add_term(listed, weight * factor, value, tuple(indices[mode] for mode in modes))
                    self.cost_apart += _adding(leaf, leaf in products and graph.uses[leaf] == 1)
                found = algebra.total(factoring.factored(listed, given, rng, noise) if factoring else listed)
            elif node in products:
                found = self._product(node)
                self.cost_apart += algebra.least(found[1].value)
            else:
                found = 1.0, Factor(algebra.atom(node, tuple(map(self._exactly, node.operands))), node.output)
            if node not in sums.private or node.sparse:
                weight, (value, modes) = found
                found = algebra.total({value: {modes: weight}}, dense=not node.sparse)
                self.keeps_structures &= (found[1].value.blocks is None) == (node.blocks is None)
            if not 1 / LARGEST_WEIGHT <= abs(found[0]) <= LARGEST_WEIGHT:
                found = 1.0, Factor(algebra.placed(*found, found[1].value.blocks is None), node.output)
            if node not in sums.private:
                given.add(found[1].value)
            self.values[node] = found
            self.modes.setdefault(*found[1])  # type: ignore[arg-type]
        self.results = list(map(self._exactly, graph.outputs))

    def _product(self, node: Node) -> Weighted:
        weight, factors = 1.0, list[Factor]()
        for position, (operand, indices) in enumerate(node.terms):
            if scale := factor_of(operand):
                weight *= scale
                continue
            scale, (value, modes) = self.values[operand]
            weight, labels = weight * scale, [indices[mode] for mode in modes]
            room = INLINED_UP_TO - len(factors) - len(node.operands) + position + 1
            if self.inlines and isinstance(value, Monomial) and len(value.factors) <= room:
                named: list[Hashable] = [*labels, *((position, i) for i in range(value.ndim, len(value.extents)))]
                factors += [Factor(inner, tuple(named[i] for i in own)) for inner, own in value.factors]
            else:
                factors.append(Factor(value, tuple(labels)))
        return weight, self.algebra.monomial(factors, node.output, node.dtype)

    def _exactly(self, node: Node) -> Value:
        """With the weight, the order of modes and the kind that `node` has."""
        weight, (value, modes) = self.values[node]
        if (weight, modes, value.blocks is None) != (1, node.output, node.blocks is None):
            value = self.algebra.placed(weight, Factor(value, modes), node.blocks is None)
        self.modes[value] = node.output
        return value


def _adding(leaf: Node, in_place: bool) -> float:
    return 0.0 if in_place else ENTRY * leaf.spec.entries


class _Writer:
    def __init__(self, orders: Orders, modes: dict[Value, Indices]) -> None:
        self.orders, self.modes, self.nodes = orders, modes, dict[Value, Node]()

    def graph(self, results: list[Value]) -> Graph:
        for value in depth_first(results, self.orders.reads):
            self.nodes[value] = self._node(value)
        return Graph(tuple(self.nodes[value] for value in results))

    def _modes(self, value: Value) -> Indices:
        """For each mode of `value`, that of its node."""
        own = tuple(range(value.ndim))
        return own if isinstance(value, Atom) else self.modes.get(value, own)

    def _term(self, value: Value, labels: Sequence[Any]) -> tuple[Node, Indices]:
        return self.nodes[value], _in_order(labels, self._modes(value))

    def _node(self, value: Value) -> Node:
        sparse, modes = value.blocks is not None, self._modes(value)
        if isinstance(value, Atom):
            return replace(value.node, operands=tuple(self.nodes[operand] for operand in value.operands))
        if isinstance(value, Monomial):
            terms = [self._term(*part) for part in self.orders.splits[value].parts]
            return make_node(Contract(value.dtype), terms, _in_order(range(value.ndim), modes), value.dtype, sparse)
        assert isinstance(value, Total)
        # Terms that are placed in the same ways are added up first.
        groups: dict[Hashable, list[tuple[float, Node, Indices]]] = {}
        for term, placings in value.terms.items():
            (base, weight), *_ = sorted(placings.items())
            ways = [
                (tuple(own[base.index(i)] for i in range(value.ndim)), w / (weight or 1)) for own, w in placings.items()
            ]
            groups.setdefault(tuple(sorted(ways)), []).append((weight or 1, *self._term(term, base)))
        listed = []
        for ways, group in groups.items():  # type: ignore[assignment]
            own = group if len(ways) == 1 or len(group) == 1 else [(1.0, _sum(group), tuple(range(value.ndim)))]
            for (weight, node, base), (way, w) in product(own, ways):
                listed.append((w * weight, node, tuple(modes[way[i]] for i in base)))
        return _sum(listed, sparse)


def _in_order(labels: Sequence[int], modes: Indices) -> Indices:
    return tuple(label for _, label in sorted(zip(modes, labels)))


def _sum(terms: list[tuple[float, Node, Indices]], sparse: bool = True) -> Node:
    total = None
    for weight, node, indices in terms:
        dtype, output = node.dtype, node.output
        factors = [(node, indices), *[(constant(weight, dtype), ())] * (weight != 1)]
        if (weight, indices, node.sparse) != (1, output, node.sparse and sparse):
            node = make_node(Contract(dtype), factors, output, dtype, node.sparse and sparse)
        if total is not None:
            pair = [(total, output), (node, output)]
            node = make_node(Map(np.add, (dtype, dtype)), pair, output, dtype, total.sparse and node.sparse)
        total = node
    assert total is not None
    return total
