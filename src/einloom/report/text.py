"""A plan as text."""

import string
from collections.abc import Iterator

from einloom.graph.nodes import Constant, Contract, Indices, Input, Map, Node, constant_value
from einloom.machine.memory import format_bytes
from einloom.mapping.mapper import Mapping, produced
from einloom.schedule.expressions import Access, Apply, Expr, Literal
from einloom.schedule.fusion import is_matrix_product
from einloom.schedule.nest import Assign, Block, Declare, Loop, Prefetch, Tiles
from einloom.schedule.steps import Kernel, Schedule

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def format_count(number: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T", "P"):
        if number < 999.5:
            return f"{number:.3g} {prefix}{unit}"
        number /= 1000
    return f"{number:.3g} E{unit}"


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def describe_totals(flops: float, peak_bytes: int, comm_bytes: int, seconds: float, mapping: Mapping) -> str:
    text = f"{format_count(flops, 'flop')}, peak memory {format_bytes(peak_bytes)}"
    text += f", modelled time {format_seconds(seconds)}"
    if mapping.grid == (1,):
        return f"Plan: {text}"
    search = "exact" if mapping.exact else "bounded search"
    ranks = " x ".join(map(str, mapping.grid))
    return (
        f"Plan on {ranks} ranks ({search} mapping): {text}, {format_bytes(comm_bytes)} sent\nRank 0's blocks and steps:"
    )


def describe_steps(schedule: Schedule, mapping: Mapping, loops: bool) -> Iterator[str]:
    names: dict[Node, str] = {}
    placements = {
        node.operation: ", ".join(map(str, produced(node, assignment)))
        for node, assignment in mapping.assignments.items()
    }
    placed = {op.position: text for op, text in placements.items() if isinstance(op, Input) and mapping.grid != (1,)}

    def expression(node: Node) -> str:
        operation = node.operation
        if node in names:
            return names[node]
        arguments = [expression(operand) for operand in node.operands]
        if isinstance(operation, Contract):
            subscripts = f"{','.join(map(_letters, node.inputs))}->{_letters(node.output)}"
            name = "einsum" if operation.reduce == "add" else operation.reduce
            return f"{name}({subscripts!r}, {', '.join(arguments)})"
        if isinstance(operation, Map):
            name = "cast" if operation.function.__name__ == "asarray" else operation.function.__name__
            if operation.masked and name == "cast" and isinstance(node.operands[1].operation, Constant):
                return f"pattern({arguments[0]})"
            return f"{name}({', '.join(arguments[operation.masked :])})"
        if isinstance(operation, Constant):
            return repr(constant_value(node).item())
        return f"{str(operation).split(',')[0]}({', '.join(arguments)})"

    temporaries = 0
    for number, step in enumerate(schedule.steps):
        node, kernel = step.node, step.kernel
        if isinstance(node.operation, Constant):
            continue
        if isinstance(node.operation, Input):
            names[node] = f"in{node.operation.position}"
            yield f"  {names[node]}: {node.spec}" + (f", {placed[node.operation.position]}" if placed else "")
            continue
        text = expression(node)
        temporaries += number not in schedule.outputs
        names[node] = f"out{schedule.outputs.index(number)}" if number in schedule.outputs else f"t{temporaries}"
        yield f"  {names[node]}: {node.spec} = {text}"
        yield f"      {_method(node, kernel, names)}" + (f"; {format_count(step.flops, 'flop')}" if step.flops else "")
        if kernel and loops:
            buffers = [*(expression(read) for read in kernel.reads[: kernel.nest.operands]), names[node]]
            yield from (f"        {line}" for line in _block(kernel.nest.body, buffers))


def _letters(indices: Indices) -> str:
    alphabet = string.ascii_lowercase[8:] + string.ascii_lowercase[:8] + string.ascii_uppercase
    return "".join(alphabet[index] if index < len(alphabet) else chr(0x100 + index) for index in indices)


def _method(node: Node, kernel: Kernel | None, names: dict[Node, str]) -> str:
    if kernel is None:
        if isinstance(node.operation, Contract):
            return "BLAS" if is_matrix_product(node) else "SpGEMM"
        return "NumPy" if isinstance(node.operation, Map) else str(node.operation)
    text = "generated kernel" + (f", {len(kernel.members)} operations fused" if len(kernel.members) > 1 else "")
    if kernel.nest.levels:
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
