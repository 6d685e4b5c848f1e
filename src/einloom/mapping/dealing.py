"""Moves to and from layouts that deal coordinates out in turn, and all moves of block-sparse tensors.

Dealt coordinates give every rank an equal share of every block, and so of the work, however the blocks are spread.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from einloom.graph.spec import Spec
from einloom.mapping.placement import Box, Layout, Partial, Replicated, Split
from einloom.storage.blocks import Blocks, sliced, whole

COUNTED_RANKS = 64  # whose bytes are counted, and stand for those of all


class Deal(NamedTuple):
    """Each rank gets its coordinates from the ranks of its group, and adds up the pieces that overlap."""

    spec: Spec
    source: Layout
    target: Layout
    root: int | None = None  # the only rank that wants its part, or has one if `scatters`
    scatters: bool = False

    @property
    def structure(self) -> Blocks:
        return whole(self.spec.shape) if self.spec.blocks is None else self.spec.blocks

    @property
    def is_local(self) -> bool:
        """Whether every rank holds what it wants."""
        placements = self.source.on(self.target.grid)
        if placements is None or any(isinstance(placement, Partial) for placement in placements):
            return False
        pairs = list(zip(placements, self.target.placements))
        split = {old for old, _ in pairs if isinstance(old, Split)}
        alike = all(old == new for old, new in pairs if old in split or new in split)
        return alike and (not split or self.source.dealt == self.target.dealt)

    def held(self, process_rank: int) -> Box | None:
        absent = self.scatters and process_rank != self.root
        return None if absent else self.source.block(self.spec.shape, process_rank)

    def wanted(self, process_rank: int) -> Box | None:
        absent = not self.scatters and self.root not in (None, process_rank)
        return None if absent else self.target.block(self.spec.shape, process_rank)

    def pieces(self, process_rank: int, leaving: bool) -> Iterator[tuple[int, Box]]:
        """What a rank sends, or else receives, in the order of the other ranks. It is one of those itself."""
        groups = self.source.position([own == Replicated() and not self.scatters for own in self.source.placements])
        for other in np.flatnonzero(groups == groups[process_rank]).tolist():
            held, wanted = (
                (self.held(process_rank), self.wanted(other))
                if leaving
                else (self.held(other), self.wanted(process_rank))
            )
            if held is not None and wanted is not None and sliced(self.structure, box := common(held, wanted)).size:
                yield other, box

    def moved_bytes(self) -> int:
        """By all ranks together."""
        terms, ranks = self.source.parts(Partial()), range(0, self.target.ranks, -(-self.target.ranks // COUNTED_RANKS))
        entries = 0
        for rank in ranks:
            held, wanted = (layout.block(self.spec.shape, rank) for layout in (self.source, self.target))
            entries += terms * sliced(self.structure, wanted).size - sliced(self.structure, common(held, wanted)).size
        return entries * self.target.ranks // len(ranks) * self.spec.dtype.itemsize


def deal(spec: Spec, source: Layout, target: Layout) -> Deal | None:
    """None if a `Route` describes the move."""
    is_dealt = spec.blocks is not None or source.simplified().dealt or target.simplified().dealt
    return Deal(spec, source, target) if is_dealt else None


def common(first: Box, second: Box) -> Box:
    def both(a: range, b: range) -> range:
        step, stop = math.lcm(a.step, b.step), min(a.stop, b.stop)
        later = a[max(-((a.start - b.start) // a.step), 0) :]
        return range(next((at for at in later[: b.step] if at in b), stop), stop, step)

    return tuple(map(both, first, second))


def within(box: Box, outer: Box) -> Box:
    """The positions of `box` in an array that holds `outer`."""

    def positions(part: range, held: range) -> range:
        first, step = held.index(part.start) if part else 0, max(part.step // held.step, 1)
        return range(first, first + len(part) * step, step)

    return tuple(map(positions, box, outer))
