"""A kernel's loop nest as pseudocode."""

from collections.abc import Iterator
from typing import Any

from einloom.schedule.expressions import Access, Apply, Expr, Literal
from einloom.schedule.nest import Assign, Block, Declare, Loop, Prefetch, Tiles

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def describe_nest(statements: Block, buffers: list[str]) -> Iterator[str]:
    def name(buffer: int) -> str:
        return buffers[buffer] if buffer < len(buffers) else f"r{buffer - len(buffers)}"

    def show(expr: Expr) -> str:
        if isinstance(expr, Access):
            return name(expr.buffer) + (f"[{', '.join(map(str, expr.indices))}]" if expr.indices else "")
        if isinstance(expr, Apply):
            shown = list(map(show, expr.arguments))
            sign = _SIGNS.get(expr.function)
            return f"({f' {sign} '.join(shown)})" if sign else f"{expr.function}({', '.join(shown)})"
        return str(expr.value) if isinstance(expr, Literal) else "occupied"

    for statement in statements:
        if isinstance(statement, Declare):
            yield from [f"{name(statement.buffer)} = {statement.fill}"] * (statement.fill is not None)
        elif isinstance(statement, Assign):
            sign = "" if statement.reduce is None else _SIGNS.get(statement.reduce, statement.reduce)
            yield f"{show(statement.target)} {sign}= {show(statement.value)}"
        elif isinstance(statement, Prefetch):
            yield f"prefetch {show(statement.access)}"
        else:
            head, body = _loop(statement)
            yield head
            yield from (f"  {line}" for line in describe_nest(body, buffers))


def _loop(statement: Any) -> tuple[str, Block]:
    if isinstance(statement, Tiles):
        return f"for {statement.index} in tiles of {statement.vectors} x {statement.lanes} lanes:", statement.body
    if isinstance(statement, Loop):
        return f"for {statement.index}:", statement.body
    level, turns = statement.level, statement.lanes or len(statement.bodies)
    return f"for p{level}, i{level} in level {level}{f', {turns} at a time' * (turns > 1)}:", statement.bodies[0]
