"""From a fused group to the nests that a GPU runs for it.

A walk has the modes that its result keeps as one level, and all others as a second. So each node of the root has
results of its own, and nothing needs an atomic update. A sum that is too long for one program is done in pieces, and a
second nest adds those up in order.
"""

from dataclasses import dataclass, replace

import numpy as np

from einloom.graph.nodes import Contract, Indices, Node, identity
from einloom.schedule.expressions import Access, Apply, Expr, Fold, Index
from einloom.schedule.formula import Formula, formulate
from einloom.schedule.fusion import Group
from einloom.schedule.gpu.nests import ENTRY, LEAF, NODE, PART, Axis, TiledNest, is_half, matrix_factors, walked_sums
from einloom.schedule.gpu.tiles import (
    CACHE_BYTES,
    LEAST_FILL,
    LEAST_PANEL_WIDTH,
    dense_tiles,
    panel_tiles,
    shared_sum,
    walk_tiles,
)
from einloom.schedule.indices import Joined, MemoryOrders
from einloom.schedule.patterns import Patterns
from einloom.storage.pattern import DENSE_ROOT_RATIO

PIECES = 16  # that a long node is expected to have


@dataclass(frozen=True)
class TiledKernel:
    formula: Formula
    levels: tuple[Indices, ...]  # the modes of the walked tensor in each
    nest: TiledNest
    finish: TiledNest | None  # from the pieces or the parts that `nest` leaves
    blocked: TiledNest | None  # for the rows that lie in well-filled panels
    cached_rows: int  # of those that columns select, if the matrix's entries may be taken in any order; else 0
    fill: float | None  # what the output must hold at the start, if the nests do not write all of it
    members: tuple[Node, ...]
    reads: tuple[Node, ...]  # the nest's operands, then the walked tensor if there is one

    @property
    def flops(self) -> float:
        return self.formula.flops


def plan_tiled(group: Group, patterns: Patterns, memory: MemoryOrders) -> TiledKernel:
    root, source = group.root, group.source
    levels = _levels(group, hoists=True)
    formula = formulate(group, Joined(levels), patterns, memory)
    if len(levels) == 2 and formula.target.depth == 1 and not _has_root_rows(formula.value):
        formula = formulate(group, Joined(levels := _levels(group, hoists=False)), patterns, memory)
    types = (*(operand.node.dtype for operand in formula.operands if operand.node), root.dtype)
    if source is None or formula.space.flat:
        nests, complete = _dense_nests(formula, types), True
    else:
        sums = formula.target.depth < len(levels) - 1
        short = len(levels[0]) == 1 and source.shape[levels[0][0]] <= DENSE_ROOT_RATIO * source.spec.entries
        dense_root = len(levels) == 2 and (len(levels[0]) == 1 and not root.sparse if sums else short)
        nests, complete = _walks(formula, types, dense_root), root.sparse or (sums and (dense_root or not levels[0]))
    reduce = root.operation.reduce if isinstance(root.operation, Contract) else "add"
    return TiledKernel(
        formula,
        levels,
        *nests,
        blocked=_blocked(nests[0]) if tuple(map(len, levels)) == (1, 1) else None,
        cached_rows=_cached_rows(nests[0]) if tuple(map(len, levels)) == (1, 1) else 0,
        fill=None if complete else identity(reduce, root.dtype),
        members=tuple(reversed(group.variables)),
        reads=tuple(filter(None, [*(operand.node for operand in formula.operands), source])),
    )


def _levels(group: Group, hoists: bool) -> tuple[Indices, ...]:
    """A result for each entry needs a root only if something is worth loading once for each of its nodes."""
    if group.source is None:
        return ()
    mode_of = {variable: mode for mode, variable in group.modes.items()}
    kept = [mode_of[index] for index in group.root.output if index in mode_of]
    kept = kept if group.root.sparse else sorted(kept)
    if rest := tuple(mode for mode in group.source.output if mode not in kept):
        return tuple(kept), rest
    return (tuple(kept[:1]), tuple(kept[1:])) if hoists and len(kept) > 1 else (tuple(kept),)


def _has_root_rows(value: Expr) -> bool:
    return any(isinstance(part, Access) and part.depth == 0 and part.dense for part in value.parts())


