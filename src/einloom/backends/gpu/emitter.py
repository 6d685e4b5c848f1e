"""Printing a tiled nest as a Triton kernel.

Every block has the same axes: for a walk of two levels the entries and the segments, and then the dense indices that
have tiles. Triton deals threads along the last axis, and then along the others from the first. So the axis before the
last stays in each thread's registers, and there lie the further vectors of a long row. Lanes past the end of an index
load 0 and store nothing.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from einloom.backends.gpu import arithmetic
from einloom.backends.gpu.arithmetic import Number
from einloom.backends.gpu.source import Code, Shape, Value
from einloom.graph.nodes import identity
from einloom.schedule.expressions import COORDINATE, Access, Apply, Expr, Fold, Index, Literal
from einloom.schedule.gpu.nests import ENTRY, LEAF, NODE, PART, TiledNest, is_half, matrix_factors

FIXED_UP_TO = 1024  # a dense extent up to this is part of the code; longer ones are arguments, so kernels are shared
UNROLLED_UP_TO = 8  # tiles of a sum inside a walk, so that what they read of the node is loaded once
ENTRIES, SEGMENTS = 0, 1  # axes

Parameter = tuple[str, Index | None]  # beside the buffers, which come first


class Source(NamedTuple):
    text: str
    parameters: tuple[Parameter, ...]


def emit(nest: TiledNest, wide: bool) -> Source:
    """With `wide`, offsets may pass 2^31."""
    return _Emitter(nest, wide).source()


class _Emitter:
    def __init__(self, nest: TiledNest, wide: bool) -> None:
        self.nest, self.code, self.word = nest, Code(), "tl.int64" if wide else "tl.int32"
        self.parameters: dict[Parameter, Value] = {}
        self.bound: dict[tuple[Index, ...], Value] = {}  # single indices, and the runs that count as one
        self.masks: dict[Index, Value | None] = {}  # by dense index, and by the position of each level
        self.folded: dict[Fold, Number] = {}
        self.axes = self._assigned_axes()
        self.rank = max([2 * (nest.levels == 2), 1, *(axis + 1 for axis in self.axes.values())])
        self.further: dict[Index, int] = {}  # the second axis of each index whose tile has several vectors
        sizes = {**nest.tiles.folds, **{own.indices[0]: own.tile for own in nest.tiles.grid}}
        last = [index for index, axis in self.axes.items() if axis == self.rank - 1 and not index.sparse]
        if long := [index for index in last if nest.tiles.vector and sizes[index] > nest.tiles.vector]:
            self.further = dict.fromkeys(long, self.rank - 1)
            self.axes |= dict.fromkeys(last, self.rank)
            self.rank += 1

    def source(self) -> Source:
        nest, stride = self.nest, self.nest.tiles.stride
        program = self.code.let("tl.program_id(0).to({})", self.word)
        if stride:
            program = self._bind_segments(program)
        for indices, tile in reversed(nest.tiles.grid):
            extent = self._product(indices)
            tiles = self._tiles_in(extent, tile)
            self._bind(indices, 0 if tiles == 1 else self.code.let("{} % {} * {}", program, tiles, tile), tile)
            program = self.code.let("{} // {}", program, tiles)
        if nest.target.depth == 1:
            self._walk(lambda: self._store(nest.target, nest.value, self.masks[ENTRY]))
        elif nest.spills:
            self._store(nest.target, nest.value, self.code.let("{} & ~{}", self.is_segment, self._is_piece()))
        else:
            self._store(nest.target, nest.value, self.masks.get(NODE))
        names = [*(f"b{number}" for number in range(len(nest.types))), *(v.name for v in self.parameters.values())]
        return Source(self.code.function("nest", names), tuple(self.parameters))

    def _assigned_axes(self) -> dict[Index, int]:
        """A sum takes the last axis that its result leaves free, so that it can share loads with what lies there."""
        tiles, first = self.nest.tiles, 2 * (self.nest.levels == 2)
        long = sorted((axis for axis in tiles.grid if axis.tile > 1), key=lambda axis: axis.indices != (NODE,))
        axes = {index: number for number, axis in enumerate(long, first) for index in axis.indices}
        for fold in self.nest.value.parts():
            if isinstance(fold, Fold) and tiles.folds.get(fold.index, 1) > 1 and fold.index not in axes:
                taken = {axes.get(index) for index in (*fold.dense, NODE)}
                last = max(axes.values(), default=first - 1)
                axes[fold.index] = next(a for a in (*range(last, first - 1, -1), last + 1) if a not in taken)
        return axes

    def _parameter(self, name: str, index: Index | None = None) -> Value:
        return self.parameters.setdefault((name, index), Value(f"{name}{len(self.parameters)}"))

    def _tiles_in(self, extent: Value | int, tile: int) -> Value | int:
        return -(-extent // tile) if isinstance(extent, int) else self.code.let("tl.cdiv({}, {})", extent, tile)

    def _is_piece(self) -> Value:
        return self.code.let("{} < {}", self.segment, self._parameter("pieces"))

    def _extent(self, index: Index) -> Value | int:
        if index != self.nest.counted and not index.sparse and self.nest.extents[index] <= FIXED_UP_TO:
            return self.nest.extents[index]
        return self.code.let("{}.to({})", self._parameter("extent", index), self.word)

    def _product(self, indices: tuple[Index, ...]) -> Value | int:
        extents = [self._extent(index) for index in indices]
        if len(known := [extent for extent in extents if isinstance(extent, int)]) == len(extents):
            return math.prod(known)
        return self.code.let(" * ".join(["{}"] * len(extents)), *extents)

    def _shape(self, axis: int, extent: int) -> Shape:
        return tuple(extent if own == axis else 1 for own in range(self.rank))

    def _lanes(self, axis: int, extent: int) -> Value:
        key = ", ".join(":" if own == axis else "None" for own in range(self.rank))
        return self.code.let("tl.arange(0, {})[{}].to({})", extent, key, self.word, shape=self._shape(axis, extent))

    def _bind(self, indices: tuple[Index, ...], start: Value | int, tile: int) -> None:
        """To the tile from `start` of the run `indices`."""
        code, extent = self.code, self._product(indices)
        if indices[0] in self.further:
            vector = self.nest.tiles.vector
            vectors = self._lanes(self.further[indices[0]], tile // vector)
            lanes = code.let("{} * {} + {}", vectors, vector, self._lanes(self.axes[indices[0]], vector))
        else:
            lanes = self._lanes(self.axes[indices[0]] if tile > 1 else 0, tile)
        flat = lanes if start == 0 else code.let("{} + {}", start, lanes)
        whole = isinstance(extent, int) and (extent % tile == 0 or (isinstance(start, int) and start + tile <= extent))
        self.masks.update(dict.fromkeys(indices, None if whole else code.let("{} < {}", flat, extent)))
        self.bound[indices] = flat
        for index in reversed(indices[1:]):
            self.bound[(index,)] = code.let("{} % {}", flat, self._extent(index))
            flat = code.let("{} // {}", flat, self._extent(index))
        self.bound[indices[:1]] = flat

    def _bind_segments(self, program: Value) -> Value:
        """Returns what is left of the program's number."""
        assert self.nest.tiles.stride
        code, tile, total = self.code, self.nest.tiles.stride.segments, self._parameter("segments")
        blocks = self._tiles_in(total, tile)
        alone = all(self._tiles_in(self._product(indices), own) == 1 for indices, own in self.nest.tiles.grid)
        block = program if alone else code.let("{} % {}", program, blocks)
        self.segment = code.let("{} * {} + {}", block, tile, self._lanes(SEGMENTS, tile))
        mask = self.is_segment = self.masks[NODE] = code.let("{} < {}", self.segment, total)
        self.start, self.stop, self.bound[(NODE,)] = (
            self._index_at(name, None, self.segment, mask) for name in ("starts", "stops", "nodes")
        )
        return code.let("{} // {}", program, blocks)

    def _index_at(self, name: str, index: Index | None, offset: Value, mask: Value | None) -> Value:
        template = "tl.load({} + {}).to({})" if mask is None else "tl.load({0} + {1}, {3}, 0).to({2})"
        return self.code.let(template, self._parameter(name, index), offset, self.word, *filter(None, [mask]))

    def _index(self, index: Index) -> Value:
        if index.kind != COORDINATE or (index,) in self.bound:
            return self.bound[(index,)]
        level = ENTRY if index.number else NODE
        if level == NODE and self.nest.dense_root:
            return self.bound[(NODE,)]
        return self._index_at("coordinates", index, self.bound[(level,)], self.masks[level])

    def _offset(self, indices: tuple[Index, ...]) -> Value:
        runs, rest = list[tuple[Index, ...]](), indices
        while rest:
            runs.append(max((run for run in self.bound if rest[: len(run)] == run), key=len, default=rest[:1]))
            rest = rest[len(runs[-1]) :]
        offset = self._lanes(0, 1)
        for number, run in enumerate(runs):
            own = self.bound[run] if len(run) > 1 else self._index(run[0])
            offset = self.code.let("{} * {} + {}", offset, self._product(run), own) if number else own
        return offset

    def _pointers(self, access: Access, *masks: Value | None) -> Iterator[tuple[Value, Value | None]]:
        """For each part of the number, with the mask of the lanes that have one."""
        code, offset = self.code, self._offset(access.indices)
        given = dict.fromkeys(filter(None, [*masks, *(self.masks[index] for index in sorted(access.dense))]))
        mask = code.let(" & ".join(["{}"] * len(given)), *given) if given else None
        if mask and (shape := np.broadcast_shapes(offset.shape, mask.shape)) != offset.shape:
            offset = code.let("tl.broadcast_to({}, {})", offset, str([*shape]), shape=shape)
        for template in ["2 * {}", "2 * {} + 1"] if self.nest.types[access.buffer].kind == "c" else ["{}"]:
            yield code.let(f"b{access.buffer} + ({template})", offset), mask

    def _load(self, access: Access) -> Number:
        pointers = self._pointers(access, self.masks[ENTRY if access.depth else NODE] if access.depth >= 0 else None)
        let = self.code.let
        loaded = (let("tl.load({}, {}, 0)", at, mask) if mask else let("tl.load({})", at) for at, mask in pointers)
        return arithmetic.cast(self.code, tuple(loaded), self.nest.types[access.buffer], access.dtype)

    def _store(self, target: Access, value: Expr, mask: Value | None) -> None:
        number = arithmetic.cast(self.code, self._value(value), value.dtype, self.nest.types[target.buffer])
        for part, (pointer, own) in zip(number, self._pointers(target, mask)):
            self.code.do("tl.store({}, {}, {})", pointer, part, own or "None")

    def _value(self, expr: Expr) -> Number:
        code = self.code
        if isinstance(expr, Access):
            return self._load(expr)
        if isinstance(expr, Literal):
            return arithmetic.literal(code, expr.value, expr.dtype)
        if isinstance(expr, Fold):
            if expr not in self.folded:
                self.folded[expr] = self._by_panels(expr) if self.nest.least_fill else self._fold(expr)
                if spill := dict(self.nest.spills).get(expr):
                    self.bound[(ENTRY,)] = self._index_at("slots", None, self.segment, self._is_piece())
                    self._store(spill, expr, self._is_piece())
            return self.folded[expr]
        if not isinstance(expr, Apply):
            return (code.let("({} < {}).to(tl.uint8)", self.start, self.stop),)
        return self._applied(expr, [self._value(argument) for argument in expr.arguments])

    def _applied(self, expr: Apply, arguments: list[Number]) -> Number:
        if expr.function == "cast":
            return arithmetic.cast(self.code, arguments[0], expr.arguments[0].dtype, expr.dtype)
        return arithmetic.apply(self.code, expr.function, arguments, expr.arguments[-1].dtype)

    def _term(self, expr: Expr, fold: Fold) -> Number:
        """`expr`, with the identity of the fold in lanes past its end. A product of masked loads is that already."""
        if (mask := self.masks[ENTRY if fold.index.sparse else fold.index]) is None:
            return self._value(expr)
        if fold.reduce == "add" and isinstance(expr, Access) and expr.depends_on(fold.index):
            return self._value(expr)
        if fold.reduce == "add" and isinstance(expr, Apply) and expr.function in ("multiply", "cast"):
            return self._applied(expr, [self._term(argument, fold) for argument in expr.arguments])
        nothing = arithmetic.literal(self.code, identity(fold.reduce, expr.dtype), expr.dtype)
        return arithmetic.select(self.code, mask, self._value(expr), nothing)

    def _fold(self, fold: Fold) -> Number:
        code, nest, index = self.code, self.nest, fold.index
        total: list[Value] = []

        def combined(first: Number, second: Number) -> Number:
            return arithmetic.apply(code, fold.reduce, [first, second], fold.dtype)

        def term() -> Number:
            outer, self.folded = self.folded, {own: n for own, n in self.folded.items() if not own.depends_on(index)}
            number, self.folded = self._term(fold.body, fold), outer
            return number

        def add() -> None:
            number = term()
            shape = np.broadcast_shapes(
                self._shape(axis, tile) if index.sparse else self.bound[(index,)].shape,
                *(part.shape for part in number),
            )
            if not total:
                start = arithmetic.literal(code, identity(fold.reduce, fold.dtype), fold.dtype, shape)
                total.extend(map(code.carried, start))
            for part, own in zip(total, combined(tuple(own._replace(depth=code.depth) for own in total), number)):
                code.update(part, own)

        if index.sparse:
            assert nest.tiles.stride
            axis, tile = ENTRIES, nest.tiles.stride.entries
            self._walk(add)
        else:
            axis, tile, extent = self.axes.get(index, 0), nest.tiles.folds[index], self._extent(index)
            turns = math.ceil(nest.extents[index] / tile)
            if isinstance(extent, int) and index != nest.split and turns <= (UNROLLED_UP_TO if nest.levels else 1):
                terms = []
                for turn in range(turns):
                    self._bind((index,), turn * tile, tile)
                    terms.append(term())
                total.extend(reduce(combined, terms))
            else:
                with code.loop(*self._range(index, tile), tile) as start:
                    self._bind((index,), start, tile)
                    add()
        number = tuple(total)
        for own in [*[self.further.get(index, 0)] * (index in self.further), *[axis] * (tile > 1)]:
            number = arithmetic.reduce_axis(code, fold.reduce, number, own, fold.dtype)
        return number

    def _by_panels(self, fold: Fold) -> Number:
        """As dense products. An absent entry times infinity is NaN there, so a panel with NaN is walked as well."""
        code, nest, factors, stride = self.code, self.nest, matrix_factors(fold), self.nest.tiles.stride
        assert factors and stride
        rows, count, width = stride.segments, stride.longest, nest.tiles.grid[0].tile
        kind = "tl.float16" if all(is_half(own, nest.types) for own in factors) else "tl.float32"
        panel = code.let("tl.min({}) // {}", self.segment, rows, shape=())
        first, last = (self._index_at("bounds", None, code.let("{} + {}", panel, n), None) for n in (0, 1))
        with code.loop(first, last, count) as start:
            total = code.carried(arithmetic.literal(code, 0, fold.dtype, (rows, width))[0])
            slot = code.let("{} + {}", start, self._lanes(ENTRIES, count))
            used, at = (
                code.let("{} < {}", slot, last),
                code.let("{} * {} + {}", slot, rows, self._lanes(SEGMENTS, rows)),
            )
            place = code.let("tl.load({} + {}, {}, -1).to({})", self._parameter("places"), at, used, self.word)
            self.bound[(ENTRY,)], self.masks[ENTRY] = code.let("{} + {}", self.start, place), code.let("{} >= 0", place)
            (left,) = self._term(factors[0], fold)
            self.bound[(LEAF,)], self.masks[ENTRY] = self._index_at("columns", None, slot, used), used
            (right,) = self._value(factors[1])
            del self.bound[(LEAF,)]
            matrix = "tl.reshape({}, ({}, {})).to({})"
            left, right = (code.let(matrix, own, count, n, kind, shape=()) for own, n in ((left, rows), (right, width)))
            code.update(total, code.let("tl.dot(tl.trans({}), {}, {}, 'ieee')", left, right, total))
        is_spoilt = code.let("tl.max(({0} != {0}).to(tl.int32)) > 0", total, shape=())
        product, self.stop = (
            code.let("{}[None, :, :]", total, shape=(1, rows, width)),
            code.let("tl.where({}, {}, {})", is_spoilt, stop := self.stop, self.start),
        )
        walked, self.stop = self._fold(fold), stop
        return arithmetic.select(code, is_spoilt, walked, (product,))

    def _range(self, index: Index, tile: int) -> tuple[Value | int, Value | int]:
        extent = self._extent(index)
        if index != self.nest.split:
            return 0, extent
        length = self.code.let("{} * {}", self._tiles_in(extent, self.nest.extents[PART] * tile), tile)
        start = self.code.let("tl.max({}) * {}", self.bound[(PART,)], length, shape=())
        return start, self.code.let("tl.minimum({} + {}, {})", start, length, extent)

    def _walk(self, body: Callable[[], None]) -> None:
        """Through the entries of the segments, in step."""
        stride = self.nest.tiles.stride
        assert stride
        code, lanes = self.code, self._lanes(ENTRIES, stride.entries)
        longest = code.let("tl.max({} - {})", self.stop, self.start, shape=())
        first = code.let("{} + {}", self.start, lanes)
        with code.loop(0, longest, stride.entries * stride.repeats) as done:
            for repeat in range(stride.repeats):
                entry = self.bound[(ENTRY,)] = code.let("{} + ({} + {})", first, done, repeat * stride.entries)
                self.masks[ENTRY] = code.let("{} < {}", entry, self.stop)
                outer, self.folded = self.folded, dict(self.folded)
                body()
                self.folded = outer
