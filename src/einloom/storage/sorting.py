"""Putting entries in another order, on all threads."""

from collections.abc import Sequence

import numpy as np

from einloom.native.arrays import Array, as_bits
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import WHOLE, Split, split_work
from einloom.native.routine import FAILED, Chunk, generated
from einloom.storage.keys import linear_keys, stable_order
from einloom.storage.levels import index_type

MOVE_SECONDS = 1e-9  # of one entry to or from a random place, on an AMD Zen 5
COUNTERS_PER_ENTRY = 4  # at most, over all threads; beyond that, sorting by comparison takes less time and memory
RANKED_UP_TO = 160  # entries in the row of the average entry; at 128 a Zen 3 still ranks sooner than NumPy sorts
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


def in_rows(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    """Of a matrix's entries: row pointers, the distinct columns, the stable order, and which differ from the last.

    Entries are dealt to their rows and ranked there, so it gives None if rows are long, or most are empty.
    """
    if not shape[0] <= COUNTERS_PER_ENTRY * (count := len(rows)) or max(count, shape[1]) >= 2**31:
        return None
    rows, columns = np.require(rows, None, ["C", "A"]), np.require(columns, None, ["C", "A"])
    lengths = histogram(rows, shape[0])
    if np.square(lengths, dtype=np.int64).sum() > RANKED_UP_TO * count:
        return None
    starts, keys = np.cumsum(lengths, dtype=np.int32) - lengths, np.empty(count + _OVERRUN, np.int64)
    _deal(WHOLE, rows, columns, starts, keys)  # which leaves the ends of the rows in `starts`
    pointers, ranks = np.zeros(shape[0] + 1, np.int32), np.empty(lengths.max() + _OVERRUN, np.int64)
    distinct, order, first = (np.empty(count, dtype) for dtype in (np.int32, np.int32, bool))
    _rank_rows(WHOLE, starts, keys, ranks, np.empty_like(ranks), pointers, distinct, order, first)
    return pointers, distinct if pointers[-1] == count else distinct[: pointers[-1]].copy(), order, first


def pointers_of(labels: np.ndarray, rows: int) -> np.ndarray:
    """Row pointers for entries whose row `labels` are in order."""
    pointers = np.zeros(rows + 1, index_type(len(labels)))
    if _ends(WHOLE, np.require(labels, None, ["C", "A"]), pointers):
        raise ValueError(f"an entry lies outside the {rows} rows")
    return pointers


def rank_keys(keys: Array, count: Value, ranks: Array, lanes: int) -> None:
    """How many of some distinct `keys` are less than each. For few it beats sorting, since no branch hangs on a key."""
    code = keys.code
    with code.loop(0, count, lanes) as first:
        own, less = keys.load(first, lanes, count - first), code.variable(code.vector([0] * lanes, ranks.dtype))
        with code.loop(0, count) as other:
            less.add((keys[other] < own).to(ranks.dtype))
        ranks.store(first, less.get(), lanes, lanes)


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


@generated
def _ends(code: Code, _: Chunk, labels: Array, pointers: Array) -> None:
    with code.loop(0, labels.length) as entry:
        row = labels.index(entry)
        code.return_if((row < 0) | (row + 1 >= pointers.length), FAILED)
        pointers[row + 1] = entry + 1
    end = code.variable(0)
    with code.loop(1, pointers.length) as row:
        end.set(end.get().greatest(pointers.index(row)))
        pointers[row] = end.get()


@generated
def _deal(code: Code, _: Chunk, rows: Array, columns: Array, places: Array, keys: Array) -> None:
    """A key has the column above the entry's position."""
    with code.loop(0, rows.length) as entry:
        place = places.index(row := rows.index(entry))
        places[row], keys[place] = place + 1, columns.index(entry) << 32 | entry


@generated
def _rank_rows(
    code: Code,
    _: Chunk,
    ends: Array,
    keys: Array,
    ranks: Array,
    ranked: Array,
    pointers: Array,
    distinct: Array,
    order: Array,
    first: Array,
) -> None:
    start, written = code.variable(0), code.variable(0)
    with code.loop(0, ends.length) as row:
        own, count, last = keys.from_(start.get()), ends.index(row) - start.get(), code.variable(-1)
        rank_keys(own, count, ranks, _OVERRUN)
        with code.loop(0, count) as number:
            ranked[ranks.index(number)] = own[number]
        with code.loop(0, count) as number:
            key, at = ranked[number], start.get() + number
            is_new = (key >> 32).differs(last.get())
            order[at], first[at], distinct[written.get()] = key, is_new, key >> 32
            written.add(is_new.to(WORD))
            last.set(key >> 32)
        pointers[row + 1] = written.get()
        start.add(count)
