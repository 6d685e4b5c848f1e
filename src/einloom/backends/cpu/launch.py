"""Running a kernel on arrays. All decisions are taken beforehand, since small calls count microseconds."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from einloom.backends.cpu.buffers import allocate, allocator, workspace
from einloom.backends.cpu.chunks import split_work
from einloom.backends.cpu.compiler import CACHED_KERNELS
from einloom.backends.cpu.emitter import generator
from einloom.backends.cpu.frame import scratch_offsets
from einloom.backends.cpu.levels import Checks
from einloom.backends.cpu.packing import COPY_RATE, packer
from einloom.backends.cpu.routine import Routine
from einloom.machine.host import CACHE_LINE
from einloom.schedule.nest import Nest
from einloom.schedule.steps import Kernel

# From the operands, then the pattern's arrays, to the output; or to None if a check failed.
Launch = Callable[[Sequence[np.ndarray]], np.ndarray | None]

_BYTE = np.dtype(np.uint8)
_NOTHING = np.empty(0, _BYTE)


@lru_cache(CACHED_KERNELS)
def _routine(nest: Nest, formats: tuple[str, ...], checks: Checks) -> Routine:
    return Routine(generator(nest, formats, checks))


def launch(
    kernel: Kernel,
    like: Sequence[np.ndarray],
    formats: tuple[str, ...],
    checks: Checks,
    entries: int,
    shape: tuple[int, ...],
) -> Launch:
    """For operands with the shapes, types and strides of `like`, and for the present number of threads."""
    nest = kernel.nest
    packers = [(n, pack) for n, packing in enumerate(kernel.packings) if (pack := packer(like[n], packing, n))]
    dtype, size = nest.buffers[nest.operands].dtype, math.prod(shape)
    create = allocator(shape, dtype, kernel.fill)
    split = split_work(kernel.seconds, 3 * size * dtype.itemsize / COPY_RATE if kernel.combine else None)
    copies, scratch_bytes = split.threads if kernel.combine else 1, split.threads * scratch_offsets(nest)[None]
    pitch = size + -size % CACHE_LINE + CACHE_LINE  # so that no two copies of the output share a cache line
    extents = (entries,) if kernel.order and not nest.levels else kernel.extents
    words = split.chunks, copies, pitch * dtype.itemsize, entries, *extents
    job = _routine(nest, formats, checks).job(words, split)
    plain_job = partial(job, _NOTHING, _NOTHING)

    def plain(arrays: Sequence[np.ndarray]) -> np.ndarray | None:
        return None if plain_job(*arrays, output := create()) else output

    def general(given: Sequence[np.ndarray]) -> np.ndarray | None:
        arrays = list(given)
        for position, pack in packers:
            arrays[position] = pack(arrays[position])
        scratch = workspace("scratch", (scratch_bytes,), _BYTE) if scratch_bytes else _NOTHING
        further = allocate((copies - 1, pitch), dtype, kernel.fill) if copies > 1 else _NOTHING
        if job(further, scratch, *arrays, output := create()):
            return None
        if copies > 1:
            with np.errstate(all="ignore"):
                for copy in range(copies - 1):
                    getattr(np, kernel.combine or "")(output, further[copy, :size].reshape(shape), out=output)
        return output

    return general if packers or scratch_bytes or copies > 1 else plain
