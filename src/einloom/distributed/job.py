"""All the ranks that a launcher started, over whichever library connects them."""

import os
import signal
import sys
import time
from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import cache
from io import StringIO
from typing import Any

import numpy as np

from einloom.distributed.transport import Transport
from einloom.machine.constants import Machine, configured_machine
from einloom.machine.host import UNDER_TORCHRUN, get_num_threads, launched_ranks, ranks_on_node, share_node
from einloom.machine.memory import total_memory

FINE, FAILED, LEFT = 0, 1, 2  # the states that ranks vote with

Messages = Collection[tuple[int, np.ndarray]]  # each with the rank at its other end


@cache
def world() -> "Job":
    """On torch.distributed if that started the ranks, and else on MPI, which the first call initialises."""
    pytorch = sys.modules.get("torch.distributed")
    if UNDER_TORCHRUN or (launched_ranks() == 1 and pytorch and pytorch.is_available() and pytorch.is_initialized()):
        from einloom.distributed.gloo import GlooJob

        return GlooJob()
    from einloom.distributed.mpi import MpiJob

    return MpiJob()


def end_job_on_errors() -> None:
    """Have an exception that nothing catches end all ranks, instead of leaving them to wait for this one."""
    report = sys.excepthook

    def end_job(*uncaught: Any) -> None:
        if isinstance(sys.stderr, StringIO):  # as under the hook of torch.distributed, which would print it too late
            sys.stderr = sys.__stderr__ or sys.stderr
        report(*uncaught)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.2)  # ending the job discards the output that the launcher has not yet forwarded
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
        elif not mpi and "PMI_RANK" in os.environ and sys.platform != "win32":
            # The others may be waiting in MPI_Init, and MPICH's launcher ends them only after a signal.
            os.kill(os.getpid(), signal.SIGKILL)

    sys.excepthook = end_job


class Job(Transport):
    _broken: str | None = None

    def _meet(self, host: str) -> None:
        self.hosts: list[str] = self.share(host)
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

    @abstractmethod
    def send_and_receive(self, sends: Messages, receives: Messages) -> None: ...

    def agree(self, error: BaseException | None = None, token: int = 0) -> bool:
        if self._broken:
            raise RuntimeError(self._broken)
        state, same = self._vote(FINE if error is None else FAILED, token)
        if state == LEFT:
            self._broken = "another rank has exited, while this one still has distributed work to do"
            self.agreed_error = RuntimeError(self._broken)
            raise self.agreed_error
        if state == FAILED:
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

    @abstractmethod
    def _vote(self, state: int, token: int) -> tuple[int, bool]:
        """The greatest state of any rank, and whether all have the same token."""


if launched_ranks() > 1:
    end_job_on_errors()
