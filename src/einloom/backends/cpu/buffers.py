"""Allocating arrays on cache-line boundaries: a row that straddles lines loads at half speed."""

import ctypes
import math
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from einloom.backends.cpu.arrays import DATA_OFFSET
from einloom.machine.host import CACHE_LINE
from einloom.machine.memory import CHECKED_FROM, require_memory

ALIGNED_FROM = 1 << 16  # bytes. Aligning takes 1 µs, which a smaller array does not win back.
RETAINED = 1 << 26  # bytes of workspace that a thread keeps, since fresh pages cost more than a copy into them

_BYTE = np.dtype(np.uint8)
_word_at = ctypes.c_size_t.from_address
_workspaces = threading.local()


def address(array: np.ndarray) -> int:
    return _word_at(id(array) + DATA_OFFSET).value  # `array.ctypes.data` takes five times as long


def allocator(shape: tuple[int, ...], dtype: np.dtype, fill: float | None = None) -> Callable[[], np.ndarray]:
    nbytes, create = math.prod(shape) * dtype.itemsize, np.zeros if fill == 0 else np.empty
    if nbytes < ALIGNED_FROM:
        return partial(np.full, shape, fill, dtype) if fill else partial(create, shape, dtype)

    def aligned() -> np.ndarray:
        if nbytes >= CHECKED_FROM:
            way_out = "work on slices, or distribute it over more machines"
            require_memory(nbytes, f"a {dtype} array of shape {shape}", way_out)
        raw = create(nbytes + CACHE_LINE, _BYTE)
        array = np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)
        if fill:
            array.fill(fill)
        return array

    return aligned


def allocate(shape: tuple[int, ...], dtype: np.dtype, fill: float | None = None) -> np.ndarray:
    return allocator(shape, dtype, fill)()


def workspace(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An aligned array that is this thread's to use until it asks for `name` again."""
    nbytes, spaces = math.prod(shape) * dtype.itemsize, vars(_workspaces)
    if name not in spaces or len(spaces[name]) < nbytes:
        spaces.pop(name, None)
        if nbytes + sum(map(len, spaces.values())) > RETAINED:
            return allocate(shape, dtype)
        spaces[name] = allocate((max(nbytes, ALIGNED_FROM),), _BYTE)
    return np.ndarray(shape, dtype, spaces[name])
