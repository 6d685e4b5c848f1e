"""A plan as text."""

import math
import string
from collections.abc import Callable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any

from einloom.graph.loop import Loop
from einloom.graph.nodes import Constant, Contract, Graph, Indices, Input, Map, Node, Tropical, constant_value
from einloom.graph.spec import Spec
from einloom.machine.memory import format_bytes
from einloom.mapping.mapping import Mapping
from einloom.report.figures import Totals, format_seconds
from einloom.report.layouts import choice_for, describe_layout
from einloom.report.nests import describe_nest
from einloom.report.tours import describe_tour
from einloom.schedule.gpu.kernels import TiledKernel
from einloom.schedule.partials import Partial
from einloom.schedule.steps import Schedule, Step
from einloom.schedule.strided import Product, Repeat, Strided
from einloom.schedule.sweeps import SweepName
from einloom.schedule.tours import Choice
from einloom.storage.pattern import Pattern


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


def describe_flops(written: float, by_term: float, minimised: float) -> str:
    counts = (format_count(flops, "flop") for flops in (written, by_term, minimised))
    return "{} as written, {} with the best order for each term, {} in this plan".format(*counts)


def call_text(node: Node, arguments: Sequence[str]) -> str:
    operation = node.operation
    if isinstance(operation, Contract):
        subscripts = f"{','.join(map(letters, node.inputs))}->{letters(node.output)}"
        name = "einsum" if operation.reduce == "add" else operation.reduce
        name += f" of {operation.combine}" if isinstance(operation, Tropical) else ""
        return f"{name}({subscripts!r}, {', '.join(arguments)})"
    if isinstance(operation, Strided):
        return _strided_text(operation, arguments)
    if isinstance(operation, Map):
        name = "cast" if operation.function.__name__ == "asarray" else operation.function.__name__
        if operation.masked and name == "cast" and isinstance(node.operands[1].operation, Constant):
            return f"pattern({arguments[0]})"
        return f"{name}({', '.join(arguments[operation.masked :])})"
    if isinstance(operation, Constant):
        return repr(constant_value(node).item())
    return f"{str(operation).split(':')[0]}({', '.join(arguments)})"


def _strided_text(operation: Strided, arguments: Sequence[str]) -> str:
    *forms, result = operation.forms
    weights = list(operation.weights)
    if isinstance(operation, Product):
        subscripts = f"{','.join(letters(form.indices) for form in forms[-2:])}->{letters(result.indices)}"
        terms = [*arguments[:-2], f"einsum({subscripts!r}, {', '.join(arguments[-2:])})"]
        weights[:0] = [1] * operation.adds
    else:
        terms = [
            f"select({name})" if form.key else name + f"[{letters(form.indices)}]" * (form.indices != result.indices)
            for name, form in zip(arguments, forms)
        ]
    signed = (f"{'+-'[w < 0]} {f'{abs(w):.6g} * ' * (abs(w) != 1)}{term}" for w, term in zip(weights, terms))
    return " ".join(signed).removeprefix("+ ")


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
            yield f"  {names[node]}: {_seen(node)}"
            for name in (name for name in choices if name.position == node.operation.position):
                yield from (f"      {line}" for line in describe_tour(choices[name], name.position in patterns))
            continue
        text = expression(node)
        temporaries += number not in schedule.outputs
        names[node] = f"out{schedule.outputs.index(number)}" if number in schedule.outputs else f"t{temporaries}"
        yield f"  {names[node]}: {_seen(node)} = {text}"
        yield f"      {_method(step, names)}" + (f"; {format_count(step.flops, 'flop')}" if step.flops else "")
        if kernel and kernel.job and isinstance(walked := kernel.reads[-1].operation, Input):
            chosen = choice_for(kernel, patterns[walked.position]) if walked.position in patterns else None
            yield from (f"      {line}" for line in describe_layout(kernel, chosen))
        if step.body:
            looping = node.operation.loop if isinstance(node.operation, Repeat) else node
            yield from (f"      {line}" for line in _loop(looping, step.body, loops))
        if kernel and loops:
            buffers = [*(expression(read) for read in kernel.reads[: kernel.nest.operands]), names[node]]
            yield from (f"        {line}" for line in describe_nest(kernel.nest.body, buffers))


