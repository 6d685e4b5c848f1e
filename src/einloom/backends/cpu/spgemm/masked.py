"""The product of two matrices at the entries of a third, times those. The rest of it is never stored.

A row clears a dense accumulator under the mask, adds all its products without a branch, and reads the same places back.
Where a row on the right is far longer than the mask's, the mask's columns are searched for in it instead, and
one that lies wholly to its left or right is skipped.
"""

import numpy as np

from einloom.backends.cpu.rows import Rows
from einloom.backends.cpu.spgemm.matrices import Operands, own, per_thread, prepared
from einloom.backends.cpu.spgemm.terms import EntryTerms, Term, key_count, terms_of
from einloom.native import arithmetic
from einloom.native.arrays import Array
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import split_work
from einloom.native.routine import Chunk, generated

SEARCH_COST = 24  # products that take as long as one binary search, on an AMD Zen 5
KEEP_SECONDS = 1e-9  # to move an entry of the result


def multiply_masked(a: Rows[np.ndarray], b: Rows[np.ndarray], mask: Rows[np.ndarray], width: int) -> Rows[np.ndarray]:
    """An entry of the mask that no product reaches is absent. If there is none, the result has the mask's arrays."""
    (operands, split), entries = prepared(a, b), len(mask.values)
    values, reached, counts = np.empty_like(mask.values), np.empty(entries, bool), np.zeros_like(mask.pointers)
    masks = per_thread(split, *key_count(width, operands.groups))
    _masked(
        split, operands, mask, split.threads, per_thread(split, width, values.dtype), masks, values, reached, counts
    )
    if (nnz := int(np.cumsum(counts, out=counts)[-1])) == entries:
        return mask._replace(values=values)
    product = Rows(counts, np.empty(nnz, mask.columns.dtype), np.empty(nnz, values.dtype))
    _keep(split_work(entries * KEEP_SECONDS), mask._replace(values=values), reached, product)
    return product


@generated
def _masked(
    code: Code,
    chunk: Chunk,
    operands: Operands[Array],
    mask: Rows[Array],
    threads: Value,
    sums: Array,
    masks: Array,
    values: Array,
    reached: Array,
    counts: Array,
) -> None:
    (a, b, groups, work), sums, masks = operands, own(sums, chunk, threads), own(masks, chunk, threads)
    terms, entries = terms_of(code, b, groups, sums, masks), EntryTerms(code, b, sums, masks)

    def bit(column: Value) -> Value:
        return (1 << (column % terms.lanes)).to(masks.dtype)

    with code.loop(*chunk.by_work(counts.length - 1, lambda row: work[row] + mask.pointers.index(row))) as row:
        first, last = mask.row(row)
        with code.loop(first, last) as entry:
            column = mask.columns.index(entry)
            sums[column] = masks[column // terms.lanes] = 0
        with code.if_(first < last), code.loop(*a.row(row)) as left, code.escapable() as skip:
            factor, inner = a.values[left], a.columns.index(left)
            start, stop = b.row(inner)
            with code.if_(start.equals(stop)):
                skip()
            before = b.columns.index(stop - 1) < mask.columns.index(first)
            with code.if_(before | (b.columns.index(start) > mask.columns.index(last - 1))):
                skip()
            searching = stop - start > (last - first) * SEARCH_COST
            with code.if_(searching), code.loop(first, last) as entry:
                position = _search(b.columns, start, stop, column := mask.columns.index(entry))
                with code.if_(b.columns.index(position).equals(column)):
                    entries.add(factor, Term(column, position))
                    masks[column // terms.lanes] = masks[column // terms.lanes] | bit(column)
            with code.if_(~searching), terms.each(inner) as term:
                terms.add(factor, term)
                terms.mark(term)
        count = code.variable(0)
        with code.loop(first, last) as entry:
            column = mask.columns.index(entry)
            found = reached[entry] = (masks[column // terms.lanes] & bit(column)).differs(0)
            values[entry] = arithmetic.apply("multiply", sums[column], mask.values[entry])
            count.add(found.to(WORD))
        counts[row + 1] = count.get()


def _search(columns: Array, start: Value, stop: Value, wanted: Value) -> Value:
    """The last position whose column is at most `wanted`, or `start`. Its steps have no branch, so searches overlap."""
    code = columns.code
    position, length = code.variable(start), code.variable(stop - start)
    with code.while_(lambda: length.get() > 1):
        half = length.get() >> 1
        position.add(half & ((columns.index(position.get() + half) - wanted - 1) >> 63))
        length.add(-half)
    return position.get()


@generated
def _keep(code: Code, chunk: Chunk, whole: Rows[Array], reached: Array, kept: Rows[Array]) -> None:
    first, last = chunk.by_work(whole.pointers.length - 1, whole.pointers.index)
    entry, written = code.variable(whole.pointers.index(first)), code.variable(kept.pointers.index(first))
    with code.while_(lambda: written.get() < kept.pointers.index(last)):
        kept.columns[written.get()], kept.values[written.get()] = whole.columns[entry.get()], whole.values[entry.get()]
        written.add(reached[entry.get()].to(WORD))
        entry.add(1)
