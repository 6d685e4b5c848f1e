"""Moving a dense tensor. The pieces of a partial sum are added in the order of the ranks, whenever they arrive."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from einloom.distributed.reduction import AllReduce
from einloom.distributed.transport import Group, Transport
from einloom.graph.spec import Spec
from einloom.mapping.placement import Box
from einloom.mapping.routes import Route
from einloom.native.buffers import address, allocator, workspace


class DenseMove:
    """A piece leaves from its place and arrives in it where that is contiguous, and is staged where it is not."""

    def __init__(self, whole: Spec, way: Route, transport: Transport, keep_staging: bool = True) -> None:
        me, self._keep_staging = transport.rank, keep_staging
        self._transport, self._dtype, self._reduce = transport, whole.dtype, getattr(np, way.reduce or "add")
        held, wanted = way.held.of(me), way.wanted.of(me)
        self._held, self._shape = tuple(map(len, held)), tuple(map(len, wanted))
        self._allocate = allocator(self._shape, whole.dtype)
        outgoing = way.outgoing(me)
        own = outgoing.pop(me, None)
        self._own = None if own is None else slices_within(own, held)
        self._outgoing = [(slices_within(box, held), ranks) for box, ranks in _by_box(outgoing).items()]
        self._incoming = [(slices_within(box, wanted), ranks) for box, ranks in _by_box(way.incoming(me)).items()]
        self._stays = not outgoing and [ranks for _, ranks in self._incoming] == [[me]]
        self._gatherers = None if way.gatherers is None else Group(way.gatherers, me)
        self._all_reduce = None
        if way.sharers is not None:
            self._all_reduce = AllReduce(math.prod(self._shape), self._reduce, Group(way.sharers, me), transport)

    def __call__(self, local: np.ndarray, *_: object) -> np.ndarray:
        """Whatever may fail comes before the ranks agree, so that none is left waiting for a message."""
        result, steps = self._transport.together(lambda: self._prepare(local))
        with np.errstate(all="ignore"):
            for step in steps:
                step()
        return result

    def _prepare(self, local: np.ndarray) -> tuple[np.ndarray, list[Callable]]:
        result = self._allocate()
        if self._gatherers:
            return result, self._gather(local, result, self._gatherers)
        if not self._all_reduce:
            return result, self._transfer(local, result)
        if self._stays and self._is_flat(terms := local[self._own]):
            return result, self._all_reduce.steps(terms, result)
        return result, self._transfer(local, result) + self._all_reduce.steps(result, result)

    def _is_flat(self, piece: np.ndarray) -> bool:
        return piece.flags.c_contiguous and piece.dtype == self._dtype

    def _staging(self, name: str, shapes: Sequence[tuple[int, ...]]) -> tuple[np.ndarray, list[np.ndarray]]:
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        size = (ends[-1],)
        flat = workspace(name, size, self._dtype) if self._keep_staging else np.empty(size, self._dtype)
        return flat, [flat[start:stop].reshape(shape) for (start, stop), shape in zip(pairwise(ends), shapes)]

    def _transfer(self, local: np.ndarray, result: np.ndarray) -> list[Callable]:
        me, sends, receives = self._transport.rank, {}, {}
        leaving = [(local[slices], ranks) for slices, ranks in self._outgoing]
        packed = iter(self._staging("leaving", [piece.shape for piece, _ in leaving if not self._is_flat(piece)])[1])
        for piece, ranks in leaving:
            if not self._is_flat(piece):
                piece, scattered = next(packed), piece
                piece[...] = scattered
            sends.update(dict.fromkeys(ranks, piece))

        places, staged = [(result[slices], ranks) for slices, ranks in self._incoming], dict[int, tuple]()
        for place, ranks in places:
            # Either of the first two terms of a sum may arrive in its place, since a + b is b + a.
            direct = next((rank for rank in ranks[:2] if rank != me), None) if place.flags.c_contiguous else None
            if direct is not None:
                receives[direct] = place
            staged.update((rank, place.shape) for rank in ranks if rank not in (me, direct))
        receives.update(zip(staged, self._staging("arriving", list(staged.values()))[1]))

        steps: list[Callable] = [partial(self._transport.exchange, sends, receives)]
        for place, ranks in places:
            total, *terms = (local[self._own] if rank == me else receives[rank] for rank in ranks)
            for term in terms:
                steps.append(partial(self._reduce, total, term, out=place))
                total = place
            if total is not place:
                steps.append(partial(np.copyto, place, total))
        return steps

    def _gather(self, local: np.ndarray, result: np.ndarray, group: Group) -> list[Callable]:
        places = {rank: result[slices] for slices, (rank,) in self._incoming}
        flat, pieces = result.reshape(-1), places
        if not all(place.flags.c_contiguous for place in places.values()):
            flat, staged = self._staging("arriving", [place.shape for place in places.values()])
            pieces = dict(zip(places, staged))
        if self._own is not None:
            pieces[self._transport.rank][...] = local
        unpacking = [partial(np.copyto, places[rank], pieces[rank]) for rank in places if pieces is not places]
        return [partial(self._transport.all_gather, group, flat, _spans(pieces, flat, group)), *unpacking]


class IndexedMove(DenseMove):
    """For many small pieces, where handling each would take longer than copying it: one look-up packs them all."""

    def __init__(self, whole: Spec, way: Route, transport: Transport) -> None:
        super().__init__(whole, way, transport)
        self._taken, ends = _positions(self._held, [] if self._gatherers else self._outgoing)
        self._leaving = np.empty(ends[-1], whole.dtype)
        spans = zip(pairwise(ends), self._outgoing)
        self._sends = {rank: self._leaving[slice(*span)] for span, (_, ranks) in spans for rank in ranks}
        order, ends = _positions(self._shape, self._incoming)
        self._put, self._arriving = np.argsort(order), np.empty((way.terms, ends[-1]), whole.dtype)
        spans = zip(pairwise(ends), self._incoming)
        self._receives = {r: row[slice(*span)] for span, (_, ranks) in spans for r, row in zip(ranks, self._arriving)}
        if self._gatherers:
            self._spans = _spans(self._receives, self._arriving, self._gatherers)
        self._staying = self._receives.pop(transport.rank, None)

    def _transfer(self, local: np.ndarray, result: np.ndarray) -> list[Callable]:
        if self._outgoing:
            self._leaving[...] = local.take(self._taken)
        return [partial(self._transport.exchange, self._sends, self._receives), *self._unpacking(local, result)]

    def _gather(self, local: np.ndarray, result: np.ndarray, group: Group) -> list[Callable]:
        gathering = partial(self._transport.all_gather, group, self._arriving[0], self._spans)
        return [gathering, *self._unpacking(local, result)]

    def _unpacking(self, local: np.ndarray, result: np.ndarray) -> list[Callable]:
        if self._staying is not None:
            self._staying[...] = local[self._own].reshape(-1)
        total, *terms = self._arriving
        adding = (partial(self._reduce, total, term, out=total) for term in terms)
        return [*adding, partial(total.take, self._put, out=result.reshape(-1), mode="clip")]


def _positions(shape: tuple[int, ...], pieces: list[tuple[tuple, list[int]]]) -> tuple[np.ndarray, list[int]]:
    """Where each entry of each piece is in a block in C order, and where each piece ends among them."""
    found = [np.ravel_multi_index(np.ogrid[slices[:-1]], shape).ravel() for slices, _ in pieces]
    return np.concatenate([np.zeros(0, np.intp), *found]), list(accumulate(map(len, found), initial=0))


def _spans(pieces: dict[int, np.ndarray], flat: np.ndarray, group: Group) -> list[slice]:
    starts = {rank: (address(piece) - address(flat)) // flat.itemsize for rank, piece in pieces.items()}
    return [slice(starts[r], starts[r] + pieces[r].size) if r in pieces else slice(0, 0) for r in group.members]


def _by_box(boxes: dict[int, Box]) -> dict[Box, list[int]]:
    ranks = defaultdict(list)
    for rank, box in boxes.items():
        ranks[box].append(rank)
    return ranks


def slices_within(box: Box, within: Box) -> tuple:
    return (*(slice(part.start - all_.start, part.stop - all_.start) for part, all_ in zip(box, within)), ...)
