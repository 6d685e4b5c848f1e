"""A mapping in words: what each operation splits, and what moves before it."""

from collections.abc import Iterator, Sequence

from einloom.graph.nodes import Constant, Graph, Input, Node
from einloom.machine.memory import format_bytes
from einloom.mapping.localize import collective
from einloom.mapping.mapping import Assignment, Mapping, Redistribution
from einloom.mapping.prices import REPLICATED
from einloom.mapping.routes import moved_bytes, route
from einloom.report.text import call_text, letters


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


def move_text(move: Redistribution) -> str:
    """Empty if no byte moves."""
    nbytes = moved_bytes(move.tensor.spec, route(move.tensor.spec, move.source, move.target))
    return f"{collective(move.source, move.target)}, {format_bytes(nbytes)}" if nbytes else ""


def describe_class(graph: Graph, assignments: dict[Node, Assignment]) -> list[str]:
    names = node_names(graph)
    return [f"{operation_text(n, names)}: {splits_text(assignments[n])}" for n in graph.nodes if n.operands]


def describe_mapping(mapping: Mapping) -> Iterator[str]:
    names, waiting = node_names(mapping.graph), set(mapping.redistributions)

    def moved(moves: Sequence[Redistribution]) -> Iterator[str]:
        for move in moves:
            if move in waiting and (text := move_text(move)):
                panels = f", in {mapping.panels[move.streamer]} panels" if move.streamer else ""
                yield f"    {text}{panels}: {names[move.tensor]} becomes {move.target}"
            waiting.discard(move)

    for node in mapping.graph.nodes:
        if isinstance(node.operation, Input):
            yield f"  {names[node]}: {node.spec}, {mapping.produced(node)}"
        elif node.operands:
            yield from moved(mapping.reads(node))
            yield f"  {operation_text(node, names)}, split {splits_text(mapping.assignments[node], mapping.grid)}"
    yield from moved(mapping.results)
