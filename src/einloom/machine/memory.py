"""How much memory there is, and refusing work that needs more."""

from functools import cache
from pathlib import Path

import psutil

# Bytes. Asking the system costs about 50 µs, which is noise beside touching this much memory.
CHECKED_FROM = 1 << 26
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def total_memory() -> int:
    """Bytes that this process could have at best: the machine's, or its container's."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    physical = psutil.virtual_memory().total
    return physical if limit == "max" else min(physical, int(limit))


def free_memory() -> int:
    return min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)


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
