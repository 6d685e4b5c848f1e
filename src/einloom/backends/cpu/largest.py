"""The positions of each row's few largest entries. Most vectors hold none, and take one comparison."""

from collections.abc import Callable

import numpy as np

from einloom.graph.nodes import Node
from einloom.graph.topk import TopK
from einloom.native.arrays import Array, vectors_of
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Chunk, generated

MOST_PLACES = 32  # an entry is inserted in linear time, so beyond this a row that rises is better partitioned
LEAST_ENTRIES = 4096  # below which NumPy is done before a kernel has started
ENTRY_SECONDS = 1e-9  # in rows of some hundreds, on an AMD Zen 3


def ranker(node: Node, operation: TopK) -> Callable[[np.ndarray], np.ndarray] | None:
    (operand,), count = node.operands, node.shape[operation.mode]
    dtype, length = operand.dtype, operand.shape[operation.mode]
    if not 0 < count <= MOST_PLACES or operand.size < LEAST_ENTRIES or dtype.kind == "b" or dtype == np.float16:
        return None

    def ranked(array: np.ndarray) -> np.ndarray:
        rows = np.require(np.moveaxis(array, operation.mode, -1), dtype, ["C", "A"])
        places = np.empty((*rows.shape[:-1], count), np.int64)
        _rank(split_work(rows.size * ENTRY_SECONDS), rows, length, count, places)
        return np.ascontiguousarray(np.moveaxis(places, -1, operation.mode))

    return ranked


def _beats(a: Value, b: Value) -> Value:
    return ~(a <= b) & a.equals(a)  # NaN comes last


@generated
def _rank(code: Code, chunk: Chunk, rows: Array, length: Value, count: Value, places: Array) -> None:
    lanes = min(host_target().unit.width // rows.dtype.itemsize, 8)
    best = Array.on_stack(code, MOST_PLACES + 1, rows.dtype)  # from 1 on, so that there is an entry before each
    with code.loop(*chunk.evenly(places.length // count)) as number:
        row, found = rows.from_(number * length), places.from_(number * count)

        def insert(position: Value, last: Value) -> None:
            value, slot = row[position], code.variable(last)
            with code.while_(lambda: (slot.get() > 0) & _beats(value, best[slot.get()])):
                best[slot.get() + 1], found[slot.get()] = best[slot.get()], found[slot.get() - 1]
                slot.add(-1)
            best[slot.get() + 1], found[slot.get()] = value, position

        best[0] = 0
        with code.loop(0, count) as position:
            insert(position, position)
        for at, active in vectors_of(length - count, lanes):
            first, entries = count + at, row.load(count + at, lanes, active)
            assert isinstance(entries, Value)
            with (
                code.if_(_beats(entries, best[count]).any()),
                code.loop(first, first + active) as position,
                code.if_(_beats(row[position], best[count])),
            ):
                insert(position, count - 1)
