"""Sweeps: all the walks that one program makes over a tensor of high order, such as the MTTKRPs of CP-ALS.

They share one arrangement of the tensor, and the partial sums that are the same in several of them. A `Sweep` sums up
what they do, which is all that the choice of their tour depends on.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from einloom.graph.contraction import is_product
from einloom.graph.nodes import Input, Node
from einloom.schedule.fusion import Group, arguments
from einloom.schedule.jobs import LEAST_ENTRIES
from einloom.schedule.patterns import keeps_layouts

ORDERS = range(3, 9)  # the search for a tour grows with the cube of the order
ALONE_FROM = 256  # numbers in a row of an output, as in a chain of TTMs


class SweepName(NamedTuple):
    position: int  # of the input
    number: int


class Rows(NamedTuple):
    """A dense tensor as a walk sees it: a row for each coordinate in some modes."""

    tensor: int  # numbers the sweep's dense operands
    modes: tuple[int, ...]
    dense: int  # a bit for each dense index of the row


class Pass(NamedTuple):
    reads: tuple[Rows, ...]
    output: Rows
    extents: tuple[int, ...]  # of the dense indices
    itemsize: int
    plain: bool  # one product, with nothing fused into it

    def width(self, dense: int) -> int:
        return math.prod(extent for bit, extent in enumerate(self.extents) if dense >> bit & 1)


class Sweep(NamedTuple):
    passes: tuple[Pass, ...]
    value_bytes: int


def is_swept(tensor: Node | None) -> bool:
    return (
        tensor is not None and keeps_layouts(tensor) and tensor.ndim in ORDERS and tensor.spec.entries >= LEAST_ENTRIES
    )


def unfused(nodes: Iterable[Node]) -> list[Node]:
    """The walks whose results are to be stored. Fused into a reader, each would need its own mode as the root."""
    return [n for n in nodes if is_product(n) and not n.sparse and any(o.sparse and is_swept(o) for o in n.operands)]


def sweeps_in(groups: Iterable[Group | None]) -> dict[SweepName, list[Group]]:
    """A walk that builds very wide rows is a sweep of its own: with its mode as the root, it stores each once."""
    found: dict[SweepName, list[Group]] = {}
    for group in groups:
        if group and (position := _swept_position(group)) is not None:
            (own,) = sweep_of([group]).passes
            widest = max(ALONE_FROM, *(own.width(rows.dense) + 1 for rows in own.reads))
            is_wide = own.output.modes and own.width(own.output.dense) >= widest
            found.setdefault(SweepName(position, len(found) + 1 if is_wide else 0), []).append(group)
    return found


def _swept_position(group: Group) -> int | None:
    """Which input `group` sweeps: if it only sums, reads rows, and has no other sparse operand."""
    root, source = group.root, group.source
    if source is None or not is_swept(source) or not is_product(root) or root.sparse or group.sliced is not None:
        return None
    reads = _reads(group)
    has_rows = any(not operand.sparse and set(variables) & set(group.modes.values()) for operand, variables in reads)
    assert isinstance(source.operation, Input)
    return source.operation.position if has_rows and all(o is source for o, _ in reads if o.sparse) else None


def sweep_of(groups: Sequence[Group]) -> Sweep:
    numbers: dict[Node, int] = {}

    def summary(group: Group) -> Pass:
        mode_of = {variable: mode for mode, variable in group.modes.items()}
        sizes = {v: node.extents[i] for node, own in group.variables.items() for i, v in enumerate(own)}
        bits = {variable: bit for bit, variable in enumerate(v for v in sizes if v not in mode_of)}

        def rows(tensor: Node, variables: Sequence) -> Rows:
            modes = tuple(mode_of[variable] for variable in variables if variable in mode_of)
            return Rows(
                numbers.setdefault(tensor, len(numbers)), modes, sum(1 << bits[v] for v in variables if v in bits)
            )

        reads = tuple(dict.fromkeys(rows(*read) for read in _reads(group) if not read[0].sparse))
        root, extents = group.root, tuple(sizes[variable] for variable in bits)
        return Pass(reads, rows(root, root.output), extents, root.dtype.itemsize, len(group.variables) == 1)

    assert groups[0].source is not None
    return Sweep(tuple(map(summary, groups)), groups[0].source.dtype.itemsize)


def _reads(group: Group) -> list[tuple[Node, list]]:
    return [
        (operand, [variables[index] for index in indices])
        for reader, variables in group.variables.items()
        for operand, indices in arguments(reader)
        if operand not in group.variables
    ]
