"""From a fused group to a kernel: the order of the levels, and the form in which it takes each operand."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from einloom.graph.contraction import is_product
from einloom.graph.nodes import Contract, Indices, Node, Unsorted, identity
from einloom.machine.host import CACHE_LINE, VectorUnit
from einloom.schedule.expressions import COSTLY, POSITION, Access, Apply, Expr, Fold, Literal
from einloom.schedule.formula import Formula, Operand, formulate
from einloom.schedule.fusion import Group
from einloom.schedule.indices import AsListed, MemoryOrders
from einloom.schedule.jobs import Tiling, job_of
from einloom.schedule.leaves import stripe_vectors
from einloom.schedule.loops import place, spilled_vectors, vector_lanes
from einloom.schedule.nest import Nest, Prefetch, Style, statements_in
from einloom.schedule.patterns import Patterns, keeps_layouts
from einloom.schedule.pieces import Phase, phases
from einloom.schedule.steps import Kernel, Packing

# Nanoseconds on an AMD Zen 5, from kernels whose operands fit in its caches.
OPERATION = 0.1  # one instruction on a scalar or a vector
FIBRE = 2.0  # starting a loop over a fibre
SCATTER = 0.6  # adding a vector to an output that other slices add to as well
FAR_LINE = 1.5  # a line of a row that is far enough away to be prefetched
SORT = 8.0  # one mode of one entry, when building another layout
EXPECTED_CALLS = 50  # over which a layout that is cached must repay its cost

PACK_FROM = 12  # reads of each row, from which copying rows to cache-line boundaries pays
PACK_UP_TO = 48 << 20  # bytes; a larger copy needs fresh pages at every call, and its rows come from memory anyway


def plan_kernel(group: Group, patterns: Patterns, memory: MemoryOrders, unit: VectorUnit, adapt: bool) -> Kernel:
    """With `adapt`, the kernel may go on to another layout of a matrix that it walks again and again."""
    formulas = [formulate(group, order, patterns, memory) for order in _level_orders(group)]
    formulas += _as_listed(group, patterns, memory)
    formula = min(formulas, key=lambda option: _nanoseconds(option, unit) + _layout_nanoseconds(group, option))
    space, root, source = formula.space, group.root, group.source
    job = job_of(formula, unit, _is_linear(formula)) if adapt and keeps_layouts(source) else None
    packings = _packings(formula, None)
    stripe = stripe_vectors(formula, unit.width) if any(packing.pitch for packing in packings) else None
    style = Style(job is not None, stripe or spilled_vectors(formula, unit), stripe is not None)
    nest, packings = _placed(formula, unit, style, packings)
    written = [index for index in space.output if index.sparse]
    depth = 0 if not root.sparse else root.ndim if space.flat else len(written)
    rows = written == list(space.coordinates[:1]) and space.levels > 1  # one output slice for each slice of the root
    complete = formula.reduce is None and (root.sparse or not written or rows)
    reduce = root.operation.reduce if isinstance(root.operation, Contract) else "add"
    return Kernel(
        nest=nest,
        packings=packings,
        extents=tuple(space.extents[index] for index in nest.variable),
        order=None if source is None else space.order,
        dense_root=not root.sparse if rows else None,
        needs_canonical=source is not None and (root.sparse or not _tolerates_duplicates(formula)),
        output_modes=space.output_modes,
        output_depth=depth,
        fill=None if complete else identity(reduce, formula.target.dtype),
        combine=formula.reduce if space.listed or nest.root not in space.output else None,
        seconds=_nanoseconds(formula, unit) * 1e-9,
        flops=formula.flops,
        members=tuple(reversed(group.variables)),
        reads=tuple(filter(None, [*(operand.node for operand in formula.operands), source])),
        formula=formula,
        unit=unit,
        job=job,
    )


def plan_walk(
    formula: Formula, source: Node, members: tuple[Node, ...], output_modes: Indices, unit: VectorUnit
) -> Kernel:
    """A kernel of a sweep, whose formula knows its tour."""
    space, target = formula.space, formula.target
    assert space.tour is not None
    whole, root = space.tour.arrangement.whole_slices, space.coordinates[0]
    # A row that is added to again and again must not straddle lines, nor end in a mask, which stalls the next load.
    scatters = formula.reduce and target.dense and formula.points(target) >= PACK_FROM * space.volume(target.indices)
    width = space.extents[target.indices[-1]] if scatters else 0
    packings, pitch = _packings(formula, None), _pitch(width, target.dtype) if scatters else 0
    nest = place(formula, unit, [*(packing.pitch for packing in packings), pitch], Style())
    far = {statement.access for statement in statements_in(nest.body) if isinstance(statement, Prefetch)}
    far_lines = sum(formula.points(access, CACHE_LINE // access.dtype.itemsize) for access in far)
    shared = formula.reduce and not (whole and root in target.indices)
    return Kernel(
        nest=nest,
        packings=packings,
        extents=tuple(space.extents[index] for index in nest.variable),
        order=space.order,
        dense_root=whole,
        needs_canonical=True,
        output_modes=output_modes,
        output_depth=0,
        fill=identity(formula.reduce, target.dtype) if formula.reduce else None,
        combine=formula.reduce if shared else None,
        seconds=(_nanoseconds(formula, unit) + FAR_LINE * far_lines) * 1e-9,
        flops=formula.flops,
        members=members,
        reads=(*(operand.node for operand in formula.operands if operand.node), source),
        formula=formula,
        unit=unit,
        job=None,
        whole_rows=True,
        padding=(width, pitch),
    )


def retiled(kernel: Kernel, tiling: Tiling) -> Kernel:
    """The same sums in the same order, for a walk over panels."""
    style = Style(True, tiling.vectors, tiling.sweep > 0, tiling.prefetch)
    nest, packings = _placed(kernel.formula, kernel.unit, style, _packings(kernel.formula, tiling.packed))
    return replace(kernel, nest=nest, packings=packings)


def long_row_kernels(kernel: Kernel) -> list[tuple[Kernel, Phase]]:
    """The kernels that do one row of a matrix in pieces, one after the other."""

    def planned(phase: Phase) -> Kernel:
        nest, packings = _placed(phase.formula, kernel.unit, Style(), _packings(phase.formula, False))
        return replace(
            kernel, nest=nest, packings=packings, combine=None if phase.reduce else kernel.combine, whole_rows=True
        )

    return [(planned(phase), phase) for phase in phases(kernel.formula)]


def _packings(formula: Formula, packed: bool | None) -> tuple[Packing, ...]:
    """`packed` says whether the rows that entries read are copied to cache lines; None leaves it to an estimate."""
    return tuple(_packing(number, operand, formula, packed) for number, operand in enumerate(formula.operands))


def _placed(
    formula: Formula, unit: VectorUnit, style: Style, packings: tuple[Packing, ...]
) -> tuple[Nest, tuple[Packing, ...]]:
    if (
        style.vectors and style.tiles_outside
    ):  # an odd number of lines from row to row spreads a tile over all cache sets
        packings = tuple(
            p._replace(pitch=p.pitch | CACHE_LINE // p.dtype.itemsize)
            if p.pitch * p.dtype.itemsize > style.vectors * unit.width
            else p
            for p in packings
        )
    return place(formula, unit, [*(packing.pitch for packing in packings), 0], style), packings


def _level_orders(group: Group) -> Iterator[Indices]:
    """A few promising orders of the walked tensor's modes; the stored one first, so that it wins ties."""
    root, source = group.root, group.source
    if source is None:
        yield ()
        return
    mode_of = {variable: mode for mode, variable in group.modes.items()}
    kept = [mode_of[index] for index in root.output if index in mode_of]
    by_extent = sorted(source.output, key=source.shape.__getitem__)
    if root.sparse:  # the result's pattern is the first levels
        fronts = [kept]
    elif group.sliced is not None:
        fronts = [[group.sliced]]
    else:
        fronts = [[], sorted(kept), *([[]] if kept else [[mode] for mode in source.output])]
    orders = [tuple(dict.fromkeys([*front, *rest])) for front in fronts for rest in (source.output, by_extent)]
    if source.ndim <= 3:
        orders += [order for order in permutations(source.output) if list(order[: len(fronts[0])]) == fronts[0]]
    yield from dict.fromkeys(orders)


