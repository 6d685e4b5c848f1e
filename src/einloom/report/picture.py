"""A picture of a matrix's pattern, with its panels and their blocks."""

from typing import Any, BinaryIO

import numpy as np

from einloom.report.layouts import panel_kinds
from einloom.storage.panels import HEIGHT, Panels
from einloom.storage.pattern import Pattern

PIXELS = 600  # on a side of the whole pattern, at most
DETAIL_ROWS, DETAIL_COLUMNS = 48, 200
COLOURS = {"aligned": "#d55e00", "staggered": "#0072b2", "single": "#555555"}  # told apart with any colour vision


def draw_layout(pattern: Pattern, panels: Panels | None, title: str, file: BinaryIO, format_: str) -> None:
    """The whole pattern, with rows in the layout's order, beside some rows from its middle."""
    try:
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch
    except ImportError as error:
        raise ImportError('a plot needs Matplotlib: pip install "einloom[plot]"') from error
    rows, columns = pattern.columns()
    panel_of, colours = rows, np.full(len(rows), COLOURS["single"])
    if panels:
        rows, panel_of, colours = _in_layout(panels, rows, pattern.shape[0])
    figure = Figure(figsize=(12, 6.2), layout="constrained")
    whole, detail = figure.subplots(1, 2)
    figure.suptitle(title, parse_math=False)
    _draw_whole(whole, rows, columns, pattern.shape)
    whole.set(xlabel="column", ylabel="row, in the layout's order" if panels else "row", title="All entries")
    top = max(int(np.median(rows)) - DETAIL_ROWS // 2, 0) if len(rows) else 0
    near = (top <= rows) & (rows < top + DETAIL_ROWS)
    _draw_detail(detail, rows[near], columns[near], panel_of[near], colours[near])
    detail.set(ylim=(top + DETAIL_ROWS, top), xlabel="active column of these rows", title="Panels")
    legend = [Patch(color=colour, label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=legend, loc="outside lower right", ncols=len(legend))
    figure.savefig(file, format=format_)


def _in_layout(panels: Panels, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For entries in `rows`: their place in the layout, their panel and its colour. Rows left out come last."""
    heights = np.append(panels.tables.kinds & HEIGHT, np.ones(count, int))
    listed = np.append(panels.tables.rows[: heights.sum() - count], np.arange(count))
    first = np.unique(listed, return_index=True)[1]  # with tiles of columns, a row is listed once for each
    panel_of = np.repeat(np.arange(len(heights)), heights)[first[rows]]
    kinds = panel_kinds(panels)
    colours = np.select(list(kinds.values()), [COLOURS[name] for name in kinds], "")
    return np.argsort(np.argsort(first))[rows], panel_of, np.append(colours, [COLOURS["single"]] * count)[panel_of]


def _draw_whole(axes: Any, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> None:
    height, width = (max(extent, 1) for extent in shape)
    counts = np.histogram2d(rows, columns, [min(height, PIXELS), min(width, PIXELS)], [(0, height), (0, width)])[0]
    shades = np.where(counts, 0.35 + 0.65 * np.log1p(counts) / np.log1p(max(counts.max(), 1)), 0)
    axes.imshow(shades, "Greys", vmin=0, vmax=1, extent=(0, width, height, 0), aspect="auto")


def _draw_detail(axes: Any, rows: np.ndarray, columns: np.ndarray, panel_of: np.ndarray, colours: np.ndarray) -> None:
    """A block is a run of an aligned panel's columns."""
    from matplotlib.patches import Rectangle

    active, shown = np.unique(columns, return_inverse=True)
    axes.scatter(shown + 0.5, rows + 0.5, s=7, c=colours, marker="s", linewidths=0)
    for own in (panel_of == panel for panel in np.unique(panel_of)):
        top, bottom, used = rows[own].min(), rows[own].max() + 1, np.unique(shown[own])
        axes.axhline(top, color="#cccccc", linewidth=0.5)
        if colours[own][0] == COLOURS["aligned"]:
            for block in np.split(used, np.flatnonzero(np.diff(used) > 1) + 1):
                axes.add_patch(Rectangle((block[0], top), len(block), bottom - top, fill=False, ec=COLOURS["aligned"]))
    axes.set_xlim(0, min(max(len(active), 1), DETAIL_COLUMNS))
