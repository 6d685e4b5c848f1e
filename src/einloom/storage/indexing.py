"""Selecting and renumbering the entries of a sparse tensor."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from einloom.machine.memory import require_memory
from einloom.native.arrays import Array, as_bits
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import WHOLE
from einloom.native.routine import Chunk, generated
from einloom.storage.keys import unravelled
from einloom.storage.levels import Compressed, Dense, Level, index_type, root_level
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored, from_coordinates, no_entries

_LANES = 8  # entries of a fibre that are copied at once

Column = Any  # the 64-bit coordinates of all entries in one mode: an array of NumPy, or of PyTorch on a device


def select(tensor: Stored, key: Sequence[int | range], shape: tuple[int, ...]) -> Stored | np.ndarray:
    """One coordinate or a range of them in each mode; a single entry comes back as a dense scalar."""
    if 0 in shape:
        return no_entries(shape, tensor.dtype)
    parts = [part if isinstance(part, range) else range(part, part + 1) for part in key]
    (root, *_), first = tensor.pattern.levels, parts[0]
    if isinstance(root, Dense):
        top: Level = Dense(len(first))
        positions = np.arange(first.start, first.stop, first.step)
    else:
        top, positions = _within(root, np.zeros(1, int), first, tensor.shape[0])
    pattern, values = _below(tensor, top, positions, parts)
    if not shape:
        return np.asarray(values.sum(dtype=tensor.dtype))
    if pattern.shape == shape and len(shape) <= 1 + isinstance(top, Dense) and parts[-1].step > 0:
        return Stored(pattern, values)
    columns = [pattern.column(mode) for mode, part in enumerate(key) if isinstance(part, range)]
    return from_coordinates(columns, values, shape, owned=True)


def diagonal(tensor: Stored, labels: Sequence[int], shape: tuple[int, ...]) -> Stored:
    """The entries whose coordinates agree wherever `labels` do, with one mode per label."""
    keep, columns = on_diagonal(tensor.pattern.columns(), labels)
    places = np.flatnonzero(keep)
    return from_coordinates([column[places] for column in columns], tensor.values[places], shape, owned=True)


def take(tensor: Stored, wanted: np.ndarray, mode: int, shape: tuple[int, ...]) -> Stored:
    """`np.take` for coordinates `wanted`, which are in range and may repeat."""
    if 0 in shape or not tensor.nnz:
        return no_entries(shape, tensor.dtype)
    order = (mode, *(other for other in range(len(tensor.shape)) if other != mode))
    turned, positions, extent = tensor.transposed(order), wanted.ravel(), wanted.size
    top: Level = Dense(extent)
    if isinstance(root := turned.pattern.levels[0], Compressed):
        positions = np.searchsorted(root.coordinates, positions).clip(max=len(root.coordinates) - 1)
        top = root_level(np.flatnonzero(root.coordinates[positions] == wanted.ravel()))
        positions = positions[top.coordinates]
    pattern, values = _below(turned, top, positions, [range(extent), *map(range, turned.shape[1:])])
    taken = Stored(pattern, values).transposed(tuple(map(order.index, range(len(order)))))
    return taken if wanted.ndim == 1 else reshape(taken, shape)


def _below(tensor: Stored, top: Level, positions: np.ndarray, parts: list[range]) -> tuple[Pattern, np.ndarray]:
    """What lies within `parts` under the root's nodes at `positions`, which become `top`. Fibres may be left empty."""
    levels, pattern = [top], tensor.pattern
    for mode in range(1, len(parts)):
        level = pattern.levels[mode].compressed(pattern.sizes[mode])
        values = as_bits(tensor.values) if mode == len(parts) - 1 else None
        own, positions = _within(level, positions, parts[mode], tensor.shape[mode], values)
        levels.append(own)
    found = positions.view(tensor.dtype) if parts[1:] else tensor.values[positions]
    return Pattern(tuple(map(len, parts)), tuple(levels)), found


