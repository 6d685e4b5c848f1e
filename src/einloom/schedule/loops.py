"""Placing a formula in loops: each value at the shallowest point where it is known, and sums in registers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce

from einloom.graph.nodes import identity
from einloom.machine.host import VectorUnit
from einloom.schedule.expressions import POSITION, Access, Apply, Expr, Fold, Index, Literal
from einloom.schedule.formula import Formula
from einloom.schedule.leaves import chain_count, leaf_walk, prefetch_distance
from einloom.schedule.nest import Assign, Block, Buffer, Declare, Loop, Nest, Prefetch, Statement, Style, Tiles, Walk

SPARE_REGISTERS = 6  # left for operands and masks while a tile of accumulators is live
STREAM_VECTORS = 4  # in a tile of an index whose extent is not part of the code
FIXED_FROM, FIXED_UP_TO = 1 << 15, 32  # points of a dense nest, and the extent in vectors that is then part of its code
MAX_TEMPORARY = 1 << 20  # entries; a larger value is recomputed instead of hoisted


@dataclass
class Scope:
    """The body of a loop over `index`, or of the kernel."""

    index: Index | None = None
    vector: bool = False
    statements: list[Statement] = field(default_factory=list)
    known: dict[Expr, Access] = field(default_factory=dict)


def vector_lanes(formula: Formula, unit: VectorUnit) -> int:
    """Lanes of the widest real number in the formula that fit in a register."""
    dtypes = {part.dtype for part in formula.value.parts() if part.dense} | {formula.target.dtype}
    return unit.width // max(dtype.itemsize // (1 + (dtype.kind == "c")) for dtype in dtypes)


def accumulators(formula: Formula, unit: VectorUnit) -> int:
    """How many vectors of sums the registers hold."""
    complex_ = any(part.dtype.kind == "c" for part in formula.value.parts())
    return (unit.registers - SPARE_REGISTERS) // (1 + 2 * complex_)


def spilled_vectors(formula: Formula, unit: VectorUnit) -> int | None:
    """The tile for a sum of rows that are weighted by dot products, if the registers cannot hold that sum.

    A short one leaves room to take several entries at once, and to load and store the sum once for all of them.
    """
    sums = [part for part in formula.value.parts() if isinstance(part, Fold) and part.index.sparse]
    widths = [formula.space.extents[index] for fold in sums if _has_dense_fold(fold.body) for index in fold.dense]
    too_wide = max(widths, default=0) > accumulators(formula, unit) * vector_lanes(formula, unit)
    return STREAM_VECTORS if too_wide else None


def place(formula: Formula, unit: VectorUnit, pitches: Sequence[int], style: Style) -> Nest:
    """`pitches` has the padded length of the rows of each operand and of the output, or 0."""
    return _Placer(formula, unit, pitches, style).nest()


class _Placer:
    def __init__(self, formula: Formula, unit: VectorUnit, pitches: Sequence[int], style: Style) -> None:
        self.formula, self.space, self.pitches = formula, formula.space, pitches
        self.lanes, self.vector_bytes = vector_lanes(formula, unit), unit.width
        self.style, self.budget = style, style.vectors or accumulators(formula, unit)
        # A walk's dense extents are widths, which seldom change, and knowing them keeps whole rows in registers.
        self.fixed = {i: extent for i, extent in self.space.extents.items() if self.space.levels and not i.sparse}
        if not self.space.levels and self.space.volume(self.space.extents) >= FIXED_FROM:
            best = self.space.by_rank(self.space.extents)[-1]
            if self.space.extents[best] <= FIXED_UP_TO and best not in formula.loops[:1]:
                self.fixed[best] = self.space.extents[best]
        accesses = {part.buffer: part for part in formula.value.parts() if isinstance(part, Access)}
        accesses[formula.target.buffer] = formula.target
        self.buffers = [self._buffer(accesses[number], pitch) for number, pitch in enumerate(pitches)]
        for number, operand in enumerate(formula.operands):
            self.buffers[number] = self.buffers[number]._replace(strided=operand.node in self.space.views)
        self.scopes = [Scope()]
        self.prefetched: set[int] = set()

    def nest(self) -> Nest:
        formula = self.formula
        sparse = [index for index in formula.loops if index.sparse]
        dense = formula.loops[len(sparse) :]
        outer, inner = (dense, ()) if self.style.tiles_outside else ((), dense)
        value = formula.value
        if formula.reduce and not sparse and inner[1:] and self._is_one_tile(inner[-1]):
            value, inner = Fold(formula.reduce, inner[0], value, value.dtype), inner[1:]  # a chunk's sum, in registers
        with self._loops(outer, value), self._loops(sparse), self._loops(inner, value):
            self._assign(formula.target, self._value(value), formula.reduce)
        return Nest(
            body=tuple(self.scopes[0].statements),
            buffers=tuple(self.buffers),
            operands=len(formula.operands),
            levels=self.space.levels,
            root=_cut_loop(formula),
            fixed=tuple(self.fixed.items()),
            variable=tuple(index for index in self.space.extents if index not in self.fixed),
            ordered=self.style.ordered,
        )

    def _buffer(self, access: Access, pitch: int) -> Buffer:
        shape = [self.fixed.get(index, index) for index in access.indices]
        return Buffer(access.dtype, (*shape[:-1], pitch) if pitch else tuple(shape))

    def _value(self, expr: Expr) -> Expr:
        """`expr` without Fold, after adding the statements that compute its parts to the open scopes."""
        placed = self._placed(expr)
        if self.style.ordered and isinstance(expr, Fold) and expr.index.sparse and expr.dtype.kind in "fc":
            # A sum that underflows may be -0, which a layout's padding would turn into 0.
            return Apply("add", (placed, Literal(0, expr.dtype)), expr.dtype) if expr.reduce == "add" else placed
        return placed

    def _placed(self, expr: Expr) -> Expr:
        anchor = self._anchor(expr)
        for scope in self.scopes[anchor:]:
            if expr in scope.known:
                return scope.known[expr]
        if not isinstance(expr, Access | Apply | Fold):
            return expr
        for height in range(anchor + 1, len(self.scopes)):
            inside = [s.index for s in self.scopes[height:] if s.index in expr.dense]
            if self._should_leave(expr, height, inside):
                open_scopes, self.scopes = self.scopes, self.scopes[:height]
                known = self._compute(expr, [index for index in inside if index is not None])
                self.scopes = open_scopes
                return known
        return self._compute(expr, []) if isinstance(expr, Fold) else self._here(expr)

    def _here(self, expr: Expr) -> Expr:
        return replace(expr, arguments=tuple(map(self._value, expr.arguments))) if isinstance(expr, Apply) else expr

    def _anchor(self, expr: Expr) -> int:
        """The scope that binds the deepest level that `expr` depends on."""
        walks = [h for h, s in enumerate(self.scopes) if s.index and s.index.sparse and s.index.number == expr.depth]
        return walks[-1] if walks else 0

    def _should_leave(self, expr: Expr, height: int, inside: list) -> bool:
        """Whether to compute `expr` before the loop of scope `height`, for all values of the indices `inside`."""
        loop = self.scopes[height]
        assert loop.index is not None
        if any(index not in self.fixed for index in inside) or self._size(inside) > MAX_TEMPORARY:
            return False
        if expr.depends_on(loop.index):
            return not (loop.vector and self._is_one_tile(loop.index)) and _repeats(expr, loop.index)
        if isinstance(expr, Access) and inside:  # a copy pays only if it is a row that stays in registers
            in_vectors = any(scope.vector and scope.index == inside[0] for scope in self.scopes)
            small = self._size(inside) <= self.lanes * self.budget // 2
            return loop.index.sparse and len(inside) == 1 and in_vectors and small
        return True

    def _compute(self, expr: Expr, indices: list[Index]) -> Access:
        """Store `expr`, for all values of `indices`, in a new temporary of the innermost open scope."""
        indices = self.space.by_rank(indices)
        if not isinstance(expr, Fold):
            target = self._temporary(expr, indices)
            with self._loops(indices, expr):
                self._assign(target, self._here(expr), None)
        elif inner := [index for index in indices if _repeats(expr, index)]:  # these loops go inside the sum
            target = self._temporary(expr, indices, identity(expr.reduce, expr.dtype))
            vector = self._vector_index(indices, expr)
            if vector in inner and self._is_one_tile(vector):
                inner.remove(vector)
            outer = [index for index in indices if index not in inner]
            with self._loops(outer, vector=vector), self._loops([expr.index]), self._loops(inner, vector=vector):
                self._assign(target, self._value(expr.body), expr.reduce)
        elif indices:
            target = self._temporary(expr, indices)
            with self._loops(indices, expr):
                self._assign(target, self._fold(expr), None)
        else:
            target = self._fold(expr)
        self.scopes[-1].known[expr] = target
        return target

    def _fold(self, fold: Fold) -> Access:
        """Sum into registers: a scalar, or the current tile."""
        start = identity(fold.reduce, fold.dtype)
        total = self._temporary(fold, [], start)
        if not fold.index.sparse:
            best = self.space.by_rank(fold.body.dense | {fold.index})[-1]
            vector = fold.index == best or not _has_dense_fold(fold.body)
            with self._loops([fold.index], fold if vector else None):
                self._assign(total, self._value(fold.body), fold.reduce)
            return total
        free = total.indices and not self.style.ordered
        chains = chain_count(fold, self._tile(total.indices[0])[1], self.formula) if free else 1
        totals = [total, *(self._temporary(fold, [], start) for _ in range(chains - 1))]
        bodies, before = [], self.prefetched
        for chain in totals:
            self.prefetched = before.copy()
            self.scopes.append(Scope(fold.index))
            self._assign(chain, self._value(fold.body), fold.reduce)
            bodies.append(tuple(self.scopes.pop().statements))
        self.scopes[-1].statements.append(self._walk(fold.index.number, bodies))
        if others := list[Expr](totals[1:]):
            self._assign(total, reduce(lambda a, b: Apply(fold.reduce, (a, b), fold.dtype), others), fold.reduce)
        return total

    def _walk(self, level: int, bodies: list[Block]) -> Walk:
        if len(bodies) > 1 or level < self.space.levels - 1:
            return Walk(level, tuple(bodies))
        return leaf_walk(level, bodies[0], self.formula, self.style.ordered, self.vector_bytes)

    def _temporary(self, expr: Expr, indices: list[Index], fill: float | None = None) -> Access:
        shape = [self.fixed[index] for index in indices]
        if (tiled := self._open_vector(expr)) is not None:
            indices, shape = [*indices, tiled], [*shape, math.prod(self._tile(tiled))]
        lanes = self._tile(indices[-1])[0] if indices else 0
        if indices:
            shape[-1] += -shape[-1] % lanes
        self.buffers.append(Buffer(expr.dtype, tuple(shape), lanes, tiled is not None))
        self.scopes[-1].statements.append(Declare(len(self.buffers) - 1, fill))
        return Access(len(self.buffers) - 1, tuple(indices), expr.dtype)

    def _assign(self, target: Access, value: Expr, operation: str | None) -> None:
        along = self._open_vector(target) or self._open_vector(value)
        for access in (a for a in (*value.parts(), target) if isinstance(a, Access) and a.indices[-1:] == (along,)):
            distance = prefetch_distance(access, self._tile(access.indices[-1])[1], self.formula, self.style)
            if distance and access.buffer not in self.prefetched:
                self.prefetched.add(access.buffer)
                self.scopes[-1].statements.append(Prefetch(access, bool(self.pitches[access.buffer]), distance))
        self.scopes[-1].statements.append(Assign(target, value, operation, along))

    @contextmanager
    def _loops(self, indices: Sequence[Index], body: Expr | None = None, vector: Index | None = None) -> Iterator[None]:
        """Open a loop over each index. Given their `body`, the last is in vectors unless that is in vectors already."""
        vector = vector if body is None else self._vector_index(indices, body)
        self.scopes += [Scope(index, index == vector) for index in indices]
        yield
        for index in reversed(indices):
            block = tuple(self.scopes.pop().statements)
            statement: Statement = self._walk(index.number, [block]) if index.sparse else Loop(index, block)
            self.scopes[-1].statements.append(Tiles(index, *self._tile(index), block) if index == vector else statement)

    def _vector_index(self, indices: Sequence[Index], body: Expr) -> Index | None:
        if not indices or self._open_vector(body) is not None:
            return None
        if not self.space.levels:  # without a walk the best index of all is in vectors, even if it is summed
            everywhere = [index for index in self.space.extents if not index.sparse]
            return indices[-1] if indices[-1] == self.space.by_rank(everywhere)[-1] else None
        return indices[-1]

    def _open_vector(self, expr: Expr) -> Index | None:
        """The index that `expr` is a vector along here. There is at most one."""
        bindings = {scope.index: scope.vector for scope in self.scopes}
        return next((index for index in expr.dense if bindings.get(index)), None)

    def _tile(self, index: Index) -> tuple[int, int]:
        """Lanes and vectors in a tile of `index`."""
        if index not in self.fixed:
            return self.lanes, STREAM_VECTORS
        lanes = min(self.lanes, 1 << (self.fixed[index] - 1).bit_length())
        vectors = -(-self.fixed[index] // lanes)
        return lanes, -(-vectors // -(-vectors // self.budget))

    def _is_one_tile(self, index: Index) -> bool:
        return index in self.fixed and math.prod(self._tile(index)) >= self.fixed[index]

    def _size(self, indices: Sequence[Index]) -> int:
        return math.prod(self.fixed[index] for index in indices)


def _cut_loop(formula: Formula) -> Index | None:
    """The outermost; or the second level if each of its nodes has results of its own, so that threads share a slice."""
    space, written = formula.space, formula.target.indices
    if space.levels < 3 or space.tour or space.coordinates[1] not in formula.loops:
        return formula.loops[0] if formula.loops else None
    own = written[0].kind == POSITION or set(space.coordinates[:2]) <= set(written)
    whole_slices = any(isinstance(part, Fold) and part.index == space.coordinates[1] for part in formula.value.parts())
    return space.coordinates[own and not whole_slices]


def _repeats(expr: Expr, index: Index) -> bool:
    """Whether a loop over `index` around the walk `expr` would repeat a sum in it that is the same each time."""
    if not isinstance(expr, Fold) or not expr.index.sparse or index.sparse:
        return False
    inner = (part for part in expr.body.parts() if isinstance(part, Fold | Apply))
    return any(part.depends_on(expr.index) and not part.depends_on(index) and _is_costly(part) for part in inner)


def _is_costly(expr: Expr) -> bool:
    return isinstance(expr, Fold) or (isinstance(expr, Apply) and expr.function in ("exp", "log"))


def _has_dense_fold(expr: Expr) -> bool:
    return any(isinstance(part, Fold) and not part.index.sparse for part in expr.parts())
