"""A plan as one HTML page, with no script and nothing fetched."""

from html import escape
from typing import Any

from einloom.machine.constants import Machine
from einloom.machine.memory import format_bytes
from einloom.mapping.counts import Counts, RankFigures
from einloom.mapping.mapping import Mapping
from einloom.report.drawings import class_map, graph_picture, ranks_picture, scaling_picture
from einloom.report.figures import Alternatives, Totals, format_seconds
from einloom.report.text import format_count, search_text

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 1180px; margin: 1.5em auto;
  padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0 } h2 { font-size: 1.15em; margin: 1.6em 0 0.2em }
p { color: #4b5568; margin: 0.3em 0 0.8em } pre, svg { font: 12px ui-monospace, "DejaVu Sans Mono", monospace }
pre, .wide { overflow-x: auto } summary { cursor: pointer; padding: 2px 8px; border-radius: 4px }
dl, .legend { display: flex; flex-wrap: wrap; gap: 8px; margin: 8px 0 } .legend details[open] { width: 100% }
dl div { background: #f1f4f9; border-radius: 6px; padding: 6px 12px } dt { color: #4b5568; font-size: 0.85em }
dd { margin: 0; font-weight: 600; font-size: 1.1em }
.map { border-spacing: 3px; font-size: 12px; text-align: center } .map td { padding: 4px 10px; border-radius: 4px }
.own { outline: 2px solid #1c2330 }
path, polyline { fill: none } .edge { stroke: #98a2b5 } .moved { stroke: #c2410c; stroke-width: 2 }
.operation { fill: #e3ecfd; stroke: #3563c9 } .tensor { fill: #f1f4f9; stroke: #98a2b5 }
.label { fill: #c2410c; stroke: #fff; stroke-width: 5; paint-order: stroke }
.rule { stroke: #e3e7ee } .curve { stroke: #3563c9; stroke-width: 2 } circle { fill: #3563c9 }
.perfect { stroke: #98a2b5; stroke-dasharray: 5 4 }
"""


def page(
    name: str,
    totals: Totals,
    mapping: Mapping,
    machine: Machine,
    counts: Counts,
    by_rank: RankFigures,
    alternatives: Alternatives,
    text: str,
) -> str:
    ranks, grid = mapping.ranks, " x ".join(map(str, mapping.grid))
    figures = {
        "modelled time": format_seconds(totals.seconds),
        "utilisation": f"{totals.utilisation:.0%}",
        "sent by all ranks": format_bytes(totals.comm_bytes),
        "memory on a rank": f"{format_bytes(totals.peak_bytes)} + {format_bytes(totals.input_bytes)} of inputs",
        "work": format_count(totals.flops, "flop"),
        "operations": totals.operations,
        "depth": totals.depth,
        "width": totals.width,
    }
    body = f"""<p>Grid {grid}; {search_text(mapping)}. Every time on this page is modelled.</p>
{cards(figures)}
<h2>Graph</h2>
<p>Each operation names the index that each axis of the grid splits, and the axis's length. Along an axis, a tensor is
split on a mode (S0, S1, ...), replicated (R) or a partial sum (P). Orange edges move data.</p>
{graph_picture(mapping, counts.moves)}
<h2>Ranks</h2>
<p>From rank 0 on the left. Memory includes the inputs.</p>
{ranks_picture(by_rank)}
<h2>Scaling</h2>
<p>The same problem, mapped anew for each number of ranks. The dashed line is perfect scaling. Beside the plan's own
point, the search is shorter and has no memory limit.</p>
{scaling_picture(alternatives, ranks)}
<h2>Which class wins where</h2>
<p>A class is an order and its splits, whatever the sizes. Each cell has the class, its grid and its time.</p>
{class_map(alternatives, ranks)}
<h2>Details</h2>
<details><summary>Steps</summary><pre>{escape(text)}</pre></details>
<details><summary>Machine</summary><pre>{escape(machine.to_toml())}</pre></details>"""
    return document(f"{name} on {ranks:,} rank{'s' * (ranks > 1)}", body)


def cards(figures: dict[str, Any]) -> str:
    each = (f"<div><dt>{label}</dt><dd>{escape(str(value))}</dd></div>" for label, value in figures.items())
    return f"<dl>{''.join(each)}</dl>"


def document(title: str, body: str, style: str = "") -> str:
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{STYLE}{style}</style></head><body>
<h1>{escape(title)}</h1>
{body}
</body></html>
"""


def embedded(html: str) -> str:
    """For a notebook, in a frame that keeps the two style sheets apart."""
    return f'<iframe sandbox srcdoc="{escape(html)}" style="width:100%;height:720px;border:0"></iframe>'
