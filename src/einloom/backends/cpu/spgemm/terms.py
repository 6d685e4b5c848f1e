"""The right operand of a product, and the sums that its rows are added into: entry by entry, or group by group.

A *group* is the entries of a row that fall in one aligned run of columns, as many as a register has lanes. It has a
*key*, which is that run's number, and a mask. Where groups are well filled, each takes one vector operation. A single
entry's key is its column, and its mask is 1.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple

import numpy as np

from einloom.backends.cpu.rows import Rows
from einloom.machine.host import AVX512
from einloom.native import arithmetic
from einloom.native.arithmetic import Number
from einloom.native.arrays import Array, Data
from einloom.native.builder import BYTE, INT32, WORD, Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Chunk, generated

GROUPED_FROM = 2.5  # entries in a group, on average, from which groups were faster on an AMD Zen 5
USES_FROM = 12  # products with each entry of the right operand, from which it pays to look for groups
GROUPING_SECONDS = 0.5e-9  # for an entry, in either pass


class Groups(NamedTuple, Generic[Data]):
    pointers: Data
    keys: Data
    masks: Data


class Term(NamedTuple):
    key: Value
    position: Value  # of its first value
    mask: Value | None = None


def groups_of(b: Rows[np.ndarray], products: int) -> Groups[np.ndarray] | None:
    """None unless they pay. Only AVX-512 can spread values over the lanes of a mask."""
    entries = len(b.values)
    if host_target().unit != AVX512 or b.values.dtype.kind != "f" or not 0 < USES_FROM * entries <= products:
        return None
    split, pointers = split_work(entries * GROUPING_SECONDS), np.zeros_like(b.pointers)
    _count_groups(split, b, pointers)
    count = int(np.cumsum(pointers, out=pointers)[-1])
    if entries < GROUPED_FROM * count:
        return None
    groups = Groups(pointers, np.empty(count, b.columns.dtype), np.empty(count, f"u{_lanes(b) // 8}"))
    _list_groups(split, b, groups)
    return groups


def _lanes(b: Rows) -> int:
    return AVX512.width // b.values.dtype.itemsize


def key_count(width: int, groups: Groups[np.ndarray] | None) -> tuple[int, np.dtype]:
    """How many keys there are, and the type of their masks."""
    return (-(-width // (8 * groups.masks.itemsize)), groups.masks.dtype) if groups else (width, BYTE)


@generated
def _count_groups(code: Code, chunk: Chunk, b: Rows[Array], counts: Array) -> None:
    with code.loop(*chunk.by_work(counts.length - 1, b.pointers.index)) as row:
        last, count = code.variable(-1), code.variable(0)
        with code.loop(*b.row(row)) as entry:
            count.add((key := b.columns.index(entry) // _lanes(b)).differs(last.get()).to(WORD))
            last.set(key)
        counts[row + 1] = count.get()


@generated
def _list_groups(code: Code, chunk: Chunk, b: Rows[Array], groups: Groups[Array]) -> None:
    with code.loop(*chunk.by_work(b.pointers.length - 1, b.pointers.index)) as row:
        last, mask, group = code.variable(-1), code.variable(0), code.variable(groups.pointers.index(row) - 1)
        with code.loop(*b.row(row)) as entry:
            column = b.columns.index(entry)
            new = (key := column // _lanes(b)).differs(last.get())
            group.add(new.to(WORD))
            mask.set(code.select(new, 0, mask.get()) | (1 << (column % _lanes(b))))
            groups.keys[group.get()], groups.masks[group.get()] = key, mask.get()
            last.set(key)


class EntryTerms:
    """`sums` has a place for each column, and `masks` one for each key."""

    lanes = 1  # columns under one key

    def __init__(self, code: Code, b: Rows[Array], sums: Array, masks: Array) -> None:
        self.code, self.b, self.sums, self.masks = code, b, sums, masks

    @contextmanager
    def each(self, row: Value) -> Iterator[Term]:
        with self.code.loop(*self.b.row(row)) as position:
            yield Term(self.b.columns.index(position), position)

    def new_columns(self, stamps: Array, stamp: Value, term: Term) -> Value:
        """How many of the term's columns are met for the first time under `stamp`, which is not 0."""
        new = stamps.index(term.key).differs(stamp)
        stamps[term.key] = stamp
        return new.to(WORD)

    def add(self, factor: Number, term: Term) -> None:
        self.sums[term.key] = times_and_add(self.sums[term.key], factor, self.b.values[term.position])

    def mark(self, term: Term) -> None:
        self.masks[term.key] = 1

    def emit(self, key: Value, out: Rows[Array], position: Value) -> int | Value:
        """Move the sums under `key` to the output, leave zeros, and say how many they were."""
        out.columns[position], out.values[position] = key, self.sums[key]
        self.sums[key] = 0
        return 1


class GroupTerms(EntryTerms):
    def __init__(self, code: Code, b: Rows[Array], sums: Array, masks: Array, groups: Groups[Array]) -> None:
        super().__init__(code, b, sums, masks)
        self.groups, self.lanes = groups, _lanes(b)

    @contextmanager
    def each(self, row: Value) -> Iterator[Term]:
        groups, position = self.groups, self.code.variable(self.b.pointers.index(row))
        with self.code.loop(groups.pointers.index(row), groups.pointers.index(row + 1)) as group:
            yield Term(groups.keys.index(group), position.get(), mask := groups.masks[group])
            position.add(mask.to(WORD).intrinsic("ctpop"))

    def new_columns(self, stamps: Array, stamp: Value, term: Term) -> Value:
        assert term.mask is not None
        mask, cell = term.mask.to(WORD), stamps[term.key]
        old = self.code.select((cell >> self.lanes).equals(stamp), cell, stamp << self.lanes)
        stamps[term.key] = old | mask
        return (mask & ~old).intrinsic("ctpop")

    def add(self, factor: Number, term: Term) -> None:
        assert term.mask is not None
        lanes, held, first = self.lanes, term.mask.bits(), term.key * self.lanes
        before, values = self.sums.load(first, lanes, lanes), self.b.values.expand(term.position, held)
        self.sums.store(first, self.code.select(held, times_and_add(before, factor, values), before), lanes, lanes)

    def mark(self, term: Term) -> None:
        self.masks[term.key] = self.masks[term.key] | term.mask

    def emit(self, key: Value, out: Rows[Array], position: Value) -> Value:
        """It clears the key's mask too."""
        lanes, mask, first = self.lanes, self.masks[key], key * self.lanes
        held, count, sums = mask.bits(), mask.to(WORD).intrinsic("ctpop"), self.sums.load(first, lanes, lanes)
        assert isinstance(sums, Value)
        # In 32 bits: LLVM compresses a vector that is longer than a register with a store that faults.
        columns = self.code.vector(range(lanes), INT32).compress(held).to(out.columns.dtype)
        out.columns.store(position, columns + first.to(columns.dtype), lanes, count)
        out.values.store(position, sums.compress(held), lanes, count)
        self.sums.from_(first).fill(0, lanes, lanes)
        self.masks[key] = 0
        return count


def terms_of(code: Code, b: Rows[Array], groups: Groups[Array] | None, sums: Array, masks: Array) -> EntryTerms:
    return GroupTerms(code, b, sums, masks, groups) if groups else EntryTerms(code, b, sums, masks)


def times_and_add(total: Number, factor: Number, value: Number) -> Number:
    return arithmetic.accumulate("add", total, arithmetic.apply("multiply", factor, value))
