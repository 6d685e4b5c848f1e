"""The transport on torch.distributed."""

import atexit
import socket
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from einloom.distributed.job import LEFT, Job, Messages


class GlooJob(Job):
    def __init__(self) -> None:
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        self._group = dist.new_group(backend="gloo")  # so that the user's own messages never match ours
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self._meet(socket.gethostname())

    def send_and_receive(self, sends: Messages, receives: Messages) -> None:
        requests = [
            start(_as_bytes(array), peer, self._group)
            for start, arrays in ((dist.irecv, receives), (dist.isend, sends))
            for peer, array in arrays
            if array.size
        ]
        for request in requests:
            request.wait()
        self.bytes_sent += sum(array.nbytes for _, array in sends)

    def share(self, item: Any) -> list:
        dist.all_gather_object(items := [None] * self.ranks, item, self._group)
        return items

    def _vote(self, state: int, token: int) -> tuple[int, bool]:
        votes = torch.tensor([state, token, -token], device="cpu")
        try:
            dist.all_reduce(votes, dist.ReduceOp.MAX, self._group)
        except RuntimeError as error:
            if "Connection" not in str(error):  # which was closed or reset
                raise
            return LEFT, False
        state, greatest, least = votes.tolist()
        return state, greatest == -least


def _as_bytes(array: np.ndarray) -> torch.Tensor:
    """PyTorch has no read-only tensors."""
    return torch.from_numpy(np.require(array, requirements="W").reshape(-1).view(np.uint8))
