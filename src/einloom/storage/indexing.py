"""Selecting and renumbering the entries of a sparse tensor."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from einloom.machine.memory import require_memory
from einloom.storage.stored import Stored, from_coordinates, no_entries


def select(tensor: Stored, key: Sequence[int | range], shape: tuple[int, ...]) -> Stored | np.ndarray:
    """One coordinate or a range of them in each mode; a single entry comes back as a dense scalar."""
    keep, columns = np.ones(len(tensor.values), bool), []
    for column, part in zip(tensor.pattern.columns(), key):
        if isinstance(part, range):
            moved, skipped = np.divmod(column.astype(np.int64) - part.start, part.step)
            keep &= (skipped == 0) & (moved >= 0) & (moved < len(part))
            columns.append(moved)
        else:
            keep &= column == part
    if not shape:
        return np.asarray(tensor.values[keep].sum(dtype=tensor.dtype))
    return from_coordinates([column[keep] for column in columns], tensor.values[keep], shape)


def diagonal(tensor: Stored, labels: Sequence[int], shape: tuple[int, ...]) -> Stored:
    """The entries whose coordinates agree wherever `labels` do, with one mode per label."""
    keep, columns = np.ones(len(tensor.values), bool), dict[int, np.ndarray]()
    for column, label in zip(tensor.pattern.columns(), labels):
        keep &= columns.setdefault(label, column) == column
    return from_coordinates([column[keep] for column in columns.values()], tensor.values[keep], shape)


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
    old, new = tensor.pattern.columns(), list[np.ndarray]()
    for before, after in matching_groups(tensor.shape, shape):
        flat = np.ravel_multi_index(old[before], tensor.shape[before]) if old[before] else np.zeros_like(old[0])
        new += np.unravel_index(flat, shape[after]) if shape[after] else ()
    return from_coordinates(new, tensor.values, shape)


def matching_groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes of the same size, which is not 0, into the shortest runs of modes with equal products."""
    i = j = 0
    while i < len(old) or j < len(new):
        m, n = min(i + 1, len(old)), min(j + 1, len(new))
        while (left := math.prod(old[i:m])) != (right := math.prod(new[j:n])):
            m, n = (m + 1, n) if left < right else (m, n + 1)
        yield slice(i, m), slice(j, n)
        i, j = m, n
