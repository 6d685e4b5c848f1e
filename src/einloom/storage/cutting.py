"""Cutting a matrix into panels."""

from typing import NamedTuple

import numpy as np

from einloom.machine.cache import cached_property
from einloom.native.arrays import Array
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import WHOLE, split_work
from einloom.native.routine import Chunk, generated
from einloom.storage.keys import run_starts, stable_order
from einloom.storage.levels import Compressed, index_type
from einloom.storage.panels import (
    ALIGNED,
    HEIGHT,
    LOOKAHEAD,
    MEMBER_WEIGHT,
    RESUMED,
    SLOT_SECONDS,
    SUSPENDED,
    TALLEST,
    Cutting,
    Panels,
    Tables,
    each_panel,
    has,
    own_bands,
)
from einloom.storage.reordering import similar_rows
from einloom.storage.signature import survey

HEIGHTS = (2, 3, 4, 6, 8)  # of aligned panels; each that occurs is compiled
PANEL_COST = 4  # of starting a panel, in slots
ALIGNED_FILL, STAGGERED_FILL = 0.5, 0.75  # the least share of a panel's slots that hold entries


class Alignment(NamedTuple):
    """The rows, in their order, as aligned panels and single rows."""

    heights: np.ndarray
    steps: np.ndarray


class Ordering:
    """A matrix's rows in one order, and what a pass over them found."""

    def __init__(self, matrix: Compressed, width: int, reordered: bool, longest: int | None) -> None:
        self.matrix, self.width = matrix, width
        lengths = np.diff(matrix.pointers)
        self.rows = similar_rows(matrix, width) if reordered else np.arange(len(lengths), dtype=np.int32)
        if longest is not None:
            self.rows = self.rows[lengths[self.rows] <= longest]
        self.lengths = lengths[self.rows]
        self.signature, self._active = survey(matrix, width, self.rows)

    @cached_property
    def irregularity(self) -> float:
        """The share of rows whose length differs from the one before."""
        return np.count_nonzero(np.diff(self.lengths)) / self.signature.rows

    @cached_property
    def disorder(self) -> float:
        """The share of rows that do not follow the one before in the matrix."""
        return np.count_nonzero(np.diff(self.rows) != 1) / self.signature.rows

    def joined_share(self, height: np.ndarray, band: np.ndarray) -> np.ndarray:
        """About how many of the entries are in rows that find enough others of their length in a band, as a share."""
        octaves = np.frexp(self.lengths)[1]
        rows, entries = np.bincount(octaves), np.bincount(octaves, self.lengths)
        alike = np.outer(np.minimum(band / self.signature.rows, 1), np.maximum(rows, 1))
        return np.maximum(1 - height[:, None] / 2 / alike, 0) @ entries / max(self.signature.entries, 1)

    def alignment(self, cutting: Cutting) -> Alignment:
        """The cheapest, from a dynamic program over the rows."""
        count = len(self.rows)
        if cutting.aligned == 1:
            return Alignment(np.ones(count, np.uint8), self.lengths)
        heights, steps = np.zeros(count, np.uint8), np.empty(count, self.lengths.dtype)
        fill = round(16 * (ALIGNED_FILL if cutting.padded else 1))
        _align(WHOLE, self._active, np.zeros(count + 1, np.int64), heights, steps, cutting.aligned, fill)
        ends = np.flatnonzero(heights)
        return Alignment(heights[ends], steps[ends])


class _Members(NamedTuple):
    """One for each row, or for each row in each tile of the columns."""

    rows: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    kinds: np.ndarray  # of the panel that it starts, else 0
    steps: np.ndarray  # likewise
    sections: np.ndarray  # numbers its band, and its tile within that


