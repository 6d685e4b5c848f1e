"""A fused group as one formula over buffers, for a given order of the walked tensor's modes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from einloom.graph.elementwise import is_ones, is_zero
from einloom.graph.nodes import Contract, Indices, Map, Node, Tropical
from einloom.schedule.expressions import POSITION, Access, Apply, Expr, Fold, Index, Literal, cast
from einloom.schedule.factoring import factor, unfactored
from einloom.schedule.fusion import Group, arguments
from einloom.schedule.indices import IndexSpace, Joined, MemoryOrders, Tour
from einloom.schedule.patterns import Patterns

# Entries of an output. Up to here a sum over a long outer index is cut into chunks that each accumulate a copy in L1.
SMALL_OUTPUT = 4096
# So is a sum over an operand with more entries than L2 holds, and with more slices than a processor prefetches at once.
STREAMED_FROM, STREAMS = 1 << 17, 16


@dataclass(frozen=True)
class Operand:
    """A stored tensor as a buffer: its modes in the order `axes`, which for a sparse one is that of the levels."""

    node: Node | None  # None for a result of the same kernel
    axes: Indices
    dtype: np.dtype
    shape: tuple[int, ...]  # with neighbouring modes merged as the nest has them


@dataclass(frozen=True)
class Formula:
    """For every value of `loops`, `target = value`, or `target = reduce(target, value)`."""

    space: IndexSpace
    operands: tuple[Operand, ...]
    loops: tuple[Index, ...]
    target: Access
    value: Expr
    reduce: str | None

    def points(self, expr: Expr, lanes: int = 1) -> float:
        """How many scalars, or vectors of `lanes`, `expr` is computed for when nothing is repeated."""
        return self.space.nodes_at(expr.depth) * math.ceil(self.space.volume(expr.dense) / lanes)

    @property
    def flops(self) -> float:
        parts = set(self.value.parts())
        applied = sum(self.points(p) for p in parts if isinstance(p, Apply) and p.function not in ("cast", "where"))
        folded = sum(self.points(part.body) for part in parts if isinstance(part, Fold))
        return applied + folded + (self.points(self.value) if self.reduce else 0)


def formulate(group: Group, order: Indices | Joined | Tour, patterns: Patterns, memory: MemoryOrders) -> Formula:
    space, root = IndexSpace(group, order, memory), group.root
    operands: dict[Operand, int] = {}
    computed = np.dtype(np.float32) if root.dtype == np.float16 else root.dtype

    def read(reader: Node, node: Node, indices: Indices) -> Expr:
        if node in group.variables:
            return member(node)
        dtype = np.dtype(np.float32) if node.dtype == np.float16 else node.dtype
        if node.sparse:
            axes, subscripts = tuple(map(patterns[node].modes.index, space.order)), space.entry
        else:
            axes, subscripts = space.subscripts(reader, node, indices)
        operand = Operand(node, axes, dtype, tuple(space.extents.get(index, 0) for index in subscripts))
        return Access(operands.setdefault(operand, len(operands)), subscripts, dtype)

    @cache
    def member(node: Node) -> Expr:
        if isinstance(node.operation, Map):
            terms = node.terms[node.operation.masked :]
            zeroed = node.operation.function is np.where and is_zero(terms[-1][0])
            values = [Literal(1, o.dtype) if is_ones(o) else read(node, o, own) for o, own in terms[: -zeroed or None]]
            values += [Literal(0, node.dtype)] * zeroed
            casts = tuple(map(cast, values, node.operation.types))
            name = node.operation.function.__name__
            return casts[0] if name == "asarray" else Apply(name, casts, node.dtype)
        assert isinstance(node.operation, Contract)
        dtype, own = node.operation.accumulator, space.of(node)
        summed = [index for index in own[node.ndim :] if index is not None and index not in loops]
        if node is not root and any(index.sparse for index in own[node.ndim :] if index is not None):
            levels = range(1, space.levels)
        else:
            levels = range(len([index for index in loops if index.sparse]), space.levels if node is root else 0)
        if not any(operand.sparse for operand in node.operands):
            levels = range(0)
        factors = [cast(read(node, *term), dtype) for term in arguments(node)]
        dense = space.by_rank(index for index in summed if not index.sparse)[::-1]
        if isinstance(node.operation, Tropical):
            return unfactored(factors, levels, dense, node.operation, dtype)
        return factor(factors, levels, dense, node.operation.reduce, dtype, space)

    loops = _loops(root, space)
    value = member(root)
    summing = space.listed or any(index not in space.output for index in loops)
    if space.tour:  # where only the slices of a Dense root are sure to be met once
        summing |= not space.tour.arrangement.whole_slices or sum(index.sparse for index in loops) > 1
    reduce = root.operation.reduce if summing and isinstance(root.operation, Contract) else None
    stored = space.output
    if root.sparse and not space.flat:
        deepest = max(index.number for index in stored if index.sparse)
        stored = (Index(POSITION, deepest), *(index for index in stored if not index.sparse))
    return Formula(space, tuple(operands), loops, Access(len(operands), stored, computed), value, reduce)


def excerpt(
    space: IndexSpace,
    operands: Sequence[Operand],
    loops: tuple[Index, ...],
    target: Access,
    value: Expr,
    reduce: str | None,
    stored: Mapping[Expr, Access],
) -> tuple[Formula, tuple[int, ...]]:
    """A formula that reads the parts of `value` that are `stored`, and which of `operands` are left in it."""
    numbers: dict[int, int] = {}

    def rewritten(expr: Expr) -> Expr:
        expr = stored.get(expr, expr)
        if isinstance(expr, Access):
            return replace(expr, buffer=numbers.setdefault(expr.buffer, len(numbers)))
        if isinstance(expr, Apply):
            return replace(expr, arguments=tuple(map(rewritten, expr.arguments)))
        return replace(expr, body=rewritten(expr.body)) if isinstance(expr, Fold) else expr

    value, own = rewritten(value), tuple(operands[number] for number in numbers)
    return Formula(space, own, loops, replace(target, buffer=len(own)), value, reduce), tuple(numbers)


def _loops(root: Node, space: IndexSpace) -> tuple[Index, ...]:
    """The loops around the store, outermost first."""
    dense = [index for index in space.output if not index.sparse]
    if dense:
        dense.sort(key=space.by_rank(dense)[-1].__eq__)
        dense[:-1] = sorted(dense[:-1], key=space.shares_lines)
    if space.flat:
        return space.entry
    if space.levels:
        deepest = max((index.number for index in space.output if index.sparse), default=0)
        return (*space.coordinates[: deepest + 1], *dense)
    summed = space.by_rank(index for index in space.of(root)[root.ndim :] if index is not None)
    size = space.volume(dense)
    if summed and (not dense or space.by_rank([*dense, *summed])[-1] in dense):
        longest = max(summed if dense else summed[:-1] or summed, key=space.extents.__getitem__)
        streams = space.largest_read == space.volume(space.extents) > STREAMED_FROM and space.extents[longest] > STREAMS
        if streams or size <= min(SMALL_OUTPUT, space.extents[longest]):
            return (longest, *dense)
    return tuple(dense)
