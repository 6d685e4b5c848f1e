"""Running a kernel on arrays. All decisions are taken beforehand, since small calls count microseconds."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from einloom.backends.cpu.buffers import ALIGNED_FROM, allocate, workspace
from einloom.backends.cpu.chunks import split_work
from einloom.backends.cpu.compiler import CACHED_KERNELS
from einloom.backends.cpu.emitter import generator
from einloom.backends.cpu.frame import scratch_offsets
from einloom.backends.cpu.levels import Checks
from einloom.backends.cpu.packing import COPY_RATE, packer
from einloom.backends.cpu.pool import Routine
from einloom.machine.host import CACHE_LINE
from einloom.schedule.nest import Nest
from einloom.schedule.steps import Kernel

_BYTE = np.dtype(np.uint8)
_NOTHING = np.empty(0, _BYTE)


@lru_cache(CACHED_KERNELS)
def _routine(nest: Nest, formats: tuple[str, ...], checks: Checks) -> Routine:
    return Routine(generator(nest, formats, checks))


class Launch:
    """A kernel for arrays with the shapes, types and strides of `like`, and for the present number of threads."""

    def __init__(
        self,
        kernel: Kernel,
        like: Sequence[np.ndarray],
        formats: tuple[str, ...],
        checks: Checks,
        entries: int,
        shape: tuple[int, ...],
    ) -> None:
        nest = kernel.nest
        self._routine, self._kernel = _routine(nest, formats, checks), kernel
        packers = (packer(array, packing, n) for n, (array, packing) in enumerate(zip(like, kernel.packings)))
        self._packers = [(position, pack) for position, pack in enumerate(packers) if pack]
        dtype, size = nest.buffers[nest.operands].dtype, math.prod(shape)
        small = size * dtype.itemsize < ALIGNED_FROM and kernel.fill is None
        self._allocate = partial(np.empty, shape, dtype) if small else partial(allocate, shape, dtype, kernel.fill)
        self._split = split_work(kernel.seconds, 3 * size * dtype.itemsize / COPY_RATE if kernel.combine else None)
        self._copies = self._split.threads if kernel.combine else 1
        self._scratch_bytes = self._split.threads * scratch_offsets(nest)[None]
        self._pitch = size + -size % CACHE_LINE + CACHE_LINE  # so that no two copies of the output share a cache line
        extents = (entries,) if kernel.order and not nest.levels else kernel.extents
        self._words = [
            self._split.chunks,
            self._copies,
            self._pitch * dtype.itemsize,
            id(_NOTHING),
            id(_NOTHING),
            entries,
            *extents,
        ]

    def __call__(self, arrays: list[np.ndarray]) -> np.ndarray | None:
        """The output for the operands, then the pattern's arrays, which are used up. None if a check failed."""
        for position, pack in self._packers:
            arrays[position] = pack(arrays[position])
        arrays.append(output := self._allocate())
        words = [*self._words, *map(id, arrays)]
        if self._scratch_bytes:
            words[4] = id(_scratch := workspace("scratch", (self._scratch_bytes,), _BYTE))
        if self._copies == 1:
            return None if self._routine.run(words, *self._split) else output
        words[3] = id(further := allocate((self._copies - 1, self._pitch), output.dtype, self._kernel.fill))
        if self._routine.run(words, *self._split):
            return None
        with np.errstate(all="ignore"):
            for copy in further:
                getattr(np, self._kernel.combine or "")(output, copy[: output.size].reshape(output.shape), out=output)
        return output
