"""Adding up the copies of an output that threads have written apart, always in the same order."""

from collections.abc import Callable

import numpy as np

from einloom.native import arithmetic
from einloom.native.arrays import Array, vectors_of
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import Chunk, generated

_RUN = 4096  # entries in a row, where the output has no rows of its own to keep

COPY_RATE = 50e9  # bytes/s, for deciding whether a copy is worth threads


def combiner(
    reduce: str, dtype: np.dtype, size: int, others: int, stride: int, padding: tuple[int, int] = (0, 0)
) -> Callable[[np.ndarray, np.ndarray, np.ndarray], int]:
    """A function of the output, the first copy, and the `others`, which lie `stride` entries apart.

    The first may be the output itself, unless `padding` has a width and a pitch for the copies' rows.
    """
    width, pitch = padding if padding[0] != padding[1] else (_RUN, _RUN)
    like, split = np.empty(0, dtype), split_work(size * dtype.itemsize * (others + 2) / COPY_RATE)
    return _combine.job(split, like, like, like, size, width, pitch, others, stride, reduce=reduce)


@generated
def _combine(
    code: Code,
    chunk: Chunk,
    output: Array,
    first: Array,
    further: Array,
    size: Value,
    width: Value,
    pitch: Value,
    others: Value,
    stride: Value,
    reduce: str,
) -> None:
    lanes = host_target().unit.width // output.dtype.itemsize
    with code.loop(*chunk.evenly((size + width - 1) // width)) as row:
        for column, active in vectors_of(width.least(size - row * width), lanes):
            total = Array.on_stack(code, lanes, output.dtype)
            total.store(0, first.load(row * pitch + column, lanes, active), lanes, lanes)
            with code.loop(0, others) as copy:
                term = further.load(copy * stride + row * pitch + column, lanes, active)
                total.store(0, arithmetic.apply(reduce, total.load(0, lanes, lanes), term), lanes, lanes)
            output.store(row * width + column, total.load(0, lanes, lanes), lanes, active)
