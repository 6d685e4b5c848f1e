"""Coordinate tuples as single integers that sort the same way."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from einloom.storage.levels import index_type

_KEY_LIMIT = 2**63
_BLOCK = 1 << 16  # keys that are packed at a time, in the cache


def linear_keys(columns: Iterable[np.ndarray], extents: Sequence[int], count: int) -> tuple[np.ndarray, int]:
    """One key for each of `count` tuples, and a bound on the keys.

    Modes are multiplied out while that fits in 63 bits, and relabelled to the tuples that occur when it does not.
    """
    keys, bound = np.zeros(count, np.int64), 1
    for column, extent in zip(columns, extents):
        if bound * extent >= _KEY_LIMIT:
            keys, bound = relabel(keys, bound)
        if bound * extent >= _KEY_LIMIT:
            column, extent = relabel(column.astype(np.int64), extent)
        keys *= extent
        keys += column
        bound *= extent
    return keys, bound


def unravelled(keys: Any, extents: Sequence[int]) -> list:
    """The coordinates that were multiplied out into `keys`, which are NumPy's or PyTorch's."""
    columns = []
    for extent in reversed(extents[1:]):
        rest = keys // max(extent, 1)
        columns.append(keys - rest * extent)  # NumPy's % is not vectorised
        keys = rest
    return [keys, *reversed(columns)][: len(extents)]


def relabel(keys: np.ndarray, bound: int) -> tuple[np.ndarray, int]:
    """Number the distinct keys 0, 1, ... in increasing order; also gives how many there are."""
    order = stable_order(keys, bound)
    first = run_starts(keys.take(order))
    labels = np.empty(len(keys), np.int64)
    labels[order] = np.cumsum(first) - 1
    return labels, int(np.count_nonzero(first))


def stable_order(keys: np.ndarray, bound: int) -> np.ndarray:
    """The permutation that sorts `keys` and keeps equal ones in their order."""
    bits, order = len(keys).bit_length(), None
    for shift in range(0, max((bound - 1).bit_length(), 1), digit := 63 - bits):  # mostly once
        # Some of a key's bits and its position in one word: NumPy's vectorised sort is several times its argsort.
        packed = keys.copy() if order is None else keys[order]
        for start in range(0, len(keys), _BLOCK):
            own = packed[start : start + _BLOCK]
            if bound >> digit:
                own[:] = own >> shift & (1 << digit) - 1
            own <<= bits
            own |= np.arange(start, start + len(own))
        packed.sort()
        packed &= (1 << bits) - 1
        order = packed.astype(index_type(len(keys))) if order is None else order[packed]
        del packed
    assert order is not None
    return order


def run_starts(values: np.ndarray) -> np.ndarray:
    """True where a value differs from the one before it."""
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first
