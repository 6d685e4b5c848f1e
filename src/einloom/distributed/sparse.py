"""Moving a sparse tensor: the coordinates of its entries in each mode in turn, and then their values."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from einloom.distributed.transport import Transport
from einloom.graph.spec import Spec
from einloom.mapping.placement import Box
from einloom.mapping.routes import Route, RowRoute
from einloom.storage.levels import index_type
from einloom.storage.sorting import take, transpose
from einloom.storage.stored import Stored, from_coordinates

Column = Callable[[int], np.ndarray]  # the entries' coordinates in a mode, within the block that is held
Chosen = np.ndarray | slice  # entries


class SparseMove:
    def __init__(self, whole: Spec, route: Route | RowRoute, transport: Transport) -> None:
        me, way = transport.rank, route.way if isinstance(route, RowRoute) else route
        self._transport, self._combine, self._route = transport, getattr(np, way.reduce or "add"), route
        self._held, self._wanted = way.held.of(me), way.wanted.of(me)
        self._outgoing, self._incoming = way.outgoing(me), way.incoming(me)
        self._types, self._dtype = list(map(index_type, whole.shape)), whole.dtype

    def __call__(self, local: Stored, *_: object) -> Stored:
        own = self._transport.together(lambda: local.checked() if self._outgoing else None)
        arrived = self.exchanged(own.pattern.column, own.values) if own else self.exchanged(np.zeros, np.zeros(0))
        return self.assembled(arrived)

    def exchanged(self, column: Column, values: np.ndarray) -> list[np.ndarray]:
        """From entries in any order: the coordinates and then the values that arrive, in the order of the ranks."""
        transport, me = self._transport, self._transport.rank
        chosen = transport.together(lambda: self._chosen(column, len(values)))
        counts = transport.share({r: len(range(len(values))[c] if type(c) is slice else c) for r, c in chosen.items()})
        ends = np.cumsum([0, *(counts[rank][me] for rank in self._incoming)]).tolist()

        def prepared(mode: int | None) -> tuple[np.ndarray, dict, dict]:
            dtype = self._dtype if mode is None else self._types[mode]
            arriving = np.empty(ends[-1], dtype)
            places = {rank: arriving[slice(*span)] for rank, span in zip(self._incoming, pairwise(ends))}
            array = np.ascontiguousarray(values if mode is None or not chosen else column(mode), dtype)
            if mode is not None and self._held[mode].start:
                array = array + dtype.type(self._held[mode].start)
            pieces = {id(own): array[own] if type(own) is slice else take(array, own) for own in chosen.values()}
            sends = {rank: pieces[id(own)] for rank, own in chosen.items()}
            if me in places:
                places.pop(me)[:] = sends.pop(me)
            return arriving, sends, places

        arrived = []
        for mode in (*range(len(self._types)), None):
            array, *sides = transport.together(partial(prepared, mode))
            transport.exchange(*sides)
            arrived.append(array)
            del sides
        return arrived

    def assembled(self, arrived: list[np.ndarray]) -> Stored:
        *columns, values = arrived
        for own, span in zip(columns, self._wanted):
            own -= own.dtype.type(span.start)
        shape = tuple(map(len, self._wanted))
        return self._transport.together(lambda: from_coordinates(columns, values, shape, self._combine, owned=True))

    def _chosen(self, column: Column, count: int) -> dict[int, Chosen]:
        """For each rank that gets some."""
        cells = _in_boxes(column, count, self._held, list(dict.fromkeys(self._outgoing.values())))
        chosen = {rank: cells[box] for rank, box in self._outgoing.items()}
        if isinstance(self._route, RowRoute) and chosen:
            rows, start = column(self._route.mode), self._held[self._route.mode].start
            for rank, own in chosen.items():
                kept = np.isin(rows[own], self._route.asked[rank] - start)
                chosen[rank] = np.flatnonzero(kept) + own.start if isinstance(own, slice) else own[kept]
        return chosen


def _in_boxes(column: Column, count: int, held: Box, boxes: list[Box]) -> dict[Box, Chosen]:
    """In each mode, the boxes' runs are equal or apart."""
    cells, corners, total = None, np.zeros(len(boxes), np.int64), 1
    for mode, span in enumerate(held):
        ends = np.array([(box[mode].start, box[mode].stop) for box in boxes], np.int64).reshape(-1, 2) - span.start
        if len(inner := np.setdiff1d(ends, [0, len(span)])):
            own = np.searchsorted(inner, column(mode), "right").astype(index_type(total := total * (len(inner) + 1)))
            cells = own if cells is None else cells * own.dtype.type(len(inner) + 1) + own
            corners = corners * (len(inner) + 1) + np.searchsorted(inner, ends[:, 0], "right")
    if cells is None:
        return dict.fromkeys(boxes, slice(0, count))
    if np.all(cells[1:] >= cells[:-1]):
        starts = np.searchsorted(cells, (corners + np.array([[0], [1]])).astype(cells.dtype)).T.tolist()
        return {box: slice(*own) for box, own in zip(boxes, starts)}
    starts, _, order = transpose(np.array([0, count]), cells, total)
    return {box: order[starts[corner] : starts[corner + 1]] for box, corner in zip(boxes, corners)}
