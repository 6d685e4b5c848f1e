"""Choosing an order for every product of a program at once, so that they share their intermediates."""

from collections import Counter
from collections.abc import Callable, Sequence

from einloom.graph.nodes import depth_first
from einloom.optimize.algebra import Algebra, Atom, Monomial, Split, Total, Value

NEAR_BEST = 2.0  # times its least cost, up to which an order of a product is a candidate for sharing
ROUNDS = 3


class Orders:
    """A split for each product that the `results` need, and the `cost` of them all."""

    def __init__(self, algebra: Algebra, results: Sequence[Value], hopeful: bool) -> None:
        """If it is `hopeful`, each product first takes the order that is best if all who might share a part do."""
        self._algebra, self._uses, self.splits = algebra, Counter[Value](), dict[Monomial, Split]()
        self.cost, self.steps = 0.0, 0
        self._sharers = Counter[Value]()
        if hopeful:
            for value in depth_first(list(results), _inside):  # which are needed in any order
                self._sharers.update(self._candidates(value) if isinstance(value, Monomial) else ())
        for value in results:
            self._need(value)
        self._sharers.clear()
        for _ in range(ROUNDS):
            before = self.cost
            for value in [value for value in self.splits if len(value.factors) > 2]:
                if self._uses[value]:
                    self._drop(self._unmade(value))
                    self._need(*self._made(value))
            if self.cost > 0.999 * before:
                break

    def _candidates(self, whole: Monomial) -> set[Value]:
        """The intermediates of its near-best orders."""
        least, found = self._algebra.least, set[Value]()

        def visit(value: Value, slack: float) -> None:
            for split in self._algebra.splits(value) if isinstance(value, Monomial) else ():
                extra = split.cost + sum(least(part.value) for part in split.parts) - least(value)
                for part, _ in split.parts if extra <= slack else ():
                    if part not in found:
                        found.add(part)
                        visit(part, slack - extra)

        visit(whole, (NEAR_BEST - 1) * least(whole))
        return found | {whole}

    def _need(self, *values: Value) -> None:
        waiting = list(values)
        while waiting:
            self._uses[value := waiting.pop()] += 1
            if self._uses[value] == 1:
                waiting += self._made(value)

    def _drop(self, waiting: list[Value]) -> None:
        while waiting:
            self._uses[value := waiting.pop()] -= 1
            if not self._uses[value]:
                waiting += self._unmade(value)

    def _made(self, value: Value) -> list[Value]:
        """Pay for its own step, and give what that reads."""
        if isinstance(value, Monomial):
            self.splits[value] = min(self._algebra.splits(value), key=self._pricer())
        self.cost += self._own_cost(value)
        return self.reads(value)

    def _unmade(self, value: Value) -> list[Value]:
        self.cost -= self._own_cost(value)
        return self.reads(value)

    def _own_cost(self, value: Value) -> float:
        return self.splits[value].cost if isinstance(value, Monomial) else value.cost if isinstance(value, Total) else 0

    def reads(self, value: Value) -> list[Value]:
        return [part.value for part in self.splits[value].parts] if isinstance(value, Monomial) else _inside(value)

    def _pricer(self) -> Callable[[Split], float]:
        """What a split would add to the cost."""
        known: dict[Value, float] = {}

        def price(split: Split) -> float:
            self.steps += 1
            for value, _ in split.parts:
                if value not in known:
                    is_new = isinstance(value, Monomial) and not self._uses[value]
                    least = min(map(price, self._algebra.splits(value))) if is_new else 0.0  # type: ignore[arg-type]
                    known[value] = least / max(self._sharers[value], 1)
            return split.cost + sum(known[value] for value in {part.value: None for part in split.parts})

        return price


def _inside(value: Value) -> list[Value]:
    if isinstance(value, Monomial):
        return [factor.value for factor in value.factors]
    return list(value.terms if isinstance(value, Total) else value.operands if isinstance(value, Atom) else ())
