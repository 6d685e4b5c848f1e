"""Storing a sum over a tensor's lower levels once, for all the walks of a sweep that need it.

Two walks share such a partial result if their formulas hold the same sum over the same tensors, whatever its dense
indices are called. It has a row for each node of the level above, and a walk that reads it stops there.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from einloom.graph.nodes import Node, Opaque, unaligned
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Apply, Expr, Fold, Index
from einloom.schedule.formula import Formula, Operand, excerpt


@dataclass(frozen=True)
class Partial(Opaque):
    """Only ever computed by a kernel. Its first extent is an estimate of the nodes in the level above `level`."""

    level: int


def share_partials(formulas: dict[Node, Formula], source: Node, levels: Sequence[int]) -> dict[Node, Formula]:
    """The formulas with the sums over `levels` read where they recur, and a formula for each sum that is stored."""
    formulas, active = dict(formulas), list(formulas)
    for level in sorted(levels):  # upper sums first, which then share the lower ones among themselves
        alike: dict[Hashable, list[tuple[Node, Fold, list[Index]]]] = defaultdict(list)
        for node in active:
            formula, wanted = formulas[node], Index(COORDINATE, level)
            sums = {part for part in formula.value.parts() if isinstance(part, Fold) and part.index == wanted}
            if len(sums) == 1:
                names: dict[Index, int] = {}
                alike[_signature(fold := sums.pop(), formula, names)].append((node, fold, list(names)))
        for users in (users for users in alike.values() if len(users) > 1):
            node, fold, indices = users[0]
            first = formulas[node]
            dense = [indices.index(index) for index in first.space.by_rank(fold.dense)]
            accesses = [
                Access(len(formulas[user].operands), (Index(POSITION, level - 1), *(own[n] for n in dense)), fold.dtype)
                for user, _, own in users
            ]
            loops = (*first.space.coordinates[:level], *accesses[0].indices[1:])
            writer = excerpt(first.space, first.operands, loops, accesses[0], fold, None, {})[0]
            shape = (math.ceil(first.space.nodes_at(level - 1)), *(first.space.extents[indices[n]] for n in dense))
            reads = dict.fromkeys([source, *(o.node for o in writer.operands if o.node)])
            partial = unaligned(Partial(level), [*reads], shape, fold.dtype)
            for (user, its_fold, _), access in zip(users, accesses):
                old = formulas[user]
                operands = (*old.operands, Operand(partial, partial.output, fold.dtype, shape))
                formulas[user] = excerpt(
                    old.space.above(level), operands, old.loops, old.target, old.value, old.reduce, {its_fold: access}
                )[0]
                active.remove(user)
            formulas[partial] = writer
            active.append(partial)
    return formulas


def _signature(expr: Expr, formula: Formula, names: dict[Index, int]) -> Hashable:
    """Equal for equal values. `names` numbers the dense indices as they are met."""

    def named(index: Index) -> Hashable:
        return index if index.sparse else (names.setdefault(index, len(names)), formula.space.extents[index])

    if isinstance(expr, Access):
        return formula.operands[expr.buffer], tuple(map(named, expr.indices))
    if isinstance(expr, Apply):
        return expr.function, expr.dtype, *(_signature(argument, formula, names) for argument in expr.arguments)
    if isinstance(expr, Fold):
        return expr.reduce, expr.dtype, _signature(expr.body, formula, names), named(expr.index)
    return expr
