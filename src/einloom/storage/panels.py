"""A matrix in panels: a second layout, in which a kernel works on up to eight rows at once.

A *panel* has some rows, its *members*, and a list of *steps*. A step has a *slot* for each member, which holds that
row's next entry or is padding; bit r of the step's mask says that slot r holds one. So each row meets its entries in
the order of their columns, as it does in CSR.

- In an *aligned* panel a step has one column for all members, and a dense operand's row is loaded once for them.
- In a *staggered* panel each slot has a column of its own. The rows only share a loop, and their sums overlap in time.
- A panel of one row is the plain path.

A *band* is a run of panels that owns its rows' output, so threads share nothing. Where columns are cut into *tiles*, a
band holds its rows once for each tile, and their sums are suspended in between.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from einloom.machine.cache import cached_property
from einloom.native import arithmetic
from einloom.native.arrays import Array, Data, as_bits
from einloom.native.buffers import allocate
from einloom.native.builder import WORD, Code, Value
from einloom.native.chunks import split_work
from einloom.native.routine import Chunk, generated

TALLEST = 8  # members of a panel: a mask is a byte
HEIGHT, ALIGNED, RESUMED, SUSPENDED = 15, 16, 32, 64  # the bits of a panel's kind
SHAPE = HEIGHT | ALIGNED  # those that its code depends on
LOOKAHEAD = 128  # columns and members that may be read past the last, for prefetching
MEMBER_WEIGHT = 2  # slots that cost as much as one more member, when balancing chunks
SLOT_SECONDS = 0.8e-9  # to put one value in its slot, on an AMD Zen 5


class Cutting(NamedTuple):
    """How to cut a matrix into panels."""

    reordered: bool = False  # rows that share columns come together
    aligned: int = 1  # the most members of an aligned panel
    staggered: int = 1  # the members of a staggered panel
    band: int = 64  # rows, on average
    tile: int = 0  # columns, or 0 for all; it goes with neither reordering nor aligned panels
    padded: bool = True  # values are copied into slots; without padding they are read where CSR has them
    longest: int | None = None  # rows with more entries are left out

    @property
    def is_plain(self) -> bool:
        """Whether it would only repeat CSR."""
        return not self.reordered and self.aligned == self.staggered == 1 and not self.tile


class Tables(NamedTuple, Generic[Data]):
    bands: Data  # for each band and after the last: its first panel, member, step, column and slot
    kinds: Data  # of each panel
    steps: Data  # of each panel
    rows: Data  # of each member
    starts: Data  # of each member: where its entries start in CSR
    masks: Data  # of each step
    columns: Data  # of each step if its panel is aligned, else of each slot


class Panel(NamedTuple):
    """In generated code: a panel's kind and number of steps, and where its parts start."""

    kind: Value
    steps: Value
    member: Value
    step: Value
    column: Value
    slot: Value


@dataclass(frozen=True, eq=False)
class Panels:
    cutting: Cutting
    tables: Tables[np.ndarray]

    @property
    def slots(self) -> int:
        return int(self.tables.bands[-1, -1])

    @cached_property
    def shapes(self) -> tuple[int, ...]:
        """That occur, the tallest aligned one first."""
        return tuple(np.flatnonzero(np.bincount(self.tables.kinds & SHAPE))[::-1].tolist())

    def nbytes(self, value_bytes: int) -> int:
        return sum(table.nbytes for table in self.tables) + self.slots * value_bytes * self.cutting.padded

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value for each slot, from those of CSR. Padding is 0."""
        slots = allocate((self.slots + TALLEST,), values.dtype)  # a short panel loads whole vectors
        slots[self.slots :] = 0
        _spread(split_work(self.slots * SLOT_SECONDS), self.tables, as_bits(values), as_bits(slots))
        return slots


def own_bands(chunk: Chunk, tables: Tables[Array]) -> tuple[Value, Value]:
    bands = tables.bands
    return chunk.by_work(bands.length // 5 - 1, lambda band: bands[band * 5 + 4] + bands[band * 5 + 1] * MEMBER_WEIGHT)


@contextmanager
def each_panel(code: Code, tables: Tables[Array], first: Value, last: Value) -> Iterator[Panel]:
    """A loop over the panels of bands `first` to `last`."""
    cursors = [code.variable(tables.bands[first * 5 + field]) for field in range(1, 5)]
    with code.loop(tables.bands[first * 5], tables.bands[last * 5]) as number:
        kind, steps = tables.kinds.index(number), tables.steps.index(number)
        yield Panel(kind, steps, *(cursor.get() for cursor in cursors))
        slots = steps * (kind & HEIGHT)
        for cursor, size in zip(cursors, (kind & HEIGHT, steps, code.select(has(kind, ALIGNED), steps, slots), slots)):
            cursor.add(size)


def has(kind: Value, flag: int) -> Value:
    return (kind & flag).differs(0)


@generated
def _spread(code: Code, chunk: Chunk, tables: Tables[Array], values: Array, slots: Array) -> None:
    zero = arithmetic.literal(code, 0, values.dtype)
    with each_panel(code, tables, *own_bands(chunk, tables)) as panel, code.loop(0, panel.kind & HEIGHT) as member:
        entry = code.variable(tables.starts.index(panel.member + member))
        with code.loop(0, panel.steps) as step:
            held = (tables.masks[panel.step + step].to(WORD) >> member) & 1
            value = arithmetic.apply("where", held.equals(1), values[entry.get().least(values.length - 1)], zero)
            slots[panel.slot + step * (panel.kind & HEIGHT) + member] = value
            entry.add(held)
