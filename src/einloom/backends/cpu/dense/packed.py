"""The usual body of a product: the right operand's box is packed, and strips of tiles go over it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from einloom.backends.cpu.dense.strided import store_packed, transposed
from einloom.backends.cpu.dense.tiles import Strip
from einloom.backends.cpu.dense.walk import Body
from einloom.native.arithmetic import each
from einloom.native.arrays import Array
from einloom.native.builder import Value
from einloom.native.compiler import Function
from einloom.schedule.sides import RIGHT

TOGETHER = 8  # rows of the right operand that are read side by side


@cache
def packed_body(dtype: np.dtype, direct: bool) -> Function:
    """If it is `direct`, the tiles read the right operand where it lies."""
    body = Body(dtype)
    code, head, tables, lanes = body.code, body.head, body.tables, body.lanes
    pitch, whole = (body.terms + lanes) * head.width * lanes, body.vectors // head.width
    if not direct:
        _copy(body, pitch)
        _turn(body, pitch)
    fetched, streams = code.variable(0), body.fetches > 0

    def strip(function: Value, row: Value, first: Value, tiles: Value) -> None:
        lines = tables.right_lines.from_(fetched.get()).location()
        later_rows = tables.left_rows.from_((row + head.height).least(body.rows - 1)).location()
        fetched.set((fetched.get() + body.fetches * body.terms * tiles).least(body.lines))
        arguments = Strip(
            body.left.location(),
            tables.left_rows.from_(row).location(),
            tables.left_terms.location(),
            body.terms,
            code.select(streams, body.following.location(), body.left.location()),
            code.select(streams, lines, later_rows),
            (body.right if direct else body.room.from_(pitch * first)).location(),
            tables.right_terms.location() if direct else pitch,
            tables.right_columns.from_(head.width * lanes * first).location(),
            body.result.location(),
            tables.result_rows.from_(row).location(),
            tables.result_columns.from_(head.width * lanes * first).location(),
            tables.result_spans.from_(head.width * first).location(),
            tiles,
            head.adds,
            body.scale.location(),
        )
        code.call_address(function, *arguments)

    with code.loop(0, body.rows, head.height) as row:
        is_low = row + head.height > body.rows
        strip(code.select(is_low, head.low, head.whole), row, code.constant(0), whole)
        with code.if_(whole * head.width < body.vectors):
            strip(code.select(is_low, head.corner, head.narrow), row, whole, code.constant(1))
    return Function(code)


@contextmanager
def _vectors(body: Body, pitch: Value) -> Iterator[tuple[Array, Value, Array, Value]]:
    """Inside loops over them: each one's columns, its span, where its first term goes, and the step to the next.

    A tile's vectors for one term lie together, and tiles lie `pitch` apart.
    """
    code, lanes, start = body.code, body.lanes, body.code.variable(0)
    with code.loop(0, body.vectors, body.head.width) as first:
        width = (body.vectors - first).least(body.head.width)
        with code.loop(first, first + width) as vector:
            target = body.room.from_(start.get() + (vector - first) * lanes)
            yield (
                body.tables.right_columns.from_(vector * lanes),
                body.tables.right_spans[vector],
                target,
                width * lanes,
            )
        start.add(pitch)


def _copy(body: Body, pitch: Value) -> None:
    """The vectors that are contiguous: a few terms at a time, each from its start to its end."""
    code, lanes, together = body.code, body.lanes, min(TOGETHER, body.lanes)
    with code.loop(0, body.terms, together) as term:
        rows = [body.right.from_(body.tables.right_terms[term + number]) for number in range(together)]
        with _vectors(body, pitch) as (columns, span, target, step), code.if_(span > 0):
            column = columns[0]
            for number, row in enumerate(rows):
                store_packed(target, (term + number) * step, row.load(column, lanes, span), lanes)


def _turn(body: Body, pitch: Value) -> None:
    """The others: by transposes where the terms are contiguous instead, and else entry by entry."""
    code, lanes, offsets = body.code, body.lanes, body.tables.right_terms
    run = body.first_term[0]
    is_run = body.first_term[1 + RIGHT].equals(1) & (run > lanes // 4)
    with _vectors(body, pitch) as (columns, span, target, step), code.if_(span < 0):
        lines = [body.right.from_(columns[lane]) for lane in range(lanes)]
        with code.if_(is_run), code.loop(0, body.terms, run) as start, code.loop(0, run, lanes) as at:
            offset = offsets[start] + at
            for number, vector in enumerate(transposed([line.load(offset, lanes, run - at) for line in lines])):
                store_packed(target, (start + at + number) * step, vector, lanes)
        with code.if_(~is_run), code.loop(0, body.terms) as term:
            offset = offsets[term]
            store_packed(target, term * step, each(code.pack, *(line[offset] for line in lines)), lanes)
