"""Counting the rows of a narrow product, as unions of the right operand's rows in a bit for each column."""

import numpy as np

from einloom.backends.cpu.rows import Rows
from einloom.native import arithmetic
from einloom.native.arrays import Array
from einloom.native.buffers import allocate
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import Split
from einloom.native.routine import Chunk, generated

WORDS = 16  # that are united at once
PRODUCTS_PER_WORD = 0.25  # that take as long to count as a word takes to unite, on an AMD Zen 5
MOST_BYTES = 32  # of bitmaps for each entry on the right; they are freed before the result is allocated


def count_by_bitmaps(
    a: Rows[np.ndarray], b: Rows[np.ndarray], width: int, products: int, split: Split, counts: np.ndarray
) -> bool:
    """Each row's entries into `counts`, from its second place on; unless counting products one by one is cheaper."""
    shape = len(b.pointers) - 1, -(-width // (64 * WORDS)) * WORDS
    if len(a.columns) * shape[1] * PRODUCTS_PER_WORD >= products or 8 * shape[0] * shape[1] > MOST_BYTES * len(
        b.columns
    ):
        return False
    bitmaps = allocate(shape, WORD, 0)
    _set_bits(split, b.pointers, b.columns, shape[1], bitmaps)
    _unite(split, a.pointers, a.columns, shape[1], bitmaps, counts)
    return True


@generated
def _set_bits(code: Code, chunk: Chunk, pointers: Array, columns: Array, words: Value, bitmaps: Array) -> None:
    with (
        code.loop(*chunk.by_work(pointers.length - 1, pointers.index)) as row,
        code.loop(pointers.index(row), pointers.index(row + 1)) as entry,
    ):
        column = columns.index(entry)
        bitmaps.add(row * words + (column >> 6), 1 << (column & 63))


@generated
def _unite(
    code: Code, chunk: Chunk, pointers: Array, columns: Array, words: Value, bitmaps: Array, counts: Array
) -> None:
    with code.loop(*chunk.by_work(pointers.length - 1, pointers.index)) as row:
        bits = code.variable(code.vector([0] * WORDS))
        with code.loop(0, words, WORDS) as word:
            union = code.variable(code.vector([0] * WORDS))
            with code.loop(pointers.index(row), pointers.index(row + 1)) as entry:
                union.set(union.get() | bitmaps.load(columns.index(entry) * words + word, WORDS, WORDS))
            bits.add(union.get().intrinsic("ctpop"))
        counts[row + 1] = arithmetic.across_lanes("add", [bits.get()]).lane(0)
