"""How much memory there is, and refusing work that needs more."""

from functools import cache

import psutil

from einloom.machine import cgroups

# Bytes. Asking the system costs about 0.2 ms, which is noise beside touching this much memory.
CHECKED_FROM = 1 << 26


@cache
def total_memory() -> int:
    """Bytes that this process could have at best: the machine's, or its container's."""
    return int(min(psutil.virtual_memory().total, cgroups.memory_limit()))


def free_memory() -> int:
    return int(max(0, min(psutil.virtual_memory().available, total_memory(), cgroups.memory_left())))


def require_memory(nbytes: int, what: str, way_out: str) -> None:
    """Raise `MemoryError` unless `nbytes` more can be had now."""
    if nbytes < CHECKED_FROM:
        return
    if nbytes > (free := free_memory()):
        raise MemoryError(f"{what} needs {format_bytes(nbytes)}, but {format_bytes(free)} are free; {way_out}")


def format_bytes(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if nbytes < 1000:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.3g} EiB"
