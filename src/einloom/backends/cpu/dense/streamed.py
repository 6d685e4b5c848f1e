"""The bodies of products with very few rows, such as a vector times a matrix, which read the matrix once, in order."""

from functools import cache

import numpy as np

from einloom.backends.cpu.dense.tiles import held, scatter, variables, zeros
from einloom.backends.cpu.dense.walk import Body
from einloom.native.arithmetic import Complex, Number, across_lanes, each
from einloom.native.arrays import Active, Array, vectors_of
from einloom.native.builder import Value
from einloom.native.compiler import Function, host_target
from einloom.schedule.sides import LEFT, Registers

LONG_BYTES, AHEAD_BYTES = 2048, 512  # fetching the whole of the next such lines would push these out of L1


@cache
def along_columns(dtype: np.dtype, height: int, long: bool) -> Function:
    """A few terms at a time, each a multiple of a contiguous row, are added to sums that stay in the cache."""
    body = Body(dtype)
    code, tables, lanes, sums = body.code, body.tables, body.lanes, body.room
    together = min(Registers.of(host_target().unit, dtype).numbers // 2 // height, 8)
    sums.clear(height * body.vectors * lanes)

    def add(term: Value, count: int) -> None:
        lines = [body.right.from_(tables.right_terms[term + number]) for number in range(count)]
        ahead = _ahead(body, tables.right_terms, term, count, body.terms, long)
        offsets = [tables.left_terms[term + number] for number in range(count)]
        rows = [body.left.from_(tables.left_rows[row]) for row in range(height)]
        weights = [[_spread(row[offset], lanes) for row in rows] for offset in offsets]
        with code.loop(0, body.vectors) as vector:
            column, span = tables.right_columns[vector * lanes], tables.right_spans[vector]
            places = [(row * body.vectors + vector) * lanes for row in range(height)]
            totals = [sums.reals(place, lanes, lanes) for place in places]
            for line, own in zip(lines, weights):
                line.prefetch(column + ahead)
                for part, entries in enumerate(line.reals(column, lanes, span)):
                    for total, weight in zip(totals, own):
                        for factors in zip((entries, entries.shuffle([lane ^ 1 for lane in range(lanes)])), weight):
                            total[part] = total[part].fused_add(factors[0] * factors[1])
            for place, total in zip(places, totals):
                for part, vector in enumerate(total):
                    sums.as_real(place).store(part * lanes, vector, lanes, lanes)

    with code.loop(0, whole := body.terms - body.terms % together, together) as term:
        add(term, together)
    with code.loop(whole, body.terms) as term:
        add(term, 1)
    return _written(body, height)


@cache
def along_terms(dtype: np.dtype, height: int, direct: bool, long: bool) -> Function:
    """A few columns at a time take dot products with the rows of the left operand, packed unless it is `direct`."""
    body = Body(dtype)
    code, tables, lanes, sums = body.code, body.tables, body.lanes, body.room
    together = min(1 << (Registers.of(host_target().unit, dtype).numbers // 2 // height).bit_length() - 1, lanes, 8)
    run, step, packed = body.first_term[0], body.first_term[1 + LEFT], sums.from_(height * body.vectors * lanes)
    filled = code.variable(0)

    def left_vectors(start: Value, at: Value, active: Active) -> list[Number]:
        offsets = (
            tables.left_rows[row] + tables.left_terms[start] + (at if direct else at * step) for row in range(height)
        )
        return [body.left.load(offset, lanes, active, None if direct else step) for offset in offsets]

    if not direct:
        with code.loop(0, body.terms, run) as start, code.loop(0, run, lanes) as at:
            for vector in left_vectors(start, at, run - at):
                packed.store(filled.get(), vector, lanes, lanes)
                filled.add(lanes)
    with code.loop(0, body.vectors * lanes, together) as first, code.if_(first < body.columns):
        lines = [body.right.from_(tables.right_columns[first + number]) for number in range(together)]
        ahead = _ahead(body, tables.right_columns, first, together, body.columns, long)
        totals = [[variables(code, zeros(code, dtype, lanes)) for _ in lines] for _ in range(height)]
        filled.set(0)
        with code.loop(0, body.terms, run) as start:
            right = tables.right_terms[start]
            for at, active in vectors_of(run, lanes):
                kept = (packed.load(filled.get() + row * lanes, lanes, lanes) for row in range(height))
                rows = left_vectors(start, at, active) if direct else list(kept)
                factors = [_paired(row) for row in rows]
                for number, line in enumerate(lines):
                    line.prefetch(right + at + ahead)
                    for part, entries in enumerate(line.reals(right + at, lanes, active)):
                        for own, weights in zip(totals, factors):
                            for total, weight in zip(own[number], weights[part]):
                                total.set(total.get().fused_add(entries * weight))
                filled.add(height * lanes)
        for number, own in enumerate(totals):
            dots = across_lanes("add", list(map(held, own)))
            sums.store(number * body.vectors * lanes + first, dots, together, together)
    return _written(body, height)


def _spread(weight: Number, lanes: int) -> list[Value]:
    """What multiplies a vector of `reals`; and if they are complex, what multiplies it with its pairs swapped."""
    if not isinstance(weight, Complex):
        return [weight.splat(lanes)]
    return [weight.real.splat(lanes), weight.real.code.pack(*[-weight.imag, weight.imag] * (lanes // 2))]


def _paired(weights: Number) -> list[list[Value]]:
    """For each vector of `reals`: what it is multiplied by so that its lanes add up to each part of a dot product."""
    if not isinstance(weights, Complex):
        return [[weights]]
    real, imag, lanes = *weights, weights.lanes
    halves = [[first + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for first in (0, lanes // 2)]
    return [[real.shuffle(picks, -imag), imag.shuffle(picks, real)] for picks in halves]


def _ahead(body: Body, offsets: Array, first: Value, count: int, stop: Value, long: bool) -> Value | int:
    """Further along a long line. From a short one to the one that takes its place, at the end in the following box."""
    if long:
        return AHEAD_BYTES // body.right.dtype.itemsize
    following = (body.following.location() - body.right.location()) >> body.right.dtype.itemsize.bit_length() - 1
    return body.code.select(first + count < stop, offsets[first + count], following) - offsets[first]


def _written(body: Body, height: int) -> Function:
    lanes, scale, tables = body.lanes, body.scale[0], body.tables
    with body.code.loop(0, height * body.vectors * lanes, lanes) as at:
        body.room.store(at, each(lambda part: part * scale, body.room.load(at, lanes, lanes)), lanes, lanes)
    places = tables.result_rows, tables.result_columns, tables.result_spans
    scatter(body.room, body.result, *places, height, body.vectors, body.head.adds)
    return Function(body.code)
