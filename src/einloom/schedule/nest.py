"""A loop nest, as the back ends print it. It holds no size that varies between calls, so equal nests share a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from einloom.machine.cache import cached_property
from einloom.schedule.expressions import Access, Expr, Index


class Buffer(NamedTuple):
    """An array in C order. An extent that is an Index is that index's, known when the kernel runs."""

    dtype: np.dtype
    shape: tuple[int | Index, ...]
    lanes: int = 0  # for a temporary: its last mode is padded to vectors of this many lanes, so it needs no masks
    tiled: bool = False  # the last mode holds the current tile of its index, not all of it
    strided: bool = False  # the stride of each mode but the last is an argument


class Style(NamedTuple):
    """The choices that a formula leaves to its nest."""

    ordered: bool = False  # every sum is one chain in the order of its index, so that any layout gives the same bits
    vectors: int | None = None  # in a tile, at most; by default what the registers hold
    tiles_outside: bool = False  # the loop over tiles of the width goes around the walk
    prefetch: bool | None = None  # by default where an estimate says so


@dataclass(frozen=True)
class Declare:
    """Start a temporary's life, with every entry `fill` if that is given."""

    buffer: int
    fill: float | None = None


@dataclass(frozen=True)
class Assign:
    """`target = value`, or `target = reduce(target, value)`, for the whole current tile of `along` if that is given."""

    target: Access
    value: Expr  # without Fold
    reduce: str | None
    along: Index | None


@dataclass(frozen=True)
class Walk:
    """Visit a fibre of `level`. Consecutive nodes take turns among `bodies`, and leftover nodes use the first."""

    level: int
    bodies: tuple["Block", ...]
    lanes: int = 0  # entries to take at once, with the body's scalars in the lanes of a vector
    overrun: bool = False  # the body only sums, so the last group may run past the fibre's end and drop those lanes


@dataclass(frozen=True)
class Prefetch:
    """Ask for the current tile of the row that `access` will read `distance` nodes from now."""

    access: Access
    packed: bool  # the row starts on a cache line, so its last vector does not straddle two
    distance: int


@dataclass(frozen=True)
class Loop:
    index: Index
    body: "Block"


@dataclass(frozen=True)
class Tiles:
    """Cover `index` with tiles of up to `vectors` vectors of `lanes` lanes each."""

    index: Index
    lanes: int
    vectors: int
    body: "Block"


Statement = Declare | Assign | Prefetch | Walk | Loop | Tiles
Block = tuple[Statement, ...]


def statements_in(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, Walk | Loop | Tiles):
            yield from statements_in(statement.bodies[0] if isinstance(statement, Walk) else statement.body)


def sums_of(walk: Walk) -> list[Assign]:
    """The reductions in a walk whose targets outlive one of its nodes."""
    inside = list(statements_in(walk.bodies[0]))
    local = {statement.buffer for statement in inside if isinstance(statement, Declare)}
    return [s for s in inside if isinstance(s, Assign) and s.target.depth < walk.level and s.target.buffer not in local]


@dataclass(frozen=True)
class Nest:
    """Buffers are the operands, then the output, then temporaries. The loop over `root` is cut into chunks."""

    body: Block
    buffers: tuple[Buffer, ...]
    operands: int
    levels: int
    root: Index | None
    fixed: tuple[tuple[Index, int], ...]  # extents that are part of the code
    variable: tuple[Index, ...]  # indices whose extents are arguments
    ordered: bool  # see `Style`

    @cached_property
    def _hash(self) -> int:
        return hash((self.body, self.buffers, self.fixed))

    def __hash__(self) -> int:
        return self._hash
