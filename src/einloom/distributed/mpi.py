"""The transport on mpi4py."""

import atexit
import os
import signal
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from einloom.distributed.transport import Group, Transport
from einloom.machine.constants import Machine, configured_machine
from einloom.machine.host import get_num_threads, launched_ranks, ranks_on_node, share_node
from einloom.machine.memory import total_memory

MESSAGE_BYTES = 1 << 30  # counts are 32-bit in some MPI libraries
COMMUNICATORS = 256  # kept for groups of ranks; MPICH has 2,048 in all
_FINE, _FAILED, _LEFT = 0, 1, 2

Messages = Collection[tuple[int, np.ndarray]]  # each with the rank at its other end


@cache
def world() -> "MpiTransport":
    """All the ranks of this job. The first call initialises MPI."""
    return MpiTransport()


def end_job_on_errors() -> None:
    """Have an exception that nothing catches end all ranks, instead of leaving them to wait for this one."""
    report = sys.excepthook

    def end_job(*uncaught: Any) -> None:
        report(*uncaught)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.2)  # ending the job discards the output that the launcher has not yet forwarded
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
        elif not mpi and "PMI_RANK" in os.environ:
            # The others may be waiting in MPI_Init, and MPICH's launcher ends them only after a signal.
            os.kill(os.getpid(), signal.SIGKILL)

    sys.excepthook = end_job


class MpiTransport(Transport):
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(
                "distributed tensors need mpi4py and an MPI library: install einloom's extra 'mpi' to use the MPI "
                f"of a cluster, or 'mpich' to bring one ({str(error).splitlines()[0]})"
            ) from error
        self._mpi = MPI
        if MPI.COMM_WORLD.size == 1 < launched_ranks():
            raise RuntimeError(
                f"the launcher started {launched_ranks()} processes, but {MPI.get_vendor()[0]} sees only this one: "
                "use the mpiexec of the MPI library that mpi4py loads"
            )
        self._comm = MPI.COMM_WORLD.Dup()  # so that the user's own messages never match ours
        self.rank, self.ranks = self._comm.rank, self._comm.size
        self._broken: str | None = None
        self._communicators: dict[bytes, Any] = {}
        if self.ranks > 1:
            end_job_on_errors()  # again, as the launcher may be unknown or the hook replaced
            atexit.register(self._leave, os.getpid())
        self.hosts: list[str] = self.share(MPI.Get_processor_name())
        share_node(self.hosts.count(self.hosts[self.rank]))
        # The most threads and the least memory of any rank, which is what all of them plan for.
        own = self.together(lambda: (get_num_threads(), total_memory() // ranks_on_node()))
        threads, memory = zip(*self.share(own))
        self.threads: int = max(threads)
        self.memory: int = min(memory)
        # Rank 0's, so that all ranks make the same plans.
        self.machine = self.on_root(configured_machine) or Machine(ranks_per_node=self.hosts.count(self.hosts[0]))

    def exchange(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray]) -> None:
        self.send_and_receive(sends.items(), receives.items())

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

    def agree(self, error: BaseException | None = None, token: int = 0) -> bool:
        if self._broken:
            raise RuntimeError(self._broken)
        state, same = self._vote(_FINE if error is None else _FAILED, token)
        if state == _LEFT:
            self._broken = "another rank has exited, while this one still has distributed work to do"
            self.agreed_error = RuntimeError(self._broken)
            raise self.agreed_error
        if state == _FAILED:
            # Only a built-in class is sure to be rebuilt from its message alone, and alike on every rank.
            kinds = () if error is None else type(error).__mro__
            kind = next(
                (k for k in kinds if k.__module__ in ("builtins", "numpy.linalg") and not issubclass(k, UnicodeError)),
                None,
            )
            reports = self.share(kind and (kind, str(error)))
            kind, message = next(report for report in reports if report)
            where = (
                "" if reports.count((kind, message)) == self.ranks else f" (on rank {reports.index((kind, message))})"
            )
            self.agreed_error = kind(message + where)
            raise self.agreed_error from error
        return same

    def _vote(self, state: int, token: int) -> tuple[int, bool]:
        votes = np.array([state, token, -token], np.int64)
        self._comm.Allreduce(self._mpi.IN_PLACE, votes, self._mpi.MAX)
        return int(votes[0]), bool(votes[1] == -votes[2])

    def _leave(self, pid: int) -> None:
        """Meet the others one last time, so that ranks that still expect this one raise instead of waiting."""
        if os.getpid() == pid and not self._broken and not self._mpi.Is_finalized():
            self._vote(_LEFT, 0)


if launched_ranks() > 1:
    end_job_on_errors()
