"""What a walk over a matrix does with each entry and row, which is all that the choice of its layout depends on."""

import math
from typing import NamedTuple

from einloom.machine.host import VectorUnit
from einloom.schedule.expressions import COORDINATE, POSITION, Access, Fold, Index
from einloom.schedule.formula import Formula
from einloom.schedule.leaves import is_tileable
from einloom.schedule.loops import accumulators, vector_lanes
from einloom.storage.panels import Cutting
from einloom.storage.pattern import DENSE_ROOT_RATIO
from einloom.storage.signature import NEVER

LEAST_ENTRIES = 2048  # with fewer, a call takes about as long as its kernel, and no layout shows
WIDEST_BYTES = 8192  # of a row that a panel keeps on the stack for each member


class Job(NamedTuple):
    vectors: int  # in the width; 0 if there is none
    registers: int  # that are free for sums
    sums: int  # of vectors over the entries, as in SpMM
    dots: int  # for each entry, as in SDDMM
    passes: int  # over a row's entries
    column_bytes: int  # of the dense rows that an entry's column selects
    row_bytes: int  # of those that its row selects, the output's too
    value_bytes: int  # of the sparse operands, for each entry
    by_entry: bool  # the result has a value for each entry
    tileable: bool  # see `is_tileable`
    linear: bool  # so an entry that is 0 changes no sum


class Tiling(NamedTuple):
    """A layout, and how a kernel walks it."""

    cutting: Cutting
    vectors: int  # in a tile of the width
    sweep: int  # bands that one such tile is done for before the next; with 0, each panel is done whole
    packed: bool  # the dense rows that columns select are copied to cache-line boundaries
    prefetch: bool
    block: int = 0  # slots of an aligned panel whose dot products are taken together


def suits_panels(shape: tuple[int, ...], entries: float) -> bool:
    """Whether a matrix is neither too small nor too empty to gain from them."""
    return entries >= LEAST_ENTRIES and max(shape) <= min(DENSE_ROOT_RATIO * entries, -NEVER)


def job_of(formula: Formula, unit: VectorUnit, linear: bool) -> Job | None:
    """None if the formula cannot be walked in panels, or its matrix does not suit them."""
    space, parts, target = formula.space, set(formula.value.parts()), formula.target
    if space.levels != 2 or formula.reduce or any(len(part.dense) > 1 for part in (*parts, target)):
        return None
    row, column, slot = *space.coordinates, Index(POSITION, 1)
    by_entry = target.indices == (slot,)
    if not suits_panels((space.extents[row], space.extents[column]), space.nodes_at(1)):
        return None
    if not by_entry and [index for index in target.indices if index.sparse] != [row]:
        return None

    def nbytes(wanted: Index) -> int:
        """Accesses that differ only in the name of their dense index count once."""
        found = [a for a in (*parts, target) if isinstance(a, Access) and wanted in a.indices]
        nodes = [operand.node for operand in formula.operands] + [None]
        sizes = {nodes[a.buffer]: a.dtype.itemsize * math.prod(space.extents[i] for i in a.dense) for a in found}
        return sum(sizes.values())

    width = max((extent for index, extent in space.extents.items() if not index.sparse), default=0)
    lanes, tileable = vector_lanes(formula, unit), is_tileable(formula)
    if not tileable and width * unit.width // lanes > WIDEST_BYTES:
        return None
    folds = [part for part in parts if isinstance(part, Fold)]
    passes = [fold for fold in folds if fold.index.kind == COORDINATE]
    return Job(
        vectors=-(-width // lanes),
        registers=accumulators(formula, unit),
        sums=sum(bool(fold.dense) for fold in passes),
        dots=sum(fold.depth == 1 for fold in folds),
        passes=len(passes) + by_entry,
        column_bytes=nbytes(column),
        row_bytes=nbytes(row),
        value_bytes=nbytes(slot) - by_entry * target.dtype.itemsize,
        by_entry=by_entry,
        tileable=tileable,
        linear=linear,
    )
