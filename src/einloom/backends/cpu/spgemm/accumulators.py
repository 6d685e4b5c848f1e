"""Three ways to make one row of a product. Each can count the row's entries, or write them in the order of columns.

All add a column's products in the order of the left operand's entries.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einloom.backends.cpu.rows import Rows, merge_sorted
from einloom.backends.cpu.spgemm.terms import EntryTerms, Term, times_and_add
from einloom.native import arithmetic
from einloom.native.arrays import Array
from einloom.native.builder import INT32, WORD, Code, Value
from einloom.storage.sorting import rank_keys

HASHED_UP_TO = 256  # products in a row. Sorting by rank is quadratic, and at this size costs as much as a cache miss.
TABLE_BITS = 10  # so that the table is at most a quarter full
FAN_BITS = 6  # one flag of the tree stands for 64 below it, which one comparison turns into a word
FAN = 1 << FAN_BITS
UNROLLED_BITS = 4  # of a word, that are listed without a branch

_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio: multiples of it spread any run of keys evenly
_LANES = 16


class Merging:
    """For a row with up to two entries on the left, whose rows on the right are sorted already."""

    def __init__(self, code: Code, a: Rows[Array], b: Rows[Array]) -> None:
        self.code, self.a, self.b = code, a, b

    def _visit(self, row: Value, put: Callable[[Value, Sequence[Any], Sequence[Value]], None]) -> None:
        start, stop = self.a.row(row)
        first, second = (self.b.row(self.a.columns.index(entry)) for entry in (start, stop - 1))
        second = second[0], self.code.select(stop - start > 1, second[1], second[0])
        merge_sorted(self.code, "union", (self.b.columns, self.b.columns), (first, second), put)

    def count(self, row: Value) -> Value:
        start, stop = self.a.row(row)
        first, last = self.b.row(self.a.columns.index(start))
        count = self.code.variable(last - first)
        with self.code.if_(stop - start > 1):
            count.set(0)
            self._visit(row, lambda *_: count.add(1))
        return count.get()

    def write(self, row: Value, out: Rows[Array]) -> None:
        (start, stop), written = self.a.row(row), self.code.variable(out.pointers.index(row))
        factors = self.a.values[start], self.a.values[stop - 1]

        def put(column: Value, present: Sequence[Any], positions: Sequence[Value]) -> None:
            total = arithmetic.literal(self.code, 0, out.values.dtype)
            for factor, here, position in zip(factors, present, positions):
                if here is not False:
                    added = times_and_add(total, factor, self.b.values[position])
                    total = added if here is True else arithmetic.apply("where", here, added, total)
            out.columns[written.get()], out.values[written.get()] = column, total
            written.add(1)

        self._visit(row, put)


class Hashing:
    """For a row with little work, where a dense accumulator would miss the caches. Its table is on the stack."""

    def __init__(self, code: Code, a: Rows[Array], b: Rows[Array]) -> None:
        self.code, self.a, size, key = code, a, 1 << TABLE_BITS, b.columns.dtype
        self.table, sums = Array.on_stack(code, size, key), Array.on_stack(code, size, b.values.dtype)
        self.table.fill(-1, size, _LANES)
        sums.fill(0, size, _LANES)
        self.terms = EntryTerms(code, b, sums, self.table)
        self.keys, self.cells, self.ranks = (
            Array.on_stack(code, HASHED_UP_TO + _LANES, t) for t in (key, INT32, INT32)
        )

    def _insert(self, row: Value, adding: bool) -> Value:
        """List the distinct columns and their cells, and give their number."""
        code, distinct = self.code, self.code.variable(0)
        with code.loop(*self.a.row(row)) as left:
            factor = self.a.values[left]
            with self.terms.each(self.a.columns.index(left)) as term:
                cell = code.variable(((term.key * _GOLDEN) >> (64 - TABLE_BITS)) & ((1 << TABLE_BITS) - 1))
                with code.while_(lambda: ((held := self.table.index(cell.get())) >= 0) & held.differs(term.key)):
                    cell.set((cell.get() + 1) & ((1 << TABLE_BITS) - 1))
                # What is listed is overwritten by the next unless it is new, which saves a branch.
                self.keys[distinct.get()], self.cells[distinct.get()] = term.key, cell.get()
                distinct.add((self.table[cell.get()] < 0).to(WORD))
                self.table[cell.get()] = term.key
                if adding:
                    self.terms.add(factor, Term(cell.get(), term.position))
        with code.loop(0, distinct.get()) as number:
            self.table[self.cells.index(number)] = -1
        return distinct.get()

    def count(self, row: Value) -> Value:
        return self._insert(row, adding=False)

    def write(self, row: Value, out: Rows[Array]) -> None:
        code, distinct, start = self.code, self._insert(row, adding=True), out.pointers.index(row)
        rank_keys(self.keys, distinct, self.ranks, _LANES)
        with code.loop(0, distinct) as number:
            self.terms.emit(self.cells.index(number), out, position := start + self.ranks.index(number))
            out.columns[position] = self.keys[number]


class Scattering:
    """A dense accumulator. A tree of flags, whose leaves are the masks, gives its keys back without sorting."""

    def __init__(self, code: Code, a: Rows[Array], terms: EntryTerms) -> None:
        self.code, self.a, self.terms = code, a, terms

    def count(self, row: Value, stamps: Array) -> Value:
        count = self.code.variable(0)
        with self.code.loop(*self.a.row(row)) as left, self.terms.each(self.a.columns.index(left)) as term:
            count.add(self.terms.new_columns(stamps, row + 1, term))
        return count.get()

    def write(self, row: Value, out: Rows[Array], tree: Sequence[Array], top: Value, lists: Sequence[Array]) -> None:
        """`tree` has the levels above the masks; the top one has `top` words. `lists` are two, with room for keys."""
        code = self.code
        with code.loop(*self.a.row(row)) as left:
            factor = self.a.values[left]
            with self.terms.each(self.a.columns.index(left)) as term:
                self.terms.add(factor, term)
                self.terms.mark(term)
                for depth, flags in enumerate(tree, 1):
                    flags[term.key >> FAN_BITS * depth] = 1
        count, words = top, None
        for depth, flags in enumerate([*reversed(tree), self.terms.masks]):
            count, words = self._set_flags(flags, words, count, lists[depth % 2]), lists[depth % 2]
        assert words is not None
        written = code.variable(out.pointers.index(row))
        with code.loop(0, count) as number:
            written.add(self.terms.emit(words.index(number), out, written.get()))

    def _set_flags(self, flags: Array, words: Array | None, count: Value, found: Array) -> Value:
        """List and clear the flags that are set in `count` words: the listed ones, or the first."""
        code, total = self.code, self.code.variable(0)
        with code.loop(0, count) as number:
            first = (number if words is None else words.index(number)) << FAN_BITS
            lanes = flags.load(first, FAN, FAN)
            assert isinstance(lanes, Value)
            bits, position = code.variable(lanes.differs(0).word()), code.variable(total.get())
            if flags is not self.terms.masks or self.terms.lanes == 1:
                flags.from_(first).fill(0, FAN, FAN)
            total.add(bits.get().intrinsic("ctpop"))

            def list_some() -> None:
                for turn in range(UNROLLED_BITS):
                    found[position.get() + turn] = first + bits.get().intrinsic("cttz", flag=True)
                    bits.set(bits.get() & (bits.get() - 1))
                position.add(UNROLLED_BITS)

            list_some()
            with code.while_(lambda: bits.get().differs(0)):
                list_some()
        return total.get()


def tree_sizes(keys: int, top_words: int) -> list[int]:
    """The flags in each level of the shallowest tree whose top has at most `top_words` words."""
    sizes = [keys + -keys % FAN or FAN]
    while sizes[-1] > top_words * FAN:
        sizes.append(sizes[-1] // FAN + -(sizes[-1] // FAN) % FAN)
    return sizes


def stamp_type(rows: int, grouped: bool) -> np.dtype:
    return WORD if grouped or rows >= 2**31 else INT32
