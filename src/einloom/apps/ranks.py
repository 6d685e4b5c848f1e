"""What lets a decomposition take a distributed tensor. Its sweeps are the same programs, and its model is whole."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from einloom.api.distributed import DistTensor, distribute, gather
from einloom.api.program import Program
from einloom.distributed.job import world
from einloom.distributed.transport import ALONE, Transport
from einloom.machine.interrupts import noted_interrupts
from einloom.mapping.placement import replicated
from einloom.native.buffers import forget_blocks


def team_of(data: Any) -> Transport:
    return world() if isinstance(data, DistTensor) else ALONE


def whole(tensor: Any) -> Any:
    return gather(tensor) if isinstance(tensor, DistTensor) else tensor


def placed(sweep: Program, data: Any, state: list, *fixed: Any) -> tuple[Any, list]:
    """Where `sweep` wants them, if the tensor is distributed and every rank still has the whole state.

    The list `state` is first left with this rank's shares, so that the rest is freed before the tensor is copied.
    """
    if not isinstance(data, DistTensor) or isinstance(state[0], DistTensor):
        return data, state
    everywhere = replicated(world().ranks).simplified()
    state[:] = [distribute(DistTensor(a, tuple(a.shape), everywhere), mode=0 if a.shape else None) for a in state]
    forget_blocks()
    return sweep.place(data, state, *fixed)[:2]


def deferred_interrupts(team: Transport) -> AbstractContextManager[list]:
    """Ctrl-C reaches each rank at another point, so there it only adds to a list, which they look at together."""
    return noted_interrupts() if team.ranks > 1 else nullcontext([])