def _within(
    level: Compressed, parents: np.ndarray, part: range, extent: int, values: np.ndarray | None = None
) -> tuple[Compressed, np.ndarray]:
    """The children of `parents` whose coordinates are in `part`, numbered as there; and their `values` or positions."""
    total = np.zeros(1, np.int64)
    _count_children(WHOLE, level.pointers, parents, total)
    room = int(total[0])
    require_memory(24 * room, f"taking up to {room:,} entries", "take fewer slices at once")
    index = index_type(max(room, len(level.coordinates), extent))
    kept = Compressed(np.zeros(len(parents) + 1, index), np.empty(room + _LANES, index))
    carried = np.empty(room + _LANES, index if values is None else values.dtype)
    if part == range(extent):
        _copy_fibres(WHOLE, level, values, parents, kept, carried)
    else:
        sign, step = (1 if part.step > 0 else -1), min(abs(part.step), extent)
        _filter_fibres(
            WHOLE, level, values, parents, kept, carried, (part.start, sign, step, len(part)), strided=step > 1
        )
    count = int(kept.pointers[-1])
    coordinates, carried = (own[:count] if count == room else own[:count].copy() for own in (kept.coordinates, carried))
    return Compressed(kept.pointers, coordinates), carried


def _fibres(pointers: Array, parents: Array) -> Iterator[tuple[Value, Value, Value]]:
    """Inside a loop over `parents`: the number of one, and where its children start and stop."""
    with pointers.code.loop(0, parents.length) as number:
        yield number, pointers.index(parent := parents.index(number)), pointers.index(parent + 1)


@generated
def _count_children(code: Code, _: Chunk, pointers: Array, parents: Array, total: Array) -> None:
    count = code.variable(0)
    for _number, start, stop in _fibres(pointers, parents):
        count.add(stop - start)
    total[0] = count.get()


@generated
def _copy_fibres(
    code: Code, _: Chunk, level: Any, values: Array | None, parents: Array, kept: Any, carried: Array
) -> None:
    """A short fibre is one store, whose surplus the next overwrites."""
    written = code.variable(0)
    for number, start, stop in _fibres(level.pointers, parents):
        with code.loop(start, stop, _LANES) as at:
            place = written.get() + at - start
            kept.coordinates.store(place, level.coordinates.load(at, _LANES, stop - at), _LANES, _LANES)
            own = values.load(at, _LANES, stop - at) if values else code.vector(range(_LANES)) + at
            carried.store(place, own, _LANES, _LANES)
        written.add(stop - start)
        kept.pointers[number + 1] = written.get()


@generated
def _filter_fibres(
    code: Code,
    _: Chunk,
    level: Any,
    values: Array | None,
    parents: Array,
    kept: Any,
    carried: Array,
    part: tuple,
    strided: bool,
) -> None:
    (first, sign, step, length), written = part, code.variable(0)
    for number, start, stop in _fibres(level.pointers, parents):
        with code.loop(start, stop) as at:
            distance = (level.coordinates.index(at) - first) * sign
            new = distance // step if strided else distance
            kept.coordinates[written.get()], carried[written.get()] = new, values[at] if values else at
            written.add(((distance >= 0) & (new < length) & (new * step).equals(distance)).to(WORD))
        kept.pointers[number + 1] = written.get()


def reshape(tensor: Stored, shape: tuple[int, ...]) -> Stored:
    if not len(tensor.values):
        return no_entries(shape, tensor.dtype)
    wide = [column.astype(np.int64) for column in tensor.pattern.columns()]
    return Stored(Pattern.from_sorted(reshaped(wide, tensor.shape, shape), shape, tensor.nnz), tensor.values)


def on_diagonal(columns: Sequence[Column], labels: Sequence[int]) -> tuple[Column, list[Column]]:
    """Which entries' coordinates agree wherever `labels` do, and their coordinates for each label."""
    keep, distinct = columns[0] >= 0, dict[int, Column]()
    for column, label in zip(columns, labels):
        keep &= distinct.setdefault(label, column) == column
    return keep, [*distinct.values()]


def reshaped(columns: Sequence[Column], old: Sequence[int], new: Sequence[int]) -> list[Column]:
    """The coordinates of the same entries in another shape."""
    made: list[Column] = []
    for before, after in matching_groups(old, new):
        flat = columns[0] * 0
        for column, extent in zip(columns[before], old[before]):
            flat *= extent
            flat += column
        made += unravelled(flat, new[after])
    return made


def matching_groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes of the same size, which is not 0, into the shortest runs of modes with equal products."""
    i = j = 0
    while i < len(old) or j < len(new):
        m, n = min(i + 1, len(old)), min(j + 1, len(new))
        while (left := math.prod(old[i:m])) != (right := math.prod(new[j:n])):
            m, n = (m + 1, n) if left < right else (m, n + 1)
        yield slice(i, m), slice(j, n)
        i, j = m, n
