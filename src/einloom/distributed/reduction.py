"""An all-reduce: a reduce-scatter in one stage for each prime factor of the group's size, and then a gather.

Each entry is added up on one rank in a fixed order, so all ranks get the same bits, every time.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from einloom.distributed.transport import Group, Transport
from einloom.mapping.grids import prime_factors
from einloom.mapping.placement import cut
from einloom.native.buffers import workspace


class AllReduce:
    def __init__(self, size: int, reduce: np.ufunc, group: Group, transport: Transport) -> None:
        self._reduce, self._group, self._transport = reduce, group, transport
        self._stages, self._spans = self.spans(size, group)

    @staticmethod
    def spans(size: int, group: Group) -> tuple[list[tuple[slice, dict[int, slice]]], list[slice]]:
        """For each stage, what this rank keeps and what each partner does; and what each member has at the end."""
        width = count = len(group.members)
        ends, stages = cut(size, np.arange(count + 1), count).tolist(), []
        for factor in prime_factors(count):
            first, width = group.position // width * width, width // factor
            starts = range(first, first + factor * width, width)
            spans = {group.members[n + group.position % width]: slice(ends[n], ends[n + width]) for n in starts}
            stages.append((spans.pop(group.members[group.position]), spans))
        return stages, [slice(*span) for span in pairwise(ends)]

    def steps(self, terms: np.ndarray, result: np.ndarray) -> list[Callable]:
        """Both arrays are contiguous, and may be the same."""
        source, flat, steps = terms.reshape(-1), result.reshape(-1), list[Callable]()
        for own, others in self._stages:
            arrivals = workspace("summands", (len(others), own.stop - own.start), flat.dtype)
            sends = {rank: source[span] for rank, span in others.items()}
            steps.append(partial(self._transport.exchange, sends, dict(zip(others, arrivals))))
            for term in arrivals:
                steps.append(partial(self._reduce, source[own], term, out=flat[own]))
                source = flat
        return [*steps, partial(self._transport.all_gather, self._group, flat, self._spans)]
