"""The innermost loops of a product: a tile of the result stays in registers while the terms of its sums go by."""

from functools import cache
from typing import NamedTuple

import numpy as np

from einloom.backends.cpu.dense.strided import load_packed
from einloom.machine.host import AVX512
from einloom.native.arithmetic import Complex, Number, each, literal, real_type
from einloom.native.arrays import Array
from einloom.native.builder import WORD, Code, Value, Variable
from einloom.native.compiler import Function, host_target, vector_registers
from einloom.schedule.sides import Registers

AHEAD = 8
PREFETCH_FROM = 16  # terms, which take long enough for a tile of the result to arrive meanwhile


class Strip(NamedTuple):
    """The arguments of a tile function, which does neighbouring tiles of some rows. Arrays go by their addresses."""

    left: Value
    left_rows: Value  # the offset of each row
    left_terms: Value  # and of each term
    terms: Value
    coming: Value  # the operand that is fetched meanwhile
    ahead: Value  # offsets in that: the next `AHEAD` rows of the left one, or lines of the right one for all the tiles
    right: Value  # packed, unless the function is direct
    pitch: Value  # entries from one tile's packed columns to the next one's; or else the offset of each term
    right_columns: Value
    result: Value
    result_rows: Value
    result_columns: Value  # an offset for each lane
    spans: Value  # for each vector, its lanes that are in use; negative if they are not neighbours in the result
    tiles: Value
    adds: Value  # whether the result holds something to add to
    scale: Value


@cache
def tile_function(dtype: np.dtype, height: int, width: int, fetches: int, direct: bool) -> Function:
    """With each term it `fetches` so many lines of the right operand, or if that is 0, one of the left."""
    code, unit = Code(len(Strip._fields)), host_target().unit
    strip, lanes = Strip(*code.parameters), Registers.of(unit, dtype).lanes
    left, right, coming, result = (Array.at(at, dtype) for at in (strip.left, strip.right, strip.coming, strip.result))
    left_rows, left_terms, result_rows = (
        Array.at(table, WORD) for table in (strip.left_rows, strip.left_terms, strip.result_rows)
    )
    with code.loop(0, strip.tiles) as tile:
        columns = Array.at(strip.result_columns, WORD).from_(tile * (width * lanes))
        spans = Array.at(strip.spans, WORD).from_(tile * width)
        with code.if_(strip.terms >= PREFETCH_FROM), code.loop(0, height) as number:
            for vector in range(width):
                result.prefetch(result_rows[number] + columns[vector * lanes])
        rows = [left.from_(left_rows[row]) for row in range(height)]
        ahead = Array.at(strip.ahead, WORD).from_(tile * strip.terms * fetches)
        if direct:
            firsts = Array.at(strip.right_columns, WORD).from_(tile * (width * lanes))
            lines = [(right.from_(firsts[n * lanes]), spans[n].intrinsic("abs", flag=True)) for n in range(width)]
        else:
            lines = [(right.from_(tile * strip.pitch + n * lanes), lanes) for n in range(width)]
        sums = [[variables(code, zeros(code, dtype, lanes)) for _ in range(width)] for _ in rows]
        with code.loop(0, strip.terms) as term:
            offset = left_terms[term]
            soon = [ahead[term * fetches + n] for n in range(fetches)] or [ahead[term + tile & AHEAD - 1] + offset]
            for line in soon:
                coming.prefetch(line)
            at = Array.at(strip.pitch, WORD)[term] if direct else term * (width * lanes)
            vectors = [own.load(at, lanes, active) if direct else load_packed(own, at, lanes) for own, active in lines]
            for row, totals in zip(rows, sums):
                weight = row[offset]
                for total, own in zip(totals, vectors):
                    add_product(total, own, weight)
                code.settle([part.get() for total in totals for part in total], vector_registers())
        code.forget_loads()
        scale = Array.at(strip.scale, real_type(dtype))[0]
        values = [[each(lambda part: part * scale, held(total)) for total in totals] for totals in sums]
        _write(result, result_rows, columns, spans, values, strip.adds.differs(0), masks=unit is AVX512)
    return Function(code)


