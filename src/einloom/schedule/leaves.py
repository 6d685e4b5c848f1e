"""The walk over the last level, where nearly all time goes: how many entries it takes at once, and in what panels.

The constants were chosen on the tuning set of the benchmarks, on an AMD Zen 5.
"""

import math
from collections.abc import Iterator

from einloom.schedule.expressions import POSITION, Access, Fold, Index
from einloom.schedule.formula import Formula
from einloom.schedule.nest import Assign, Block, Declare, Loop, Tiles, Walk

CHAINS = 4  # independent vectors of sums that keep the multiply-add units busy while each waits for its last result
CHAINS_FROM = 16  # entries in a fibre, from which they repay the second loop for the leftover entries
GROUP = 8  # entries at once, at most
GROUP_VECTORS = 64  # vectors of work in a group, at most; with more, its scalar part is too small to matter
PANEL_BYTES = 40 << 10  # the rows that one fibre reads should fit in this much of the L1 cache, for the next to reuse
PANEL_VECTORS = (8, 4)  # in a panel; in narrower ones, reading the sparse operand again costs more than they save
PREFETCH_BYTES = 2 << 20  # in an operand, from which its rows are likely to be outside the L2 cache
PREFETCH_VECTORS = 4  # in a row, from which the processor cannot look far enough ahead by itself
PREFETCH_BELOW = 24  # entries in a fibre; longer fibres tend to share rows with their neighbours


def fibre_length(formula: Formula) -> float:
    space = formula.space
    return space.nodes_at(space.levels - 1) / max(space.nodes_at(space.levels - 2), 1)


def chain_count(fold: Fold, vectors: int, formula: Formula) -> int:
    """How many sums a walk that adds up `vectors` vectors should keep, for its entries to take turns among."""
    simple = fold.index.number == formula.space.levels - 1 and not any(isinstance(p, Fold) for p in fold.body.parts())
    return max(1, CHAINS // vectors) if simple and fibre_length(formula) >= CHAINS_FROM else 1


def leaf_walk(level: int, body: Block, formula: Formula) -> Walk:
    """Take entries in groups if `body` has arithmetic on one scalar for each, which a vector does for all of them."""
    scalars = [statement for statement in body if isinstance(statement, Assign) and statement.along is None]
    local = {statement.buffer for statement in body if isinstance(statement, Declare)}
    own = (Index(POSITION, level),)
    # Entries of one group may not write to the same place, unless they add up there.
    apart = all(
        a.target.indices == own or (a.target.depth < level and (a.reduce or a.target.buffer in local)) for a in scalars
    )
    written = [assign.target for assign in _assigns(body) if assign.target.buffer in local]
    dots = any(not assign.target.indices for assign in _assigns(body) if assign.along)
    vectors = sum(statement.vectors for statement in body if isinstance(statement, Tiles))
    shapes = all(isinstance(s, Declare | Tiles) or s in scalars for s in body)
    plain = apart and shapes and not any(target.indices for target in written)
    fitting = int(fibre_length(formula) / 2 + 2 if vectors else fibre_length(formula) * 1.5)
    lanes = min(GROUP, GROUP_VECTORS // max(vectors, 1), fitting)
    if not plain or (vectors and not dots) or lanes < 4:
        return Walk(level, (body,))
    sums_only = not vectors and all(a.target.buffer in local or a.target.depth < level for a in scalars)
    return Walk(level, (body,), 1 << (lanes.bit_length() - 1), overrun=sums_only)


def _assigns(block: Block) -> Iterator[Assign]:
    for statement in block:
        if isinstance(statement, Assign):
            yield statement
        elif isinstance(statement, Tiles | Loop):
            yield from _assigns(statement.body)


def panel_vectors(formula: Formula, vector_bytes: int) -> int | None:
    """For a matrix times wide rows: the vectors in a panel of the width, done for all rows of a chunk in turn."""
    space, folds = formula.space, [part for part in formula.value.parts() if isinstance(part, Fold)]
    if space.levels != 2 or len(formula.loops) != 2 or len(set(folds)) != 1 or formula.loops[1] not in folds[0].dense:
        return None
    if formula.loops[1].sparse or not folds[0].index.sparse:
        return None
    length, row_bytes = fibre_length(formula), space.extents[formula.loops[1]] * formula.target.dtype.itemsize
    if length * row_bytes <= PANEL_BYTES or length < PREFETCH_BELOW:
        return None
    vectors = next((n for n in PANEL_VECTORS if length * n * vector_bytes <= PANEL_BYTES), PANEL_VECTORS[-1])
    return vectors if vectors * vector_bytes < row_bytes else None


def is_worth_prefetching(access: Access, vectors: int, formula: Formula) -> bool:
    space = formula.space
    if access.buffer >= len(formula.operands) or not 0 <= access.depth == space.levels - 1 or access.indices[-1].sparse:
        return False
    nbytes = math.prod(formula.operands[access.buffer].shape) * access.dtype.itemsize
    return nbytes >= PREFETCH_BYTES and vectors >= PREFETCH_VECTORS and fibre_length(formula) < PREFETCH_BELOW
