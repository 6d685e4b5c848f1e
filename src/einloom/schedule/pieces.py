"""One very long row of a matrix as pieces, which threads can share.

The pieces are walked as rows that all have its coordinate. Each sum over the row is a phase of its own, which gives one
result for each piece. Later phases read the total of those, and the last one writes the output.
"""

from collections.abc import Iterator
from typing import NamedTuple

from einloom.schedule.expressions import POSITION, Access, Expr, Fold, Index
from einloom.schedule.formula import Formula, Operand, excerpt


class Phase(NamedTuple):
    formula: Formula
    reads: tuple[int, ...]  # among the whole formula's operands, which the totals of earlier phases follow
    reduce: str | None  # of the pieces' results, unless this is the last phase
    shape: tuple[int, ...]  # of a piece's result


def phases(formula: Formula) -> Iterator[Phase]:
    space, operands, totals = formula.space, list(formula.operands), dict[Expr, Access]()

    inner_first = reversed(list(formula.value.parts()))
    for fold in dict.fromkeys(part for part in inner_first if isinstance(part, Fold) and part.index.sparse):
        dense = tuple(space.by_rank(fold.dense))
        shape = tuple(space.extents[index] for index in dense)
        target = Access(0, (Index(POSITION, 0), *dense), fold.dtype)
        yield Phase(
            *excerpt(space, operands, (space.coordinates[0], *dense), target, fold, None, totals), fold.reduce, shape
        )
        totals[fold] = Access(len(operands), dense, fold.dtype)
        operands.append(Operand(None, tuple(range(len(shape))), fold.dtype, shape))
    yield Phase(
        *excerpt(space, operands, formula.loops, formula.target, formula.value, formula.reduce, totals), None, ()
    )
