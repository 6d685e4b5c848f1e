"""One very long row of a matrix as pieces, which threads can share.

The pieces are walked as rows that all have its coordinate. Each sum over the row is a phase of its own, which gives one
result for each piece. Later phases read the total of those, and the last one writes the output.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from einloom.schedule.expressions import POSITION, Access, Apply, Expr, Fold, Index
from einloom.schedule.formula import Formula, Operand


class Phase(NamedTuple):
    formula: Formula
    reads: tuple[int, ...]  # among the whole formula's operands, which the totals of earlier phases follow
    reduce: str | None  # of the pieces' results, unless this is the last phase
    shape: tuple[int, ...]  # of a piece's result


def phases(formula: Formula) -> Iterator[Phase]:
    space, operands, totals = formula.space, list(formula.operands), dict[Expr, Access]()

    def phase(value: Expr, target: Access, loops: tuple[Index, ...], reduce: str | None) -> tuple[Formula, tuple]:
        numbers: dict[int, int] = {}

        def rewritten(expr: Expr) -> Expr:
            expr = totals.get(expr, expr)
            if isinstance(expr, Access):
                return replace(expr, buffer=numbers.setdefault(expr.buffer, len(numbers)))
            if isinstance(expr, Apply):
                return replace(expr, arguments=tuple(map(rewritten, expr.arguments)))
            return replace(expr, body=rewritten(expr.body)) if isinstance(expr, Fold) else expr

        value, own = rewritten(value), tuple(operands[number] for number in numbers)
        return Formula(space, own, loops, replace(target, buffer=len(own)), value, reduce), tuple(numbers)

    inner_first = reversed(list(formula.value.parts()))
    for fold in dict.fromkeys(part for part in inner_first if isinstance(part, Fold) and part.index.sparse):
        dense = tuple(space.by_rank(fold.dense))
        shape = tuple(space.extents[index] for index in dense)
        target = Access(0, (Index(POSITION, 0), *dense), fold.dtype)
        yield Phase(*phase(fold, target, (space.coordinates[0], *dense), None), fold.reduce, shape)
        totals[fold] = Access(len(operands), dense, fold.dtype)
        operands.append(Operand(None, tuple(range(len(shape))), fold.dtype, shape))
    yield Phase(*phase(formula.value, formula.target, formula.loops, formula.reduce), None, ())
