"""The plain data that reports show."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from einloom.graph.nodes import Graph, Node


class Totals(NamedTuple):
    flops: float
    seconds: float
    utilisation: float
    comm_bytes: int
    peak_bytes: int
    input_bytes: int
    operations: int
    depth: int  # operations in the longest chain
    width: int  # the most operations at one depth


class Winner(NamedTuple):
    number: int  # of its class
    grid: tuple[int, ...]
    seconds: float


class Alternatives(NamedTuple):
    """Which mapping wins as the number of ranks and one other quantity vary."""

    ranks: list[int]
    quantity: str
    values: list[str]
    winners: list[list[Winner]]  # by value and number of ranks
    own_value: int  # the plan's own row
    classes: dict[int, list[str]]  # a line for each operation


def depths(graph: Graph) -> dict[Node, int]:
    found: dict[Node, int] = {}
    for node in graph.nodes:
        found[node] = max((found[operand] + 1 for operand in node.operands), default=0)
    return found


def graph_shape(graph: Graph) -> tuple[int, int, int]:
    """The number of operations, their depth and their width."""
    widths = Counter(depth for depth in depths(graph).values() if depth)
    return widths.total(), len(widths), max(widths.values(), default=0)


def around(value: int, factors: Sequence[float], most: float) -> list[int]:
    """`value` times each factor, where that is from 1 to `most`."""
    return sorted({min(max(round(value * factor), 1), int(most)) for factor in factors})


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds:,.0f} s" if seconds >= 999.5 else f"{seconds * scale:.3g} {unit}"