def _as_listed(group: Group, patterns: Patterns, memory: MemoryOrders) -> Iterator[Formula]:
    """The walk over a caller's list of entries, if the result is a dense sum that is linear in them."""
    root, source = group.root, group.source
    if source and isinstance(source.operation, Unsorted) and is_product(root):
        if root.sparse or group.sliced is not None:
            return
        formula = formulate(group, AsListed((source.output,)), patterns, memory)
        read = {operand.node for operand in formula.operands if operand.node and operand.node.sparse}
        cast = read and source.dtype.kind not in "fc" and source.dtype != formula.target.dtype  # they add up before it
        marks = not read and root.dtype.kind == "b"
        if marks or (read == {source} and not cast and _tolerates_duplicates(formula)):
            yield formula


def _nanoseconds(formula: Formula, unit: VectorUnit) -> float:
    space, lanes = formula.space, vector_lanes(formula, unit)
    parts = set(formula.value.parts())
    total = sum(formula.points(p, lanes) * (COSTLY.get(p.function, 1) if isinstance(p, Apply) else 2) for p in parts)
    stores = formula.points(Access(0, formula.loops, formula.target.dtype), lanes)
    fibres = sum(map(space.nodes_at, range(space.levels - 1)))
    entries = space.nodes_at(space.levels - 1)
    return OPERATION * (total + 2 * entries) + FIBRE * fibres + (SCATTER if formula.reduce else 3 * OPERATION) * stores


