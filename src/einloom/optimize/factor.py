"""Factoring a sum by distributivity: A·B + A·C becomes A·(B + C), where A may be any part of a product.

A term that the sum places in several ways, as P(ij)P(ab) does, stays one term. Those placings that leave A where it is
go inside the bracket, and the others stay outside.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, product
from random import Random
from typing import NamedTuple

from einloom.graph.nodes import Indices
from einloom.optimize.algebra import Algebra, Factor, Monomial, Placings, Total, Value, add_term
from einloom.optimize.cost import ENTRY, STEP

MOST_READINGS = 4  # ways in which one term's placings are read as inner and outer ones

_OWN, _SUMMED, _BOTH = range(3)  # what a mode of the common factor is


class Common(NamedTuple):
    """What terms must share to be factored.

    The factored product's modes are the common factor's that are not summed, and then the bracket's own. The bracket
    has the common factor's modes that are not that one's own, and then its own.
    """

    value: Value
    roles: tuple[int, ...]
    outer: tuple[tuple[Indices, float], ...]  # the placings of the factored product


class Rest(NamedTuple):
    value: Value
    inner: Placings  # in the bracket
    step: float  # the cost of multiplying it by the common factor


class Factoring:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.steps = algebra, 0
        self._known: dict[tuple, dict[Common, Rest]] = {}

    def factored(
        self, terms: dict[Value, Placings], given: set[Value], rng: Random, noise: float
    ) -> dict[Value, Placings]:
        """Greedily, by gains that `noise` blurs. Products that are `given` are computed anyway, and left whole."""
        terms, least = {value: dict(own) for value, own in terms.items()}, self.algebra.least
        while True:
            groups: dict[Common, dict[Value, Rest]] = defaultdict(dict)
            for value, placings in terms.items():
                if isinstance(value, Monomial) and value not in given:
                    for common, rest in self._ways(value, placings).items():
                        groups[common][value] = rest
            self.steps += len(groups)
            best, most = None, 0.0
            for common, group in groups.items():
                if len(group) == 1 and len(next(iter(group.values())).inner) == 1:
                    continue
                gains = {
                    value: least(value) + _placing(value, len(terms[value])) - least(rest.value) - _adding(rest)
                    for value, rest in group.items()
                }
                members = {value: group[value] for value, gain in gains.items() if gain > 0}
                if not members:
                    continue
                cost = max(rest.step for rest in members.values()) + least(common.value) * (common.value not in given)
                cost += _placing(next(iter(members)), len(common.outer))
                gain = (sum(map(gains.__getitem__, members)) - cost) * rng.lognormvariate(0, noise)
                if gain > most and sum(len(rest.inner) for rest in members.values()) > 1:
                    best, most = (common, members), gain
            if best is None:
                return terms
            self._merge(terms, *best, given, rng, noise)

    def _merge(
        self,
        terms: dict[Value, Placings],
        common: Common,
        members: dict[Value, Rest],
        given: set[Value],
        rng: Random,
        noise: float,
    ) -> None:
        inside: dict[Value, Placings] = {}
        for value, rest in members.items():
            del terms[value]
            is_bracket = isinstance(rest.value, Total) and rest.value not in given
            for labels, weight in rest.inner.items():
                own = rest.value.terms if is_bracket else {rest.value: {tuple(range(len(labels))): 1.0}}  # type: ignore[attr-defined]
                for term, placings in own.items():
                    for placing, factor in placings.items():
                        add_term(inside, weight * factor, term, tuple(labels[mode] for mode in placing))
        weight, bracket = self.algebra.total(self.factored(inside, given, rng, noise))
        modes = range(len(common.roles))
        shared = [mode for mode in modes if common.roles[mode] != _OWN]
        own = range(len(modes), len(modes) + len(bracket.labels) - len(shared))
        kept = [*(mode for mode in modes if common.roles[mode] != _SUMMED), *own]
        factors = [Factor(common.value, tuple(modes))]
        factors.append(Factor(bracket.value, tuple([*shared, *own][label] for label in bracket.labels)))
        value, labels = self.algebra.monomial(factors, kept, next(iter(members)).dtype)
        for placing, sign in common.outer:
            add_term(terms, weight * sign, value, tuple(placing[kept.index(label)] for label in labels))

    def _ways(self, value: Monomial, placings: Placings) -> dict[Common, Rest]:
        if (key := (value, *placings.items())) not in self._known:
            found = self._known[key] = dict[Common, Rest]()
            for split in self.algebra.splits(value) if len(value.factors) > 1 and all(placings.values()) else ():
                for common, rest in (split.parts, split.parts[::-1]):
                    for shared, inner in _readings(common, rest, placings, value.ndim):
                        known = found.get(shared)
                        if known is None or self.algebra.least(rest.value) < self.algebra.least(known.value):
                            found[shared] = Rest(rest.value, inner, split.cost)
        return self._known[key]


def _placing(value: Value, count: int) -> float:
    return (ENTRY * value.size * (count + 1) + STEP) * (count > 1)


def _adding(rest: Rest) -> float:
    is_made_there = isinstance(rest.value, Monomial) and len(rest.inner) == 1
    return 0.0 if is_made_there else ENTRY * rest.value.size * (len(rest.inner) + 1)


def _readings(common: Factor, rest: Factor, placings: Placings, ndim: int) -> Iterator[tuple[Common, Placings]]:
    roles = tuple(_SUMMED if i >= ndim else _BOTH if i in rest.labels else _OWN for i in common.labels)
    shared = [label for label in common.labels if label in rest.labels]
    own = [label for label in rest.labels if label not in shared]
    cosets: dict[Indices, Placings] = defaultdict(dict)  # where the rest's own modes go, by where the common one's do
    for placing, weight in placings.items():
        cosets[tuple(placing[i] for i in common.labels if i < ndim)][tuple(placing[i] for i in own)] = weight

    def inside(places: Indices, base: Indices) -> Indices:
        """The labels in the bracket, whose own modes have the places `base`."""
        ranks = dict(zip(own, (len(shared) + base.index(place) for place in places)))
        return tuple(shared.index(label) if label in shared else ranks[label] for label in rest.labels)

    (fixed, first), *others = sorted(cosets.items())
    lead, base = min(first), tuple(sorted(min(first)))

    def matches(places: Indices, coset: Placings) -> Iterator[tuple[Indices, float]]:
        for image, weight in sorted(coset.items()):
            moved, ratio = dict(zip(lead, image)), weight / first[lead]
            if coset == {tuple(map(moved.__getitem__, each)): ratio * w for each, w in first.items()}:
                yield (*places, *map(moved.__getitem__, base)), ratio

    inner = {inside(places, base): weight for places, weight in first.items()}
    for outer in islice(product(*(matches(*coset) for coset in others)), MOST_READINGS):
        yield Common(common.value, roles, (((*fixed, *base), 1.0), *outer)), inner
    if len(first) > 1:  # or all placings stay outside
        order = [lead.index(place) for place in base]
        every = [
            ((*places, *(each[n] for n in order)), w / first[lead])
            for places, coset in sorted(cosets.items())
            for each, w in sorted(coset.items())
        ]
        yield Common(common.value, roles, tuple(every)), {inside(lead, base): first[lead]}
