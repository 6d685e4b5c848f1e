"""Who sends what to whom when a tensor changes its layout.

Each rank receives the parts of its new box from the ranks of its group that hold them, and adds up the pieces that
overlap. Then the ranks that want the same box, but still have different partial sums of it, all-reduce.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from einloom.graph.spec import Spec
from einloom.mapping.placement import Box, Boxes, Layout, Partial, Replicated, Touch, cut
from einloom.storage.pattern import Pattern


class Panel(NamedTuple):
    """One of `parts` parts of each rank's block, along `mode`."""

    mode: int
    number: int
    parts: int


class Route(NamedTuple):
    held: Boxes
    wanted: Boxes
    groups: np.ndarray  # a number for each rank; boxes pass only between ranks with the same number
    gatherers: np.ndarray | None = None  # likewise, if the move is nothing but an all-gather within such groups
    sharers: np.ndarray | None = None  # likewise, for the all-reduce
    reduce: str | None = None
    terms: int = 1  # pieces that a rank receives of each entry

    @property
    def is_local(self) -> bool:
        """Whether every rank holds what it wants."""
        return not self.reduce and self.held.contain(self.wanted)

    def outgoing(self, process_rank: int) -> dict[int, Box]:
        return self._overlaps(self.held, self.wanted, process_rank)

    def incoming(self, process_rank: int) -> dict[int, Box]:
        return self._overlaps(self.wanted, self.held, process_rank)

    def _overlaps(self, own: Boxes, others: Boxes, process_rank: int) -> dict[int, Box]:
        common = others.within(own.start[process_rank], own.stop[process_rank])
        partners = np.flatnonzero((self.groups == self.groups[process_rank]) & (common.volumes > 0))
        return {rank: common.of(rank) for rank in partners.tolist()}


class Touches(NamedTuple):
    """One rank's lists of coordinates."""

    rows: dict[Touch, np.ndarray]  # that it touches
    asked: dict[tuple, dict[int, np.ndarray]]  # of its own that each other rank touches, by `hop_key`
    patterns: dict[int, Pattern]  # of the inputs, if memory allows further layouts of them


class RowRoute(NamedTuple):
    """Of the blocks that `way` moves, only some coordinates in `mode`."""

    way: Route
    mode: int
    pushes: bool  # from the ranks that touch them to their owners, who add them up
    rows: np.ndarray
    asked: dict[int, np.ndarray]

    @property
    def is_local(self) -> bool:
        return False


def hop_key(whole: Spec, source: Layout, target: Layout) -> tuple:
    return whole.shape, source.simplified(), target.simplified()


def row_route(whole: Spec, source: Layout, target: Layout, touches: Touches) -> RowRoute | None:
    """None if whole blocks move. A sparse tensor moves without its compacted modes."""
    pushes = bool(source.touched) and not whole.sparse
    touched = [own for own in (source if pushes else target).touched if own[1].compacts != whole.sparse]
    if not touched or ((way := route(whole, source, target)).is_local and whole.sparse):
        return None
    ((mode, touch),) = touched
    return RowRoute(way, mode, pushes, touches.rows[touch], touches.asked.get(hop_key(whole, source, target), {}))


def hops(whole: Spec, source: Layout, target: Layout) -> list[tuple[Layout, Layout]]:
    """Partial sums go to their owners first, where many ranks would otherwise receive every term."""
    if whole.sparse or not any(isinstance(placement, Partial) for placement in source.placements):
        return [(source, target)]
    is_copied = target.parts(Replicated()) > 1 and bool(source.touched or not target.on(source.grid))
    if not is_copied and not target.touched:
        return [(source, target)]
    return [(source, owners := source.owners(whole.shape)), (owners, target)]


def route(
    whole: Spec, source: Layout, target: Layout, panel: Panel | None = None, boxes: Callable[..., Boxes] = Layout.boxes
) -> Route:
    """Between whole blocks, whatever rows are touched."""
    wanted = boxes(target, whole.shape)
    if panel:
        start, stop = wanted.start[:, panel.mode], wanted.stop[:, panel.mode]
        start[:], stop[:] = (start + cut(stop - start, panel.number + end, panel.parts) for end in (0, 1))
    partial = np.array([isinstance(placement, Partial) for placement in source.placements])
    # A sparse tensor has no flat buffer to all-reduce, so each rank gets all the pieces instead.
    kept = [own == Replicated() and not whole.sparse for own in target.on(source.grid) or [None] * len(partial)]
    shared, held = partial & kept, boxes(source, whole.shape)
    groups = source.position([placement == Replicated() for placement in source.placements] | shared)
    blocks = target.position([placement != Replicated() for placement in target.placements])
    return Route(
        held,
        wanted,
        groups,
        groups * len(groups) + blocks if wanted.contain(held) and not partial.any() and not panel else None,
        source.position(list(~shared)) if shared.any() else None,
        next((placement.reduce for placement in source.placements if isinstance(placement, Partial)), None),
        int(np.prod(source.grid, where=partial & ~shared)),
    )


def only_on(root: int, shape: tuple[int, ...], ranks: int) -> Boxes:
    start, stop = np.zeros((2, ranks, len(shape)), np.int64)
    stop[root] = shape
    return Boxes(start, stop)