def _loop(node: Node, schedule: Callable[[Graph], Schedule], loops: bool) -> Iterator[str]:
    assert isinstance(node.operation, Loop)
    cuts = node.operation.cuts(node)
    cut = [f"{letters((index,))} by {len(parts[0])}" for index, parts in enumerate(cuts) if len(parts) > 1]
    subscripts = f"{','.join(map(letters, node.inputs))}->{letters(node.output)}"
    yield f"{math.prod(map(len, cuts)):,} slices of {subscripts!r}: {', '.join(cut) or 'whole'}. The first is:"
    for body, _ in islice(node.operation.sample(node), 1):
        yield from describe_steps(schedule(body), loops, {}, {})


def _seen(node: Node) -> Spec:
    """Some steps know the blocks that their flat result holds."""
    operation = node.operation
    holder: Any = operation.loop if isinstance(operation, Repeat) else operation
    holder = operation.forms[-1] if isinstance(operation, Strided) else holder
    blocks = holder.blocks if isinstance(operation, Input | Repeat | Strided) else None
    return node.spec if blocks is None else Spec(blocks.shape, node.dtype, blocks.size, blocks=blocks)


def letters(indices: Indices) -> str:
    alphabet = string.ascii_lowercase[8:] + string.ascii_lowercase[:8] + string.ascii_uppercase
    return "".join(alphabet[index] if index < len(alphabet) else chr(0x100 + index) for index in indices)


def _method(step: Step, names: dict[Node, str]) -> str:
    node, kernel = step.node, step.kernel
    if step.tiled:
        return _tiled_method(step.tiled, names)
    if kernel is None:
        if isinstance(node.operation, Contract) and step.orders:
            return "cuBLAS" + f", stored in mode order {step.orders[-1]}" * (step.orders[-1] != node.output)
        if isinstance(node.operation, Contract):
            return "SpGEMM" + ", masked" * (len(node.operands) > 2)
        if isinstance(node.operation, Strided):
            text = "matrix product" if isinstance(node.operation, Product) else "weighted sum"
            text += " of blocks" * any(form.blocks is not None for form in node.operation.forms)
            turned = step.orders[-1] != node.operation.forms[-1].indices
            return text + ", added in place" * step.in_place + f", stored in mode order {step.orders[-1]}" * turned
        return "library function" if isinstance(node.operation, Map) else str(node.operation)
    text = f"generated kernel{_fused(kernel.members)}"
    if kernel.tour:
        text += f", walks {kernel.nest.levels} of {len(kernel.tour.nodes)} levels of {names[kernel.reads[-1]]}"
        text += "".join(f", reads {names[read]}" for read in kernel.reads if isinstance(read.operation, Partial))
    elif kernel.nest.levels:
        text += f", walks {names[kernel.reads[-1]]} in mode order {kernel.order}"
    if packed := [names[read] for read, packing in zip(kernel.reads, kernel.packings) if packing.pitch]:
        text += f", aligns {', '.join(packed)}"
    return text


def _fused(members: Sized) -> str:
    return f", {len(members)} operations fused" * (len(members) > 1)


def _tiled_method(kernel: TiledKernel, names: dict[Node, str]) -> str:
    tiles, text = kernel.nest.tiles, f"Triton kernel{_fused(kernel.members)}"
    if kernel.nest.levels:
        text += f", walks {names[kernel.reads[-1]]} in mode order {kernel.formula.space.order}"
    if stride := tiles.stride:
        text += f", {stride.segments} segments of up to {stride.longest} entries"
        text += " or dense panels" * bool(kernel.blocked)
    return text + f", tiles of {' x '.join(str(axis.tile) for axis in tiles.grid) or 1}"
