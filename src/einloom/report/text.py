"""A plan as text."""

import string
from collections.abc import Iterator, Sequence

from einloom.graph.nodes import Constant, Contract, Indices, Input, Map, Node, constant_value
from einloom.machine.memory import format_bytes
from einloom.mapping.mapping import Mapping
from einloom.report.figures import Totals, format_seconds
from einloom.report.layouts import choice_for, describe_layout
from einloom.report.tours import describe_tour
from einloom.schedule.expressions import Access, Apply, Expr, Literal
from einloom.schedule.fusion import is_matrix_product
from einloom.schedule.nest import Assign, Block, Declare, Loop, Prefetch, Tiles
from einloom.schedule.partials import Partial
from einloom.schedule.steps import Kernel, Schedule
from einloom.schedule.sweeps import SweepName
from einloom.schedule.tours import Choice
from einloom.storage.pattern import Pattern

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def format_count(number: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T", "P"):
        if number < 999.5:
            return f"{number:.3g} {prefix}{unit}"
        number /= 1000
    return f"{number:.3g} E{unit}"


def search_text(mapping: Mapping) -> str:
    orders = f", best of {mapping.orders} orders" * (mapping.orders > 1)
    return mapping.origin or ("exact mapping" if mapping.exact else "bounded search") + orders


def describe_totals(totals: Totals, mapping: Mapping) -> list[str]:
    text = f"{format_count(totals.flops, 'flop')}, peak memory {format_bytes(totals.peak_bytes)}"
    text += f", modelled time {format_seconds(totals.seconds)}"
    if mapping.ranks == 1:
        return [f"Plan: {text}"]
    grid = f" as {' x '.join(map(str, mapping.grid))}" * (len(mapping.grid) > 1)
    return [
        f"Plan on {mapping.ranks} ranks{grid} ({search_text(mapping)}): {text}",
        f"{format_bytes(totals.comm_bytes)} sent, utilisation {totals.utilisation:.0%}, "
        f"{format_bytes(totals.input_bytes)} of inputs on a rank; "
        f"operations {totals.operations}, depth {totals.depth}, width {totals.width}",
    ]


def call_text(node: Node, arguments: Sequence[str]) -> str:
    operation = node.operation
    if isinstance(operation, Contract):
        subscripts = f"{','.join(map(letters, node.inputs))}->{letters(node.output)}"
        name = "einsum" if operation.reduce == "add" else operation.reduce
        return f"{name}({subscripts!r}, {', '.join(arguments)})"
    if isinstance(operation, Map):
        name = "cast" if operation.function.__name__ == "asarray" else operation.function.__name__
        if operation.masked and name == "cast" and isinstance(node.operands[1].operation, Constant):
            return f"pattern({arguments[0]})"
        return f"{name}({', '.join(arguments[operation.masked :])})"
    if isinstance(operation, Constant):
        return repr(constant_value(node).item())
    return f"{str(operation).split(':')[0]}({', '.join(arguments)})"


def describe_steps(
    schedule: Schedule, loops: bool, patterns: dict[int, Pattern], choices: dict[SweepName, Choice]
) -> Iterator[str]:
    """`patterns` has those of the inputs that are known, by position."""
    names: dict[Node, str] = {}

    def expression(node: Node) -> str:
        return names.get(node) or call_text(node, list(map(expression, node.operands)))

    temporaries = 0
    for number, step in enumerate(schedule.steps):
        node, kernel = step.node, step.kernel
        if isinstance(node.operation, Constant):
            continue
        if isinstance(node.operation, Input):
            names[node] = f"in{node.operation.position}"
            yield f"  {names[node]}: {node.spec}"
            for name in (name for name in choices if name.position == node.operation.position):
                yield from (f"      {line}" for line in describe_tour(choices[name], name.position in patterns))
            continue
        text = expression(node)
        temporaries += number not in schedule.outputs
        names[node] = f"out{schedule.outputs.index(number)}" if number in schedule.outputs else f"t{temporaries}"
        yield f"  {names[node]}: {node.spec} = {text}"
        yield f"      {_method(node, kernel, names)}" + (f"; {format_count(step.flops, 'flop')}" if step.flops else "")
        if kernel and kernel.job and isinstance(walked := kernel.reads[-1].operation, Input):
            chosen = choice_for(kernel, patterns[walked.position]) if walked.position in patterns else None
            yield from (f"      {line}" for line in describe_layout(kernel, chosen))
        if kernel and loops:
            buffers = [*(expression(read) for read in kernel.reads[: kernel.nest.operands]), names[node]]
            yield from (f"        {line}" for line in _block(kernel.nest.body, buffers))


def letters(indices: Indices) -> str:
    alphabet = string.ascii_lowercase[8:] + string.ascii_lowercase[:8] + string.ascii_uppercase
    return "".join(alphabet[index] if index < len(alphabet) else chr(0x100 + index) for index in indices)


def _method(node: Node, kernel: Kernel | None, names: dict[Node, str]) -> str:
    if kernel is None:
        if isinstance(node.operation, Contract):
            return "matrix product" if is_matrix_product(node) else "SpGEMM" + ", masked" * (len(node.operands) > 2)
        return "NumPy" if isinstance(node.operation, Map) else str(node.operation)
    text = "generated kernel" + (f", {len(kernel.members)} operations fused" if len(kernel.members) > 1 else "")
    if kernel.tour:
        text += f", walks {kernel.nest.levels} of {len(kernel.tour.nodes)} levels of {names[kernel.reads[-1]]}"
        text += "".join(f", reads {names[read]}" for read in kernel.reads if isinstance(read.operation, Partial))
    elif kernel.nest.levels:
        text += f", walks {names[kernel.reads[-1]]} in mode order {kernel.order}"
    if packed := [names[read] for read, packing in zip(kernel.reads, kernel.packings) if packing.pitch]:
        text += f", aligns {', '.join(packed)}"
    return text


def _block(statements: Block, buffers: list[str]) -> Iterator[str]:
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
            if isinstance(statement, Tiles):
                head, body = (
                    f"for {statement.index} in tiles of {statement.vectors} x {statement.lanes} lanes:",
                    statement.body,
                )
            elif isinstance(statement, Loop):
                head, body = f"for {statement.index}:", statement.body
            else:
                turns = f", {n} at a time" if (n := statement.lanes or len(statement.bodies)) > 1 else ""
                head, body = (
                    f"for p{statement.level}, i{statement.level} in level {statement.level}{turns}:",
                    statement.bodies[0],
                )
            yield head
            yield from (f"  {line}" for line in _block(body, buffers))
