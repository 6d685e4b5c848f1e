"""The product of two matrices.

An upper bound on each row's entries, the number of its products, balances the threads and selects its accumulator. A
first pass counts each row, so that the result is allocated once, and refused if it is too large. A second writes it.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple

import numpy as np

from einloom.backends.cpu.rows import Rows
from einloom.backends.cpu.spgemm.accumulators import (
    FAN,
    HASHED_UP_TO,
    Hashing,
    Merging,
    Scattering,
    stamp_type,
    tree_sizes,
)
from einloom.backends.cpu.spgemm.bitmaps import count_by_bitmaps
from einloom.backends.cpu.spgemm.terms import GROUPED_FROM, Groups, groups_of, key_count, terms_of
from einloom.machine.host import host_caches
from einloom.machine.memory import require_memory
from einloom.native.arrays import Array, Data
from einloom.native.buffers import allocate
from einloom.native.builder import BYTE, Code, Value
from einloom.native.chunks import Split, split_work
from einloom.native.routine import Chunk, generated
from einloom.storage.levels import index_type

PRODUCT_SECONDS = 0.7e-9  # one multiply-add in either pass, on an AMD Zen 5
ENTRY_WORK = 4  # products that take as long as one more entry on the left
TOP_WORDS, WIDE_TOP_WORDS = 16, 64  # in a tree of flags; every row reads them, but in a wide matrix only long rows do


class Operands(NamedTuple, Generic[Data]):
    a: Rows[Data]
    b: Rows[Data]
    groups: Groups[Data] | None
    work: Data  # before each row, and after the last


def prepared(a: Rows[np.ndarray], b: Rows[np.ndarray]) -> tuple[Operands[np.ndarray], Split]:
    work = np.zeros(len(a.pointers), np.int64)
    _bounds(split_work(len(a.columns) * PRODUCT_SECONDS), a, b.pointers, work)
    products = int(np.cumsum(work, out=work)[-1]) - ENTRY_WORK * len(a.columns)
    groups = groups_of(b, products)
    operations = products * (len(groups.keys) * GROUPED_FROM / len(b.columns) if groups else 1) + ENTRY_WORK * len(
        a.columns
    )
    return Operands(a, b, groups, work), split_work(operations * PRODUCT_SECONDS)


def per_thread(split: Split, entries: int, dtype: np.dtype, fill: int | None = 0) -> np.ndarray:
    """Scratch space, in which threads share no cache line. Zeros cost nothing until they are used."""
    return allocate((split.threads, entries + -entries % FAN + FAN), dtype, fill)


def own(scratch: Array, chunk: Chunk, threads: Value) -> Array:
    return scratch.from_(scratch.length // threads * chunk.slot)


def multiply(a: Rows[np.ndarray], b: Rows[np.ndarray], width: int) -> Rows[np.ndarray]:
    """`b` has `width` columns."""
    (operands, split), dtype = prepared(a, b), a.values.dtype
    grouped = operands.groups is not None
    # The columns of well-filled groups lie close together, and stay in the caches however many there are.
    wide = not grouped and width * (dtype.itemsize + 1) > host_caches().second
    (keys, mask_type), counts = key_count(width, operands.groups), np.zeros(len(a.pointers), np.int64)
    if not count_by_bitmaps(a, b, width, int(operands.work[-1]) - ENTRY_WORK * len(a.columns), split, counts):
        stamp = stamp_type(len(counts), grouped)
        _count(split, operands, split.threads, per_thread(split, keys, stamp), counts, wide=wide)
    nnz = int(np.cumsum(counts, out=counts)[-1])
    index, what = index_type(max(nnz, width + FAN)), f"a sparse product with {nnz:,} entries"
    require_memory(nnz * (index.itemsize + dtype.itemsize), what, "mask it, sum it, or multiply slice by slice")
    product = Rows(counts.astype(index), allocate((nnz,), index), allocate((nnz,), dtype))
    sizes = tree_sizes(keys, WIDE_TOP_WORDS if wide else TOP_WORDS)
    tree = tuple(per_thread(split, size, BYTE) for size in sizes[1:])
    lists = per_thread(split, keys, index, None), per_thread(split, keys, index, None)
    sums = per_thread(split, width, dtype), per_thread(split, keys, mask_type)
    _write(split, operands, split.threads, sums, tree, sizes[-1] // FAN, lists, product, wide=wide)
    return product


@generated
def _bounds(code: Code, chunk: Chunk, a: Rows[Array], b_pointers: Array, work: Array) -> None:
    with code.loop(*chunk.by_work(work.length - 1, a.pointers.index)) as row:
        total = code.variable(0)
        with code.loop(*a.row(row)) as left:
            inner = a.columns.index(left)
            total.add(b_pointers.index(inner + 1) - b_pointers.index(inner) + ENTRY_WORK)
        work[row + 1] = total.get()


def _each_row(
    code: Code,
    chunk: Chunk,
    operands: Operands[Array],
    wide: bool,
    by_table: Callable[[Merging | Hashing, Value], None],
    by_scattering: Callable[[Value], None],
) -> None:
    """Choose the accumulator of each row that has products."""
    a, b, _, work = operands
    merging, hashing = Merging(code, a, b), Hashing(code, a, b) if wide else None
    with code.loop(*chunk.by_work(work.length - 1, work.index)) as row, code.escapable() as done:
        start, stop = a.row(row)
        products = work[row + 1] - work[row] - (stop - start) * ENTRY_WORK
        with code.if_(products.equals(0)):
            done()
        with code.if_(stop - start <= 1 + wide):  # a merge of two waits for each comparison, and only beats a miss
            by_table(merging, row)
            done()
        if hashing:
            with code.if_(products <= HASHED_UP_TO):
                by_table(hashing, row)
                done()
        by_scattering(row)


@generated
def _count(
    code: Code, chunk: Chunk, operands: Operands[Array], threads: Value, stamps: Array, counts: Array, wide: bool
) -> None:
    stamps = own(stamps, chunk, threads)
    scattering = Scattering(code, operands.a, terms_of(code, operands.b, operands.groups, stamps, stamps))
    _each_row(
        code,
        chunk,
        operands,
        wide,
        lambda accumulator, row: counts.add(row + 1, accumulator.count(row)),
        lambda row: counts.add(row + 1, scattering.count(row, stamps)),
    )


@generated
def _write(
    code: Code,
    chunk: Chunk,
    operands: Operands[Array],
    threads: Value,
    sums: tuple[Array, Array],
    tree: tuple[Array, ...],
    top: Value,
    lists: tuple[Array, Array],
    out: Rows[Array],
    wide: bool,
) -> None:
    own_sums, own_tree, own_lists = ([own(array, chunk, threads) for array in each] for each in (sums, tree, lists))
    scattering = Scattering(code, operands.a, terms_of(code, operands.b, operands.groups, *own_sums))
    _each_row(
        code,
        chunk,
        operands,
        wide,
        lambda accumulator, row: accumulator.write(row, out),
        lambda row: scattering.write(row, out, own_tree, top, own_lists),
    )
