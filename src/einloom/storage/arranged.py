"""The layouts of a tensor of order three or more, from compressed fibres to a linearised list.

An *arrangement* sorts the entries by a key whose bits come from their coordinates, in any interleaving, and deals the
modes out to levels. A node is a run of entries that agree in its level's modes and in all above.

- With one mode in each level and one mode after the other in the key, that is a tree of compressed fibres.
- With all modes in one level and their bits interleaved, it is a linearised layout: no pointers, so no loops over short
  fibres, and entries that are near in the list are near in every mode.
- Between the two, upper levels keep the long fibres, and the top bits of other modes may go first, to make tiles.

The key only orders the entries. Each coordinate is stored in the fewest bytes that hold it, so that reading one is a
single load however many bits a tensor has. Equal coordinates may recur in a level, so only sums can walk it.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from einloom.machine.memory import require_memory
from einloom.native.arrays import Array
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.routine import Chunk, generated
from einloom.storage.levels import Compressed, Dense, Joint, index_type, level_sizes
from einloom.storage.pattern import Pattern, compress, dense_root
from einloom.storage.sorting import MOVE_SECONDS, take

KEPT_LAYOUTS = 9  # for a pattern: one for each mode of the highest order that is arranged, and one for all
BUILD_BYTES = 20  # for each entry, beside the layout, while it is built
SOURCE_KEPT_BELOW = 1 << 22  # entries
_DIGIT = 11  # bits of a coordinate that one table spreads over the key


class Arrangement(NamedTuple):
    levels: tuple[tuple[int, ...], ...]  # the modes of each
    bits: tuple[int, ...]  # the mode that each bit of the key comes from, with high bits first; empty for as stored
    whole_slices: bool  # the root is a Dense level, so that each of its slices is in one place
    pieces: int = 1  # no node reaches over the border between two of this many equal shares of the entries

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(chain(*self.levels))

    @property
    def level_of(self) -> dict[int, int]:
        return {mode: level for level, modes in enumerate(self.levels) for mode in modes}


def coordinate_bits(extent: int) -> int:
    return max(extent - 1, 0).bit_length()


def coordinate_type(extent: int) -> np.dtype:
    return np.min_scalar_type(max(extent - 1, 0))


def key_bits(entries: int) -> int:
    """How many of a key's bits are sorted on. The rest of a word holds the entry's position."""
    return 63 - entries.bit_length()


def level_bytes(arrangement: Arrangement, nodes: Sequence[float], shape: Sequence[int]) -> list[float]:
    """Of coordinates, and of pointers to the next level."""
    pointers = [index_type(int(nodes[-1])).itemsize] * (len(nodes) - 1) + [0]
    coordinates = [sum(coordinate_type(shape[mode]).itemsize for mode in modes) for modes in arrangement.levels]
    return [count * (pointer + own) for count, pointer, own in zip(nodes, pointers, coordinates)]


def layout_bytes(arrangement: Arrangement, nodes: Sequence[float], shape: Sequence[int], value_bytes: int) -> int:
    """With a copy of the values, and where each of them came from."""
    copies = nodes[-1] * (value_bytes + index_type(int(nodes[-1])).itemsize)
    return int(sum(level_bytes(arrangement, nodes, shape)) + copies) if arrangement.bits else 0


class Arranged:
    """A pattern in an arrangement. `source` has each entry's position in the pattern, unless that is its own."""

    def __init__(
        self, levels: Sequence[Dense | Compressed | Joint], bits: Sequence[int], source: np.ndarray | None
    ) -> None:
        self.bits, self._source, self._keeps_source = bits, source, source is None or len(source) < SOURCE_KEPT_BELOW
        self.formats = tuple(level.format for level in levels)
        self.arrays = [level.arrays for level in levels]
        self.sizes = tuple(level_sizes(levels))

    def permuted(self, values: np.ndarray, pattern: Pattern) -> np.ndarray:
        """A large layout forgets its `source` after the first values, and keeps it once others have needed it."""
        if (source := self._source) is None:
            source = _sorted_positions(_columns(pattern), self.bits, pattern.shape)
        self._source, self._keeps_source = source if self._keeps_source else None, True
        return take(values, source)


def arranged(pattern: Pattern, arrangement: Arrangement) -> Arranged:
    """Cached, for the latest few arrangements."""
    known = pattern.arranged
    if (layout := known.get(arrangement)) is None:
        for old in list(known)[: 1 - KEPT_LAYOUTS]:
            known.pop(old, None)
        layout = known[arrangement] = _built(pattern, arrangement)
    return layout


def _built(pattern: Pattern, arrangement: Arrangement) -> Arranged:
    if not arrangement.bits:
        return Arranged(pattern.with_root(arrangement.whole_slices).levels, (), None)
    shape, entries = pattern.shape, pattern.nnz
    nbytes = entries * (BUILD_BYTES + sum(coordinate_type(extent).itemsize for extent in shape))
    require_memory(nbytes, f"another layout of {entries:,} entries", "give the program a memory_limit")
    columns = _columns(pattern)
    source = _sorted_positions(columns, arrangement.bits, shape)

    def in_order() -> Iterator[list[np.ndarray]]:
        for modes in arrangement.levels:
            for mode in modes:
                columns[mode] = take(columns[mode], source)
            yield [columns[mode] for mode in modes]

    cuts = np.arange(arrangement.pieces) * entries // arrangement.pieces
    levels: list = [Joint(*level) for level in compress(in_order(), len(arrangement.levels), entries, cuts)]
    if arrangement.whole_slices:
        extent = shape[arrangement.order[0]]
        pointers = dense_root(levels[0].coordinates[0], levels[1].pointers, extent)
        levels[:2] = Dense(extent), levels[1]._replace(pointers=pointers)
    return Arranged(levels, arrangement.bits, source)


def _columns(pattern: Pattern) -> list[np.ndarray]:
    return [pattern.column(mode).astype(coordinate_type(extent)) for mode, extent in enumerate(pattern.shape)]


def _sorted_positions(columns: Sequence[np.ndarray], bits: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    bits = bits[: key_bits(entries := len(columns[0]))]
    keys, split = np.arange(entries), split_work(entries * MOVE_SECONDS)
    for mode, (column, extent) in enumerate(zip(columns, shape)):
        # What each bit of the coordinate, from the highest, is worth in the key.
        worth = [1 << (entries.bit_length() + len(bits) - 1 - n) for n, own in enumerate(bits) if own == mode]
        if worth:
            digits = -(-len(worth) // _DIGIT)
            by_digit = np.array([*worth[::-1], *[0] * (digits * _DIGIT - len(worth))]).reshape(digits, _DIGIT)
            tables = by_digit @ (np.arange(1 << _DIGIT) >> np.arange(_DIGIT)[:, None] & 1)
            _interleave(split, column, coordinate_bits(extent) - len(worth), tables, keys)
    keys.sort()
    keys &= (1 << entries.bit_length()) - 1
    return keys.astype(index_type(entries))


@generated
def _interleave(code: Code, chunk: Chunk, column: Array, dropped: Value, tables: Array, keys: Array) -> None:
    with code.loop(*chunk.evenly(keys.length)) as entry:
        rest, key = code.variable(column.index(entry) >> dropped), code.variable(keys[entry])
        with code.loop(0, tables.length, 1 << _DIGIT) as table:
            key.set(key.get() | tables[table + (rest.get() & ((1 << _DIGIT) - 1))])
            rest.set(rest.get() >> _DIGIT)
        keys[entry] = key.get()
