"""How a pattern's entries fall into the blocks of a layout. Counts from a whole profile are exact."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from einloom.mapping.placement import Cuts, Layout, Split, Touch, part_at
from einloom.storage.blocks import spread
from einloom.storage.profile import Profile

BIN_ENTRIES = 8  # of a sample, which stand for the rows near them
NEIGHBOURS = 16  # of a block's sampled slices, on each side of one; its share there is then known to about 18%


class Rows(NamedTuple):
    """Pairs of a block and a coordinate that it touches, each of which stands for `weights` of them."""

    blocks: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


class Occupancy:
    def __init__(self, profile: Profile) -> None:
        self.profile, self.shape = profile, profile.shape
        self.distinct: Callable[[int], Any] = cache(lambda mode: np.unique(profile.columns[mode], return_inverse=True))
        self.entries, self.rows, self.touched = cache(self._entries), cache(self._rows), cache(self._touched)
        self.by_owner = cache(self._by_owner)

    def parts(self, mode: int, cuts: Cuts) -> np.ndarray:
        """Of each entry."""
        coordinates, which = self.distinct(mode)
        return part_at(cuts, coordinates)[which]

    def blocks(self, layout: Layout) -> np.ndarray:
        """Of each entry, numbered as by `Layout.block_numbers`."""
        numbers = np.zeros(len(self.profile.columns[0]), np.int64)
        for mode, extent in enumerate(self.shape):
            if (count := layout.parts(Split(mode))) > 1:
                numbers = numbers * count + self.parts(mode, layout.cuts_of(mode, extent))
        return numbers

    def _entries(self, layout: Layout) -> np.ndarray:
        """On each rank."""
        return self.profile.weight * np.bincount(self.blocks(layout), minlength=layout.ranks)[layout.block_numbers()]

    def _rows(self, layout: Layout, mode: int) -> Rows:
        """From a sample, a slice's entries are taken to fall into a block as often as those of the slices near it."""
        (coordinates, which), profile = self.distinct(mode), self.profile
        before, pairs = np.append(0, np.cumsum(np.bincount(which))), self.blocks(layout) * len(coordinates) + which
        pairs, counts = np.unique(pairs, return_counts=True)
        blocks, which = np.divmod(pairs, max(len(coordinates), 1))
        if profile.is_whole:
            return Rows(blocks, coordinates[which], np.ones(len(blocks)))
        starts, own = np.append(0, np.cumsum(np.bincount(blocks))), np.append(0, np.cumsum(counts))
        first = np.maximum(np.arange(len(pairs)) - NEIGHBOURS, starts[blocks])
        last = np.minimum(np.arange(len(pairs)) + NEIGHBOURS, starts[blocks + 1] - 1)
        inside, around = own[last + 1] - own[first], before[which[last] + 1] - before[which[first]]
        share = np.maximum(inside - 1, 1) / np.maximum(around - 1, 1)  # less the entry that was chosen for being inside
        sizes = np.maximum(profile.slice_sizes(mode, coordinates), 1)[which]
        return Rows(blocks, coordinates[which], counts * profile.weight * (1 - (1 - share) ** sizes) / (sizes * share))

    def _touched(self, touch: Touch) -> np.ndarray:
        """Coordinates, on each rank."""
        layout, (blocks, _, weights) = touch.layout, self.rows(touch.layout, touch.mode)
        cuts, found = layout.boxes(self.shape), np.bincount(blocks, weights, layout.ranks)[layout.block_numbers()]
        return np.minimum(found, (cuts.stop - cuts.start)[:, touch.mode])

    def _by_owner(self, touch: Touch, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
        """The rows that each block touches in each part: a key for each such pair, and their number."""
        blocks, rows, weights = self.rows(touch.layout, touch.mode)
        return totals(blocks * touch.layout.ranks + part_at(cuts, rows), weights)

    def meetings(self, rows: Rows, mode: int, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The entries in the slices `rows`, for each pair of a block there and one of the entries' `numbers`."""
        from scipy.sparse import coo_array

        profile, weights, own = self.profile, rows.weights, np.ones(len(numbers))
        if profile.is_whole:
            edges, bins = self.distinct(mode)
            weights = weights * np.isin(rows.rows, edges)
        else:
            edges = np.unique(np.sort(profile.columns[mode])[::BIN_ENTRIES])
            bins = np.searchsorted(edges, profile.columns[mode], "right") - 1
            weights, own = weights * profile.slice_sizes(mode, rows.rows), 1 / np.bincount(bins)[bins]
        kinds, which = np.unique(numbers, return_inverse=True)
        places, count = np.maximum(np.searchsorted(edges, rows.rows, "right") - 1, 0), max(len(edges), 1)
        left = coo_array((weights, (rows.blocks, places)), (rows.blocks.max(initial=0) + 1, count))
        met = (left.tocsr() @ coo_array((own, (bins, which)), (count, max(len(kinds), 1))).tocsr()).tocoo()
        return met.row.astype(np.int64), kinds[met.col], met.data


def totals(keys: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and the sum of the weights of each."""
    if keys.max(initial=0) < 16 * len(keys):
        sums = np.bincount(keys, weights)
        return np.flatnonzero(sums), sums[sums > 0]
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(which, weights)


def matches(wanted: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All pairs of positions at which the two are equal."""
    order = np.argsort(keys, kind="stable")
    first, last = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
    own, nth = spread(last - first)
    return own, order[first[own] + nth]
