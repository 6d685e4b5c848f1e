"""The pictures of a report, as SVG and HTML. All text passes through `escape`."""

import math
from collections import defaultdict
from html import escape

import numpy as np

from einloom.graph.nodes import Constant, Node
from einloom.mapping.counts import RankFigures
from einloom.mapping.mapping import Mapping, Redistribution
from einloom.mapping.placement import Layout, Partial, Split
from einloom.report.figures import Alternatives, depths, format_seconds
from einloom.report.mappings import move_text, node_names, operation_text, rank_columns, running_text

# Pixels.
LETTER, LINE, PADDING = 7.3, 16, 8  # of 12 px monospace text
ROW, GAP = 132, 24
PLOT_WIDTH, PLOT_HEIGHT, MARGIN = 640, 300, 64
BARS, BAR_HEIGHT = 128, 56  # at most; a bar stands for the largest of its ranks


def _text(x: float, y: float, text: str, anchor: str = "middle", kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" class="{kind}">{escape(text)}</text>'


def _svg(width: float, height: float, label: str, parts: list[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    return f'<div class="wide"><svg {size} role="img" aria-label="{label}">{"".join(parts)}</svg></div>'


def _short(layout: Layout) -> str:
    """As in S0/4 R/2: a split mode, R or P for each axis, and its length."""
    kinds = (
        f"S{p.mode}" if isinstance(p, Split) else "P" if isinstance(p, Partial) else "R" for p in layout.placements
    )
    return " ".join(f"{kind}/{parts}" for kind, parts in zip(kinds, layout.grid))


def graph_picture(mapping: Mapping, sent: dict[Redistribution, float]) -> str:
    """Operands above their readers. A result that must still move has a box of its own."""
    graph, names = mapping.graph, node_names(mapping.graph)
    level: dict[object, int] = dict(depths(graph).items())
    lines: dict[object, list[str]] = {}
    edges: list[tuple[Redistribution, object]] = []
    for node in graph.nodes:
        if node.operands:
            split = f"split {running_text(mapping, node)}"
            lines[node] = [operation_text(node, names), split, f"{node.spec} {_short(mapping.produced(node))}"]
            edges += [(read, node) for read in mapping.reads(node) if not isinstance(read.tensor.operation, Constant)]
        elif not isinstance(node.operation, Constant):
            lines[node] = [names[node], str(node.spec), _short(mapping.produced(node))]
            level[node] = min((level[reader] - 1 for reader in graph.readers[node]), default=0)
    for result in mapping.results:
        if result.key in sent and result.tensor in lines:
            lines[result], level[result] = (
                [names[result.tensor], _short(result.target.simplified())],
                level[result.tensor] + 1,
            )
            edges.append((result, result))

    rows, height = defaultdict(list), 3 * LINE + 2 * PADDING
    for item in lines:
        rows[level[item]].append(item)
    box = LETTER * max((len(line) for own in lines.values() for line in own), default=0) + 2 * PADDING
    width = max((len(row) for row in rows.values()), default=0) * (box + GAP) + GAP
    at = {
        item: (width / 2 + (n - (len(row) - 1) / 2) * (box + GAP), depth * ROW + 1)
        for depth, row in rows.items()
        for n, item in enumerate(row)
    }
    curves, labels, boxes, waiting = [], [], [], dict(sent)
    for read, reader in edges:
        inward = [each for each, other in edges if other == reader]
        (x, y), (to_x, to_y) = at[read.tensor], at[reader]
        place = sorted(inward, key=lambda each: at[each.tensor][0]).index(read)
        y, to_x = y + height, to_x + box * ((place + 0.5) / len(inward) - 0.5)
        text = move_text(read, waiting)
        waiting.pop(read.key, None)
        bend = min((to_y - y) / 2, ROW / 2)
        path = f"M{x:.0f},{y:.0f} C{x:.0f},{y + bend:.0f} {to_x:.0f},{to_y - bend:.0f} {to_x:.0f},{to_y:.0f}"
        curves.append(f'<path d="{path}" class="{"moved" if text else "edge"}"/>')
        labels += [_text(to_x, to_y - 10 - LINE * (place % 2), text, kind="label")] * bool(text)
    for item, (x, y) in at.items():
        kind = "operation" if isinstance(item, Node) and item.operands else "tensor"
        boxes.append(f'<rect x="{x - box / 2:.0f}" y="{y}" width="{box:.0f}" height="{height}" rx="6" class="{kind}"/>')
        boxes += [_text(x, y + PADDING + LINE * n + 12, line) for n, line in enumerate(lines[item])]
    return _svg(width, max(rows, default=0) * ROW + height + 2, "The graph of the program", curves + boxes + labels)


def ranks_picture(figures: RankFigures) -> str:
    """A row of bars for each figure."""
    parts, pitch = [], BAR_HEIGHT + 2 * LINE
    for row, (name, (values, text)) in enumerate(rank_columns(figures).items()):
        bars = [own.max() for own in np.array_split(values, min(len(values), BARS))]
        floor, width, top = (row + 1) * pitch, PLOT_WIDTH / len(bars), values.max() or 1
        parts.append(
            _text(0, floor - BAR_HEIGHT - 6, f"{name}: mean {text(values.mean())}, most {text(values.max())}", "start")
        )
        for number, height in enumerate(BAR_HEIGHT * np.array(bars) / top):
            place = (
                f'x="{number * width:.1f}" y="{floor - height:.1f}" width="{0.85 * width:.1f}" height="{height:.1f}"'
            )
            parts.append(f'<rect {place} class="operation"/>')
    return _svg(PLOT_WIDTH, floor + 2, "Work, memory and bytes of each rank", parts)


def scaling_picture(alternatives: Alternatives, own_ranks: int) -> str:
    """Time against ranks on logarithmic scales, beside the line of perfect scaling."""
    ranks = alternatives.ranks
    seconds = [max(winner.seconds, 1e-9) for winner in alternatives.winners[alternatives.own_value]]
    perfect = seconds[0] * ranks[0] / ranks[-1]
    low, high = math.floor(math.log10(min(perfect, *seconds))), math.floor(math.log10(max(seconds))) + 1

    def at(count: int, time: float) -> tuple[float, float]:
        across = math.log(count / ranks[0]) / math.log(ranks[-1] / ranks[0])
        return MARGIN + 30 + across * (PLOT_WIDTH - 60), 20 + (high - math.log10(time)) / (high - low) * PLOT_HEIGHT

    def line(points: list[tuple[float, float]], kind: str) -> str:
        return f'<polyline points="{" ".join(f"{x:.0f},{y:.0f}" for x, y in points)}" class="{kind}"/>'

    parts = []
    for power in range(low, high + 1):
        y = at(ranks[0], 10.0**power)[1]
        parts += [
            line([(MARGIN, y), (MARGIN + PLOT_WIDTH, y)], "rule"),
            _text(MARGIN - 6, y + 4, format_seconds(10.0**power), "end"),
        ]
    points = list(map(at, ranks, seconds))
    parts += [line([points[0], at(ranks[-1], perfect)], "perfect"), line(points, "curve")]
    for count, time, (x, y) in zip(ranks, seconds, points):
        parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{6 if count == own_ranks else 3}"/>')
        parts += [_text(x + 4, y - 10, format_seconds(time), "start"), _text(x, PLOT_HEIGHT + 40, f"{count:,}")]
    parts.append(_text(MARGIN + PLOT_WIDTH / 2, PLOT_HEIGHT + 60, "ranks"))
    return _svg(PLOT_WIDTH + 2 * MARGIN, PLOT_HEIGHT + 70, "Modelled time against the number of ranks", parts)


def _tint(number: int) -> str:
    return f'style="background:hsl({number * 137.5 % 360:.0f} 65% 84%)"'  # the golden angle keeps neighbours apart


def class_map(alternatives: Alternatives, own_ranks: int) -> str:
    head = "".join(f"<th>{count:,}</th>" for count in alternatives.ranks)
    rows = [f"<tr><th>{escape(alternatives.quantity)} \\ ranks</th>{head}</tr>"]
    for row, (value, winners) in enumerate(zip(alternatives.values, alternatives.winners)):
        cells = (
            f'<td {_tint(number)} class="{"own" * (row == alternatives.own_value and count == own_ranks)}">'
            f"<b>{number}</b><br>{' x '.join(map(str, grid))}<br>{format_seconds(seconds)}</td>"
            for count, (number, grid, seconds) in zip(alternatives.ranks, winners)
        )
        rows.append(f"<tr><th>{escape(value)}</th>{''.join(cells)}</tr>")
    legend = (
        f"<details><summary {_tint(number)}>class {number}</summary><pre>{escape(chr(10).join(lines))}</pre></details>"
        for number, lines in sorted(alternatives.classes.items())
    )
    return (
        f'<div class="wide"><table class="map">{"".join(rows)}</table></div><div class="legend">{"".join(legend)}</div>'
    )
