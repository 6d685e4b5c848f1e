"""Moving only the rows of a dense tensor that a rank's entries touch: from their owners, or summed to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from einloom.distributed.dense import slices_within
from einloom.distributed.transport import Transport
from einloom.graph.spec import Spec
from einloom.mapping.placement import Box
from einloom.mapping.routes import Route, RowRoute
from einloom.native.arrays import Array
from einloom.native.buffers import allocator, workspace
from einloom.native.builder import Code, Value
from einloom.native.chunks import WHOLE
from einloom.native.compiler import host_target
from einloom.native.routine import Chunk, generated


def asked_rows(way: Route, mode: int, rows: np.ndarray, pushes: bool, transport: Transport) -> dict[int, np.ndarray]:
    """Tell the owners which `rows` this rank touches. Gives those of its own that each rank touches."""
    me = transport.rank
    owners, users = (way.outgoing(me), way.incoming(me))[:: 1 if pushes else -1]
    sends = {rank: rows[_span(rows, box[mode])] for rank, box in owners.items()}
    with transport.uncounted():
        counts = transport.share({rank: len(own) for rank, own in sends.items()})
        asked = {rank: sends[me] if rank == me else np.empty(counts[rank][me], rows.dtype) for rank in users}
        transport.exchange(*({r: own for r, own in side.items() if r != me} for side in (sends, asked)))
    return asked


def _span(rows: np.ndarray, part: range) -> slice:
    return slice(*np.searchsorted(rows, (part.start, part.stop)).tolist())


class Piece(NamedTuple):
    """Of an owner's block, for one rank."""

    key: tuple  # slices, which take the whole of the mode unless the rows are a run
    rows: np.ndarray | None
    shape: tuple[int, ...]


class RowMove:
    def __init__(self, whole: Spec, route: RowRoute, transport: Transport) -> None:
        (way, mode, pushes, rows, asked), me = route, transport.rank
        self._transport, self._dtype, self._mode, self._pushes = transport, whole.dtype, mode, pushes
        used, owned = (way.held.of(me), way.wanted.of(me))[:: 1 if pushes else -1]
        owners, users = (way.outgoing(me), way.incoming(me))[:: 1 if pushes else -1]

        def replaced(items: tuple, item: object) -> tuple:
            return (*items[:mode], item, *items[mode + 1 :])

        def piece(box: Box, own: np.ndarray) -> Piece:
            is_run = own[-1] - own[0] == len(own) - 1
            key = replaced(slices_within(box, owned), slice(int(own[0]), int(own[-1]) + 1) if is_run else slice(None))
            return Piece(key, None if is_run else own, replaced(tuple(map(len, box)), len(own)))

        spans = {rank: _span(np.asarray(rows), box[mode]) for rank, box in owners.items()}
        self._places = {r: replaced(slices_within(owners[r], used), s) for r, s in spans.items() if s.stop > s.start}
        self._pieces = {r: piece(box, asked[r] - owned[mode].start) for r, box in users.items() if len(asked[r])}
        shape = tuple(map(len, owned)) if pushes else replaced(tuple(map(len, used)), len(rows))
        self._allocate = allocator(shape, whole.dtype)

    def __call__(self, local: np.ndarray, *_: object) -> np.ndarray:
        """Whatever may fail comes before the ranks agree, so that none is left waiting for a message."""
        prepare = self._push if self._pushes else self._pull
        result, sends, receives, steps = self._transport.together(
            lambda: prepare(local.astype(self._dtype, copy=False))
        )
        self._transport.exchange(sends, receives)
        with np.errstate(all="ignore"):
            for step in steps:
                step()
        return result

    def _staged(self) -> dict[int, np.ndarray]:
        shapes = {rank: piece.shape for rank, piece in self._pieces.items() if rank != self._transport.rank}
        ends = np.cumsum([0, *map(np.prod, shapes.values())]).tolist()
        flat = workspace("rows", (ends[-1],), self._dtype)
        return {rank: flat[ends[n] : ends[n + 1]].reshape(shape) for n, (rank, shape) in enumerate(shapes.items())}

    def _pull(self, local: np.ndarray) -> tuple[np.ndarray, dict, dict, list[Callable]]:
        result, sends, me = self._allocate(), self._staged(), self._transport.rank
        places = {rank: result[key] for rank, key in self._places.items()}
        for rank, (key, rows, _) in self._pieces.items():
            target = places.pop(me) if rank == me else sends[rank]
            if rows is None:
                target[...] = local[key]
            else:
                local[key].take(rows, self._mode, target, "clip")
        receives = {
            rank: own if own.flags.c_contiguous else np.empty_like(own, order="C") for rank, own in places.items()
        }
        steps = [partial(np.copyto, own, receives[rank]) for rank, own in places.items() if own is not receives[rank]]
        return result, sends, receives, list(steps)

    def _push(self, local: np.ndarray) -> tuple[np.ndarray, dict, dict, list[Callable]]:
        result, receives = self._allocate(), self._staged()
        sends = {rank: np.ascontiguousarray(local[key]) for rank, key in self._places.items()}
        terms = receives | ({me: sends.pop(me)} if (me := self._transport.rank) in sends else {})
        result.fill(0)
        steps = [partial(self._add, result[key], rows, terms[rank]) for rank, (key, rows, _) in self._pieces.items()]
        return result, sends, receives, list(steps)

    def _add(self, total: np.ndarray, rows: np.ndarray | None, term: np.ndarray) -> None:
        if rows is None:
            total += term
        elif self._mode == 0 and total.flags.c_contiguous and total.dtype.char in "fd":
            _add_rows(WHOLE, total, rows, term, term.size // len(rows))
        else:
            total.swapaxes(0, self._mode)[rows] += term.swapaxes(0, self._mode)


@generated
def _add_rows(code: Code, _: Chunk, total: Array, rows: Array, terms: Array, width: Value) -> None:
    lanes = host_target().unit.width // total.dtype.itemsize
    with code.loop(0, rows.length) as number, code.loop(0, width, lanes) as at:
        place, active = rows.index(number) * width + at, width - at
        summed = total.load(place, lanes, active) + terms.load(number * width + at, lanes, active)  # type: ignore[operator]
        total.store(place, summed, lanes, active)  # type: ignore[arg-type]
