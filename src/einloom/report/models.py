"""A decomposition as text, and as one HTML page with no script and nothing fetched."""

from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from einloom.report.page import cards, document

CURVE_ROWS = range(8, 2001)  # of a mode whose labels are numbers or dates, and which is therefore drawn in its order
LABEL_CHARACTERS = 28
_STYLE = """.columns { display: flex; flex-wrap: wrap; gap: 4px 18px } figure { margin: 0 }
figcaption { color: #4b5568; font-size: 0.85em } .bar { fill: #3563c9 } .below { fill: #c2410c }
.share { height: 4px; background: #3563c9; margin: 2px 0 6px; max-width: 100% } .curve.thin { stroke-width: 1.2 }
h3 { font-size: 1em; margin: 1.1em 0 0 } svg { max-width: 100% } text { fill: #1c2330; white-space: pre }"""


class Column(NamedTuple):
    """Of a factor."""

    mode: str
    labels: np.ndarray | None
    values: np.ndarray
    top: list[tuple[Any, float]]


class Component(NamedTuple):
    title: str
    share: float  # from 0 to 1
    columns: list[Column]


class ModelView(NamedTuple):
    title: str
    figures: dict[str, str]
    history: Sequence[float]
    components: list[Component]


def model_text(view: ModelView) -> str:
    lines = [view.title, ", ".join(f"{name} {value}" for name, value in view.figures.items())]
    for component in view.components:
        lines.append(component.title)
        for mode, _, _, top in component.columns:
            lines.append(f"  {mode}: {', '.join(f'{label} ({value:.2f})' for label, value in top)}")
    # A label must not move the cursor, nor make a line of its own.
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)


def model_page(view: ModelView) -> str:
    body = f"""{cards(view.figures)}
<h2>Convergence</h2>
<p>The fit is 1 - ‖tensor - model‖ / ‖tensor‖, after each iteration.</p>
{_curve(np.array(view.history), 1, len(view.history), 620, 190, False)}
<h2>Components</h2>
<p>Bars are the entries of a factor's column that are largest in size. A curve is the whole column, in its order.</p>
{"".join(map(_component, view.components))}"""
    return document(view.title, body, _STYLE)


def _component(component: Component) -> str:
    figures = (f"<figure><figcaption>{escape(c.mode)}</figcaption>{_picture(c)}</figure>" for c in component.columns)
    share = f'<div class="share" style="width:{component.share:.1%}"></div>'
    return f'<h3>{escape(component.title)}</h3>{share}<div class="columns">{"".join(figures)}</div>\n'


def _picture(column: Column) -> str:
    labels = np.arange(len(column.values)) if column.labels is None else column.labels
    if len(labels) not in CURVE_ROWS or not all(str(label)[:1].isdigit() for label in labels):
        return _bars(column.top)
    return _curve(column.values, labels[0], labels[-1], 280, 18 * len(column.top), True) + _bars(column.top[:2], 280)


def _bars(top: list[tuple[Any, float]], width: int = 0) -> str:
    names = [_short(label) for label, _ in top]
    left, largest = 8 + 7.3 * max(map(len, names), default=0), max((abs(value) for _, value in top), default=0) or 1
    rows = []
    for row, (name, (label, value)) in enumerate(zip(names, top)):
        length, y = 70 * abs(value) / largest, 18 * row
        rows.append(
            f"<g><title>{escape(str(label))}</title>"
            f'<text x="{left - 6:.0f}" y="{y + 12}" text-anchor="end">{escape(name)}</text>'
            f'<rect class="{"below" if value < 0 else "bar"}" x="{left:.0f}" y="{y + 2}" width="{length:.1f}" '
            f'height="12"/><text x="{left + length + 4:.0f}" y="{y + 12}">{value:.2f}</text></g>'
        )
    size = f'width="{max(width, left + 115):.0f}" height="{18 * len(top)}"'
    return f'<svg role="img" {size} style="display:block">{"".join(rows)}</svg>'


def _curve(values: np.ndarray, first: Any, last: Any, width: int, height: int, from_zero: bool) -> str:
    if not len(values):
        return ""
    low, high = (min(values.min(), 0), max(values.max(), 0)) if from_zero else (values.min(), values.max())
    digits, left, bottom = (2, 44, height - 18) if from_zero else (5, 66, height - 18)

    def height_of(value: Any) -> Any:
        return bottom - (bottom - 8) * (value - low) / ((high - low) or 1)

    xs = np.linspace(left, width - 6, len(values))
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, height_of(values)))
    marks = "".join(
        f'<path class="rule" d="M{left} {height_of(level):.1f}H{width}"/>'
        f'<text x="{left - 5}" y="{height_of(level) + 4:.1f}" text-anchor="end">{level:.{digits}f}</text>'
        for level in dict.fromkeys((low, high))
    )
    dot = "" if from_zero else f'<circle cx="{xs[-1]:.1f}" cy="{height_of(values[-1]):.1f}" r="3"/>'
    return (
        f'<svg role="img" width="{width}" height="{height}" style="display:block">{marks}'
        f'<polyline class="curve{" thin" * from_zero}" points="{points}"/>{dot}'
        f'<text x="{left}" y="{height - 3}">{escape(_short(first, 14))}</text>'
        f'<text x="{width - 4}" y="{height - 3}" text-anchor="end">{escape(_short(last, 14))}</text></svg>'
    )


def _short(label: Any, most: int = LABEL_CHARACTERS) -> str:
    text = str(label)
    return text if len(text) <= most else f"{text[: most - 1]}…"
