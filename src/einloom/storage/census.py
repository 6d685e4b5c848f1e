"""What the choice of an arrangement knows of a tensor: how many fibres of each kind it has, and how its slices vary."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from einloom.machine.cache import cached_property
from einloom.native.arrays import Array
from einloom.native.builder import UNSIGNED, Code
from einloom.native.chunks import split_work
from einloom.native.routine import Chunk, generated
from einloom.storage.arranged import coordinate_type
from einloom.storage.pattern import Pattern
from einloom.storage.sorting import MOVE_SECONDS, slice_sizes
from einloom.storage.statistics import Support

SKETCH_BITS = 10  # 1,024 buckets, which count distinct tuples to about 3%
DISTINCT_FROM = 0.9  # tuples for each entry, from which more modes are taken to make every entry distinct
_MIXERS = np.random.default_rng(0).integers(2**63, size=64) | 1


class Slices(NamedTuple):
    """Of one mode."""

    largest: float  # entries
    reached: list[float]  # slices, by a random half of the entries to the power of 0, 1, 2, ...


class Census:
    """Each figure is taken when it is first asked for, and stays with the pattern. Without one, entries are uniform."""

    def __init__(self, shape: tuple[int, ...], entries: int, pattern: Pattern | None = None) -> None:
        self.shape, self.entries, self._pattern = shape, entries, pattern
        self._known = {} if pattern is None else pattern.census

    def tuples(self, modes: frozenset[int]) -> float:
        """How many distinct coordinates there are in these modes together."""
        return self._remembered(modes, self._count)

    def slices(self, mode: int) -> Slices:
        return self._remembered(mode, self._survey)

    def _remembered(self, key: Any, take: Callable) -> Any:
        if key not in self._known:
            self._known[key] = take(key)
        return self._known[key]

    @cached_property
    def _columns(self) -> tuple[np.ndarray, ...]:
        assert self._pattern is not None
        return tuple(self._pattern.column(m).astype(coordinate_type(max(self.shape))) for m in range(len(self.shape)))

    def _count(self, modes: frozenset[int]) -> float:
        if self._pattern is None:
            return Support(frozenset(range(len(self.shape))), self.entries).project(modes, self.shape).tuples
        if len(modes) == 1:
            return self.slices(min(modes)).reached[0]
        if max(modes) == len(modes) - 1:
            return self._pattern.sizes[len(modes)]
        shortest = min(sorted(modes), key=self.shape.__getitem__)
        if len(modes) > 3 and self.tuples(modes - {shortest}) >= DISTINCT_FROM * self.entries:
            return self.entries
        split = split_work(self.entries * MOVE_SECONDS)
        least = np.full((split.threads, 1 << SKETCH_BITS), 2**64 - 1, UNSIGNED)
        _sketch(split, self._columns, _MIXERS[: len(self.shape)] * np.isin(range(len(self.shape)), [*modes]), least)
        # The least of a bucket's n uniform numbers is exponential with the rate n; in an empty one it has passed 1.
        fractions = least.min(0) / 2.0**64
        return min(float(np.count_nonzero(fractions < 1) * len(fractions) / fractions.sum()), self.entries)

    def _survey(self, mode: int) -> Slices:
        if self._pattern is None:
            count = self.tuples(frozenset([mode]))
            sizes, counts = np.array([self.entries / count]), np.array([count])
        else:
            sizes, counts = np.unique(slice_sizes(self._columns[mode], self.shape[mode]), return_counts=True)
        missed = (1 - 0.5 ** np.arange(self.entries.bit_length() + 1))[:, None] ** sizes
        return Slices(float(sizes[-1]), (np.sum((1 - missed) * counts, 1)).tolist())


@generated
def _sketch(code: Code, chunk: Chunk, columns: tuple[Array, ...], mixers: Array, least: Array) -> None:
    """Hash each entry's coordinates. The top bits pick a bucket, which keeps the least of the other bits."""
    own, weights = least.from_(chunk.slot << SKETCH_BITS), [mixers[mode] for mode in range(len(columns))]
    with code.loop(*chunk.evenly(columns[0].length)) as entry:
        mixed = sum((column.index(entry) * weight for column, weight in zip(columns, weights)), code.constant(1))
        mixed = mixed.to(UNSIGNED)
        mixed = (mixed ^ (mixed >> 32)) * int(_MIXERS[-1])
        bucket, rest = mixed >> (64 - SKETCH_BITS), mixed << SKETCH_BITS
        with code.if_(rest < own[bucket], rare=True):
            own[bucket] = rest
