"""The order in which each intermediate of the strided steps keeps its modes, chosen for the whole program.

An order costs what its writers and all its readers then take. Each tensor in turn gets its best, given the others'.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from einloom.graph.nodes import Indices, Node
from einloom.machine.host import VectorUnit
from einloom.schedule.boxes import Boxes
from einloom.schedule.sides import STORED, TRANSPOSED, Registers, choose_sides
from einloom.schedule.strided import Form, Product, Strided
from einloom.schedule.tiny import tiny_batch

ROUNDS = 2
WORTH_FROM, LARGEST = 4096, 2**60  # entries of a tensor; the offsets of a larger one overflow, and it never runs
GAIN = 0.98  # of the cost, to leave the order as written
ROW_CYCLES = 4.0  # to start a row of a sum


def choose_orders(nodes: Sequence[Node], outputs: Sequence[Node], unit: VectorUnit) -> dict[Node, Indices]:
    """From the slowest mode to the fastest, for each node that is a strided step."""
    totals: dict[Node, Node] = {}  # the first link of each step's chain, all of which write one array
    steps: dict[Node, list[Node]] = defaultdict(list)
    fixed = set(outputs)
    for node in nodes:
        if isinstance(node.operation, Strided):
            totals[node] = totals[node.operands[0]] if node.operation.adds else node
            for total in dict.fromkeys(totals[each] for each in (node, *node.operands) if each in totals):
                steps[total].append(node)
        else:
            fixed.update(node.operands)
    orders = {total: _result(total).indices for total in steps}

    def cost(step: Node) -> float:
        assert isinstance(step.operation, Strided)
        forms = zip((*step.operands, step), step.operation.forms)
        laid = (
            tuple(f.indices[m] for m in orders[totals[n]]) if n in totals and not f.key else f.indices for n, f in forms
        )
        return _cycles(
            isinstance(step.operation, Product), _extents(step.operation), tuple(laid), Registers.of(unit, step.dtype)
        )

    pinned = {totals[node] for node in fixed if node in totals}
    pinned.update(total for total, own in steps.items() if any(n.size > LARGEST for s in own for n in (s, *s.operands)))
    free = [total for total in reversed(steps) if total not in pinned and total.size >= WORTH_FROM]
    for total in free * ROUNDS:
        best, least = orders[total], GAIN * sum(map(cost, steps[total]))
        for order in dict.fromkeys(_candidates(total, steps[total], totals, orders)):
            orders[total] = order
            if (own := sum(map(cost, steps[total]))) < least:
                best, least = order, own
        orders[total] = best
    return {node: orders[total] for node, total in totals.items()}


def _result(step: Node) -> Form:
    assert isinstance(step.operation, Strided)
    return step.operation.forms[-1]


def _candidates(total: Node, steps: list[Node], totals: dict[Node, Node], orders: dict[Node, Indices]) -> list[Indices]:
    """The modes that another tensor of a step has too go last, in that one's order. Or the longest goes first."""
    extents, modes = _extents(total.operation), _result(total).indices  # type: ignore[arg-type]
    longest = max(modes, key=extents.__getitem__)
    others = [mode for mode in modes if mode != longest]
    found: list[Indices] = [(longest, *others), (longest, *others[::-1])]
    for step in steps:
        assert isinstance(step.operation, Strided)
        tensors = [
            (totals.get(n), f.indices) for n, f in zip((*step.operands, step), step.operation.forms) if not f.key
        ]
        laid = [tuple(own[mode] for mode in orders[n]) if n else own for n, own in tensors if n is not total]
        for own in [indices for n, indices in tensors if n is total][:1]:
            found += _following(own, laid)
    return found


def _following(own: Indices, others: list[Indices]) -> Iterator[Indices]:
    for first in others:
        listed = [index for other in (first, *others) for index in reversed(other) if index in own]
        yield tuple(map(own.index, dict.fromkeys([*listed, *reversed(own)])))[::-1]


def _extents(operation: Strided) -> tuple[int, ...]:
    """Of a usual box."""
    tiles = [1] * len(operation.extents)
    for form in operation.forms:
        for index, bounds in zip(form.indices, form.structure(operation.extents).bounds):
            tiles[index] = max(tiles[index], len(bounds) - 1)
    return tuple(-(-extent // count) for extent, count in zip(operation.extents, tiles))


@lru_cache(4096)
def _cycles(is_product: bool, extents: tuple[int, ...], laid: tuple[Indices, ...], registers: Registers) -> float:
    """`laid` has each tensor's indices from the slowest to the fastest."""

    def box(*tensors: Indices) -> Boxes:
        strides = np.zeros((1, len(extents), len(tensors)), np.int64)
        for number, indices in enumerate(tensors):
            strides[0, list(indices[::-1]), number] = np.cumprod([1, *(extents[i] for i in indices[::-1])])[:-1]
        return Boxes(np.zeros((1, len(tensors)), np.int64), np.array([extents], np.int64), strides).merged()

    if is_product:
        tiny = tiny_batch(boxes := box(*laid[-3:]))
        return tiny.cycles(registers.lanes) if tiny else choose_sides(boxes, registers).cycles
    cycles = 0.0
    for operand in laid[:-1]:
        boxes = box(operand, laid[-1])
        length, (step, _) = min(zip(*boxes.largest()), key=lambda digit: digit[1][1] or np.inf)
        row = ROW_CYCLES + -(-length // registers.lanes) * (STORED + TRANSPOSED * (step > 1))
        cycles += boxes.volumes[0] / length * row
    return cycles
