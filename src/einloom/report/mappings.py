"""A mapping in words: what each operation splits, and what moves before it."""

from collections.abc import Callable, Iterator, Sequence
from collections.abc import Mapping as Table
from operator import itemgetter

import numpy as np

from einloom.graph.nodes import Constant, Graph, Input, Node
from einloom.machine.memory import format_bytes
from einloom.mapping.counts import RankFigures
from einloom.mapping.localize import collective
from einloom.mapping.mapping import Assignment, Mapping, Redistribution
from einloom.mapping.prices import REPLICATED
from einloom.mapping.renumbering import without_compaction
from einloom.report.text import call_text, format_count, letters

LISTED_RANKS = 8


def node_names(graph: Graph) -> dict[Node, str]:
    names, inner = {}, 0
    for node in graph.nodes:
        if isinstance(node.operation, Input):
            names[node] = f"in{node.operation.position}"
        elif isinstance(node.operation, Constant):
            names[node] = call_text(node, [])
        elif node in graph.outputs:
            names[node] = f"out{graph.outputs.index(node)}"
        else:
            names[node] = f"n{(inner := inner + 1)}"
    return names


def operation_text(node: Node, names: dict[Node, str]) -> str:
    return f"{names[node]} = {call_text(node, [names[operand] for operand in node.operands])}"


def splits_text(assignment: Assignment, grid: Sequence[int] = ()) -> str:
    """The index that each axis splits, with the axis's length if the grid is known."""
    indices = ["-" if index == REPLICATED else letters((index,)) for index in assignment]
    return ", ".join([f"{index}/{parts}" for index, parts in zip(indices, grid)] or indices)


def running_text(mapping: Mapping, node: Node) -> str:
    return splits_text(mapping.assignments[node], mapping.running(node).grid)


def move_text(move: Redistribution, sent: Table[Redistribution, float]) -> str:
    """Empty if no byte moves."""
    nbytes = sent.get(move.key, 0)
    ends = (without_compaction(move.tensor, layout) for layout in (move.source, move.target))
    return f"{collective(*ends)}, {format_bytes(nbytes)}" if nbytes else ""


def rank_columns(figures: RankFigures) -> dict[str, tuple[np.ndarray, Callable[[float], str]]]:
    return {
        "work": (figures.flops, lambda flops: format_count(flops, "flop")),
        "memory": (figures.memory, format_bytes),
        "sent": (figures.sent_bytes, format_bytes),
        "received": (figures.received_bytes, format_bytes),
    }


def describe_ranks(figures: RankFigures) -> Iterator[str]:
    """A row for each of a few ranks, or else the least, the mean and the most."""
    columns, count = rank_columns(figures), len(figures.flops)
    rows: dict[str, Callable] = {"least": np.min, "mean": np.mean, "most": np.max}
    rows = {f"rank {rank}": itemgetter(rank) for rank in range(count)} if count <= LISTED_RANKS else rows
    yield f"  {'':<7}" + "".join(f"{name:>12}" for name in columns)
    for name, pick in rows.items():
        yield f"  {name:<7}" + "".join(f"{text(pick(values)):>12}" for values, text in columns.values())


def describe_class(graph: Graph, assignments: dict[Node, Assignment]) -> list[str]:
    names = node_names(graph)
    return [f"{operation_text(n, names)}: {splits_text(assignments[n])}" for n in graph.nodes if n.operands]


def describe_mapping(mapping: Mapping, sent: Table[Redistribution, float]) -> Iterator[str]:
    names, waiting = node_names(mapping.graph), dict(sent)

    def moved(moves: Sequence[Redistribution]) -> Iterator[str]:
        for move in moves:
            if text := move_text(move, waiting):
                panels = f", in {mapping.panels[move.streamer]} panels" if move.streamer else ""
                yield f"    {text}{panels}: {names[move.tensor]} becomes {move.target}"
            waiting.pop(move.key, None)

    for node in mapping.graph.nodes:
        if isinstance(node.operation, Input):
            yield f"  {names[node]}: {node.spec}, {mapping.produced(node)}"
        elif node.operands:
            yield from moved(mapping.reads(node))
            yield f"  {operation_text(node, names)}, split {running_text(mapping, node)}"
    yield from moved(mapping.results)
