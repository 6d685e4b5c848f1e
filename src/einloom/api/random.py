"""Random distributed tensors, of which each rank draws only its own block."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from einloom.api.distributed import DistTensor, agreed_layout
from einloom.distributed.job import world
from einloom.graph.spec import checked_extent
from einloom.mapping.placement import Box, runs
from einloom.native.buffers import allocate


def random(
    shape: Iterable[int] | int, dtype: DTypeLike = np.float64, *, seed: int | None = None, mode: int | None = None
) -> DistTensor:
    """The values of `np.random.default_rng(seed).random(shape, dtype)` on any number of ranks, split along `mode`.

    Without a seed, rank 0 picks one.
    """
    transport = world()

    def checked() -> tuple[tuple[int, ...], np.dtype, np.random.SeedSequence]:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError(f"el.random draws float32 or float64, not {np.dtype(dtype)}")
        extents = tuple(map(checked_extent, shape if isinstance(shape, Iterable) else (shape,)))
        return extents, np.dtype(dtype), np.random.SeedSequence(seed)

    extents, kind, own = transport.together(checked)
    layout = agreed_layout(extents, mode, kind, f"seed {seed}")
    sequence, block = transport.on_root(lambda: own), layout.block(extents, transport.rank)
    return DistTensor(transport.together(lambda: _drawn(extents, block, kind, sequence)), extents, layout)


def _drawn(shape: tuple[int, ...], block: Box, dtype: np.dtype, sequence: np.random.SeedSequence) -> np.ndarray:
    local, bits = allocate(tuple(map(len, block)), dtype), np.random.PCG64(sequence)
    flat, generator, start = local.reshape(-1), np.random.Generator(bits), bits.state
    for number, (offset, length) in enumerate(runs(shape, block)):
        words, half = divmod(offset * dtype.itemsize, 8)  # a float32 takes half of a 64-bit draw
        bits.state = start
        bits.advance(words)
        if half:
            generator.random(dtype=np.float32)
        generator.random(dtype=dtype, out=flat[number * length : (number + 1) * length])
    return local
