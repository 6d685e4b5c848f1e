"""Moving the blocks of a tensor that lies on the ranks' GPUs, from device to device over NCCL."""

import atexit
import math
import socket
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from einloom.backends.gpu.arrays import TORCH_TYPES, gathered, signed
from einloom.backends.gpu.stored import DeviceStored, from_coordinates
from einloom.distributed.dense import slices_within
from einloom.distributed.job import world
from einloom.distributed.reduction import AllReduce
from einloom.distributed.transport import Group
from einloom.graph.spec import Spec
from einloom.mapping.routes import Route


@cache
def _group(device: torch.device) -> Any:
    """Under mpiexec, torch.distributed is started here, and finds rank 0 through MPI."""
    job = world()
    if not dist.is_initialized():
        host = "127.0.0.1" if len(set(job.hosts)) == 1 else job.on_root(socket.gethostname)
        server = None if job.rank else socket.create_server((host, 0))  # PyTorch's own would listen on every interface
        port = job.share(server and server.getsockname()[1])[0]
        own = {"is_master": True, "master_listen_fd": server.detach()} if server else {}
        store = dist.TCPStore(host, port, job.ranks, **own)
        dist.init_process_group("gloo", store=store, rank=job.rank, world_size=job.ranks)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    group = dist.new_group(backend="nccl" if device.type == "cuda" else "gloo")
    dist.all_reduce(torch.zeros(1, device=device), group=group)  # since a group's first call must have all its ranks
    return group


def exchange(sends: Mapping[int, torch.Tensor], receives: Mapping[int, torch.Tensor], device: torch.device) -> None:
    """Of contiguous tensors, in the order of the device's current stream."""
    group = _group(device)
    operations = [
        dist.P2POp(start, tensor.reshape(-1).view(torch.uint8), peer, group)
        for start, tensors in ((dist.irecv, receives), (dist.isend, sends))
        for peer, tensor in tensors.items()
        if tensor.numel()
    ]
    for request in dist.batch_isend_irecv(operations) if operations else ():
        request.wait()
    world().bytes_sent += sum(tensor.nbytes for tensor in sends.values())


class DeviceMove:
    """As on the host, the pieces of a partial sum are added in the order of the ranks."""

    def __init__(self, whole: Spec, way: Route) -> None:
        self._me, self._device, self._way = world().rank, torch.device(whole.device), way
        self._held, self._wanted = way.held.of(self._me), way.wanted.of(self._me)
        self._outgoing, self._incoming = way.outgoing(self._me), way.incoming(self._me)
        self._shape, self._dtype, self._is_sparse = (
            tuple(map(len, self._wanted)),
            TORCH_TYPES[whole.dtype],
            whole.sparse,
        )
        self._sharers = None if way.sharers is None else Group(way.sharers, self._me)

    def __call__(self, local: Any, *_: object) -> Any:
        return self._sparse(local) if self._is_sparse else self._dense(local)

    def _empty(self, shape: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype or self._dtype, device=self._device)

    def _combine(self, total: torch.Tensor, term: torch.Tensor) -> None:
        if (name := self._way.reduce or "add") == "add":
            total, term = signed(total), signed(term)
        getattr(torch, name)(total, term, out=total)

    def _dense(self, local: torch.Tensor) -> torch.Tensor:
        def prepared() -> tuple[dict, dict, torch.Tensor]:
            pieces = {box: local[slices_within(box, self._held)].contiguous() for box in set(self._outgoing.values())}
            arriving = {rank: self._empty([*map(len, box)]) for rank, box in self._incoming.items() if rank != self._me}
            return {rank: pieces[box] for rank, box in self._outgoing.items()}, arriving, self._empty(self._shape)

        sends, receives, result = world().together(prepared)
        own, written = sends.pop(self._me, None), set()
        exchange(sends, receives, self._device)
        for rank, box in self._incoming.items():
            place, piece = result[slices_within(box, self._wanted)], receives.get(rank, own)
            self._combine(place, piece) if box in written else place.copy_(piece)
            written.add(box)
        if self._sharers:
            self._all_reduce(result.view(-1), self._sharers)
        return result

    def _all_reduce(self, flat: torch.Tensor, group: Group) -> None:
        stages, spans = AllReduce.spans(math.prod(self._shape), group)
        for own, others in stages:
            arriving = {rank: self._empty(own.stop - own.start) for rank in others}
            exchange({rank: flat[span] for rank, span in others.items()}, arriving, self._device)
            for term in arriving.values():
                self._combine(flat[own], term)
        parts = {rank: flat[span] for rank, span in zip(group.members, spans)}
        mine = parts.pop(self._me)
        exchange(dict.fromkeys(parts, mine), parts, self._device)

    def _sparse(self, local: DeviceStored) -> DeviceStored:
        def prepared() -> dict[int, tuple[torch.Tensor, torch.Tensor]]:
            starts = torch.tensor([span.start for span in self._held], device=self._device)
            coordinates, pieces = local.pattern.coordinates() + starts[:, None], {}
            for rank, box in self._outgoing.items():
                inside = torch.stack([(own >= span.start) & (own < span.stop) for own, span in zip(coordinates, box)])
                entries = inside.all(0).nonzero()[:, 0]
                pieces[rank] = coordinates[:, entries].contiguous(), gathered(local.values, entries)
            return pieces

        pieces = world().together(prepared)
        counts = [own.get(self._me, 0) for own in world().share({rank: len(own[1]) for rank, own in pieces.items()})]
        arrived = [
            pieces[rank]
            if rank == self._me and count
            else (self._empty((len(self._shape), count), torch.int64), self._empty(count))
            for rank, count in enumerate(counts)
        ]
        for part in (0, 1):
            sends, receives = (
                {r: own[part] for r, own in side if r != self._me} for side in (pieces.items(), enumerate(arrived))
            )
            exchange(sends, receives, self._device)
        coordinates, values = (torch.cat(own, -1) for own in zip(*arrived))
        columns = [own - span.start for own, span in zip(coordinates, self._wanted)]
        return from_coordinates(columns, values, self._shape, self._way.reduce or "add")
