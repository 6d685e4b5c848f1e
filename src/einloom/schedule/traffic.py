"""The time of a job under each tiling, from the lines that it moves through each cache and the work that it does.

The pattern's signature gives the entries whose dense row has left a cache since its last use. Everything is counted
for all tilings at once, and priced by `NANOSECONDS`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from einloom.machine.host import CACHE_LINE, Caches
from einloom.schedule.jobs import Job, Tiling
from einloom.storage.cutting import Ordering

USABLE = 0.7  # of a cache for the rows that columns select; the matrix and the output stream through the rest
WAYS = 12  # of a cache; rows a power of two apart crowd into few sets
REMEMBERED_ROWS = 12_000  # whose lengths the branch predictor of an AMD Zen 5 learns, from call to call
OVERLAPPED = 40  # entries; the processor starts on the next row while it waits for the sum of a shorter one

# For each thing that `counts` counts; where there are three, for a miss in each level of the caches, and they add up.
# They start from timed loops on an AMD Zen 5, and are fitted to the times of all tilings on the benchmarks' tuning set
# and on five generated matrices. No held-out matrix was in the fit.
NANOSECONDS: dict[str, tuple[float, ...]] = {
    "product": (0.081,),
    "load": (0.069,),
    "straddling load": (0.084,),
    "aligned step": (0.43,),
    "staggered entry": (0.15,),
    "short staggered step": (0.2,),
    "single entry": (0.45,),
    "single scalar": (0.29,),
    "wait": (0.061,),
    "aligned dot": (0.38,),
    "staggered dot": (0.5,),
    "single dot": (0.12,),
    "short tile of dots": (0.17,),
    "scattered result": (0.24,),
    "aligned result": (0.28,),
    "panel": (1.2,),
    "member": (0.47,),
    "single dot in a panel": (0.1,),
    "single dot beside panels": (0.13,),
    "aligned row of dots": (1.8,),
    "unpredictable dots": (1.7,),
    "misprediction": (4.0,),
    "suspended line": (0.22,),
    "prefetch": (0.052,),
    "packing": (1400.0,),
    "line": (0.13, 0.11, 2.2),
    "run": (0.024, 1.3, 8.2),
    "prefetched run": (0.026, 0.064, 0.76),
    "stalled row": (1.0, 3.1, 5.5),
    "panel line": (0.029, 0.079, 1.8),
    "matrix line": (0.1, 0.051, 0.52),
    "output line": (0.21, 0.21, 2.3),
    "scattered output": (1.1, 0.46, 1.8),
    "packed line": (1.2, 0.24, 0.57),
}


def seconds(job: Job, tilings: tuple[Tiling, ...], ordering: Ordering, caches: Caches) -> np.ndarray:
    """On one thread. All `tilings` take the rows in the order of `ordering`."""
    counted = counts(job, tilings, ordering, caches)
    return 1e-9 * np.asarray(sum(NANOSECONDS[name][level] * count for (name, level), count in counted.items()))


@lru_cache(256)
def _table(tilings: tuple[Tiling, ...]) -> np.ndarray:
    """A row for each choice that a tiling makes."""
    choices = [
        (c.reordered, c.staggered, c.band, c.tile, t.vectors, t.sweep, t.packed, t.prefetch, c.is_plain)
        for t in tilings
        for c in [t.cutting]
    ]
    return np.array(choices, float).T.copy()


def counts(job: Job, tilings: tuple[Tiling, ...], ordering: Ordering, caches: Caches) -> dict[tuple[str, int], Any]:
    reordered, height, band, tile, vectors, sweep, packed, prefetch, plain = _table(tilings)
    signature, is_plain = ordering.signature, plain > 0
    rows, entries, width = signature.rows, signature.entries, max(job.vectors, 1)
    slots, steps, panels, loose, loose_rows = _aligned_parts(tilings, ordering)
    tiles = np.ceil(ordering.width / np.where(tile, tile, ordering.width))
    members, passes = loose_rows * tiles, np.ceil(width / vectors)
    joined = ordering.joined_share(height, band) * (height > 1)
    staggered, single, loads = loose * joined, loose * (1 - joined), steps + loose
    products, walks = (job.sums + job.dots) * job.vectors, passes if job.tileable else job.passes
    straddling = (1 - packed) * min(job.column_bytes / CACHE_LINE, 1) * (job.vectors > 0)
    waiting = min(entries / rows / OVERLAPPED, 1) * (job.passes - job.by_entry)
    alone = np.where(height > 1, members * (1 - joined), members)
    work = {
        "product": (slots + loose) * products,
        "load": loads * products,
        "straddling load": loads * products * straddling,
        "aligned step": steps * walks,
        "staggered entry": staggered * walks,
        "short staggered step": staggered / height * walks,
        "single entry": single * walks * (job.vectors > 0),
        "single scalar": single * (job.vectors == 0),
        "wait": single * walks * waiting / vectors,
        "aligned dot": slots * job.dots,
        "staggered dot": staggered * job.dots,
        "single dot": single * job.dots,
        "short tile of dots": (slots + loose) * job.dots * (passes - 1),
        "scattered result": staggered * job.by_entry,
        "aligned result": slots * job.by_entry * (job.vectors == 0),
        "panel": (panels + members * joined / height + alone * ~is_plain) * walks,
        "member": (rows - loose_rows + members) * walks,
        "single dot in a panel": single * job.dots * ~is_plain,
        "single dot beside panels": single * job.dots * products * (vectors < width),
        "aligned row of dots": (rows - loose_rows) * job.dots * width,
        "unpredictable dots": alone * (job.dots > 0) * ordering.irregularity,
        "misprediction": alone * (height == 1) * walks * ordering.irregularity * min(rows / REMEMBERED_ROWS, 1),
        "suspended line": (members - loose_rows) * job.row_bytes / CACHE_LINE,
        "prefetch": loads * prefetch * (job.column_bytes / CACHE_LINE + passes * (1 - packed)),
        "packing": packed,
    }

    # A tile of the width is a run of lines in each dense row. Between two uses, the rows of one sweep come by.
    share = np.where(sweep > 0, vectors / width, 1)
    runs, swept = 1 / share, np.minimum(np.maximum(sweep, 1) * band, rows)
    pitch = job.column_bytes + packed * (-job.column_bytes % CACHE_LINE) * (job.column_bytes > CACHE_LINE // 2)
    lines = np.maximum(pitch / CACHE_LINE + straddling * runs * 0.75, 1)
    stride = job.column_bytes & -job.column_bytes
    shuffled, per_band, per_sweep = (height > 1) * ordering.irregularity, *signature.segments(np.array([band, swept]))
    stream = (slots + loose) * job.value_bytes + loads * np.where(is_plain | (ordering.width > 1 << 16), 4, 2)
    dense_bytes = signature.columns * pitch
    total = stream + rows * job.row_bytes + dense_bytes * (1 + packed)
    counted = {(name, 0): count for name, count in work.items()}
    for level, size in enumerate(caches):
        whole = USABLE * size / np.maximum(pitch, 1)
        crowded = np.maximum(pitch * share, (1 - packed) * min(stride, size // WAYS))
        held = USABLE * size / np.maximum(crowded, 1)
        missed = np.maximum(signature.misses(held * tiles), np.where(tile, per_band, per_sweep * (sweep > 0)))
        missed = np.minimum(missed, signature.misses(whole))
        # Sorting a band by length loses the reuse among neighbours, unless the whole band's rows stay.
        band_columns = per_band * np.minimum(band / rows, 1) / tiles
        missed += shuffled * loose / entries * (entries - missed) * np.maximum(1 - held / band_columns, 0)
        outgrown = np.clip(total / size - USABLE, 0, 1)
        missed = np.minimum(missed, loads) * outgrown * (job.column_bytes > 0)
        in_order = (1 - reordered) * np.minimum(signature.columns * outgrown, missed) * (sweep == 0)
        disordered = np.maximum(reordered * ordering.disorder, shuffled) + (sweep > 0)
        restreamed = np.where(stream * swept / rows > size * USABLE, runs, outgrown)
        moved = {
            "line": missed * lines,
            "run": (missed - in_order) * runs * (1 - prefetch),
            "prefetched run": (missed - in_order) * runs * prefetch,
            "stalled row": alone * ordering.irregularity * (missed - in_order) / loads * (1 - prefetch) * lines,
            "panel line": missed * lines * ~is_plain,
            "matrix line": stream / CACHE_LINE * restreamed,
            "output line": rows * job.row_bytes / CACHE_LINE * outgrown,
            "scattered output": rows * runs * disordered * outgrown * min(job.row_bytes / CACHE_LINE, 1),
            "packed line": packed * dense_bytes / CACHE_LINE * outgrown,
        }
        counted |= {(name, level): count for name, count in moved.items()}
    return counted


def _aligned_parts(tilings: Sequence[Tiling], ordering: Ordering) -> np.ndarray:
    """For each tiling: the slots, steps and number of its aligned panels, and the entries and rows outside them."""
    parts = {}
    for key, cutting in {(t.cutting.aligned, t.cutting.padded): t.cutting for t in tilings}.items():
        heights, steps = ordering.alignment(cutting)
        rows, by_height = np.bincount(heights), np.bincount(heights, steps)
        rows, by_height = np.append(rows, 0), np.append(by_height, 0)
        slots = by_height[2:] @ np.arange(2, len(rows))
        parts[key] = slots, by_height[2:].sum(), rows[2:].sum(), by_height[1], rows[1]
    return np.array([parts[t.cutting.aligned, t.cutting.padded] for t in tilings]).T
