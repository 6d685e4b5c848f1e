"""The steps into and out of a layout in which a sparse tensor has only the coordinates that its anchor touches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from einloom.graph.nodes import Input, Node, Opaque, Tensor
from einloom.mapping.placement import Layout
from einloom.mapping.streaming import Accumulate
from einloom.storage.compaction import compacted, expanded
from einloom.storage.stored import Stored

HALO_SHARE = 0.25  # of a rank's own touched rows, under which the others' are multiplied apart, to spare copying those


def compacted_modes(tensor: Node, layout: Layout) -> tuple[int, ...]:
    return tuple(mode for mode, touch in layout.touched if touch.compacts and tensor.sparse)


def without_compaction(tensor: Node, layout: Layout) -> Layout:
    """The layout in which `tensor` moves."""
    return layout.plain() if compacted_modes(tensor, layout) else layout


def compacted_in_place(tensor: Node, source: Layout, target: Layout) -> tuple[int, ...]:
    """The modes that a move compacts, if it does nothing else."""
    return compacted_modes(tensor, target) if source.simplified() == target.plain().simplified() else ()


@dataclass(frozen=True)
class Derived(Input):
    """A further input, which the caller makes from the one at `source`. It is cached there, with its layouts."""

    source: int = 0
    derive: Callable[[Stored], Stored] = field(default=Stored.checked, compare=False)


@dataclass(frozen=True, eq=False)
class AddRows(Accumulate):
    rows: np.ndarray
    mode: int

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        with np.errstate(all="ignore"):
            operands[0][(*[slice(None)] * self.mode, self.rows)] += operands[1]
        return operands[0]


class _Renumbering(Opaque):
    def nnz(self, node: Node) -> float:
        return node.operands[0].spec.entries


@dataclass(frozen=True)
class Compact(_Renumbering):
    modes: tuple[int, ...]
    view = True

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return compacted(operands[0], self.modes)


@dataclass(frozen=True, eq=False)
class Expand(_Renumbering):
    rows: Mapping[int, np.ndarray]

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return expanded(operands[0], self.rows, shape)