def zeros(code: Code, dtype: np.dtype, lanes: int) -> Number:
    return each(lambda part: part.splat(lanes), literal(code, 0, dtype))


def variables(code: Code, initial: Number) -> list[Variable]:
    return [code.variable(part) for part in (initial if isinstance(initial, Complex) else [initial])]


def held(total: list[Variable]) -> Number:
    return Complex(total[0].get(), total[1].get()) if len(total) == 2 else total[0].get()


def add_product(total: list[Variable], a: Number, b: Number) -> None:
    if isinstance(a, Complex) and isinstance(b, Complex):
        total[0].set(total[0].get().fused_add(a.real * b.real).fused_add(-a.imag * b.imag))
        total[1].set(total[1].get().fused_add(a.real * b.imag).fused_add(a.imag * b.real))
    else:
        assert isinstance(a, Value)
        total[0].set(total[0].get().fused_add(a * b))


def _write(
    result: Array, rows: Array, columns: Array, spans: Array, values: list[list[Number]], adds: Value, masks: bool
) -> None:
    """Only with `masks` does a part of a vector move as quickly as a whole one."""
    code, lanes, height, width = result.code, values[0][0].lanes, len(values), len(values[0])
    counts = [spans[vector] for vector in range(width)]
    fewest = counts[0]
    for count in counts[1:]:
        fewest = fewest.least(count)
    direct = fewest > (0 if masks else lanes - 1)
    with code.if_(direct):
        starts = [columns[vector * lanes] for vector in range(width)]
        for adding in (True, False):
            with code.if_(adds if adding else ~adds):
                for row, own in enumerate(values):
                    line = result.from_(rows[row])
                    for start, count, value in zip(starts, counts, own):
                        active = count if masks else lanes
                        total = each(Value.__add__, value, line.load(start, lanes, active)) if adding else value
                        line.store(start, total, lanes, active)
    with code.if_(~direct):
        aside = Array.on_stack(code, height * width * lanes, result.dtype)
        for row, own in enumerate(values):
            for vector, value in enumerate(own):
                aside.store((row * width + vector) * lanes, value, lanes, lanes)
        scatter(aside, result, rows, columns, spans, height, width, adds.to(WORD))


def scatter(
    aside: Array, result: Array, rows: Array, columns: Array, spans: Array, height: int, width: Value | int, adds: Value
) -> None:
    addresses = (array.location() for array in (aside, result, rows, columns, spans))
    adds.code.call_address(adds.code.constant(_scatterer(result.dtype).address), *addresses, height, width, adds)


@cache
def _scatterer(dtype: np.dtype) -> Function:
    """Writes a tile that was set aside, a vector at a time where that is contiguous and else entry by entry."""
    code, lanes = Code(8), Registers.of(host_target().unit, dtype).lanes
    aside, result = (Array.at(address, dtype) for address in code.parameters[:2])
    rows, columns, spans = (Array.at(address, WORD) for address in code.parameters[2:5])
    height, width, adds = code.parameters[5:]
    for adding in (True, False):
        with code.if_(adds.equals(int(adding))), code.loop(0, width) as vector:
            span, places = spans[vector], columns.from_(vector * lanes)
            with code.if_(span > 0), code.loop(0, height) as row:
                line, value = result.from_(rows[row]), aside.load((row * width + vector) * lanes, lanes, lanes)
                total = each(Value.__add__, value, line.load(places[0], lanes, span)) if adding else value
                line.store(places[0], total, lanes, span)
            with code.if_(span.equals(-lanes)):
                targets = [result.from_(places[lane]) for lane in range(lanes)]
                with code.loop(0, height) as row:
                    offset, own = rows[row], aside.from_((row * width + vector) * lanes)
                    for lane, target in enumerate(targets):
                        target[offset] = each(Value.__add__, own[lane], target[offset]) if adding else own[lane]
            with code.loop(0, code.select(span > -lanes, -span, 0)) as number, code.loop(0, height) as row:
                offset, value = rows[row] + places[number], aside[(row * width + vector) * lanes + number]
                result[offset] = each(Value.__add__, value, result[offset]) if adding else value
    return Function(code)
