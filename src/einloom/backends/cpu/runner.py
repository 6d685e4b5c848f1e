"""Calling a generated kernel: its operands, its output, its threads, and the tensor that comes of it."""

import math
from functools import lru_cache

import numpy as np

from einloom.backends.cpu.buffers import COPY_RATE, allocate, pack
from einloom.backends.cpu.chunks import split_work
from einloom.backends.cpu.compiler import CACHED_KERNELS
from einloom.backends.cpu.emitter import generator, scratch_offsets
from einloom.backends.cpu.levels import Checks
from einloom.backends.cpu.pool import Routine
from einloom.graph.nodes import Node, Tensor
from einloom.machine.host import CACHE_LINE
from einloom.schedule.nest import Nest
from einloom.schedule.steps import Kernel
from einloom.storage.stored import Borrowed, Stored

_BYTE = np.dtype(np.uint8)
_NOTHING = np.empty(0, _BYTE)


@lru_cache(CACHED_KERNELS)
def _routine(nest: Nest, formats: tuple[str, ...], checks: Checks) -> Routine:
    return Routine(generator(nest, formats, checks))


class KernelRunner:
    """A step's callable. What does not change between calls is worked out here, since small calls count microseconds."""

    def __init__(self, node: Node, kernel: Kernel) -> None:
        self.node, self.kernel, nest = node, kernel, kernel.nest
        self.dtype = nest.buffers[nest.operands].dtype
        self.shape = tuple(node.shape[mode] for mode in kernel.output_modes)
        self.tail = self.shape[kernel.output_depth :]
        self.turn_back = _unless_identity(tuple(map(kernel.output_modes.index, node.output)))
        self.turns = [_unless_identity(packing.axes) for packing in kernel.packings]
        self.turn_source = _unless_identity(kernel.order or ())
        self.scratch_bytes = scratch_offsets(nest)[None]
        self.checks = Checks.CANONICAL if kernel.needs_canonical else Checks.BOUNDS
        # A borrowed pattern is checked as it is walked, unless other values rely on the order of its entries.
        values = {read for read in kernel.reads if read.sparse}
        narrowed = any(
            read.sparse and read.dtype.kind not in "fc" and read.dtype != self.dtype for read in kernel.reads
        )
        self.checks_inside = len(values) == 1 and nest.levels > 0 and kernel.dense_root is not False
        self.checks = Checks.CANONICAL if narrowed else self.checks
        self.copy_seconds = 3 * math.prod(self.shape) * self.dtype.itemsize / COPY_RATE if kernel.combine else None
        self.routines: dict[tuple, Routine] = {}

    def __call__(self, *tensors: Tensor, trusted_only: bool = False) -> Tensor:
        kernel, trusted_only = self.kernel, trusted_only or not self.checks_inside
        buffers = []
        for tensor, packing, turn in zip(tensors, kernel.packings, self.turns):
            if isinstance(tensor, Stored):
                array = (tensor.transposed(turn) if turn else tensor.checked() if trusted_only else tensor).values
            else:
                array = tensor.transpose(turn) if turn else tensor
            buffers.append(pack(array, packing, len(buffers)))
        source, extents, shape = tensors[-1], kernel.extents, self.shape
        formats, checks, entries, arrays = (), Checks.NONE, 0, []  # type: tuple[str, ...], Checks, int, list
        if isinstance(source, Stored):
            source = (
                source.transposed(self.turn_source)
                if self.turn_source
                else source.checked()
                if trusted_only
                else source
            )
            pattern = source.pattern if kernel.dense_root is None else source.pattern.with_root(kernel.dense_root)
            entries = len(source.values)
            if source.borrowed:
                checks = self.checks
                if kernel.output_depth:  # the result needs a pattern of its own, and that copy is the one to check
                    pattern = pattern.copy()
            if kernel.nest.levels:
                formats, arrays = pattern.formats, pattern.arrays
            else:
                extents = (entries,)
            if kernel.output_depth:
                shape = (
                    entries if kernel.output_depth == len(pattern.shape) else pattern.sizes[kernel.output_depth],
                    *self.tail,
                )
        routine = self.routines.get((formats, checks))
        if routine is None:
            routine = self.routines[formats, checks] = _routine(kernel.nest, formats, checks)

        chunks, threads, batch = split_work(kernel.seconds, self.copy_seconds)
        output = allocate(shape, self.dtype, kernel.fill)
        copies, further, scratch = 1, _NOTHING, _NOTHING
        if kernel.combine and threads > 1:
            copies = threads
            further = allocate(
                (copies - 1, output.size + -output.size % CACHE_LINE + CACHE_LINE), self.dtype, kernel.fill
            )
        if self.scratch_bytes:
            scratch = allocate((threads * self.scratch_bytes,), _BYTE)
        words = [chunks, copies, further.strides[0], id(further), id(scratch), entries, *extents]
        if routine.run([*words, *map(id, buffers), id(output), *map(id, arrays)], chunks, threads, batch):
            return self(*tensors, trusted_only=True)  # which raises for a bad index, or sorts and adds up duplicates
        for copy in further if copies > 1 else ():
            with np.errstate(all="ignore"):
                getattr(np, kernel.combine or "")(output, copy[: output.size].reshape(shape), out=output)

        if self.dtype != self.node.dtype:
            output = output.astype(self.node.dtype)
        if not kernel.output_depth:
            return output.transpose(self.turn_back) if self.turn_back else output
        if isinstance(source, Borrowed):
            source.vouch_for(pattern)
        result = Stored(pattern.prefix(kernel.output_depth, self.tail), output.reshape(-1) if self.tail else output)
        return result.transposed(self.turn_back) if self.turn_back else result


def _unless_identity(axes: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if axes == tuple(range(len(axes))) else axes
