"""Moving a sparse tensor: the coordinates of its entries in each mode in turn, and then their values."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from einloom.distributed.transport import Transport
from einloom.graph.spec import Spec
from einloom.mapping.placement import Box
from einloom.mapping.routes import Route, RowRoute
from einloom.storage.levels import index_type
from einloom.storage.sorting import take, transpose
from einloom.storage.stored import Sorting, Stored

Column = Callable[[int], np.ndarray]  # the entries' coordinates in a mode, within the block that is held
Chosen = np.ndarray | slice  # entries


class Known(NamedTuple):
    """What a move of one pattern comes to."""

    chosen: dict[int, Chosen]
    ends: list[int]  # of each rank's entries among those that arrive
    sorting: Sorting


class SparseMove:
    def __init__(self, whole: Spec, route: Route | RowRoute, transport: Transport, one_pattern: bool = False) -> None:
        """If all its tensors have `one_pattern`, that moves once and is not counted."""
        me, way = transport.rank, route.way if isinstance(route, RowRoute) else route
        self._transport, self._combine, self._route = transport, getattr(np, way.reduce or "add"), route
        self._held, self._wanted = way.held.of(me), way.wanted.of(me)
        self._outgoing, self._incoming = way.outgoing(me), way.incoming(me)
        self._types, self._dtype = list(map(index_type, whole.shape)), whole.dtype
        self._one_pattern, self._known = one_pattern, cast(Known | None, None)

    def __call__(self, local: Stored, *_: object) -> Stored:
        transport = self._transport
        own = transport.together(lambda: local.checked() if self._outgoing else None)
        column, values = (own.pattern.column, own.values) if own else (np.zeros, np.zeros(0))
        if not self._one_pattern:
            return self.assembled(self.exchanged(column, values))
        if not transport.agree(token=self._known is None) or self._known is None:
            with transport.uncounted():
                chosen, ends, columns = self._coordinates(column, len(values))
            self._known = Known(chosen, ends, transport.together(lambda: self._sorting(columns, ends[-1])))
        chosen, ends, sorting = self._known
        return sorting.stored(self._sent(lambda: values, self._dtype, chosen, ends), self._combine, owned=True)

    def exchanged(self, column: Column, values: np.ndarray) -> list[np.ndarray]:
        """From entries in any order: the coordinates and then the values that arrive, in the order of the ranks."""
        chosen, ends, columns = self._coordinates(column, len(values))
        return [*columns, self._sent(lambda: values, self._dtype, chosen, ends)]

    def _coordinates(self, column: Column, count: int) -> tuple[dict[int, Chosen], list[int], list[np.ndarray]]:
        def whole(mode: int) -> np.ndarray:
            start = self._held[mode].start
            return column(mode) + self._types[mode].type(start) if start else column(mode)

        chosen = self._transport.together(lambda: self._chosen(column, count))
        counts = self._transport.share({r: len(range(count)[c] if type(c) is slice else c) for r, c in chosen.items()})
        ends = np.cumsum([0, *(counts[rank][self._transport.rank] for rank in self._incoming)]).tolist()
        return chosen, ends, [self._sent(partial(whole, m), own, chosen, ends) for m, own in enumerate(self._types)]

    def _sent(
        self, items: Callable[[], np.ndarray], dtype: np.dtype, chosen: dict[int, Chosen], ends: list[int]
    ) -> np.ndarray:
        """What arrives, if every rank sends one of its `items` for each entry."""

        def prepared() -> tuple[np.ndarray, dict, dict]:
            arriving, me = np.empty(ends[-1], dtype), self._transport.rank
            places = {rank: arriving[slice(*span)] for rank, span in zip(self._incoming, pairwise(ends))}
            array = np.ascontiguousarray(items() if chosen else (), dtype)
            pieces = {id(own): array[own] if type(own) is slice else take(array, own) for own in chosen.values()}
            sends = {rank: pieces[id(own)] for rank, own in chosen.items()}
            if me in places:
                places.pop(me)[:] = sends.pop(me)
            return arriving, sends, places

        arriving, *sides = self._transport.together(prepared)
        self._transport.exchange(*sides)
        return arriving

    def assembled(self, arrived: list[np.ndarray]) -> Stored:
        *columns, values = arrived
        return self._transport.together(lambda: self._sorting(columns, len(values)).stored(values, self._combine, True))

    def _sorting(self, columns: list[np.ndarray], count: int) -> Sorting:
        for own, span in zip(columns, self._wanted):
            own -= own.dtype.type(span.start)
        return Sorting.of(columns, tuple(map(len, self._wanted)), count)

    def _chosen(self, column: Column, count: int) -> dict[int, Chosen]:
        """For each rank that gets some."""
        cells = _in_boxes(column, count, self._held, list(dict.fromkeys(self._outgoing.values())))
        chosen = {rank: cells[box] for rank, box in self._outgoing.items()}
        if isinstance(self._route, RowRoute) and chosen:
            rows, start = column(self._route.mode), self._held[self._route.mode].start
            for rank, own in chosen.items():
                kept = np.isin(rows[own], self._route.asked[rank] - start)
                own = np.flatnonzero(kept) + own.start if isinstance(own, slice) else own[kept]
                is_run = len(own) and own[-1] - own[0] == len(own) - 1
                chosen[rank] = slice(own[0], own[-1] + 1) if is_run else own.astype(index_type(count))
        return chosen


def _in_boxes(column: Column, count: int, held: Box, boxes: list[Box]) -> dict[Box, Chosen]:
    """In each mode, the boxes' runs are equal or apart."""
    cells, corners, total = None, np.zeros(len(boxes), np.int64), 1
    for mode, span in enumerate(held):
        ends = np.array([(box[mode].start, box[mode].stop) for box in boxes], np.int64).reshape(-1, 2) - span.start
        if len(inner := np.setdiff1d(ends, [0, len(span)])):
            is_short, total = len(span) < count, total * (len(inner) + 1)  # then a table is quicker than searching
            own = np.searchsorted(inner, np.arange(len(span)) if is_short else column(mode), "right")
            own = own.astype(index_type(total))
            own = take(own, np.ascontiguousarray(column(mode))) if is_short else own
            cells = own if cells is None else cells * own.dtype.type(len(inner) + 1) + own
            corners = corners * (len(inner) + 1) + np.searchsorted(inner, ends[:, 0], "right")
    if cells is None:
        return dict.fromkeys(boxes, slice(0, count))
    if np.all(cells[1:] >= cells[:-1]):
        starts = np.searchsorted(cells, (corners + np.array([[0], [1]])).astype(cells.dtype)).T.tolist()
        return {box: slice(*own) for box, own in zip(boxes, starts)}
    starts, _, order = transpose(np.array([0, count]), cells, total)
    return {box: order[starts[corner] : starts[corner + 1]] for box, corner in zip(boxes, corners)}
