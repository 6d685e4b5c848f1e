"""Timing on ranks. Rank 0 runs the usual timing code, and the others make each call when it does.

A timed call lasts from rank 0's signal to the waiting ranks until the slowest of them has finished.
"""

import gc
import socket
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, TypeVar

from mpi4py import MPI

from benchmarks.timing import Contender

T = TypeVar("T")

WORLD = MPI.COMM_WORLD
LOOPBACK = "127.0.0.1"
CALL, REST, STOP = "call", "rest", "stop"
NAP_SECONDS = 0.005  # between a resting rank's looks for a signal; waiting inside MPI would keep its core busy


def free_port() -> int:
    """A port on the loopback address, the same on all ranks, for a peer that brings its own transport."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    return WORLD.bcast(port)


class Leader:
    """Rank 0's side."""

    def __init__(self) -> None:
        self.others_rest = False

    def let_rest(self, rest: bool) -> None:
        if rest and not self.others_rest:
            WORLD.bcast((REST, None))
        elif self.others_rest and not rest:
            WORLD.Ibarrier().Wait()
        self.others_rest = rest

    def joined(self, name: str, contender: Contender, alone: bool) -> Contender:
        def call() -> None:
            WORLD.bcast((CALL, name))
            contender.call()
            WORLD.Barrier()

        def before() -> None:
            waking = self.others_rest and not alone
            self.let_rest(alone)
            if waking:  # a core that has slept is slow at first, and the same contender would always pay for that
                call()

        return replace(contender, call=contender.call if alone else call, before=before)


def follow(contenders: dict[str, Contender]) -> Any:
    gc.disable()
    while True:
        signal, value = WORLD.bcast(None)
        if signal == CALL:
            contenders[value].call()
            WORLD.Barrier()
        elif signal == REST:
            woken = WORLD.Ibarrier()
            while not woken.Test():
                time.sleep(NAP_SECONDS)
        else:
            gc.enable()
            return value


def together(
    measure: Callable[[dict[str, Contender]], T], contenders: dict[str, Contender], alone: Collection[str] = ()
) -> T:
    """`measure(contenders)`, on every rank. Those named in `alone` run on rank 0 only, while the others sleep."""
    if WORLD.rank:
        return follow(contenders)
    leader = Leader()
    result = measure({name: leader.joined(name, each, name in alone) for name, each in contenders.items()})
    leader.let_rest(False)
    WORLD.bcast((STOP, result))
    return result
