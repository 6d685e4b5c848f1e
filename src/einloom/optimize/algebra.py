"""Products and sums of dense or block-sparse tensors in a normal form, in which equal values are one object.

That holds whatever their indices are called and in whichever order their modes come, and for sums up to a factor.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, permutations, product
from typing import NamedTuple

import numpy as np

from einloom.graph.linear import is_exact
from einloom.graph.nodes import Indices, Node
from einloom.optimize.cost import ENTRY, STEP, dense_product
from einloom.storage.blocks import Blocks, union

MOST_ORDERINGS = 120  # of a product's equal factors. With more, equal products may go unnoticed.

Placings = dict[Indices, float]  # weights, under the index of a sum that each mode of a term takes


@dataclass(eq=False)
class Value:
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Blocks | None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.blocks is None else self.blocks.size


class Factor(NamedTuple):
    value: Value
    labels: tuple  # of its modes


class Split(NamedTuple):
    """A way to compute a product in one step, from two parts or by summing its only factor."""

    parts: tuple[Factor, ...]
    cost: float


@dataclass(eq=False)
class Atom(Value):
    """An input, or the result of another kind of operation."""

    node: Node
    operands: tuple[Value, ...]


@dataclass(eq=False)
class Monomial(Value):
    """Labels past its modes are summed."""

    factors: tuple[Factor, ...]
    extents: tuple[int, ...]
    splits: list[Split] = field(default_factory=list)


@dataclass(eq=False)
class Total(Value):
    terms: dict[Value, Placings]

    @property
    def cost(self) -> float:
        """A product that is placed once is added as it is made."""
        read = [v.size * len(own) for v, own in self.terms.items() if len(own) > 1 or not isinstance(v, Monomial)]
        return ENTRY * (sum(read) + self.size) + STEP if read else 0.0


class Algebra:
    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}
        self._least: dict[Value, float] = {}

    def atom(self, node: Node, operands: tuple[Value, ...] = ()) -> Value:
        return self._values.setdefault(
            (node, operands), Atom(len(self._values), node.shape, node.dtype, node.blocks, node, operands)
        )

    def monomial(self, factors: Sequence[Factor], kept: Iterable[Hashable], dtype: np.dtype) -> Factor:
        """The product, summed over the labels that are not `kept`."""
        kept = set(kept)
        if len(factors) == 1 and kept.issuperset(factors[0].labels):
            return factors[0]

        def kind(factor: Factor) -> tuple:
            return factor.value.number, [label in kept for label in factor.labels]

        def numbered(order: Sequence[Factor]) -> tuple[list[Indices], list, Sequence[Factor]]:
            seen = dict.fromkeys(label for factor in order for label in factor.labels)
            labels = sorted(seen, key=lambda label: label not in kept)
            numbers = {label: number for number, label in enumerate(labels)}
            return [tuple(numbers[label] for label in factor.labels) for factor in order], labels, order

        alike = (islice(permutations(own), MOST_ORDERINGS) for _, own in groupby(sorted(factors, key=kind), kind))
        orders = ([*chain(*order)] for order in islice(product(*alike), MOST_ORDERINGS))
        indices, labels, order = min(map(numbered, orders), key=lambda each: each[0])
        own, ndim = tuple(Factor(factor.value, each) for factor, each in zip(order, indices)), len(kept & {*labels})
        if (key := (own, ndim, dtype)) not in self._values:
            sizes = {index: extent for value, each in own for index, extent in zip(each, value.shape)}
            extents = tuple(sizes[index] for index in range(len(labels)))
            blocks = dense_product([(value.blocks, each) for value, each in own], range(ndim), extents)[0]
            self._values[key] = Monomial(len(self._values), extents[:ndim], dtype, blocks, own, extents)
        return Factor(self._values[key], tuple(labels[:ndim]))

    def total(self, terms: Mapping[Value, Placings], dense: bool = False) -> tuple[float, Factor]:
        """The sum, as a weight times a value. With `dense` it has no blocks, even if all its terms have."""
        first, *others = listed = sorted(terms, key=lambda value: value.number)
        is_dense = dense or any(value.blocks is None for value in listed)
        if not others and len(terms[first]) == 1 and is_dense == (first.blocks is None):
            ((labels, weight),) = terms[first].items()
            return weight, Factor(first, labels)

        def normalised(labels: Indices) -> tuple[list, float, Indices]:
            weight = terms[first][labels] if is_exact(terms[first][labels]) else 1.0
            own = [sorted((tuple(map(labels.index, p)), w / weight) for p, w in terms[v].items()) for v in listed]
            return own, weight, labels

        placings, weight, labels = min(map(normalised, terms[first]))
        return weight, Factor(self._total(dict(zip(listed, map(dict, placings))), is_dense), labels)

    def placed(self, weight: float, factor: Factor, dense: bool) -> Value:
        """A multiple of a value, with its modes in the places that their labels give."""
        return self._total({factor.value: {factor.labels: weight}}, dense)

    def _total(self, terms: dict[Value, Placings], dense: bool) -> Value:
        if (key := (*((value, *own.items()) for value, own in terms.items()), dense)) not in self._values:
            first = next(iter(terms))
            shape = tuple(extent for _, extent in sorted(zip(next(iter(terms[first])), first.shape)))
            structures = tuple((v.blocks, p) for v, own in terms.items() for p in own if v.blocks is not None)
            blocks = None if dense else union(structures, shape)
            self._values[key] = Total(len(self._values), shape, first.dtype, blocks, terms)
        return self._values[key]

    def splits(self, whole: Monomial) -> list[Split]:
        if not whole.splits:
            factors, ways = whole.factors, []
            for chosen in range(1, 1 << len(factors) - 1):
                sides = [[f for n, f in enumerate(factors) if chosen >> n & 1 == side] for side in (0, 1)]
                needed = [{*range(whole.ndim), *(label for f in other for label in f.labels)} for other in sides[::-1]]
                ways.append(tuple(self.monomial(own, kept, whole.dtype) for own, kept in zip(sides, needed)))
            for parts in dict.fromkeys(ways or [factors]):
                flops = dense_product([(v.blocks, labels) for v, labels in parts], range(whole.ndim), whole.extents)[1]
                moved = whole.size + sum(part.value.size for part in parts)
                whole.splits.append(Split(parts, flops + ENTRY * moved + STEP))
        return whole.splits

    def least(self, value: Value) -> float:
        """The cost of a product in its best order, given the atoms and sums in it."""
        if isinstance(value, Monomial) and value not in self._least:
            self._least[value] = min(
                split.cost + sum(self.least(part.value) for part in split.parts) for split in self.splits(value)
            )
        return self._least.get(value, 0.0)


def add_term(terms: dict[Value, Placings], weight: float, value: Value, labels: Indices) -> None:
    own = terms.setdefault(value, {})
    own[labels] = own.get(labels, 0.0) + weight