def cut(ordering: Ordering, cutting: Cutting) -> Panels:
    tiles = -(-ordering.width // cutting.tile) if cutting.tile else 1
    members = _tiled(ordering, cutting, tiles) if cutting.tile else _whole(ordering, cutting)
    if cutting.staggered > 1 or cutting.tile:
        members = _staggered(members, cutting)
    first = np.flatnonzero(members.kinds)
    kinds, steps = members.kinds[first], members.steps[first]
    slots = steps.astype(np.int64) * (kinds & HEIGHT)
    sizes = np.ones_like(slots), kinds & HEIGHT, steps, np.where(kinds & ALIGNED, steps, slots), slots
    band_starts = np.flatnonzero(run_starts(members.sections[first] // tiles))
    bands = np.zeros((len(band_starts) + 1, len(sizes)), np.int64)
    for field, size in enumerate(sizes):
        np.cumsum(np.add.reduceat(size, band_starts, dtype=np.int64), out=bands[1:, field])
    columns = np.zeros(bands[-1, 3] + LOOKAHEAD, np.uint16 if ordering.width <= 1 << 16 else index_type(ordering.width))
    rows = np.append(members.rows, np.zeros(LOOKAHEAD, members.rows.dtype))
    tables = Tables(bands, kinds, steps, rows, members.starts, np.empty(bands[-1, 2], np.uint8), columns)
    _fill(split_work(int(bands[-1, 4]) * 2 * SLOT_SECONDS), tables, members.lengths, ordering.matrix.coordinates)
    return Panels(cutting, tables)


def _whole(ordering: Ordering, cutting: Cutting) -> _Members:
    """Bands have equal work."""
    (heights, steps), rows, lengths = ordering.alignment(cutting), ordering.rows, ordering.lengths
    first = np.cumsum(heights, dtype=np.int64) - heights
    work = np.cumsum(lengths + MEMBER_WEIGHT, dtype=np.int64)
    bands = np.repeat(work[first] // -(-work[-1:] * cutting.band // len(rows)), heights)
    kinds, own_steps = np.zeros(len(rows), np.uint8), np.zeros_like(lengths)
    kinds[first], own_steps[first] = np.where(heights > 1, heights | ALIGNED, 1), steps
    return _Members(rows, ordering.matrix.pointers[rows], lengths, kinds, own_steps, bands)


def _tiled(ordering: Ordering, cutting: Cutting, tiles: int) -> _Members:
    """Bands have equal spans of rows. Every row is in its first tile and its last, to start and to end its sums."""
    bounds = np.empty((len(ordering.rows), tiles + 1), ordering.matrix.pointers.dtype)
    _tile_bounds(split_work(bounds.size * 10 * SLOT_SECONDS), ordering.matrix, ordering.rows, cutting.tile, bounds)
    lengths = np.diff(bounds)
    listed = lengths > 0
    listed[:, [0, -1]] = True
    turn, tile = np.nonzero(listed)
    rows, lengths = ordering.rows[turn], lengths[listed]
    kinds = (1 | RESUMED * (tile > 0) | SUSPENDED * (tile < tiles - 1)).astype(np.uint8)
    return _Members(rows, bounds[:, :-1][listed], lengths, kinds, lengths, rows // cutting.band * tiles + tile)


def _staggered(members: _Members, cutting: Cutting) -> _Members:
    """Sort each section's single rows by length, after its aligned panels, and join those of about equal length."""
    height, bound = cutting.staggered, int(members.lengths.max(initial=0)) + 2
    single = (members.kinds & HEIGHT) == 1
    keys = members.sections * bound + np.where(single, bound - 1 - members.lengths, 0)
    order = stable_order(keys, int(keys.max(initial=0)) + 1)
    members = _Members(*(field[order] for field in members))
    fill = round(16 * (STAGGERED_FILL if cutting.padded else 1))
    _join(WHOLE, members.kinds, members.lengths, members.sections, height, fill)
    return members


@generated
def _align(
    code: Code,
    _: Chunk,
    active: Array,
    costs: Array,
    heights: Array,
    steps: Array,
    tallest: Value,
    fill: Value,
) -> None:
    """Leaves each panel's height and steps at its last row, and a height of 0 at the others.

    A step costs its slots, and `tallest - 1` more: tall panels have short tiles, in which a step counts for more.
    """
    with code.loop(0, heights.length) as turn:
        length = active.index(turn * TALLEST)
        best, chosen = code.variable(costs[turn] + length * tallest + PANEL_COST), code.variable(1)
        entries = length
        for height in range(2, TALLEST + 1):
            first = (turn + (1 - height)).greatest(0)
            entries = entries + active.index(first * TALLEST)
            if height in HEIGHTS:
                columns = active.index(turn * TALLEST + (height - 1))
                cost = costs[first] + columns * (tallest + (height - 1)) + PANEL_COST
                allowed = (tallest >= height) & (turn >= height - 1) & (entries * 16 >= columns * height * fill)
                better = allowed & (cost <= best.get()) & (columns > 0)
                best.set(code.select(better, cost, best.get()))
                chosen.set(code.select(better, height, chosen.get()))
        costs[turn + 1], steps[turn] = best.get(), chosen.get()
    last = code.variable(heights.length - 1)
    with code.while_(lambda: last.get() >= 0):
        chosen_height = heights[last.get()] = steps.index(last.get())
        steps[last.get()] = active[last.get() * TALLEST + chosen_height - 1]
        last.add(-chosen_height)


@generated
def _tile_bounds(code: Code, chunk: Chunk, matrix: tuple, rows: Array, tile: Value, bounds: Array) -> None:
    (pointers, columns), count = matrix, bounds.length // rows.length.greatest(1)
    with code.loop(*chunk.evenly(rows.length)) as turn:
        own, row = bounds.from_(turn * count), rows.index(turn)
        entry, stop = code.variable(pointers.index(row)), pointers.index(row + 1)
        with code.loop(0, count) as number:
            with code.while_(
                lambda: (entry.get() < stop) & (columns.index(entry.get().least(columns.length - 1)) < number * tile)
            ):
                entry.add(1)
            own[number] = entry.get()


@generated
def _join(code: Code, _: Chunk, kinds: Array, lengths: Array, sections: Array, height: Value, fill: Value) -> None:
    member = code.variable(0)
    with code.while_(lambda: member.get() + height <= kinds.length):
        first, entries = member.get(), code.variable(0)
        member.add(1)
        with code.loop(first, first + height) as other:
            entries.add(lengths.index(other))
        together = (kinds.index(first) & HEIGHT).equals(1) & sections[first].equals(sections[first + height - 1])
        with code.if_(together & (entries.get() * 16 >= lengths.index(first) * height * fill)):
            kinds.add(first, height - 1)
            with code.loop(first + 1, first + height) as other:
                kinds[other] = 0
            member.set(first + height)


@generated
def _fill(code: Code, chunk: Chunk, tables: Tables[Array], lengths: Array, columns: Array) -> None:
    """Masks and columns. Padding in a staggered panel has the column of the first member, which is the longest."""
    entries, stops = (Array.on_stack(code, TALLEST, WORD) for _ in range(2))

    def next_column(member: Value) -> Value:
        column = columns.index(entries[member].least(columns.length - 1))
        return code.select(entries[member] < stops[member], column, np.iinfo(np.int64).max)

    with each_panel(code, tables, *own_bands(chunk, tables)) as panel:
        height, aligned = panel.kind & HEIGHT, has(panel.kind, ALIGNED)
        with code.loop(0, height) as member:
            entries[member] = tables.starts[panel.member + member]
            stops[member] = entries[member] + lengths.index(panel.member + member)
        with code.if_(aligned), code.loop(0, panel.steps) as step:
            least, mask = code.variable(np.iinfo(np.int64).max), code.variable(0)
            with code.loop(0, height) as member:
                least.set(least.get().least(next_column(member)))
            with code.loop(0, height) as member:
                held = next_column(member).equals(least.get()).to(WORD)
                entries.add(member, held)
                mask.add(held << member)
            tables.columns[panel.column + step], tables.masks[panel.step + step] = least.get(), mask.get()
        with code.if_(~aligned), code.loop(0, panel.steps) as step:
            mask = code.variable(0)
            with code.loop(0, height) as member:
                held = entries[member] + step < stops[member]
                column = columns[code.select(held, entries[member], entries[0]) + step]
                tables.columns[panel.column + step * height + member] = column
                mask.add(held.to(WORD) << member)
            tables.masks[panel.step + step] = mask.get()
