"""The layout that a matrix is walked in, and why: as text, and as a picture."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from einloom.backends.cpu.adaptive import building_seconds, key_of, usage_of
from einloom.backends.cpu.launch import Walked
from einloom.machine.memory import format_bytes
from einloom.report.figures import format_seconds
from einloom.schedule.layouts import Choice, choose
from einloom.schedule.steps import Kernel
from einloom.storage.panels import ALIGNED, HEIGHT, TALLEST, Panels
from einloom.storage.pattern import Pattern

PIXELS = 600  # on a side of the whole pattern, at most
DETAIL_ROWS, DETAIL_COLUMNS = 48, 120
COLOURS = {"aligned": "#d55e00", "staggered": "#0072b2", "single": "#555555"}  # told apart with any colour vision


def choice_for(kernel: Kernel, pattern: Pattern) -> tuple[Choice, int]:
    """The one in use, or else the one that will be made; and the calls that are left before that."""
    assert kernel.order is not None
    pattern = pattern if kernel.order == (0, 1) else pattern.transposed(kernel.order)[0]
    usage, key = usage_of(pattern), key_of(kernel, Walked(pattern.formats, entries=pattern.nnz))
    if (record := usage.get(key)) and record.choice:
        return record.choice, 0
    calls = math.ceil((building_seconds(pattern.nnz) - (record.spent if record else 0)) / kernel.seconds)
    return choose(key[0], pattern, *key[1:], usage.layouts), max(calls, 1)


def describe_layout(kernel: Kernel, pattern: Pattern | None) -> Iterator[str]:
    assert kernel.job is not None
    if pattern is None:
        yield "layout: CSR, and panels if the pattern favours them and reuse repays them"
        return
    choice, calls = choice_for(kernel, pattern)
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


def _kinds(panels: Panels) -> dict[str, np.ndarray]:
    """Which panels are of each kind."""
    aligned, single = (panels.tables.kinds & ALIGNED) > 0, (panels.tables.kinds & HEIGHT) == 1
    return {"aligned": aligned, "staggered": ~aligned & ~single, "single": single}


def _parts(panels: Panels, value_bytes: int) -> Iterator[str]:
    tables, cutting = panels.tables, panels.cutting
    held = np.append(0, np.cumsum(np.bitwise_count(tables.masks), dtype=np.int64))
    entries = np.diff(held[np.append(0, np.cumsum(tables.steps))])
    for name, chosen in _kinds(panels).items():
        if (share := entries[chosen].sum() / held[-1]) >= 0.005:
            heights = " to ".join(map(str, dict.fromkeys(f(tables.kinds[chosen] & HEIGHT) for f in (min, max))))
            kind = "single rows" if name == "single" else f"{name} panels of {heights} rows"
            sharing = (
                f" ({entries[chosen].sum() / tables.steps[chosen].sum():.1f} a column)" if name == "aligned" else ""
            )
            yield f"{share:.0%} of entries in {kind}{sharing}"
    yield from ["rows reordered"] * cutting.reordered + [f"tiles of {cutting.tile:,} columns"] * (cutting.tile > 0)
    yield f"{1 - held[-1] / panels.slots:.0%} padding, {format_bytes(panels.nbytes(value_bytes))}"


def draw_layout(pattern: Pattern, panels: Panels | None, title: str, file: BinaryIO, format_: str) -> None:
    """The whole pattern, with rows in the layout's order, and the panels and blocks of some rows in its middle."""
    try:
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch, Rectangle
    except ImportError as error:
        raise ImportError('a plot needs Matplotlib: pip install "einloom[plot]"') from error
    rows, columns = pattern.columns()
    if panels:
        heights, kinds = panels.tables.kinds & HEIGHT, np.select(list(_kinds(panels).values()), range(len(COLOURS)))
        members = panels.tables.rows[: heights.sum(dtype=np.int64)]
        listed = np.concatenate([members, np.arange(pattern.shape[0])])  # then those that are left out
        first = np.sort(np.unique(listed, return_index=True)[1])  # with tiles, a row is listed once for each
        rows = np.argsort(listed[first])[rows]
        panel_of = np.append(np.repeat(np.arange(len(heights)), heights), np.arange(pattern.shape[0]) + len(heights))[
            first
        ]
        kinds = np.append(kinds, np.full(pattern.shape[0], len(COLOURS) - 1))
    figure = Figure(figsize=(12, 6.2), layout="constrained")
    whole, detail = figure.subplots(1, 2)
    figure.suptitle(title, parse_math=False)
    spans = [(0, max(extent, 1)) for extent in pattern.shape]
    counts = np.histogram2d(rows, columns, [min(stop, PIXELS) for _, stop in spans], spans)[0]
    shades = np.where(counts, 0.35 + 0.65 * np.log1p(counts) / np.log1p(max(counts.max(), 1)), 0)
    whole.imshow(shades, "Greys", vmin=0, vmax=1, extent=(0, spans[1][1], spans[0][1], 0), aspect="auto")
    whole.set(xlabel="column", ylabel="row, in the layout's order" if panels else "row", title="All entries")
    top = max(int(np.median(rows)) - DETAIL_ROWS // 2, 0) if len(rows) else 0
    near = (top <= rows) & (rows < top + DETAIL_ROWS)
    active, shown = np.unique(columns[near], return_inverse=True)
    rows = rows[near]
    colours = np.array(list(COLOURS.values()))[kinds[panel_of[rows]] if panels else np.full(len(rows), -1)]
    detail.scatter(shown + 0.5, rows + 0.5, s=7, c=colours, marker="s", linewidths=0)
    for panel in np.unique(panel_of[rows]) if panels else ():
        own = np.flatnonzero(panel_of == panel)
        detail.axhline(own[0], color="#cccccc", linewidth=0.5)
        used = np.unique(shown[panel_of[rows] == panel])
        for block in np.split(used, np.flatnonzero(np.diff(used) > 1) + 1) if kinds[panel] == 0 else ():
            detail.add_patch(Rectangle((block[0], own[0]), len(block), len(own), fill=False, ec=COLOURS["aligned"]))
    width = DETAIL_COLUMNS if len(active) > 2 * DETAIL_COLUMNS else max(len(active), 1)
    detail.set(xlim=(0, width), ylim=(top + DETAIL_ROWS, top), xlabel="active column of these rows", title="Panels")
    figure.legend(
        handles=[Patch(color=c, label=name) for name, c in COLOURS.items()], loc="outside lower right", ncols=3
    )
    figure.savefig(file, format=format_)
