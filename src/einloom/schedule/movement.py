"""What a sweep costs in an arrangement: its instructions, and the bytes that it moves to each level of the caches.

Entries that share the first bits of their key are a block. A cache keeps the rows of the largest block that fits, and
the rows that a block reaches follow from the sizes of each mode's slices, with the modes taken as independent.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from einloom.machine.host import CACHE_LINE, Caches, VectorUnit
from einloom.schedule.loops import SPARE_REGISTERS
from einloom.schedule.sweeps import Pass, Rows, Sweep
from einloom.storage.arranged import Arrangement, coordinate_bits, level_bytes
from einloom.storage.census import Census


class Work(NamedTuple):
    nodes: float  # and coordinates that are read
    fibres: float  # whose length is hard to predict
    vectors: float  # loaded or multiplied
    spilled: float  # vectors of sums beyond the registers
    scattered: float  # vectors that are added to memory
    waits: float  # for the sum that the node before has just stored
    second: float  # lines that come at random from the L2 cache
    last: float  # from the last cache
    memory: float  # from memory
    cached_stream: float  # lines that come in order from the last cache
    memory_stream: float  # from memory


# Nanoseconds for each, fitted to CP's sweeps over the benchmarks' tuning tensors on an AMD Zen 5.
PRICES = Work(0.115, 2.6, 0.04, 0.15, 0.45, 0.8, 0.2, 0.17, 1.3, 0.15, 2.6)
CACHE_SHARES = 0.7, 0.7, 0.45  # of each cache that hold rows, beside entries that stream through and other cores' data


class Traffic:
    """Of one sweep over one tensor."""

    def __init__(self, sweep: Sweep, census: Census, unit: VectorUnit, caches: Caches, threads: int) -> None:
        self.sweep, self.census, self.unit, self.caches, self.threads = sweep, census, unit, caches, threads
        self.row_bytes = [0] * len(census.shape)
        for each in sweep.passes:
            for rows in (*each.reads, each.output):
                for mode in rows.modes:
                    self.row_bytes[mode] = max(self.row_bytes[mode], _lines(each, rows) * CACHE_LINE)
        self._misses: dict[tuple[int, ...], list[list[float]]] = {}

    def misses(self, bits: tuple[int, ...]) -> list[list[float]]:
        """For each cache and mode, the rows that it fetches in one pass over entries in this order."""
        if bits not in self._misses:
            self._misses[bits] = self._simulated(bits)
        return self._misses[bits]

    def _simulated(self, bits: tuple[int, ...]) -> list[list[float]]:
        shape, modes = self.census.shape, range(len(self.census.shape))
        reached = [self.census.slices(mode).reached for mode in modes]
        left, parts = [coordinate_bits(extent) for extent in shape], [1] * len(shape)
        rows, blocks = [own[0] for own in reached], 1.0  # of a block; and how many blocks there are
        size, fetched = sum(map(math.prod, zip(rows, self.row_bytes))), [0.0] * len(shape)
        renewed = rows.copy()  # rows that are fetched because their mode has moved on to another range
        capacities = [share * capacity for share, capacity in zip(CACHE_SHARES, self.caches)][::-1]
        found = [fetched] * sum(capacity >= size for capacity in capacities)
        for mode in bits:
            if len(found) == len(capacities):
                break
            left[mode] -= 1
            parts[mode] = -(-shape[mode] >> left[mode])
            before = rows, blocks, size, fetched
            blocks = math.prod(parts)
            rows = [_at(reached[m], math.log2(blocks / parts[m])) / parts[m] for m in modes]
            renewed[mode], size = rows[mode] * blocks, sum(map(math.prod, zip(rows, self.row_bytes)))
            fetched = [max(renewed[m], (before[0][m] - rows[m]) / (1 / before[1] - 1 / blocks)) for m in modes]
            while len(found) < len(capacities) and size <= (capacity := capacities[len(found)]):
                nearness = math.log(before[2] / capacity) / math.log(before[2] / size)
                found.append([old + (new - old) * nearness for old, new in zip(before[3], fetched)])
        return [*found, *[fetched] * (len(capacities) - len(found))][::-1]

    def shared(self, arrangement: Arrangement, kept: Sequence[int]) -> tuple[int, ...]:
        """Those of the levels `kept` whose sums two walks need."""
        return tuple(sorted({top for _, top, _ in _stretches(self.sweep.passes, arrangement, kept) if top}))

    def work(
        self,
        arrangement: Arrangement,
        nodes: Sequence[float],
        kept: Sequence[int],
        runs: dict[int, float],
        misses: list[list[float]],
        leading: int | None,
    ) -> tuple[Work, float, float]:
        """The work, the bytes of partial results, and those of copies of an output.

        `runs` has the runs of equal coordinates in some modes, and the rows of the `leading` mode are met in order.
        """
        shape, total, held = self.census.shape, defaultdict[str, float](float), 0.0
        level_of = arrangement.level_of

        def stream(nbytes: float, footprint: float) -> None:
            if footprint > self.caches.second / 2:
                total["memory_stream" if footprint > self.caches.last / 2 else "cached_stream"] += nbytes / CACHE_LINE

        def fetch(each: Pass, rows: Rows, level: int, times: float) -> None:
            for mode in rows.modes:
                counts = [min(cache[mode], nodes[level]) * _lines(each, rows) * times for cache in misses]
                names = ("cached_stream", "memory_stream") if mode == leading else ("second", "last", "memory")
                for name, count in zip(names[::-1], counts[::-1]):
                    total[name] += count

        walked = level_bytes(arrangement, nodes, shape)
        walked[-1] += nodes[-1] * self.sweep.value_bytes
        copies = 0.0
        for each, top, bottom in _stretches(self.sweep.passes, arrangement, kept):
            depths = [max((level_of[mode] for mode in rows.modes), default=-1) for rows in each.reads]
            stored = top - 1 if top else max((level_of[mode] for mode in each.output.modes), default=0)

            def dense(first: int, last: int = len(nodes)) -> int:
                return reduce(or_, (r.dense for r, d in zip(each.reads, depths) if first <= d <= last), 0)  # noqa: B023

            def vectors(indices: int) -> int:
                return -(-each.width(indices) * each.itemsize // self.unit.width)  # noqa: B023

            stream(sum(walked[:bottom]), sum(walked))
            for level, count in enumerate(nodes[:bottom]):
                parents = nodes[level - 1] if level else 1
                total["nodes"] += count * (1 + len(arrangement.levels[level]))
                total["fibres"] += min(parents, 2 * (count - parents))
                if level < top:
                    continue
                live = dense(level) if level > stored else dense(-1, level) & (dense(level) | each.output.dense)
                own = [rows for rows, depth in zip(each.reads, depths) if depth == level]
                total["vectors"] += count * (vectors(live) + sum(vectors(rows.dense) for rows in own))
                total["spilled"] += count * vectors(live) * (vectors(live) > self.unit.registers - SPARE_REGISTERS)
                for rows in own:
                    fetch(each, rows, level, 1)
            for level in {top, bottom} - {0, len(nodes)}:  # a partial result, written or read
                nbytes = nodes[level - 1] * each.width(dense(level)) * each.itemsize
                stream(nbytes * (1 + (level == top)), nbytes)
                total["vectors"] += nodes[level - 1] * vectors(dense(level))
                held += nbytes * (level == top)
            if top:
                continue
            output = each.output
            total["vectors"] += nodes[stored] * vectors(output.dense | dense(stored + 1))
            total["scattered"] += nodes[stored] * vectors(output.dense)
            fetch(each, output, stored, 1.5)
            if repeats := [nodes[stored] - runs[mode] for mode in output.modes if mode in runs]:
                total["waits"] += max(min(repeats), 0) * max(1 - vectors(output.dense) / 8, 0)
            nbytes = math.prod(shape[mode] for mode in output.modes) * each.width(output.dense) * each.itemsize
            if not arrangement.whole_slices or arrangement.order[0] not in output.modes:
                stream(nbytes * (4 * self.threads - 2), nbytes)  # each copy is cleared, and then they are added up
                copies = max(copies, nbytes * (self.threads - 1))
            elif stored:
                stream(nbytes * 2, nbytes)
        return Work(*(total[name] for name in Work._fields)), held, copies


def seconds(work: Work) -> float:
    """On one thread."""
    return 1e-9 * sum(map(math.prod, zip(work, PRICES)))


def _stretches(passes: Sequence[Pass], arrangement: Arrangement, kept: Sequence[int]) -> list[tuple[Pass, int, int]]:
    """Each kernel, with the levels that it computes on: from that of the sum that it stores, to that which it reads."""
    done, active, level_of = [], [(each, 0) for each in passes], arrangement.level_of
    for level in kept:
        alike = defaultdict[object, list[tuple[Pass, int]]](list)
        for number, (each, top) in enumerate(active):
            above = each.plain and all(level_of[mode] < level for mode in each.output.modes)
            below = frozenset(rows[:2] for rows in each.reads if any(level_of[mode] >= level for mode in rows.modes))
            alike[below if above else number].append((each, top))
        done += [(each, top, level) for users in alike.values() if len(users) > 1 for each, top in users]
        active = [(users[0][0], level) if len(users) > 1 else users[0] for users in alike.values()]
    return done + [(each, top, len(arrangement.levels)) for each, top in active]


def _lines(each: Pass, rows: Rows) -> int:
    return -(-each.width(rows.dense) * each.itemsize // CACHE_LINE)


def _at(halvings: Sequence[float], power: float) -> float:
    """Between the entries of a list that ends by halving, or beyond them."""
    whole = min(int(power), len(halvings) - 1)
    ratio = halvings[whole + 1] / halvings[whole] if whole + 1 < len(halvings) else 0.5
    return halvings[whole] * ratio ** (power - whole)
