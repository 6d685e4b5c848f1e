"""Moving a block-sparse tensor, or a dense one whose coordinates are dealt out. Sums are in the order of the ranks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from einloom.backends.cpu.dense.steps import copier
from einloom.distributed.transport import Transport
from einloom.mapping.dealing import Deal, within
from einloom.mapping.placement import Box
from einloom.native.buffers import allocate
from einloom.storage.blocks import Blocks, sliced


class DealtMove:
    def __init__(self, way: Deal, transport: Transport, own: Blocks | None = None) -> None:
        """A rank's `own` structure may lack blocks of the whole, if its share of their terms is empty."""
        me, dtype, whole = transport.rank, way.spec.dtype, way.structure
        self._transport, self._dtype = transport, dtype
        held, wanted = way.held(me), way.wanted(me)
        self._packers: dict[int, tuple[int, Callable]] = {}
        self._unpackers: dict[int, tuple[int, Callable]] = {}
        packers: dict[Box, tuple[int, Callable]] = {}
        for rank, box in way.pieces(me, leaving=True):
            assert held is not None
            source, piece = (sliced(whole, held) if own is None else own).views(), sliced(whole, box)
            if box not in packers:
                packers[box] = piece.size, copier(source.sliced(within(box, held)), piece.views(), dtype)
            self._packers[rank] = packers[box]
        for rank, box in way.pieces(me, leaving=False):
            assert wanted is not None
            piece, target = sliced(whole, box), sliced(whole, wanted).views().sliced(within(box, wanted))
            self._unpackers[rank] = piece.size, copier(piece.views(), target, dtype, adds=True)
        self._shape: tuple[int, ...] = (0,)
        if wanted is not None:
            self._shape = tuple(map(len, wanted)) if way.spec.blocks is None else (sliced(whole, wanted).size,)

    def __call__(self, local: np.ndarray, *_: object) -> np.ndarray:
        """Whatever may fail comes before the ranks agree, so that none is left waiting for a message."""
        result, sends, receives = self._transport.together(partial(self._prepare, local))
        staying = {me: sends.pop(me)} if (me := self._transport.rank) in sends else {}
        self._transport.exchange(sends, receives)
        for rank, (_size, unpack) in self._unpackers.items():
            unpack((receives | staying)[rank], result)
        return result

    def _prepare(self, local: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray], dict[int, np.ndarray]]:
        dtype, me = self._dtype, self._transport.rank
        values = np.ascontiguousarray(local, dtype) if self._packers else local
        packed = {pack: pack(values, allocate((size,), dtype, 0)) for size, pack in set(self._packers.values())}
        receives = {rank: allocate((size,), dtype) for rank, (size, _) in self._unpackers.items() if rank != me}
        return allocate(self._shape, dtype, 0), {r: packed[pack] for r, (_, pack) in self._packers.items()}, receives
