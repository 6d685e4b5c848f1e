"""Allocating outputs and packing operands on cache-line boundaries: a row that straddles lines loads at half speed."""

import ctypes
import math
import threading
from functools import cache

import numpy as np

from einloom.backends.cpu.arrays import DATA_OFFSET, Arguments
from einloom.backends.cpu.builder import Code, Value
from einloom.backends.cpu.chunks import split_work
from einloom.backends.cpu.compiler import host_target
from einloom.backends.cpu.pool import Routine, share
from einloom.machine.host import CACHE_LINE
from einloom.machine.memory import CHECKED_FROM, require_memory
from einloom.schedule.steps import Packing

ALIGNED_FROM = 1 << 14  # bytes. Aligning takes 1 µs, which a smaller array does not win back.
RETAINED = 1 << 26  # bytes of packed operands that a thread keeps, since fresh pages cost more than the copy itself
COPY_RATE = 40e9  # bytes/s, for deciding whether a copy is worth threads

_workspaces = threading.local()


def address(array: np.ndarray) -> int:
    return ctypes.c_size_t.from_address(id(array) + DATA_OFFSET).value  # `array.ctypes.data` takes five times as long


def allocate(shape: tuple[int, ...], dtype: np.dtype, fill: float | None = None) -> np.ndarray:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes >= CHECKED_FROM:
        require_memory(
            nbytes, f"a {dtype} array of shape {shape}", "work on slices, or distribute it over more machines"
        )
    if nbytes < ALIGNED_FROM:
        return np.empty(shape, dtype) if fill is None else np.full(shape, fill, dtype)
    raw = (np.zeros if fill == 0 else np.empty)(nbytes + CACHE_LINE, np.uint8)
    array = np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)
    if fill:
        array.fill(fill)
    return array


def pack(array: np.ndarray, packing: Packing, position: int) -> np.ndarray:
    """`array`, already transposed, as a kernel wants its operand number `position`. A copy lasts until the next kernel."""
    _, dtype, width, pitch = packing
    flags = array.flags
    usable = array.dtype == dtype and flags.aligned
    if usable and flags.c_contiguous and pitch == width:
        if not pitch or array.nbytes < ALIGNED_FROM or address(array) % min(CACHE_LINE, pitch * dtype.itemsize) == 0:
            return array
    width = width or array.size // len(array) if array.ndim else 1
    rows, pitch = array.size // width, pitch or width
    packed = _workspace(position, (rows, pitch), dtype)
    if not usable or array.nbytes < ALIGNED_FROM or (array.ndim != 2 and not flags.c_contiguous):
        packed[:, :width].reshape(array.shape)[...] = array
        return packed
    matrix = array.reshape(rows, width)
    row_step, step = (stride // dtype.itemsize for stride in matrix.strides)
    if (row_step * dtype.itemsize, step * dtype.itemsize) != matrix.strides:  # a complex field of a record array
        packed[:, :width] = matrix
        return packed
    chunks, threads, batch = split_work(array.nbytes / COPY_RATE * (1 if step == 1 else 4))
    _copier(dtype, step == 1).run(
        [chunks, rows, width, pitch, row_step, step, id(matrix), id(packed)], chunks, threads, batch
    )
    return packed


def _workspace(position: int, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    nbytes, spaces = math.prod(shape) * dtype.itemsize, vars(_workspaces)
    if position not in spaces or len(spaces[position]) < nbytes:
        spaces.pop(position, None)
        if nbytes + sum(map(len, spaces.values())) > RETAINED:
            return allocate(shape, dtype)
        spaces[position] = allocate((max(nbytes, ALIGNED_FROM),), np.dtype(np.uint8))
    return np.ndarray(shape, dtype, spaces[position])


@cache
def _copier(dtype: np.dtype, contiguous: bool) -> Routine:
    lanes = host_target().unit.width // dtype.itemsize

    def generate(code: Code, arguments: Arguments, chunk: Value, _: Value) -> None:
        chunks, rows, width, pitch, row_step, step = (arguments.word() for _ in range(6))
        source, packed = arguments.array(dtype), arguments.array(dtype)
        whole = width - width % lanes
        with code.loop(share(rows, chunk, chunks), share(rows, chunk + 1, chunks)) as row:

            def copy(column: Value, active: int | Value) -> None:
                vector = source.load(row * row_step + column * step, lanes, active, None if contiguous else step)
                packed.store(row * pitch + column, vector, lanes, active)

            with code.loop(0, whole, lanes) as column:
                copy(column, lanes)
            with code.if_(whole < width):
                copy(whole, width - whole)

    return Routine(generate)