def _dense_nests(formula: Formula, types: tuple[np.dtype, ...]) -> tuple[TiledNest, TiledNest | None]:
    target, value, extents = formula.target, formula.value, formula.space.extents
    if formula.reduce:
        value = Fold(formula.reduce, formula.loops[0], value, value.dtype)
    counted = formula.space.entry[0] if formula.space.flat else None
    whole = TiledNest(target, value, types, extents, 0, tiles := dense_tiles(target, value, extents), counted)
    if (shared := shared_sum(tiles, extents)) is None:
        return whole, None
    (index, count), reduce = shared, next(part.reduce for part in value.parts() if isinstance(part, Fold))
    parts = Access(len(types), (PART, *target.indices), value.dtype)
    whole = replace(whole, types=(*types, value.dtype), extents={**extents, PART: count})
    total = Fold(reduce, PART, parts, value.dtype)
    return (
        replace(whole, target=parts, tiles=tiles._replace(grid=(Axis((PART,), 1), *tiles.grid)), split=index),
        replace(whole, value=total, tiles=dense_tiles(target, total, whole.extents)),
    )


def _walks(formula: Formula, types: tuple[np.dtype, ...], dense_root: bool) -> tuple[TiledNest, TiledNest | None]:
    space, target = formula.space, formula.target
    nodes, entries = space.nodes_at(0), space.nodes_at(space.levels - 1)
    ranked = space.by_rank(index for index in space.extents if not index.sparse)
    pieces = {
        fold: Access(number, (ENTRY, *space.by_rank(fold.dense)), fold.dtype)
        for number, fold in enumerate(walked_sums(formula.value), len(types))
    }
    types += tuple(fold.dtype for fold in pieces)

    def nest(value: Expr, spills: dict[Fold, Access], lengths: tuple[float, float]) -> TiledNest:
        tiles = walk_tiles(target, value, space.extents, ranked, space.levels, lengths)
        extents: dict[Index, int] = {**space.extents, NODE: round(entries)}
        counted = NODE if space.levels == 1 else None
        return TiledNest(target, value, types, extents, space.levels, tiles, counted, dense_root, (*spills.items(),))

    first = nest(formula.value, pieces, (nodes, entries))
    if not pieces:
        return first, None
    # The pieces of the long nodes are entries in their turn, and there may be so many that they are cut again.
    totals = {fold: Fold(fold.reduce, LEAF, own, fold.dtype) for fold, own in pieces.items()}
    again = {
        total: replace(own, buffer=own.buffer + len(pieces)) for total, own in zip(totals.values(), pieces.values())
    }
    types += tuple(fold.dtype for fold in pieces)
    return first, nest(_replaced(formula.value, totals), again, (1, 8 * PIECES))


def _blocked(nest: TiledNest) -> TiledNest | None:
    """Not in float64, since Triton 3.6 cannot compile such a product of masked loads."""
    sums, grid = list(walked_sums(nest.value)), nest.tiles.grid
    if not nest.dense_root or len(sums) != 1 or len(grid) != 1 or nest.tiles.folds or sums[0].dtype != np.float32:
        return None
    if not (factors := matrix_factors(sums[0])) or (width := nest.volume(grid[0].indices)) < LEAST_PANEL_WIDTH:
        return None
    itemsize = 2 if all(is_half(own, nest.types) for own in factors) else 4
    tiles, types = panel_tiles(grid[0], width, itemsize), nest.types[: -len(nest.spills)]
    return replace(nest, types=types, tiles=tiles, spills=(), least_fill=LEAST_FILL[itemsize])


def _cached_rows(nest: TiledNest) -> int:
    rows = {part for part in nest.value.parts() if isinstance(part, Access) and LEAF in part.indices}
    nbytes = sum(nest.types[row.buffer].itemsize * nest.volume(tuple(row.dense)) for row in rows)
    return max(CACHE_BYTES // nbytes, 1) if nest.dense_root and nest.target.depth == 1 and nbytes else 0


def _replaced(value: Expr, new: dict[Fold, Fold]) -> Expr:
    if isinstance(value, Fold):
        return new.get(value) or replace(value, body=_replaced(value.body, new))
    if isinstance(value, Apply):
        return replace(value, arguments=tuple(_replaced(argument, new) for argument in value.arguments))
    return value
