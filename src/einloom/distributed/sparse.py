"""Moving a sparse tensor, as lists of entries."""

import numpy as np

from einloom.distributed.transport import Transport
from einloom.graph.spec import Spec
from einloom.mapping.routes import Route
from einloom.storage.stored import Stored, from_coordinates


class SparseMove:
    def __init__(self, whole: Spec, way: Route, transport: Transport) -> None:
        me = transport.rank
        self._transport, self._combine = transport, getattr(np, way.reduce or "add")
        self._held, self._wanted = way.held.of(me), way.wanted.of(me)
        self._outgoing, self._incoming = way.outgoing(me), way.incoming(me)
        self._entry = np.dtype([("at", np.int64, (len(whole.shape),)), ("value", whole.dtype)])

    def __call__(self, local: Stored, *_: object) -> Stored:
        transport, me = self._transport, self._transport.rank
        sends = transport.together(lambda: self._pack(local) if self._outgoing else {})
        counts = transport.share({rank: len(piece) for rank, piece in sends.items()})
        pieces = transport.together(
            lambda: {r: sends[me] if r == me else np.empty(counts[r][me], self._entry) for r in self._incoming}
        )
        transport.exchange(*({rank: piece for rank, piece in side.items() if rank != me} for side in (sends, pieces)))
        entries = np.concatenate([np.empty(0, self._entry), *pieces.values()])
        columns = [entries["at"][:, mode] - span.start for mode, span in enumerate(self._wanted)]
        return from_coordinates(columns, entries["value"], tuple(map(len, self._wanted)), self._combine)

    def _pack(self, local: Stored) -> dict[int, np.ndarray]:
        own = local.checked()
        entries = np.empty(len(own.values), self._entry)
        entries["value"] = own.values
        for mode, span in enumerate(self._held):
            entries["at"][:, mode] = own.pattern.column(mode)
            entries["at"][:, mode] += span.start
        pieces = dict.fromkeys(self._outgoing.values(), entries)
        for box in pieces:
            for mode, span in enumerate(box):
                if span != self._held[mode]:
                    column = pieces[box]["at"][:, mode]
                    pieces[box] = pieces[box][(column >= span.start) & (column < span.stop)]
        return {rank: pieces[box] for rank, box in self._outgoing.items()}
