"""The limits that Linux puts on a container, a service or a batch job, in versions 1 and 2 of its control groups.

A process is bound by its own group and by each group above that, so the tightest of them counts.
"""

import math
import re
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS = Path("/proc/self")

_NO_LIMIT = 1 << 62  # bytes; version 1 writes a number near 2^63 for none


class _MemoryFiles(NamedTuple):
    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # among the statistics: what the system frees before it kills


_MEMORY_FILES = (
    _MemoryFiles("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
    _MemoryFiles("memory.max", "memory.current", ("inactive_file", "active_file", "slab_reclaimable")),
)


def memory_limit() -> float:
    return min((limit for limit, _, _ in _memory_limits()), default=math.inf)


def memory_left() -> float:
    """Bytes, beside what all the processes in the groups hold now."""
    return min((limit - _held(group, files) for limit, group, files in _memory_limits()), default=math.inf)


def cpu_quota() -> float:
    """In cores."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    quotas = [" ".join(_text(group / name) for name in names).split() for group in _groups("cpu")]
    return min((int(own[0]) / int(own[1]) for own in quotas if own and own[0].isdecimal()), default=math.inf)


@cache
def _memory_limits() -> list[tuple[int, Path, _MemoryFiles]]:
    found = [(_text(group / files.limit), group, files) for group in _groups("memory") for files in _MEMORY_FILES]
    if found and (inherited := _statistics(found[0][1]).get("hierarchical_memory_limit")):
        found.append((str(inherited), *found[0][1:]))  # version 1 tells of groups above those that are mounted
    return [(int(text), group, files) for text, group, files in found if text.isdecimal() and int(text) < _NO_LIMIT]


def _held(group: Path, files: _MemoryFiles) -> int:
    statistics = _statistics(group)
    return int(_text(group / files.usage) or 0) - sum(statistics.get(name, 0) for name in files.reclaimable)


def _statistics(group: Path) -> dict[str, int]:
    return {name: int(number) for name, number in map(str.split, _text(group / "memory.stat").splitlines())}


def _groups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it, as far up as they are mounted."""
    memberships = (line.split(":", 2) for line in _text(PROCESS / "cgroup").splitlines())
    paths = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    groups: dict[Path, None] = {}
    for line in _text(PROCESS / "mountinfo").splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        if source[0] == "cgroup2" or (source[0] == "cgroup" and controller in source[2].split(",")):
            root, folder = (re.sub(r"\\(\d{3})", lambda octal: chr(int(octal[1], 8)), text) for text in mount[3:5])
            own = paths.get("" if source[0] == "cgroup2" else controller)
            if own and own.is_relative_to(root):
                below = own.relative_to(root)
                groups |= dict.fromkeys(Path(folder, each) for each in (below, *below.parents))
    return list(groups)


def _text(path: Path) -> str:
    """Empty if there is no such file, as on other systems, or a sandbox hides it."""
    try:
        return path.read_text("utf-8", "surrogateescape").strip()
    except OSError:
        return ""
