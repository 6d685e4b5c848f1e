"""Choosing a sweep's tour: the order of the modes, their levels, the interleaving, and the partial results to keep.

A candidate is an order, what links each mode to the next, and a size of tiles. The search climbs from some usual
candidates to better neighbours. Its steps are counted, so the same tensor and sweep always get the same tour.
"""

import math
from collections.abc import Iterator
from enum import IntEnum
from itertools import accumulate, chain, pairwise, product
from typing import NamedTuple

from einloom.machine.host import CACHE_LINE, VectorUnit, host_caches
from einloom.schedule import movement
from einloom.schedule.indices import Tour
from einloom.schedule.kernels import EXPECTED_CALLS, SORT
from einloom.schedule.sweeps import Sweep
from einloom.storage.arranged import BUILD_BYTES, Arrangement, coordinate_bits, key_bits, layout_bytes
from einloom.storage.census import Census
from einloom.storage.pattern import DENSE_ROOT_RATIO

MOST_STEPS, STEP_SECONDS = 600, 2e-4  # candidates that are rated, and about the time for each
TUNING_STEPS = 1500
SEARCH_SHARE = 0.25  # of the time of the expected calls, that the search may take
DOMINANT = 0.25  # of a thread's entries, from which a slice is cut into pieces
THREADED_FROM = 20_000  # entries; walks over fewer seldom get threads, so nothing is arranged for them
PIECES_PER_THREAD = 64
PARTIAL_BYTES = 64 << 20  # of partial results at most, or the size of the tensor if that is more
IN_ORDER_FROM = 0.7  # of the first mode's rows that each tile reads, from which the processor sees them coming
PREFETCH_FROM = 0.03  # of the reads of rows over a line long that miss the L2 cache
PREFETCH_CACHES = 3  # L2 caches that a mode's rows would fill, from which they are always prefetched


class Link(IntEnum):
    """How a mode goes on from the one before it."""

    INTERLEAVED = 0  # in the same level, with their bits in turns
    FOLLOWING = 1  # in the same level, with its bits after the other's
    BELOW = 2  # in the next level
    KEPT = 3  # likewise, and the sums over that level are stored


class Candidate(NamedTuple):
    order: tuple[int, ...]
    links: tuple[Link, ...]
    tile: int = 0  # if not 0, the later modes' bits beyond this many go first

    def cut(self, least: Link) -> list[tuple[int, ...]]:
        """The runs of modes between links that are at least this loose."""
        starts = [0, *(place + 1 for place, link in enumerate(self.links) if link >= least)]
        return [self.order[start:stop] for start, stop in pairwise([*starts, len(self.order)])]


class Choice(NamedTuple):
    seconds: float  # of a sweep on one thread, with a share of the time to build the layout
    tour: Tour
    nbytes: float  # of the layout, the partial results and the copies of outputs, beside the tensor
    candidates: int = 0
    default_seconds: float | None = None  # if it was measured: of the whole program, on the model's choice


def stored_tour(shape: tuple[int, ...], entries: int) -> Tour:
    """Through the tensor as it is, which needs no further memory."""
    census, modes = Census(shape, entries), range(len(shape))
    arrangement = Arrangement(tuple((mode,) for mode in modes), (), shape[0] <= DENSE_ROOT_RATIO * entries)
    return Tour(arrangement, tuple(census.tuples(frozenset(modes[: mode + 1])) for mode in modes))


