"""The walk over the last level, where nearly all time goes: how many entries it takes at once, and in what stripes.

The constants were chosen on the tuning set of the benchmarks, on an AMD Zen 5.
"""

import math

from einloom.schedule.expressions import COORDINATE, POSITION, Access, Apply, Fold, Index
from einloom.schedule.formula import Formula
from einloom.schedule.nest import Assign, Block, Declare, Prefetch, Style, Tiles, Walk, statements_in

CHAINS = 4  # independent vectors of sums that keep the multiply-add units busy while each waits for its last result
CHAINS_FROM = 16  # entries in a fibre, from which they repay the second loop for the leftover entries
GROUP = 8  # entries at once, at most
GATHERED_FROM = 12, 48  # entries in a fibre that repay groups without AVX-512, on a Zen 3; then in complex128
GROUP_VECTORS = 64  # vectors of work in a group, at most; with more, its scalar part is too small to matter
STRIPE_BYTES = 40 << 10  # the rows that one fibre reads should fit in this much of the L1 cache, for the next to reuse
STRIPE_VECTORS = (8, 4)  # in a stripe; in narrower ones, reading the sparse operand again costs more than they save
PREFETCH_BYTES = 2 << 20  # in an operand, from which its rows are likely to be outside the L2 cache
PREFETCH_VECTORS = 4  # in a row, from which the processor cannot look far enough ahead by itself
PREFETCH_DISTANCE = 16  # entries ahead; 8 did as well on the tuning set, and less than that worse
SWEEP_VECTORS_AHEAD, SWEEP_NODES_AHEAD = 96, 12  # the further of these in a sweep, whose rows may come from memory
PREFETCH_BELOW = 24  # entries in a fibre; longer fibres tend to share rows with their neighbours


def fibre_length(formula: Formula) -> float:
    space = formula.space
    return space.nodes_at(space.levels - 1) / max(space.nodes_at(space.levels - 2), 1)


def chain_count(fold: Fold, vectors: int, formula: Formula) -> int:
    """How many sums a walk that adds up `vectors` vectors should keep, for its entries to take turns among."""
    simple = fold.index.number == formula.space.levels - 1 and not any(isinstance(p, Fold) for p in fold.body.parts())
    return max(1, CHAINS // vectors) if simple and fibre_length(formula) >= CHAINS_FROM else 1


def leaf_walk(level: int, body: Block, formula: Formula, ordered: bool, vector_bytes: int) -> Walk:
    """Take entries in groups if `body` has arithmetic on one scalar for each, which a vector does for all of them."""
    scalars = [statement for statement in body if isinstance(statement, Assign) and statement.along is None]
    local = {statement.buffer for statement in body if isinstance(statement, Declare)}
    own = (Index(POSITION, level),)
    # Entries of one group may not write to the same place, unless they add up there.
    apart = all(
        a.target.indices == own or (a.target.depth < level and (a.reduce or a.target.buffer in local)) for a in scalars
    )
    assigns = [statement for statement in statements_in(body) if isinstance(statement, Assign)]
    written = [assign.target for assign in assigns if assign.target.buffer in local]
    dots = any(not assign.target.indices for assign in assigns if assign.along)
    vectors = sum(statement.vectors for statement in body if isinstance(statement, Tiles))
    shapes = all(isinstance(s, Declare | Tiles | Assign | Prefetch) for s in body)
    plain = apart and shapes and not any(target.indices for target in written)
    fitting = int(fibre_length(formula) / 2 + 2 if vectors else fibre_length(formula) * 1.5)
    lanes = min(GROUP, GROUP_VECTORS // max(vectors, 1), fitting)
    wide = any(assign.along for assign in assigns)
    sums_only = not wide and all(a.target.buffer in local or a.target.depth < level for a in scalars)
    # A sum that is short, or takes its terms one by one, gains from vectors only if they cost more than a product.
    products = all(part.function == "multiply" for a in scalars for part in a.value.parts() if isinstance(part, Apply))
    short = vector_bytes < 64 and fibre_length(formula) < GATHERED_FROM[formula.value.dtype.itemsize > 8]
    if not plain or (wide and not dots) or lanes < 4 or ((ordered or short) and sums_only and products):
        return Walk(level, (body,))
    return Walk(level, (body,), 1 << (lanes.bit_length() - 1), overrun=sums_only and not ordered)


def is_tileable(formula: Formula) -> bool:
    """Whether this is a matrix times rows, each tile of whose width can be done on its own."""
    folds = {part for part in formula.value.parts() if isinstance(part, Fold)}
    if formula.space.levels != 2 or len(formula.loops) != 2 or len(folds) != 1:
        return False
    return formula.loops[1] in (fold := folds.pop()).dense and fold.index.sparse


def stripe_vectors(formula: Formula, vector_bytes: int) -> int | None:
    """For a matrix times wide rows: the vectors in a stripe of the width, done for all rows of a chunk in turn."""
    if not is_tileable(formula):
        return None
    space = formula.space
    length, row_bytes = fibre_length(formula), space.extents[formula.loops[1]] * formula.target.dtype.itemsize
    if length * row_bytes <= STRIPE_BYTES or length < PREFETCH_BELOW:
        return None
    vectors = next((n for n in STRIPE_VECTORS if length * n * vector_bytes <= STRIPE_BYTES), STRIPE_VECTORS[-1])
    return vectors if vectors * vector_bytes < row_bytes else None


def prefetch_distance(access: Access, vectors: int, formula: Formula, style: Style) -> int:
    """In nodes of the level that selects the rows; 0 if they are not to be prefetched."""
    space = formula.space
    if space.tour:
        deepest = [index for index in access.indices if index.kind == COORDINATE and index.number == access.depth]
        modes = {space.tour.arrangement.levels[index.number][index.slot] for index in deepest}
        return max(SWEEP_VECTORS_AHEAD // vectors, SWEEP_NODES_AHEAD) * bool(modes & space.tour.prefetched)
    if access.buffer >= len(formula.operands) or not 0 <= access.depth == space.levels - 1 or access.indices[-1].sparse:
        return 0
    nbytes = math.prod(formula.operands[access.buffer].shape) * access.dtype.itemsize
    likely = nbytes >= PREFETCH_BYTES and vectors >= PREFETCH_VECTORS and fibre_length(formula) < PREFETCH_BELOW
    return PREFETCH_DISTANCE * (likely if style.prefetch is None else style.prefetch)
