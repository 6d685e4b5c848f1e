"""Copying an operand into the form that a kernel reads."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from einloom.backends.cpu.copies import COPY_RATE
from einloom.backends.cpu.dense.steps import copier, views_of
from einloom.machine.host import CACHE_LINE
from einloom.native.arrays import Arguments
from einloom.native.buffers import ALIGNED_FROM, address, workspace
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Routine, share
from einloom.schedule.steps import Packing

TILED_FROM = 1 << 15  # entries, from which a transposing copy repays setting up its tiles

Packer = Callable[[np.ndarray], np.ndarray]


class View(NamedTuple):
    in_place: bool
    strides: list[int]  # in entries, of each mode that is longer than 1 but the last


def row_strides(like: np.ndarray, packing: Packing) -> View:
    """Of an operand with the shape, type and strides of `like`: its own if its rows are contiguous, else a copy's."""
    like, itemsize = like.transpose(packing.axes).squeeze(), packing.dtype.itemsize
    if like.dtype == packing.dtype and like.strides[-1] == itemsize and not any(n % itemsize for n in like.strides):
        return View(True, [stride // itemsize for stride in like.strides[:-1]])
    return View(False, [math.prod(like.shape[mode:]) for mode in range(1, like.ndim)])


def packer(like: np.ndarray, packing: Packing, position: int, always_aligned: bool) -> Packer | None:
    """What makes operand `position` of a kernel from an array with the shape, type and strides of `like`.

    None if it needs nothing. A copy lasts until the next kernel runs.
    """
    axes, dtype, width, pitch = packing
    axes = axes if len(axes) == like.ndim else (0,)  # a sparse tensor's values are in order already
    like = like.transpose(axes)
    same = like.dtype == dtype and not any(stride % dtype.itemsize for stride in like.strides)
    ready = same and like.flags.c_contiguous and pitch == width
    if not like.size or (ready and (not pitch or (like.nbytes < ALIGNED_FROM and not always_aligned))):
        return None
    width = width or (like.size // len(like) if like.ndim > 1 else like.size)
    rows, pitch, shape, name = like.size // width, pitch or width, like.shape, f"operand {position}"

    def by_numpy(array: np.ndarray) -> np.ndarray:
        packed = workspace(name, (rows, pitch), dtype)
        packed[:, :width].reshape(shape)[...] = array.transpose(axes)
        packed[:, width:] = 0
        return packed

    if same and dtype.kind == "f" and like.size >= TILED_FROM and abs(like.squeeze().strides[-1]) > dtype.itemsize:
        return _transposer(like, name, width, pitch)
    if not same or not (like.flags.c_contiguous or shape == (rows, width)):
        return by_numpy
    steps = (width, 1) if like.flags.c_contiguous else [stride // dtype.itemsize for stride in like.strides]
    split = split_work(like.nbytes / COPY_RATE * (1 if steps[1] == 1 else 4))
    copy = _copier(dtype, steps[1] == 1).job((split.chunks, rows, width, pitch, *steps), split)
    boundary = min(CACHE_LINE, pitch * dtype.itemsize)

    def by_kernel(array: np.ndarray) -> np.ndarray:
        if ready and address(array) % boundary == 0:
            return array
        packed = workspace(name, (rows, pitch), dtype)
        copy(array, packed)
        return packed

    return by_kernel


def _transposer(like: np.ndarray, name: str, width: int, pitch: int) -> Packer:
    """In tiles, which use all of each cache line that they read."""
    dtype, rows = like.dtype, like.size // width
    copy = copier(views_of(like), views_of(workspace(name, (rows, pitch), dtype)[:, :width].reshape(like.shape)), dtype)

    def transposed(array: np.ndarray) -> np.ndarray:
        packed = workspace(name, (rows, pitch), dtype)
        packed[:, width:] = 0
        return copy(array, packed)

    return transposed


@cache
def _copier(dtype: np.dtype, contiguous: bool) -> Routine:
    lanes = host_target().unit.width // dtype.itemsize

    def generate(code: Code, arguments: Arguments, chunk: Value, _: Value) -> None:
        chunks, rows, width, pitch, row_step, step = (arguments.word() for _ in range(6))
        source, packed = arguments.array(dtype), arguments.array(dtype)
        whole = width - width % lanes
        with code.loop(share(rows, chunk, chunks), share(rows, chunk + 1, chunks)) as row:

            def copy(column: Value, read: int | Value, written: int | Value) -> None:
                vector = source.load(row * row_step + column * step, lanes, read, None if contiguous else step)
                packed.store(row * pitch + column, vector, lanes, written)

            with code.loop(0, whole, lanes) as column:
                copy(column, lanes, lanes)
            with code.if_(whole < width):
                copy(whole, width - whole, pitch - whole)  # zeros in the padding, where a subnormal could be slow

    return Routine(generate)
