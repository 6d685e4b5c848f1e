"""The grids that a number of ranks can form, and what talking along some of a grid's axes costs."""

import math
from functools import lru_cache

import numpy as np

from einloom.machine.cache import cached_property
from einloom.machine.constants import Machine
from einloom.mapping.placement import Grid

MAX_AXES = 3
MAX_RANKS = 1 << 24  # a plan keeps a few numbers for each

# A set of axes is a mask, with bit a for axis a. Row m says which axes mask m has.
MASK_AXES = (np.arange(1 << MAX_AXES)[:, None] >> np.arange(MAX_AXES) & 1).astype(bool)


def checked_ranks(ranks: int) -> int:
    if not isinstance(ranks, int | np.integer) or not 1 <= ranks <= MAX_RANKS:
        raise ValueError(f"ranks must be a whole number from 1 to {MAX_RANKS}, not {ranks!r}")
    return int(ranks)


@lru_cache(maxsize=1024)
def divisors(number: int) -> list[int]:
    small = np.arange(1, math.isqrt(number) + 1)
    small = small[number % small == 0]
    return np.union1d(small, number // small).tolist()


def factorizations(ranks: int) -> np.ndarray:
    """Every grid of MAX_AXES axes, as a row. Axes of one rank are included."""
    own = np.array(divisors(ranks))
    first, second = (own[side] for side in np.nonzero((ranks // own)[:, None] % own == 0))
    return np.stack([first, second, ranks // first // second], axis=1)


def prime_factors(number: int) -> list[int]:
    found, factor = [], 2
    while number > 1:
        factor = factor if factor * factor <= number else number
        if number % factor:
            factor += 1
        else:
            found.append(factor)
            number //= factor
    return found


@lru_cache(maxsize=4096)
def _stages(ranks: int) -> tuple[int, int]:
    factors = prime_factors(ranks)
    return len(factors), sum(factors) - len(factors)


class Grids:
    """Some grids of one number of ranks. Each array has a row for each grid, and a column for each mask of axes."""

    def __init__(self, shapes: np.ndarray, machine: Machine) -> None:
        self.shapes, self.machine = shapes, machine
        self._padded = np.ones((len(shapes), MAX_AXES), np.int64)
        self._padded[:, : shapes.shape[1]] = shapes
        self.members = _products(self._padded).astype(float)  # ranks that differ on those axes alone

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, number: int) -> Grid:
        return tuple(self.shapes[number].tolist())

    @cached_property
    def stages(self) -> np.ndarray:
        """Of a reduction in one stage for each prime factor: their number, and the partners in all of them."""
        along = np.array(list(map(_stages, self._padded.ravel().tolist()))).T.reshape(2, -1, MAX_AXES)
        return along @ MASK_AXES.T

    @cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Seconds for a message and for a byte, while every rank talks to all members of its group."""
        machine, parts = self.machine, self._padded
        spans = np.cumprod(parts[:, ::-1], axis=1)[:, ::-1]
        nearby = _products(np.clip(machine.ranks_per_node / (spans // parts), 1, parts))  # members on the same node
        remote = (self.members - nearby) / np.maximum(self.members - 1, 1)
        spanned = np.where(MASK_AXES & (parts > 1)[:, None], spans[:, None], 1).max(axis=2)
        counts, where = np.unique(-(-spanned // machine.ranks_per_node), return_inverse=True)
        latency, bandwidth = np.array([machine.between(nodes) for nodes in counts.tolist()]).T[:, where]
        return (
            remote * latency + (1 - remote) * machine.latency,
            remote / bandwidth + (1 - remote) / machine.bandwidth,
        )


def _products(values: np.ndarray) -> np.ndarray:
    return np.where(MASK_AXES, values[:, None], 1).prod(axis=2)


@lru_cache(maxsize=256)
def grids_of(ranks: int, axes: int, machine: Machine) -> Grids:
    """Those with exactly `axes` axes, each of more than one rank."""
    every = factorizations(ranks)
    return Grids(every[(every[:, :axes] > 1).all(axis=1) & (every[:, axes:] == 1).all(axis=1), :axes], machine)
