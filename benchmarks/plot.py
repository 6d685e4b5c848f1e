"""Draws docs/speed.svg from the first table of docs/benchmarks.md: `python -m benchmarks.plot`."""

import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_CELL = re.compile(r"([\d.]+)(?: \(([\d.]+)\))?")
_COLOURS = {"one thread": "#1f6fb2", "two threads or ranks": "#d9730d"}
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)


class Ratio(NamedTuple):
    job: str
    row: int
    column: int  # of the two for threads
    mean: str
    worst: str | None


def ratios() -> list[Ratio]:
    """A row starts with its job, and ends with the cells for one thread and two."""
    lines = (DOCS / "benchmarks.md").read_text("utf-8").partition("|---")[2].splitlines()[1:]
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in takewhile(bool, lines))
    return [
        Ratio(cells[0], row, column, found[1], found[2])
        for row, cells in enumerate(rows)
        for column, cell in enumerate(cells[-2:])
        if (found := _CELL.fullmatch(cell))
    ]


def draw(figures: list[Ratio], path: Path) -> None:
    jobs = {own.row: own.job for own in figures}
    axes = (figure := Figure((9, 1.2 + 0.36 * len(jobs)), layout="constrained")).subplots()
    for ratio, style in ((1, "-"), (2, ":")):
        axes.axvline(ratio, color="0.4", linestyle=style, linewidth=1)
    for column, (label, colour) in enumerate(_COLOURS.items()):
        axes.plot([], [], "o-", color=colour, markersize=4, linewidth=1, label=label)
        for own in (own for own in figures if own.column == column):
            ends, height = [float(own.worst or own.mean), float(own.mean)], own.row + 0.36 * column - 0.18
            axes.plot(ends, [height] * 2, "o-", color=colour, markevery=[1], markersize=4, linewidth=1)
            axes.annotate(own.mean, (ends[1], height), (5, 0), textcoords="offset points", va="center", size=7)
    axes.set(xscale="log", ylim=(len(jobs) - 0.4, -0.6), xlabel="the peer's time over einloom's, from the worst case")
    axes.set_xticks(_TICKS, map(str, _TICKS))
    axes.set_yticks(list(jobs), jobs.values(), size=9)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "einloom"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(ratios(), DOCS / "speed.svg")
