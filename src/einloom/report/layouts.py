"""The layout that a matrix is walked in, and why."""

import math
from collections.abc import Iterator

import numpy as np

from einloom.backends.cpu.adaptive import building_seconds, key_of, usage_of
from einloom.backends.cpu.launch import Walked
from einloom.machine.memory import format_bytes
from einloom.report.figures import format_seconds
from einloom.schedule.layouts import Choice, choose
from einloom.schedule.steps import Kernel
from einloom.storage.panels import ALIGNED, HEIGHT, TALLEST, Panels
from einloom.storage.pattern import Pattern


def choice_for(kernel: Kernel, pattern: Pattern) -> tuple[Choice, int]:
    """The one in use, or else the one that will be made; and the calls that are left before that."""
    assert kernel.order is not None
    pattern = pattern if kernel.order == (0, 1) else pattern.transposed(kernel.order)[0]
    usage, key = usage_of(pattern), key_of(kernel, Walked(pattern.formats, entries=pattern.nnz))
    if (record := usage.get(key)) and record.choice:
        return record.choice, 0
    calls = math.ceil((building_seconds(pattern.nnz) - (record.spent if record else 0)) / kernel.seconds)
    return choose(key[0], pattern, *key[1:], usage.layouts), max(calls, 1)


def describe_layout(kernel: Kernel, chosen: tuple[Choice, int] | None) -> Iterator[str]:
    """`chosen` is from `choice_for`, or None if the pattern is not known."""
    assert kernel.job is not None
    if chosen is None:
        yield "layout: CSR, and panels if the pattern favours them and reuse repays them"
        return
    choice, calls = chosen
    tiling, panels = choice.tiling, choice.panels
    when = f" after {calls:,} more call{'s' * (calls > 1)}" if calls and panels else ""
    yield f"layout{when}: {', '.join(_parts(panels, kernel.job.value_bytes)) if panels else 'CSR'}"
    if kernel.job.vectors:
        sweep = " for many rows in turn" * (tiling.sweep > 0 and tiling.vectors < kernel.job.vectors)
        extras = [", rows aligned by a copy"] * tiling.packed + [", prefetched"] * tiling.prefetch
        yield f"tiles: {tiling.vectors} of {kernel.job.vectors} vectors at a time{sweep}{''.join(extras)}"
    gain = f", against {format_seconds(choice.plain_seconds)} in CSR" * bool(panels)
    yield (
        f"why: {choice.sharing:.2f} entries for each active column of {TALLEST} rows; "
        f"{'measured' if choice.measured else 'modelled'} {format_seconds(choice.seconds)}{gain}, "
        f"the best of {choice.candidates} candidates"
    )


def panel_kinds(panels: Panels) -> dict[str, np.ndarray]:
    """Which panels are of each kind."""
    aligned, single = (panels.tables.kinds & ALIGNED) > 0, (panels.tables.kinds & HEIGHT) == 1
    return {"aligned": aligned, "staggered": ~aligned & ~single, "single": single}


def _parts(panels: Panels, value_bytes: int) -> Iterator[str]:
    tables, cutting = panels.tables, panels.cutting
    held = np.append(0, np.cumsum(np.bitwise_count(tables.masks), dtype=np.int64))
    entries = np.diff(held[np.append(0, np.cumsum(tables.steps))])
    for name, chosen in panel_kinds(panels).items():
        if (share := entries[chosen].sum() / held[-1]) >= 0.005:
            heights = " to ".join(map(str, dict.fromkeys(f(tables.kinds[chosen] & HEIGHT) for f in (min, max))))
            kind = "single rows" if name == "single" else f"{name} panels of {heights} rows"
            sharing = (
                f" ({entries[chosen].sum() / tables.steps[chosen].sum():.1f} a column)" if name == "aligned" else ""
            )
            yield f"{share:.0%} of entries in {kind}{sharing}"
    yield from ["rows reordered"] * cutting.reordered + [f"tiles of {cutting.tile:,} columns"] * (cutting.tile > 0)
    yield f"{1 - held[-1] / panels.slots:.0%} padding, {format_bytes(panels.nbytes(value_bytes))}"
