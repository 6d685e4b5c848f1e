"""Allocating arrays on cache-line boundaries: a row that straddles lines loads at half speed."""

import ctypes
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from einloom.machine.host import CACHE_LINE
from einloom.machine.memory import CHECKED_FROM, free_memory, require_memory
from einloom.native.arrays import DATA_OFFSET

ALIGNED_FROM = 1 << 16  # bytes. Aligning takes 1 µs, which a smaller array does not win back.
RETAINED = 1 << 26  # bytes of workspace that a thread keeps, since fresh pages cost more than a copy into them
# Bytes. The system takes larger arrays back when they are freed, and must clear each page of them again for the next.
RECYCLED_FROM, RECYCLED_IN_ALL = 1 << 20, 1 << 27
RECYCLED_SLACK = 1.05  # all blocks together, over the most that were in use: keeping them hardly raises the peak
RECYCLED_STEP = 1 << 16  # bytes to which those are rounded up, so that arrays of about one size share blocks

_BYTE = np.dtype(np.uint8)
_word_at = ctypes.c_size_t.from_address
_workspaces = threading.local()


class _Recycler(threading.local):
    """The last large blocks that this thread was given. One that nothing else refers to any more is given out again."""

    def __init__(self) -> None:
        self._blocks: list[np.ndarray] = []
        self._unused = _references([np.empty(0)])[0]
        self.limit: float = RECYCLED_IN_ALL
        self._most = 0.0  # bytes that were in use at once

    def take(self, nbytes: int, check: Callable[[], None], brief: bool) -> np.ndarray:
        """A `brief` use ends before another block is asked for, so a larger one will do."""
        blocks = self._blocks
        free = [number for number, count in enumerate(_references(blocks)) if count == self._unused]
        if fitting := [n for n in reversed(free) if len(blocks[n]) == nbytes or (brief and len(blocks[n]) > nbytes)]:
            blocks.append(blocks.pop(min(fitting, key=lambda number: len(blocks[number]))))
            return blocks[-1]
        held = nbytes + sum(map(len, blocks))
        self._most = max(min(self._most, self.limit), held - sum(len(blocks[number]) for number in free))
        if self.limit < math.inf:
            self._release(free, held - RECYCLED_SLACK * self._most)
        elif nbytes >= CHECKED_FROM and nbytes > free_memory():
            self._release(free, math.inf)
        check()
        new = np.empty(nbytes, _BYTE)
        if nbytes <= self.limit:
            blocks.append(new)
            self.trim()
        return new

    def trim(self) -> None:
        while sum(map(len, self._blocks)) > self.limit:
            self._most -= len(self._blocks.pop(0))

    def _release(self, free: list[int], nbytes: float) -> None:
        """At least `nbytes`, if so much is `free`, and little more."""
        sizes, dropped = {number: len(self._blocks[number]) for number in free}, set[int]()
        while sizes and nbytes > 0:
            dropped.add(number := min(sizes, key=lambda n: (max(nbytes - sizes[n], 0), sizes[n])))
            nbytes -= sizes.pop(number)
        self._blocks[:] = [block for number, block in enumerate(self._blocks) if number not in dropped]

    def forget(self) -> None:
        self._blocks.clear()
        self._most = 0


def _references(blocks: list[np.ndarray]) -> list[int]:
    return list(map(sys.getrefcount, blocks))


_recycler = _Recycler()


def forget_blocks() -> None:
    """Let this thread's blocks go once nothing else refers to them."""
    _recycler.forget()


@contextmanager
def recycling_all() -> Iterator[None]:
    """For a loop whose calls all need the same arrays: blocks of any size are used again, until it ends."""
    before, _recycler.limit = _recycler.limit, math.inf
    try:
        yield
    finally:
        _recycler.limit = before
        forget_blocks()


@contextmanager
def recycling_up_to(nbytes: int) -> Iterator[None]:
    """For a program that needs so much anyway: its later steps reuse the blocks of earlier ones, of any size."""
    before, _recycler.limit = _recycler.limit, max(_recycler.limit, nbytes)
    try:
        yield
    finally:
        _recycler.limit = before
        _recycler.trim()


def address(array: np.ndarray) -> int:
    return _word_at(id(array) + DATA_OFFSET).value  # `array.ctypes.data` takes five times as long


def allocator(
    shape: tuple[int, ...],
    dtype: np.dtype,
    fill: float | None = None,
    always_aligned: bool = False,
    brief: bool = False,
) -> Callable[[], np.ndarray]:
    nbytes, create = math.prod(shape) * dtype.itemsize, np.zeros if fill == 0 else np.empty
    if nbytes < ALIGNED_FROM and not always_aligned:
        return partial(np.full, shape, fill, dtype) if fill else partial(create, shape, dtype)

    def check() -> None:
        if nbytes >= CHECKED_FROM:
            way_out = "work on slices, or distribute it over more machines"
            require_memory(nbytes, f"a {dtype} array of shape {shape}", way_out)

    def aligned() -> np.ndarray:
        if nbytes >= RECYCLED_FROM and fill != 0:  # fresh pages come cleared, and cost nothing until they are used
            raw = _recycler.take((nbytes + CACHE_LINE) // RECYCLED_STEP * RECYCLED_STEP + RECYCLED_STEP, check, brief)
        else:
            check()
            raw = create(nbytes + CACHE_LINE, _BYTE)
        array = np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)
        if fill:
            array.fill(fill)
        return array

    return aligned


def allocate(shape: tuple[int, ...], dtype: np.dtype, fill: float | None = None) -> np.ndarray:
    return allocator(shape, dtype, fill)()


def forget_workspaces() -> None:
    """Leave this thread's to whatever still writes to them."""
    vars(_workspaces).clear()


def workspace(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An aligned array that is this thread's to use until it asks for `name` again."""
    nbytes, spaces = math.prod(shape) * dtype.itemsize, vars(_workspaces)
    if name not in spaces or len(spaces[name]) < nbytes:
        spaces.pop(name, None)
        if nbytes + sum(map(len, spaces.values())) > RETAINED:
            return allocate(shape, dtype)
        spaces[name] = allocate((max(nbytes, ALIGNED_FROM),), _BYTE)
    return np.ndarray(shape, dtype, spaces[name])
