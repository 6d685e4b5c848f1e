"""Renumbering a mode to the coordinates that occur in it, and back. The entries keep their order."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from einloom.storage.levels import Compressed, Dense, index_type
from einloom.storage.pattern import DENSE_ROOT_RATIO, Pattern
from einloom.storage.sorting import histogram, take
from einloom.storage.stored import Stored, no_entries


def occupied(pattern: Pattern, mode: int) -> np.ndarray:
    """The coordinates that occur, in order. Cached."""
    if (key := ("occupied", mode)) not in pattern.derived:
        own = pattern if mode or len(pattern.shape) == 1 else pattern.with_root(False)
        nodes, extent = own.levels[mode].compressed(own.sizes[mode]).coordinates, pattern.shape[mode]
        is_short = extent <= DENSE_ROOT_RATIO * len(nodes)
        found = np.flatnonzero(histogram(nodes, extent)) if is_short else np.unique(nodes)
        pattern.derived[key] = found.astype(np.int64) if pattern.nnz else np.zeros(0, np.int64)
    return pattern.derived[key]


def compacted(tensor: Stored, modes: tuple[int, ...]) -> Stored:
    """Cached, so that the layouts that are built for it last."""

    def numbers(mode: int, coordinates: np.ndarray) -> np.ndarray:
        if tensor.shape[mode] > DENSE_ROOT_RATIO * len(coordinates):
            return np.searchsorted(rows[mode], coordinates)
        table = np.empty(tensor.shape[mode], coordinates.dtype)
        table[rows[mode]] = np.arange(len(rows[mode]))
        return take(table, coordinates)

    tensor, key = tensor.checked(), ("compacted", modes)
    if key not in tensor.derived:
        rows = {mode: occupied(tensor.pattern, mode) for mode in modes}
        shape = [len(rows[mode]) if mode in rows else extent for mode, extent in enumerate(tensor.shape)]
        tensor.derived[key] = _renumbered(tensor, key, modes, shape, numbers)
    return tensor.derived[key]


def halves(pattern: Pattern, mode: int, run: range) -> list[tuple[Pattern, np.ndarray]]:
    """The entries whose coordinate in `mode` is in `run`, counted from its start, and the others. Cached.

    Each comes with the positions of its entries.
    """
    if (key := ("halves", mode, run)) not in pattern.derived:
        columns, shape = pattern.columns(), pattern.shape
        is_inside = (columns[mode] >= run.start) & (columns[mode] < run.stop)
        inside, outside = (np.flatnonzero(own).astype(index_type(pattern.nnz)) for own in (is_inside, ~is_inside))
        near = (take(own, inside) - run.start * (m == mode) for m, own in enumerate(columns))
        pattern.derived[key] = [
            (Pattern.from_sorted(near, (*shape[:mode], len(run), *shape[mode + 1 :]), len(inside)), inside),
            (Pattern.from_sorted((take(own, outside) for own in columns), shape, len(outside)), outside),
        ]
    return pattern.derived[key]


def half(tensor: Stored, mode: int, run: range, outer: bool) -> Stored:
    """One of the `halves`. The `outer` one is compacted in all its modes. Cached."""
    if (key := ("half", mode, run, outer)) not in tensor.derived:
        pattern, positions = halves(tensor.pattern, mode, run)[outer]
        own = Stored(pattern, take(tensor.values, positions))
        tensor.derived[key] = compacted(own, tuple(range(len(pattern.shape)))) if outer else own
    return tensor.derived[key]


def expanded(tensor: Stored, rows: Mapping[int, np.ndarray], shape: tuple[int, ...]) -> Stored:
    """`rows` has the coordinates that some modes had before they were compacted."""
    return _renumbered(tensor, ("expanded", shape), list(rows), shape, lambda mode, own: take(rows[mode], own))


def _renumbered(
    tensor: Stored, key: tuple, modes: Sequence[int], shape: Sequence[int], new: Callable[..., np.ndarray]
) -> Stored:
    if not tensor.nnz:
        return no_entries(tuple(shape), tensor.dtype)
    if key not in tensor.pattern.derived:
        old = tensor.pattern.with_root(False) if 0 in modes and len(shape) > 1 else tensor.pattern
        levels = list(old.levels)
        for mode in modes:
            if not isinstance(levels[mode], Dense) or shape[mode] != old.shape[mode]:
                pointers, coordinates = levels[mode].compressed(old.sizes[mode])
                levels[mode] = Compressed(pointers, new(mode, coordinates).astype(index_type(shape[mode]), copy=False))
        pattern = Pattern(tuple(shape), tuple(levels))
        is_short = len(shape) > 1 and shape[0] <= DENSE_ROOT_RATIO * tensor.nnz
        tensor.pattern.derived[key] = pattern.with_root(True) if is_short else pattern
    return Stored(tensor.pattern.derived[key], tensor.values)
