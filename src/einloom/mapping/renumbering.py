"""The steps into and out of a layout in which a sparse tensor has only the coordinates that its anchor touches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from einloom.graph.nodes import Node, Opaque, Tensor
from einloom.storage.compaction import compacted, expanded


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
