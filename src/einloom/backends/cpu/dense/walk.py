"""The loop over a product's boxes. It keeps tables of where each row, column and term lies, and calls a *body*."""

from functools import cache
from typing import NamedTuple

import numpy as np

from einloom.backends.cpu.dense.strided import TABLE_LANES, fill_offsets
from einloom.native.arithmetic import real_type
from einloom.native.arrays import Arguments, Array
from einloom.native.builder import WORD, Code, Value
from einloom.native.compiler import host_target
from einloom.native.routine import Routine
from einloom.schedule.sides import LEFT, RESULT, RIGHT, Registers

BATCH, ROWS, COLUMNS, TERMS, LINES = SIDES = range(5)
DIGIT = 4  # words: an extent and three strides


class Head(NamedTuple):
    """The words of a box. The digits of each of its sides follow."""

    left: Value
    right: Value
    result: Value
    adds: Value  # whether the result holds something to add to
    differs: Value  # from the box before, in its digits
    body: Value
    height: Value  # of a tile
    width: Value
    whole: Value  # the tile function
    narrow: Value  # the one for the last tile of a strip
    low: Value  # and those two for the last strip
    corner: Value


class Tables(NamedTuple):
    batch_left: Array
    batch_right: Array
    batch_result: Array
    left_rows: Array
    result_rows: Array
    right_columns: Array  # an offset for each lane
    result_columns: Array
    left_terms: Array
    right_terms: Array
    right_lines: Array  # in the order of memory
    right_spans: Array  # for each vector, its lanes that are in use; negative if they are not neighbours
    result_spans: Array


TABLE_SIDES = (BATCH, BATCH, BATCH, ROWS, ROWS, COLUMNS, COLUMNS, TERMS, TERMS, LINES)
_TABLE_TENSORS = (LEFT, RIGHT, RESULT, LEFT, RESULT, RIGHT, RESULT, LEFT, RIGHT, LEFT)


class Body:
    """A function that multiplies the matrices of one box, with its arguments."""

    def __init__(self, dtype: np.dtype) -> None:
        self.code, self.lanes = Code(12), Registers.of(host_target().unit, dtype).lanes
        self.left, self.right, self.result, self.following = (Array.at(p, dtype) for p in self.code.parameters[:4])
        box, self.first_term, lengths, scratch, places = (Array.at(p, WORD) for p in self.code.parameters[4:9])
        self.vectors, self.fetches, scale = self.code.parameters[9:]
        self.scale = Array.at(scale, real_type(dtype))
        self.head, self.tables = Head(*(box[word] for word in range(len(Head._fields)))), _tables(scratch, places)
        self.rows, self.columns, self.terms, self.lines = (lengths[side] for side in SIDES[ROWS:])
        self.room = Array.at(scratch.from_(places[len(self.tables)]).location(), dtype)


def _tables(scratch: Array, places: Array) -> Tables:
    return Tables(*(scratch.from_(places[number]) for number in range(len(Tables._fields))))


@cache
def walker(dtype: np.dtype) -> Routine:
    lanes = Registers.of(host_target().unit, dtype).lanes

    def generate(code: Code, arguments: Arguments, chunk: Value, slot: Value) -> None:
        own, padded, words, fetches = (arguments.word() for _ in range(4))
        counts, firsts, lengths = (Array.on_stack(code, len(SIDES), WORD) for _ in range(3))  # digits, word, positions
        word = code.constant(len(Head._fields))
        for side in SIDES:
            counts[side], firsts[side] = (count := arguments.word()), word
            word += count * DIGIT
        left, right, result = (arguments.array(dtype) for _ in range(3))
        scratch = Array.at(arguments.data() + slot * own, WORD)
        table, starts, places = (arguments.array(WORD) for _ in range(3))
        scale, tables, vectors = arguments.data(), _tables(scratch, places), code.variable(0)
        sides, tensors = (sum(n << 3 * place for place, n in enumerate(own)) for own in (TABLE_SIDES, _TABLE_TENSORS))
        with code.loop(starts[chunk], starts[chunk + 1]) as number:
            box = table.from_(number * words)
            head = Head(*(box[word] for word in range(len(Head._fields))))
            with code.if_(head.differs.differs(0) | number.equals(starts[chunk])):
                with code.loop(0, len(TABLE_SIDES)) as place:
                    side, tensor = (code.constant(each) >> 3 * place & 7 for each in (sides, tensors))
                    digits, offsets = box.from_(firsts[side]), scratch.from_(places[place])
                    is_padded = padded.differs(0) & side.equals(COLUMNS)
                    first = code.select(is_padded, (digits[0] + lanes - 1) & -lanes, digits[0])
                    lengths[side] = length = fill_offsets(offsets, digits, counts[side], DIGIT, tensor, first)
                    _repeat_last(offsets, length, places[place + 1] - places[place])
                run = code.select(padded.differs(0), box[firsts[COLUMNS]], lengths[COLUMNS])
                vectors.set((lengths[COLUMNS] + lanes - 1) // lanes)
                _fill_spans(tables, vectors.get(), run, lanes)
            with code.loop(0, lengths[BATCH]) as item:
                is_last = (item + 1).equals(lengths[BATCH])
                following = code.select(is_last, box[words + RIGHT], head.right + tables.batch_right[item + 1])
                matrices = (array.from_(head[n] + tables[n][item]) for n, array in enumerate((left, right, result)))
                arrays = *matrices, right.from_(following), box, box.from_(firsts[TERMS]), lengths, scratch, places
                code.call_address(head.body, *(array.location() for array in arrays), vectors.get(), fetches, scale)

    return Routine(generate)


def _repeat_last(table: Array, length: Value, room: Value) -> None:
    """So that the lanes of a last vector exist, and whatever is fetched ahead."""
    last = table[length - 1]
    with table.code.loop(length, room - TABLE_LANES + 1, TABLE_LANES) as at:
        table.store(at, last, TABLE_LANES, TABLE_LANES)


def _fill_spans(tables: Tables, vectors: Value, run: Value, lanes: int) -> None:
    """A vector ends after every `run` columns."""
    code = run.code
    done = code.variable(0)
    with code.loop(0, vectors) as vector:
        active = (run - done.get()).least(lanes)
        done.set(code.select(done.get() + lanes < run, done.get() + lanes, 0))
        for columns, spans in (tables.right_columns, tables.right_spans), (tables.result_columns, tables.result_spans):
            expected = code.vector(range(lanes)).least(active - 1) + columns[vector * lanes]
            is_broken = expected.differs(columns.load(vector * lanes, lanes, lanes)).any()
            spans[vector] = code.select(is_broken, -active, active)
