"""Putting entries in another order, on all threads."""

from collections.abc import Sequence

import numpy as np

from einloom.native.arrays import Array, as_bits
from einloom.native.builder import Code, Value
from einloom.native.chunks import WHOLE, Split, split_work
from einloom.native.routine import FAILED, Chunk, generated
from einloom.storage.keys import linear_keys, stable_order
from einloom.storage.levels import index_type

MOVE_SECONDS = 1e-9  # of one entry to or from a random place, on an AMD Zen 5
COUNTERS_PER_ENTRY = 4  # at most, over all threads; beyond that, sorting by comparison takes less time and memory
GENERATED_FROM = 4096  # entries, below which NumPy is done before a generated routine has started
_OVERRUN = 16  # entries that are stored at once


def take(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`values[positions]`, for positions that are known to be in range."""
    if len(positions) < GENERATED_FROM:
        return values.take(positions)
    taken = np.empty(len(positions), values.dtype)
    _take(split_work(len(positions) * MOVE_SECONDS), as_bits(values), positions, as_bits(taken))
    return taken


def picked(values: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """`values[flags]`, without NumPy's branch for each."""
    if len(values) < GENERATED_FROM:
        return values[flags]
    kept = np.empty(np.count_nonzero(flags) + 1, values.dtype)
    _pick(WHOLE, as_bits(values), flags.view(np.uint8), as_bits(kept))
    return kept[:-1]


def repeat(values: np.ndarray, pointers: np.ndarray, size: int) -> np.ndarray:
    """Each value at the positions from its pointer to the next. The pointers rise from 0 to `size`."""
    repeated = np.empty(size + _OVERRUN, values.dtype)
    if _repeat(WHOLE, values, pointers, repeated):
        raise ValueError("a pointer lies outside the entries")
    return repeated[:size]


def transpose(pointers: np.ndarray, columns: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By counting sort: the pointers of a CSR pattern's columns, each entry's row, and its old position."""
    entries, split = len(columns), split_work(len(columns) * 2 * MOVE_SECONDS)
    threads = max(1, min(split.threads, COUNTERS_PER_ENTRY * entries // max(width, 1)))
    split, position = Split(threads, threads, threads, split.wakes), index_type(entries)
    counts, starts = np.zeros((threads, width), position), np.empty(width + 1, position)
    rows, source = np.empty(entries, index_type(len(pointers))), np.empty(entries, position)
    _count(split, columns, counts, width)
    _offsets(WHOLE, counts, starts, threads)
    _scatter(split, pointers, columns, counts, width, rows, source)
    return starts, rows, source


def lexical_order(columns: Sequence[np.ndarray], extents: Sequence[int], entries: int) -> np.ndarray:
    """The stable permutation that sorts tuples of coordinates."""
    if not columns or max(extents) > COUNTERS_PER_ENTRY * entries:
        return stable_order(*linear_keys(columns, extents, entries))
    one_row = np.array([0, entries])
    order = transpose(one_row, columns[-1], extents[-1])[2]
    for column, extent in zip(columns[-2::-1], extents[-2::-1]):
        order = take(order, transpose(one_row, take(column, order), extent)[2])
    return order


def slice_sizes(column: np.ndarray, extent: int) -> np.ndarray:
    """How often each coordinate occurs, for those that do."""
    if extent > COUNTERS_PER_ENTRY * len(column):
        return np.unique(column, return_counts=True)[1]
    counts = histogram(column, extent)
    return counts[counts > 0]


def histogram(column: np.ndarray, extent: int) -> np.ndarray:
    counts = np.zeros(extent, index_type(len(column)))
    _count(WHOLE, column, counts, extent)
    return counts


@generated
def _take(code: Code, chunk: Chunk, values: Array, positions: Array, taken: Array) -> None:
    with code.loop(*chunk.evenly(positions.length)) as entry:
        taken[entry] = values[positions.index(entry)]


@generated
def _pick(code: Code, _: Chunk, values: Array, flags: Array, kept: Array) -> None:
    written = code.variable(0)
    with code.loop(0, values.length) as entry:
        kept[written.get()] = values[entry]
        written.add(flags.index(entry))


@generated
def _repeat(code: Code, _: Chunk, values: Array, pointers: Array, repeated: Array) -> None:
    """A short run is one store, whose surplus the next run overwrites."""
    with code.loop(0, values.length) as parent:
        start, stop = pointers.index(parent), pointers.index(parent + 1)
        code.return_if((start < 0) | (start.greatest(stop) > repeated.length - _OVERRUN), FAILED)
        with code.loop(start, stop.greatest(start + 1), _OVERRUN) as position:
            repeated.store(position, values[parent], _OVERRUN, _OVERRUN)


@generated
def _count(code: Code, chunk: Chunk, columns: Array, counts: Array, width: Value) -> None:
    own = counts.from_(chunk.number * width)
    with code.loop(*chunk.evenly(columns.length)) as entry:
        own.add(columns.index(entry), 1)


@generated
def _offsets(code: Code, _: Chunk, counts: Array, starts: Array, chunks: Value) -> None:
    """Replace each chunk's count of a column by where its first entry goes."""
    width, total = starts.length - 1, code.variable(0)
    with code.loop(0, width) as column:
        starts[column] = total.get()
        with code.loop(column, chunks * width, width) as counter:
            count = counts.index(counter)
            counts[counter] = total.get()
            total.add(count)
    starts[width] = total.get()


@generated
def _scatter(
    code: Code, chunk: Chunk, pointers: Array, columns: Array, offsets: Array, width: Value, rows: Array, source: Array
) -> None:
    own, (first, last) = offsets.from_(chunk.number * width), chunk.evenly(columns.length)
    with code.loop(0, pointers.length - 1) as row:
        stop = pointers.index(row + 1).least(last)
        with code.loop(pointers.index(row).greatest(first), stop) as entry:
            place = own.index(column := columns.index(entry))
            own[column], rows[place], source[place] = place + 1, row, entry
