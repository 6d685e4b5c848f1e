"""Choosing the layout and the tiles for a job on one matrix."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from einloom.machine.host import host_caches
from einloom.schedule import traffic
from einloom.schedule.jobs import LEAST_ENTRIES, Job, Tiling
from einloom.schedule.tilings import tilings
from einloom.storage.cutting import Ordering, cut
from einloom.storage.panels import TALLEST, Cutting, Panels
from einloom.storage.pattern import Pattern

MOST_BYTES = 1.5  # of a layout, over those of CSR
LEAST_GAIN = 1.13  # over CSR, by the model, for which a layout is built; the model errs by about as much
# Entries for each active column, in panels of the greatest height.
ALIGNED_FROM = 1.15  # below this, no aligned panels are looked for
CLUSTERED_FROM = 3.0  # from here on, rows are in a good order already


class Choice(NamedTuple):
    tiling: Tiling
    panels: Panels | None  # None for CSR
    seconds: float  # for a call on one thread, unless they are measured
    plain_seconds: float  # likewise, with the best tiles for CSR
    candidates: int
    sharing: float  # entries for each active column, in panels of the greatest height and in the matrix's own order
    measured: bool = False


class Candidates:
    """The tilings of a job on a matrix, the fastest by the model first. Rows longer than `longest` are left out."""

    def __init__(self, job: Job, pattern: Pattern, threads: int, longest: int, every_order: bool = False) -> None:
        self.job, self.matrix, (rows, width) = job, pattern.csr(), pattern.shape
        self._left_out = longest if longest < pattern.nnz and np.diff(self.matrix.pointers).max() > longest else None
        self._orderings = [Ordering(self.matrix, width, False, self._left_out)]
        self.sharing = _sharing(self._orderings[0])
        listed, rated = tilings(job, rows, width, pattern.nnz, host_caches(), threads), list[tuple[float, Tiling]]()
        if self._orderings[0].signature.entries < LEAST_ENTRIES // 2:  # the long rows are all there is
            rated, self._orderings = [(0.0, listed[0])], []
        elif every_order or self.sharing < CLUSTERED_FROM:
            self._orderings.append(Ordering(self.matrix, width, True, self._left_out))
        for reordered, ordering in enumerate(self._orderings):
            tallest = TALLEST if _sharing(ordering) >= ALIGNED_FROM else 1
            own = tuple(t for t in listed if t.cutting.reordered == reordered and t.cutting.aligned <= tallest)
            rated += zip(traffic.seconds(job, own, ordering, host_caches()).tolist(), own)
        self.rated = sorted(rated)
        self.plain_seconds, self.plain = next(pair for pair in self.rated if pair[1].cutting.is_plain)

    def built(self, known: Mapping[Cutting, Panels], gain: float = 0) -> Iterator[Choice]:
        """CSR, and each layout that has that `gain` over it and is small enough. `known` has some that exist."""
        csr = sum(array.nbytes for array in self.matrix) + len(self.matrix.coordinates) * self.job.value_bytes
        too_large: set[Cutting] = set()
        for seconds, tiling in self.rated:
            panels = None
            if not tiling.cutting.is_plain:
                cutting = tiling.cutting._replace(longest=self._left_out)
                if cutting in too_large or seconds * gain > self.plain_seconds:
                    continue
                panels = known.get(cutting) or cut(self._orderings[cutting.reordered], cutting)
                if panels.nbytes(self.job.value_bytes) > MOST_BYTES * csr:
                    too_large.add(cutting)
                    continue
            yield Choice(tiling, panels, seconds, self.plain_seconds, len(self.rated), self.sharing)


def choose(job: Job, pattern: Pattern, threads: int, longest: int, known: dict[Cutting, Panels]) -> Choice:
    return next(Candidates(job, pattern, threads, longest).built(known, LEAST_GAIN))


def _sharing(ordering: Ordering) -> float:
    return ordering.signature.entries / max(float(ordering.signature.segments(TALLEST)), 1)
