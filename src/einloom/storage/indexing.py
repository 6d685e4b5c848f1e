"""Selecting and renumbering the entries of a sparse tensor."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from einloom.machine.memory import require_memory
from einloom.storage.stored import Stored, from_coordinates, no_entries

Column = Any  # the 64-bit coordinates of all entries in one mode: an array of NumPy, or of PyTorch on a device


def select(tensor: Stored, key: Sequence[int | range], shape: tuple[int, ...]) -> Stored | np.ndarray:
    """One coordinate or a range of them in each mode; a single entry comes back as a dense scalar."""
    keep, columns = selected(_wide(tensor), key)
    if not shape:
        return np.asarray(tensor.values[keep].sum(dtype=tensor.dtype))
    return from_coordinates([column[keep] for column in columns], tensor.values[keep], shape)


def diagonal(tensor: Stored, labels: Sequence[int], shape: tuple[int, ...]) -> Stored:
    """The entries whose coordinates agree wherever `labels` do, with one mode per label."""
    keep, columns = on_diagonal(tensor.pattern.columns(), labels)
    return from_coordinates([column[keep] for column in columns], tensor.values[keep], shape)


def take(tensor: Stored, wanted: np.ndarray, mode: int, shape: tuple[int, ...]) -> Stored:
    """`np.take` for coordinates `wanted`, which are in range and may repeat."""
    columns = tensor.pattern.columns()
    order = np.argsort(wanted, axis=None)
    first, last = (np.searchsorted(wanted.ravel()[order], columns[mode], side) for side in ("left", "right"))
    copies = last - first
    total = int(copies.sum())
    require_memory(total * 8 * (len(shape) + 3), f"taking {total:,} entries", "take fewer slices at once")
    entries = np.repeat(np.arange(len(copies)), copies)
    places = order[np.arange(total) - (np.cumsum(copies) - last)[entries]]
    columns = [column[entries] for column in columns]
    columns[mode : mode + 1] = np.unravel_index(places, wanted.shape)
    return from_coordinates(columns, tensor.values[entries], shape)


def reshape(tensor: Stored, shape: tuple[int, ...]) -> Stored:
    if not len(tensor.values):
        return no_entries(shape, tensor.dtype)
    return from_coordinates(reshaped(_wide(tensor), tensor.shape, shape), tensor.values, shape)


def _wide(tensor: Stored) -> list[np.ndarray]:
    return [column.astype(np.int64) for column in tensor.pattern.columns()]


def selected(columns: Sequence[Column], key: Sequence[int | range]) -> tuple[Column, list[Column]]:
    """Which entries are within `key`, and their coordinates in the modes that stay."""
    keep, moved = columns[0] >= 0, []
    for column, part in zip(columns, key):
        if isinstance(part, range):
            moved.append((column - part.start) // part.step)
            keep &= (moved[-1] * part.step + part.start == column) & (moved[-1] >= 0) & (moved[-1] < len(part))
        else:
            keep &= column == part
    return keep, moved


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
        flat, own = columns[0] * 0, list[Column]()
        for column, extent in zip(columns[before], old[before]):
            flat = flat * extent + column
        for extent in reversed(new[after]):
            flat, own = flat // extent, [flat % extent, *own]
        made += own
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
