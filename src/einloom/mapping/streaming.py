"""Taking a product's operands panel by panel along a summed index, as SUMMA does, so that neither arrives whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from einloom.graph.blocked import has_blocks
from einloom.graph.nodes import Contract, Node, Opaque, Tensor
from einloom.machine.constants import Machine
from einloom.mapping.prices import MOVE_SECONDS, SUM_PASSES

MAX_PANELS = 64  # each is a step of the plan
PANELS_IN_CAP = 4  # both operands' panels, and the buffers that carry them, together stay within the cap on a block


@dataclass(frozen=True)
class Accumulate(Opaque):
    """Add the second operand to the first, in place. Nothing else may read the first."""

    view = True

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        with np.errstate(all="ignore"):
            return np.add(operands[0], operands[1], out=operands[0])


def streamed_index(node: Node) -> int | None:
    """The longest summed index, if sums over its panels add up to the node."""
    if node.operation != Contract(node.dtype) or node.sparse or has_blocks(node):
        return None
    return max(range(node.ndim, len(node.extents)), key=node.extents.__getitem__, default=None)


def streaming_seconds(
    node: Node, parts: np.ndarray, panels: np.ndarray, members: np.ndarray, machine: Machine
) -> np.ndarray:
    """What further panels add: writing and adding up a partial result, and a round of messages for each operand."""
    adding = (1 + SUM_PASSES) * node.spec.nbytes * parts[: node.ndim].prod(axis=0) / machine.memory_bandwidth
    talking = MOVE_SECONDS + 2 * np.frexp(members[:, -1:] - 1)[1] * machine.latency
    return (panels - 1) * (adding + len(node.operands) * talking)
