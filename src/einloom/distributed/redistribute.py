"""Moving the blocks of a dense or sparse tensor from one placement to another.

Every move is one idea: each rank says which box of coordinates it holds and which it wants, and sends each overlap.
Overlapping pieces of a partial tensor are reduced in the order of the ranks, so the bits do not depend on timing.
"""

from collections.abc import Sequence

import numpy as np

from einloom.distributed.transport import Transport
from einloom.graph.nodes import Tensor
from einloom.graph.spec import Spec
from einloom.machine.memory import require_memory
from einloom.mapping.placement import Partial, Placements, Replicated, block, default_placements
from einloom.storage.indexing import select
from einloom.storage.stored import Stored, from_coordinates

Box = list[range] | None  # the coordinates in each mode; None for a rank that holds or wants nothing


def boxes(shape: Sequence[int], placements: Placements, transport: Transport) -> list[Box]:
    return [block(shape, placements, (transport.ranks,), rank) for rank in range(transport.ranks)]


def only_on(root: int, shape: Sequence[int], transport: Transport) -> list[Box]:
    return [[range(extent) for extent in shape] if rank == root else None for rank in range(transport.ranks)]


def move(local: Tensor, whole: Spec, source: Placements, target: Placements, transport: Transport) -> Tensor:
    (old,), (new,) = source, target
    if isinstance(old, Replicated):
        own = block(whole.shape, target, (transport.ranks,), transport.rank)
        if isinstance(local, Stored):
            return transport.together(lambda: select(local.checked(), own, tuple(map(len, own))))
        return local[_slices(own, [range(extent) for extent in whole.shape])]
    if isinstance(old, Partial) and isinstance(new, Replicated) and whole.shape:  # each rank reduces a share
        shared = default_placements(whole.shape, (transport.ranks,))
        return move(move(local, whole, source, shared, transport), whole, shared, target, transport)
    held, wanted = boxes(whole.shape, source, transport), boxes(whole.shape, target, transport)
    moved = transfer(local, whole, held, wanted, transport, old.reduce if isinstance(old, Partial) else None)
    assert moved is not None
    return moved


def transfer(
    local: Tensor | None,
    whole: Spec,
    held: Sequence[Box],
    wanted: Sequence[Box],
    transport: Transport,
    reduce: str | None = None,
) -> Tensor | None:
    """This rank's `wanted` box, as a tensor of its own, from the boxes that the ranks hold."""
    me = transport.rank
    outgoing = {rank: box for rank, other in enumerate(wanted) if (box := _overlap(held[me], other)) is not None}
    incoming = {rank: box for rank, other in enumerate(held) if (box := _overlap(other, wanted[me])) is not None}
    send = _transfer_sparse if whole.sparse else _transfer_dense
    return send(local, whole, held[me], wanted[me], outgoing, incoming, transport, reduce)  # type: ignore[arg-type]


def _transfer_dense(
    local: np.ndarray,
    whole: Spec,
    held: list[range],
    wanted: Box,
    outgoing: dict[int, list[range]],
    incoming: dict[int, list[range]],
    transport: Transport,
    reduce: str | None,
) -> np.ndarray | None:
    me = transport.rank

    def prepare() -> tuple[np.ndarray, dict, dict, dict]:
        shape = tuple(map(len, wanted or ()))
        require_memory(Spec(shape, whole.dtype).nbytes, f"a block of shape {shape}", "keep the tensor distributed")
        result = np.empty(shape, whole.dtype)
        places = {rank: result[_slices(box, wanted or [])] for rank, box in incoming.items()}
        # A piece arrives in its place unless it must be reduced or spread out first.
        direct = {rank for rank, place in places.items() if place.flags.c_contiguous and not reduce}
        pieces = {r: p if r in direct else np.empty(p.shape, whole.dtype) for r, p in places.items() if r != me}
        sends = {r: np.asarray(local[_slices(b, held)], whole.dtype, "C") for r, b in outgoing.items() if r != me}
        return result, places, pieces, sends

    result, places, pieces, sends = transport.together(prepare)
    transport.exchange(sends, pieces)
    if me in places:
        pieces[me] = local[_slices(outgoing[me], held)]
    for rank, place in places.items():
        if reduce and rank:
            with np.errstate(all="ignore"):
                getattr(np, reduce)(pieces[0] if rank == 1 else place, pieces[rank], out=place)
        elif pieces[rank] is not place and (not reduce or transport.ranks == 1):
            place[...] = pieces[rank]
    return None if wanted is None else result


def _transfer_sparse(
    local: Stored,
    whole: Spec,
    held: list[range],
    wanted: Box,
    outgoing: dict[int, list[range]],
    incoming: dict[int, list[range]],
    transport: Transport,
    reduce: str | None,
) -> Stored | None:
    me, entry = transport.rank, np.dtype([("at", np.int64, (len(whole.shape),)), ("value", whole.dtype)])

    def pack() -> dict[int, np.ndarray]:
        if not outgoing:
            return {}
        own = local.checked()
        entries = np.empty(len(own.values), entry)
        entries["value"] = own.values
        for mode, span in enumerate(held):
            entries["at"][:, mode] = own.pattern.column(mode)
            entries["at"][:, mode] += span.start
        pieces = dict.fromkeys(outgoing, entries)
        for rank, box in outgoing.items():
            for mode, span in enumerate(box):
                if span != held[mode]:
                    column = pieces[rank]["at"][:, mode]
                    pieces[rank] = pieces[rank][(column >= span.start) & (column < span.stop)]
        return pieces

    sends = transport.together(pack)
    counts = transport.share({rank: len(piece) for rank, piece in sends.items()})
    pieces = {rank: sends[me] if rank == me else np.empty(counts[rank][me], entry) for rank in incoming}
    transport.exchange(*({rank: piece for rank, piece in side.items() if rank != me} for side in (sends, pieces)))
    if wanted is None:
        return None
    entries = np.concatenate([np.empty(0, entry), *pieces.values()])
    columns = [entries["at"][:, mode] - span.start for mode, span in enumerate(wanted)]
    return from_coordinates(columns, entries["value"], tuple(map(len, wanted)), getattr(np, reduce or "add"))


def _overlap(first: Box, second: Box) -> Box:
    if first is None or second is None:
        return None
    common = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second)]
    return common if all(common) else None


def _slices(box: list[range], within: list[range]) -> tuple:
    return (*(slice(part.start - all_.start, part.stop - all_.start) for part, all_ in zip(box, within)), ...)