def _layout_nanoseconds(group: Group, formula: Formula) -> float:
    source = group.source
    if source is None or formula.space.listed:
        return 0.0
    sorts = isinstance(source.operation, Unsorted) + (formula.space.order != source.output)
    return sorts * SORT * source.ndim * source.spec.entries / (EXPECTED_CALLS if keeps_layouts(source) else 1)


def _packing(number: int, operand: Operand, formula: Formula, packed: bool | None) -> Packing:
    """Rows that a walk reads many times are worth a copy that starts each on a cache line."""
    space = formula.space
    access = next(part for part in formula.value.parts() if isinstance(part, Access) and part.buffer == number)
    if access.depth < (0 if space.tour else 1) or not access.dense or access.indices[-1].sparse:
        return Packing(operand.axes, operand.dtype)
    pitch = _pitch(width := space.extents[access.indices[-1]], operand.dtype)
    if packed is None:
        size = math.prod(operand.shape)
        packed = formula.points(access) >= PACK_FROM * size and size * operand.dtype.itemsize <= PACK_UP_TO
    return Packing(operand.axes, operand.dtype, width, pitch) if packed else Packing(operand.axes, operand.dtype)


def _pitch(width: int, dtype: np.dtype) -> int:
    line = CACHE_LINE // dtype.itemsize
    return min(-(-width // line) * line, 1 << (width - 1).bit_length())


def _is_linear(formula: Formula) -> bool:
    """Whether every sum over the entries is linear in their values."""
    passes = [part for part in formula.value.parts() if isinstance(part, Fold) and part.index.sparse]
    return all(_is_linear_term(each, formula.space.levels - 1) for each in passes)


def _tolerates_duplicates(formula: Formula) -> bool:
    leaf = formula.space.levels - 1
    if len([index for index in formula.loops if index.sparse]) > leaf:
        return formula.reduce == "add" and _is_linear_term(formula.value, leaf) and _is_linear(formula)
    return _is_linear(formula)


def _is_linear_term(expr: Expr, leaf: int) -> bool:
    def is_entry(part: Expr) -> bool:
        return isinstance(part, Access) and any(index.kind == POSITION for index in part.indices)

    if isinstance(expr, Fold):
        return expr.reduce == "add" and _is_linear_term(expr.body, leaf)
    if not isinstance(expr, Apply):
        return is_entry(expr)
    varying = [a for a in expr.arguments if a.depth == leaf and any(map(is_entry, a.parts()))]
    allowed = {"multiply": expr.arguments, "divide": expr.arguments[:1], "negative": expr.arguments}
    allowed["where"] = expr.arguments[1:2] if expr.arguments[-1] == Literal(0, expr.dtype) else ()
    allowed["cast"] = expr.arguments if expr.dtype.kind in "fc" else ()
    return len(varying) == 1 and varying[0] in allowed.get(expr.function, ()) and _is_linear_term(varying[0], leaf)
