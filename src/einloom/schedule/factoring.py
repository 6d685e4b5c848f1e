"""A product of factors as nested sums, each factor pulled out of every sum that it does not vary in."""

import math
from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np

from einloom.graph.nodes import Tropical, identity
from einloom.schedule.expressions import COORDINATE, Apply, Expr, Fold, Index, Literal, Occupied
from einloom.schedule.indices import IndexSpace


def factor(
    factors: Sequence[Expr],
    levels: range,
    summed: Collection[Index],
    operation: str,
    dtype: np.dtype,
    space: IndexSpace,
) -> Expr:
    """The product reduced over the deepest `levels` of the walk and over the dense indices `summed`.

    `summed` lists the index that should end up innermost first.
    """
    pending, remaining, extents, nodes_at = list(factors), list(summed), space.extents, space.nodes_at

    def width(indices: Collection[Index]) -> int:
        return math.prod(extents[index] for index in indices)

    def span(group: Sequence[Expr]) -> frozenset[Index]:
        return frozenset().union(*(expr.dense for expr in group))

    def cost(index: Index) -> float:
        group = [expr for expr in pending if index in expr.dense]
        return nodes_at(max((expr.depth for expr in group), default=-1)) * width(span(group))

    def fold(index: Index) -> None:
        group = [expr for expr in pending if expr.depends_on(index)]
        pending[:] = [expr for expr in pending if not expr.depends_on(index)]
        pending.append(Fold(operation, index, _product(group, dtype), dtype))

    def pays_early(index: Index, level: int) -> bool:
        """Whether summing `index` inside the walk over `level` is cheaper than carrying it through that walk."""
        before = span([expr for expr in pending if expr.depth >= level])
        after = span([expr for expr in pending if expr.depth >= level or index in expr.dense]) - {index}
        return index in before and cost(index) + nodes_at(level) * width(after) < nodes_at(level) * width(before)

    for level in reversed(levels):
        while early := [index for index in remaining if pays_early(index, level)]:
            remaining.remove(index := min(early, key=cost))
            fold(index)
        fold(Index(COORDINATE, level))
    outside = len(pending) > 1
    while remaining:
        remaining.remove(index := min(remaining, key=cost))
        fold(index)
    result = _product(pending, dtype)
    # An empty slice of a Dense root sums to 0, which a factor outside the sum could turn into NaN.
    if outside and 1 in levels and (space.tour is None or space.tour.arrangement.whole_slices):
        return Apply("where", (Occupied(), result, Literal(identity(operation, dtype), dtype)), dtype)
    return result


def unfactored(
    terms: Sequence[Expr], levels: range, summed: Sequence[Index], operation: Tropical, dtype: np.dtype
) -> Expr:
    """Over a semiring, where a factor may be negative or infinite, and so stays inside."""
    result = reduce(lambda left, right: Apply(operation.combine, (left, right), dtype), terms)
    for index in (*summed, *(Index(COORDINATE, level) for level in reversed(levels))):
        result = Fold(operation.reduce, index, result, dtype)
    return result


def _product(factors: Sequence[Expr], dtype: np.dtype) -> Expr:
    """Like with like and shallow with shallow, so that partial products are cheap or can be hoisted."""

    def multiplied(group: Sequence[Expr]) -> Expr:
        return reduce(lambda left, right: Apply("multiply", (left, right), dtype), group)

    ordered = sorted(factors, key=lambda expr: expr.depth)
    alike: dict[tuple, list[Expr]] = {}
    for expr in ordered:
        alike.setdefault((expr.depth, expr.dense), []).append(expr)
    groups = [
        [expr for expr in ordered if not expr.dense],
        [multiplied(own) for (_, dense), own in alike.items() if dense],
    ]
    return multiplied([multiplied(group) for group in groups if group] or [Literal(1, dtype)])
