"""What lets one command serve a plain run and a run under mpiexec, where rank 0 reads, writes and prints."""

from collections.abc import Callable
from typing import Any

import einloom as el
from einloom.distributed.job import world
from einloom.machine.host import launched_rank, launched_ranks


def is_root() -> bool:
    return launched_rank() == 0


def say(text: str) -> None:
    if is_root():
        print(text, flush=True)


def on_root(work: Callable[[], Any]) -> Any:
    """The result of `work` on rank 0 and None elsewhere; its error on every rank."""
    return work() if launched_ranks() == 1 else world().together(lambda: work() if is_root() else None)


def spread(tensor: Any) -> Any:
    return tensor if launched_ranks() == 1 else el.distribute(tensor)


def whole(tensor: Any) -> Any:
    return tensor if launched_ranks() == 1 else el.gather(tensor, root=0)