class Search:
    def __init__(self, sweep: Sweep, census: Census, unit: VectorUnit, threads: int, room: float) -> None:
        """A tour may take `room` bytes."""
        threads = threads if census.entries >= THREADED_FROM else 1
        self.sweep, self.census, self.threads, self.room = sweep, census, threads, room
        self.traffic = movement.Traffic(sweep, census, unit, host_caches(), threads)
        self.widths = [coordinate_bits(extent) for extent in census.shape]
        self.modes = tuple(range(len(census.shape)))
        self.stored = Candidate(self.modes, (Link.BELOW,) * (len(self.modes) - 1))
        self.rated: dict[Candidate, Choice] = {}

    def ranked(self, steps: float | None = None) -> list[Choice]:
        """The distinct tours that fit, fastest first. By default the search is as long as is likely to repay."""
        open_ = set(seeds := list(self._seeds()))
        best = min(map(self._merit, seeds))[0]
        if steps is None:
            steps = min(MOST_STEPS, SEARCH_SHARE * EXPECTED_CALLS * best / STEP_SECONDS)
        done, patience = set[Candidate](), steps > MOST_STEPS
        while open_ and len(self.rated) < steps:
            here = min(open_, key=self._merit)
            if self._merit(here)[0] > 1.2 * best and not patience:
                break
            done.add(here)
            open_ = (open_ | set(self._neighbours(here))) - done
            best = min([best, *(self._merit(candidate)[0] for candidate in open_)])
        fitting = [self.rated[c] for c in sorted(self.rated, key=self._merit) if self._merit(c)[0] < math.inf]
        return list({each.tour: each._replace(candidates=len(fitting)) for each in fitting}.values())

    def as_stored(self) -> Choice:
        return self._rate(self.stored)._replace(candidates=1)

    def _merit(self, candidate: Candidate) -> tuple[float, Candidate]:
        if candidate not in self.rated:
            self.rated[candidate] = self._rate(candidate)
        rated = self.rated[candidate]
        return rated.seconds if rated.nbytes <= self.room or candidate == self.stored else math.inf, candidate

    def _seeds(self) -> Iterator[Candidate]:
        rising = sorted(self.modes, key=self.census.shape.__getitem__)
        inner = len(rising) - 2
        yield self.stored
        yield Candidate(self.modes, (Link.INTERLEAVED,) * (inner + 1))
        for mode in self.modes:
            others = [other for other in rising if other != mode]
            yield Candidate((mode, *others), (Link.BELOW, *[Link.INTERLEAVED] * inner))
            yield Candidate((*others, mode), (*[Link.FOLLOWING] * inner, Link.KEPT))
            yield Candidate((*others, mode), (Link.KEPT,) * (inner + 1))

    def _neighbours(self, candidate: Candidate) -> Iterator[Candidate]:
        order, links, _ = candidate
        for place, link in product(range(len(links)), Link):
            yield candidate._replace(links=(*links[:place], link, *links[place + 1 :]))
        for mode, place in product(order, range(len(order))):
            rest = [other for other in order if other != mode]
            yield candidate._replace(order=(*rest[:place], mode, *rest[place:]))
        widest = max(self.traffic.row_bytes)
        for tile in (0, *(max((size // widest).bit_length() - less, 1) for size in host_caches() for less in (2, 3))):
            if tile < max(self.widths[mode] for mode in order[1:]):
                yield candidate._replace(tile=tile)

    def _interleaved(self, counts: dict[int, int]) -> list[int]:
        """`counts` bits of each mode. Each is from the mode whose range of rows is then the largest in bytes."""
        sizes = [
            (-max(self.traffic.row_bytes[mode], 1) << (count - bit), mode)
            for mode, count in counts.items()
            for bit in range(count)
        ]
        return [mode for _, mode in sorted(sizes)]

    def _rate(self, candidate: Candidate) -> Choice:
        (order, links, tile), census = candidate, self.census
        shape, entries = census.shape, census.entries

        groups, levels = candidate.cut(Link.FOLLOWING), candidate.cut(Link.BELOW)
        early = {mode: max(self.widths[mode] - tile, 0) if tile and mode not in groups[0] else 0 for mode in order}
        late = (self._interleaved({mode: self.widths[mode] - early[mode] for mode in group}) for group in groups)
        bits = tuple(chain(self._interleaved(early), *late))

        def runs(modes: tuple[int, ...]) -> float:
            """Tiles of the other modes cut a fibre of mean length into some of as many parts."""
            if len(modes) == len(order):
                return entries
            tiles = math.prod(-(-shape[m] >> tile) for m in order if early[m] and m not in modes)
            count = census.tuples(frozenset(modes))
            return count * max(-tiles * math.expm1(-entries / count / tiles), 1)

        nodes = list(accumulate(map(runs, accumulate(levels)), max))
        repeats = {own[-1]: runs(own) for own, group in zip(accumulate(groups), groups) if len(group) == 1}
        as_stored = order == self.modes and len(levels) == len(order) and not tile
        largest = min(census.slices(mode).largest for mode in levels[0]) if len(levels) > 1 else 1
        is_dominant = self.threads > 1 and largest > DOMINANT * entries / self.threads
        pieces = PIECES_PER_THREAD * self.threads if is_dominant and not as_stored else 1
        whole = len(levels[0]) == 1 and pieces == 1 and not any(early.values())
        whole &= shape[order[0]] <= DENSE_ROOT_RATIO * entries and self.widths[order[0]] <= key_bits(entries)
        arrangement = Arrangement(
            tuple(tuple(sorted(level)) for level in levels), () if as_stored else bits, whole, pieces
        )
        below = [link for link in links if link >= Link.BELOW]
        # An empty slice of a Dense root has no sum, and must not be given a row of zeros.
        wanted = [level for level, link in enumerate(below, 1) if link == Link.KEPT and (level > 1 or not whole)]
        kept, misses = self.traffic.shared(arrangement, wanted), self.traffic.misses(bits)
        tiles = math.prod(-(-shape[mode] >> tile) for mode in order if early[mode])
        in_order = len(groups[0]) == 1 and runs(groups[0]) >= IN_ORDER_FROM * tiles * shape[order[0]]
        leading = order[0] if in_order else None
        work, held, copies = self.traffic.work(arrangement, nodes, kept, repeats, misses, leading)
        seconds, nbytes = movement.seconds(work), held + copies if held <= self._most_kept else math.inf
        if as_stored:  # where the largest slice keeps one thread busy
            seconds *= max(1, self.threads * largest / entries, 1 + (self.threads > 1) * largest / entries)
        else:
            seconds += SORT * 1e-9 * len(order) * entries / EXPECTED_CALLS
            nbytes += layout_bytes(arrangement, nodes, shape, self.sweep.value_bytes) + BUILD_BYTES * entries
        prefetched = frozenset(
            mode
            for level, count in zip(levels, nodes)
            for mode in level
            if mode != leading and self._is_far(mode, misses[1][mode] / count)
        )
        return Choice(seconds, Tour(arrangement, tuple(map(_rounded, nodes)), kept, prefetched), nbytes)

    def _is_far(self, mode: int, missed: float) -> bool:
        """Whether to prefetch rows of which this share miss the L2 cache. Those of a long mode miss in bursts."""
        row_bytes = self.traffic.row_bytes[mode]
        is_long = self.census.shape[mode] * row_bytes > PREFETCH_CACHES * host_caches().second
        return is_long or (row_bytes > CACHE_LINE and missed > PREFETCH_FROM)

    @property
    def _most_kept(self) -> float:
        return max(PARTIAL_BYTES, self.census.entries * (self.sweep.value_bytes + 4 * len(self.modes)))


def _rounded(count: float) -> float:
    """Up, by 19% at most, so that tensors that are much alike share their kernels."""
    return 2 ** (math.ceil(4 * math.log2(count)) / 4)
