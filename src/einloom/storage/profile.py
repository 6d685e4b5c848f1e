"""What a partition is chosen from: a sample of a tensor's entries, and the number of entries in each of its slices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einloom.storage.pattern import Pattern
from einloom.storage.sorting import histogram

# Entries in a sample. With this many for each rank, the size of a block is known to about 2%.
FOR_EACH_RANK, FEWEST, MOST = 2048, 1 << 14, 1 << 19
BINS = 1 << 22  # the slices of a longer mode share their counters


class Profile(NamedTuple):
    shape: tuple[int, ...]
    nnz: int
    columns: Sequence[np.ndarray]  # of the sample
    sizes: Sequence[np.ndarray]  # for each mode

    @property
    def is_whole(self) -> bool:
        return len(self.columns[0]) == self.nnz

    @property
    def weight(self) -> float:
        """The entries that one of the sample stands for."""
        return self.nnz / max(len(self.columns[0]), 1)

    def slice_sizes(self, mode: int, coordinates: np.ndarray) -> np.ndarray:
        others = self.nnz / BINS * max(1 - BINS / max(self.shape[mode], 1), 0)
        return np.maximum(self.sizes[mode][coordinates % BINS] - others, 0)


def sampled_positions(nnz: int, ranks: int) -> np.ndarray:
    """One at random from each of many equal runs, so that the first mode's share of any range is nearly exact."""
    count = min(max(FOR_EACH_RANK * ranks, FEWEST), MOST)
    if nnz <= count:
        return np.arange(nnz)
    ends = np.linspace(0, nnz, count + 1).astype(np.int64)
    return np.random.default_rng(0).integers(ends[:-1], ends[1:])


def profile_of(
    pattern: Pattern, positions: np.ndarray | slice, shape: tuple[int, ...] = (), corner: Sequence[int] = ()
) -> Profile:
    """With a `shape` and a `corner`, the pattern is a block of a tensor, and this is its part of that one's profile."""
    shape, columns, sizes = shape or pattern.shape, [], []
    for mode, (extent, start) in enumerate(zip(shape, corner or [0] * len(shape))):
        column = pattern.column(mode)
        if start or extent > BINS:
            column = column + np.array(start, np.int32 if extent < 2**31 else np.int64)
        columns.append(column[positions])
        sizes.append(histogram(column % BINS if extent > BINS else column, min(extent, BINS)))
    return Profile(shape, pattern.nnz, columns, sizes)
