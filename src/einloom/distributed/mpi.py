"""The transport on mpi4py."""

import atexit
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom.distributed.job import LEFT, Job, Messages, end_job_on_errors
from einloom.distributed.transport import Group
from einloom.machine.host import launched_ranks

MESSAGE_BYTES = 1 << 30  # counts are 32-bit in some MPI libraries
COMMUNICATORS = 256  # kept for groups of ranks; MPICH has 2,048 in all


class MpiJob(Job):
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(
                "distributed tensors need mpi4py and an MPI library: install einloom's extra 'mpi' to use the MPI "
                f"of a cluster, or 'mpich' to bring one ({str(error).splitlines()[0]})"
            ) from error
        if not MPI.Is_initialized() or MPI.Is_finalized():  # any other call would end the process
            raise RuntimeError("MPI is not running: distributed tensors work between MPI.Init() and MPI.Finalize()")
        self._mpi = MPI
        if MPI.COMM_WORLD.size == 1 < launched_ranks():
            raise RuntimeError(
                f"the launcher started {launched_ranks()} processes, but {MPI.get_vendor()[0]} sees only this one: "
                "use the mpiexec of the MPI library that mpi4py loads"
            )
        self._comm = MPI.COMM_WORLD.Dup()  # so that the user's own messages never match ours
        self.rank, self.ranks = self._comm.rank, self._comm.size
        self._communicators: dict[bytes, Any] = {}
        if self.ranks > 1:
            end_job_on_errors()  # again, as the launcher may be unknown or the hook replaced
            atexit.register(self._leave, os.getpid())
        self._meet(MPI.Get_processor_name())

    def send_and_receive(self, sends: Messages, receives: Messages) -> None:
        requests, byte = [], self._mpi.BYTE
        for start, arrays in ((self._comm.Irecv, receives), (self._comm.Isend, sends)):
            for peer, array in arrays:
                if array.nbytes > MESSAGE_BYTES:
                    data = array.reshape(-1).view(np.uint8)
                    requests += [
                        start(data[at : at + MESSAGE_BYTES], peer) for at in range(0, len(data), MESSAGE_BYTES)
                    ]
                elif array.size:
                    requests.append(start((array, byte), peer))
        self._mpi.Request.Waitall(requests)
        self.bytes_sent += sum([array.nbytes for _, array in sends])

    def all_gather(self, group: Group, flat: np.ndarray, spans: Sequence[slice]) -> None:
        """By the library's collective, which takes a logarithmic number of rounds, unless there are just pairs."""
        comm = self._communicators.get(group.partition)
        if comm is None and group.largest > 2 and len(self._communicators) < COMMUNICATORS:
            comm = self._communicators[group.partition] = self._comm.Split(group.members[0], self.rank)
        if comm is None or flat.nbytes > MESSAGE_BYTES:
            return super().all_gather(group, flat, spans)
        starts = [span.start * flat.itemsize for span in spans]
        counts = [(span.stop - span.start) * flat.itemsize for span in spans]
        comm.Allgatherv(self._mpi.IN_PLACE, [flat.view(np.uint8), (counts, starts), self._mpi.BYTE])
        self.bytes_sent += counts[group.position] * (len(spans) - 1)

    def share(self, item: Any) -> list:
        return self._comm.allgather(item)

    def _vote(self, state: int, token: int) -> tuple[int, bool]:
        votes = np.array([state, token, -token], np.int64)
        self._comm.Allreduce(self._mpi.IN_PLACE, votes, self._mpi.MAX)
        return int(votes[0]), bool(votes[1] == -votes[2])

    def _leave(self, pid: int) -> None:
        """Meet the others one last time, so that ranks that still expect this one raise instead of waiting."""
        if os.getpid() == pid and not self._broken and not self._mpi.Is_finalized():
            self._vote(LEFT, 0)
