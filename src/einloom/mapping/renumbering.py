"""The steps into and out of a layout in which a sparse tensor has only the coordinates that its anchor touches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from einloom.graph.nodes import Input, Node, Opaque, Tensor
from einloom.mapping.streaming import Accumulate
from einloom.storage.compaction import compacted, expanded
from einloom.storage.stored import Stored

HALO_SHARE = 0.25  # of a rank's own touched rows, under which the others' are multiplied apart, to spare copying those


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
