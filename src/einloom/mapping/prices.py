"""What moving a tensor costs, apart from its size.

A move's time is `per_target * target block + per_source * source block + fixed`. The three prices depend on the grid
and on the move's kind, which says what happens along each axis and nothing else. So one table serves every tensor.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from einloom.mapping.grids import MAX_AXES, Grids
from einloom.mapping.placement import Placement, Replicated, Split

# In arrays, a placement is the mode that it splits or one of these. A FOREIGN layout cannot be written on the grid.
REPLICATED, PARTIAL, FOREIGN = -1, -2, -3

# A kind has one digit in base 9 for each axis: 3 times what the source gives up there, plus what the target asks.
_GATHERED, _SUMMED = 1, 2
_CUT, _CROSSED = 1, 2  # a cut is crossed if the source has split the same mode differently
KINDS = 9**MAX_AXES
FREE = 0  # the kind of staying in place

# Passes over memory, each a read or a write of the block: packing and unpacking a piece, and adding one to another.
COPY_PASSES, SUM_PASSES = 2.0, 3.0
MOVE_SECONDS = 1e-5  # the interpreter's part


class Prices(NamedTuple):
    """Each has a row for each grid and a column for each kind. The first two are seconds for a byte."""

    per_target: np.ndarray
    per_source: np.ndarray
    fixed: np.ndarray


def codes(placements: Sequence[Placement]) -> list[int]:
    return [
        p.mode if isinstance(p, Split) else REPLICATED if isinstance(p, Replicated) else PARTIAL for p in placements
    ]


def kinds(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Of the moves between placements, whose last axis runs over the grid's. The others broadcast."""
    old, new = (list(np.moveaxis(side, -1, 0)) for side in np.broadcast_arrays(source, target))
    stays = []
    for axis, mode in enumerate(new):
        same_start = [(old[earlier] == mode) == (new[earlier] == mode) for earlier in range(axis)]
        stays.append((old[axis] == mode) & ((mode < 0) | np.all(same_start, axis=0)))
    gathered = [~stay & ((mode >= 0) | (mode == FOREIGN)) for stay, mode in zip(stays, old)]
    kind = np.zeros(old[0].shape, np.intp)
    for axis, mode in enumerate(new):
        crossed = np.any([given & ((other == mode) | (other == FOREIGN)) for given, other in zip(gathered, old)], 0)
        asked = (~stays[axis] & (mode >= 0)) * np.where(crossed, _CROSSED, _CUT)
        kind += (3 * (_GATHERED * gathered[axis] + _SUMMED * (old[axis] == PARTIAL)) + asked) * 9**axis
    return kind


@cache
def _masks() -> np.ndarray:
    """For each kind, the sets of axes that `prices` takes apart."""
    digits = np.array(list(product(range(9), repeat=MAX_AXES)))[:, ::-1]
    given, asked = np.divmod(digits, 3)
    sets = [
        given == _GATHERED,
        (given == _GATHERED) & (asked == 0),
        (given == _SUMMED) & (asked > 0),
        (given == _SUMMED) & (asked == 0),
        (given == 0) & (asked > 0),
        asked > 0,
        asked == _CROSSED,
    ]
    return np.array(sets) @ (1 << np.arange(MAX_AXES))


def prices(grids: Grids, wanted: np.ndarray) -> Prices:
    """Of the `wanted` kinds, for the rank with the largest blocks: a transfer of boxes, and then an all-reduce."""
    masks = _masks()[:, wanted]
    gathered, fanned, scattered, reduced, _, cut, crossed = masks
    sources, copies, terms, sharers, narrowing, pieces, crossings = grids.members[:, masks].transpose(1, 0, 2)
    (latency, byte_seconds), memory = grids.links, 1 / grids.machine.memory_bandwidth
    link, nested = gathered | scattered, crossed == 0
    transfers, reduces = link > 0, reduced > 0
    # Bytes in and out, in blocks. Time follows their mean, but a collective spreads the sending of a pure gather.
    received, sent = terms - nested / sources, np.where(nested, copies / narrowing - 1 / pieces, copies)
    gathers = (gathered == fanned) & (cut == 0)
    sending = np.where(gathers, 0, 0.5)
    rounds = np.where(gathers, np.frexp(sources - 1)[1], 1)
    further = ~gathers * np.maximum(np.maximum(sources / crossings, 1) * terms - nested - 1, 0)

    wire = transfers * byte_seconds[:, link]
    per_target = wire * (1 - sending) * received
    per_target += memory * transfers * (np.where(gathers, 1, COPY_PASSES) + SUM_PASSES * (terms - 1))
    per_target += (2 * byte_seconds[:, reduced] + SUM_PASSES * memory) * (1 - 1 / sharers)
    stages, partners = (counts[:, reduced] for counts in grids.stages)
    fixed = transfers * rounds * latency[:, link] + (stages + np.frexp(sharers - 1)[1]) * latency[:, reduced]
    fixed += (transfers * further + partners - stages) * grids.machine.overhead
    agreement = np.frexp(grids.members[:, -1:] - 1)[1] * latency[:, -1:]  # that no rank has failed
    return Prices(per_target, wire * sending * sent, fixed + (transfers | reduces) * (agreement + MOVE_SECONDS))
