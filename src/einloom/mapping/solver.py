"""The cheapest choice of a grid, and of one option for each tensor, when each layout of a tensor is paid for once.

First a dynamic program goes from the inputs up, and charges each of a tensor's k readers a k-th of what the tensor
would cost it alone. That is exact for a tree, and a lower bound otherwise. Then a search goes from the results down.
Its state is the layouts that are asked of tensors still to come; equal states merge, and those that the bound rules
out are dropped. The answer is exact unless the search, to keep within its width, dropped a state that might have won.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

GAIN = 1 - 1e-9  # a cost must be under this share of another to count as lower, so that ties go to the earlier
SCOUT_WIDTHS = (1, 24)  # narrow searches go first: what they find lets the wide one drop more


class Read(NamedTuple):
    producer: int  # an earlier variable
    wanted: np.ndarray  # for each option of the reader, the layout that it needs: a row of the producer's `moves`


class Variable(NamedTuple):
    work: np.ndarray  # by grid and option; infinite where that is not allowed
    moves: np.ndarray  # by grid, layout and option
    reads: Sequence[Read]


class Solution(NamedTuple):
    cost: float
    grid: int
    options: list[int]


def minimize(variables: Sequence[Variable], bound: float, width: int) -> tuple[Solution | None, float]:
    """The best solution found that costs less than `bound`, and the least that one which was not tried might cost."""
    relaxed, best, untried = _Relaxation(variables), None, math.inf
    for limit in (*(scout for scout in SCOUT_WIDTHS if scout < width), width):
        found, untried = relaxed.search(bound * GAIN, limit)
        if found:
            best, bound = found, found.cost
        if untried >= bound * GAIN:
            break
    return best, untried


class _Relaxation:
    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        readers = np.bincount([read.producer for v in variables for read in v.reads], minlength=len(variables))
        self.inside: list[np.ndarray] = []  # by grid and option: the work, and the charges for what it reads
        self.charges: list[np.ndarray] = []  # by grid and layout; by grid alone for a variable that nothing reads
        self.floor = np.zeros(len(variables[0].work))
        for variable, count in zip(variables, readers):
            inside = sum((self.charges[read.producer][:, read.wanted] for read in variable.reads), variable.work)
            self.inside.append(inside)
            self.charges.append((variable.moves + inside[:, None]).min(axis=2) / count if count else inside.min(axis=1))
            if not count:
                self.floor += self.charges[-1]

    def search(self, bound: float, width: int) -> tuple[Solution | None, float]:
        grid, untried = np.flatnonzero(self.floor < bound), math.inf
        if not len(grid):
            return None, untried
        cost, key = self.floor[grid], _hashed(-1, grid)
        asked: dict[int, list[np.ndarray]] = {}
        trail = []
        for number in reversed(range(len(self.variables))):
            variable, layouts, charges = self.variables[number], asked.pop(number, []), self.charges[number]
            added = self.inside[number][grid]
            cost = cost if layouts else cost - charges[grid]
            for n, layout in enumerate(layouts):
                moves = variable.moves[grid, layout]
                added += moves * np.all(layout != layouts[:n], axis=0)[:, None] if n else moves
                cost, key = cost - charges[grid, layout], key - _hashed(number, layout)
            added += cost[:, None]
            totals = added.ravel()
            alive = np.flatnonzero(totals < bound)
            if not len(alive):
                return None, untried
            if len(alive) > 4 * width:  # sorting them all would take longer than the rest
                threshold = np.partition(totals[alive], 4 * width)[4 * width]
                alive, untried = alive[totals[alive] <= threshold], min(untried, threshold)
            alive = alive[np.argsort(totals[alive], kind="stable")]
            parent, option = np.divmod(alive, added.shape[1])
            key = sum((_hashed(read.producer, read.wanted[option]) for read in variable.reads), key[parent])
            kept = np.sort(np.unique(key, return_index=True)[1])
            if len(kept) > width:
                kept, untried = kept[:width], min(untried, totals[alive[kept[width]]])
            parent, option, cost, key = parent[kept], option[kept], totals[alive[kept]], key[kept]
            grid, asked = grid[parent], {tensor: [each[parent] for each in own] for tensor, own in asked.items()}
            for read in variable.reads:
                asked.setdefault(read.producer, []).append(read.wanted[option])
            trail.append((parent, option))
        options, state = [], 0
        for parent, option in reversed(trail):
            options.append(int(option[state]))
            state = parent[state]
        return Solution(float(cost[0]), int(grid[0]), options), untried


def _hashed(tensor: int, layouts: np.ndarray) -> np.ndarray:
    """64 well-mixed bits for each, by SplitMix64's finaliser. A state's key is the sum of those that it holds."""
    bits = (layouts + ((tensor + 2) << 32)).astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)
