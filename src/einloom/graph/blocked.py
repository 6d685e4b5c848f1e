"""Where block-sparse tensors meet operations that know only single entries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from einloom.graph.nodes import Contract, Graph, Map, Node, Opaque, Tensor, make_node
from einloom.storage.blocks import Blocks


@dataclass(frozen=True)
class Entries(Opaque):
    """A block-sparse tensor as a sparse one that stores every entry of its blocks."""

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return operands[0]

    def nnz(self, node: Node) -> float:
        return node.operands[0].spec.entries


@dataclass(frozen=True)
class Filled(Opaque):
    """A block-sparse tensor with further `blocks`, which are zero."""

    blocks: Blocks

    def blocks_of(self, node: Node) -> Blocks:
        return self.blocks


def has_blocks(node: Node) -> bool:
    return any(each.blocks is not None for each in (node, *node.operands))


def keeps_blocks(node: Node) -> bool:
    """Whether `node` can read its block-sparse operands as they are."""
    if node.sparse:
        return node.blocks is not None or isinstance(node.operation, Entries)
    if any(operand.sparse and operand.blocks is None for operand in node.operands):
        return False
    adds = isinstance(node.operation, Contract) and node.operation.reduce == "add" and node.dtype.char in "fdFD"
    return adds or isinstance(node.operation, Map)


def expose_entries(graph: Graph) -> Graph:
    exposed: dict[Node, Node] = {}

    def entries(operand: Node) -> Node:
        if operand.blocks is not None and operand not in exposed:
            exposed[operand] = make_node(Entries(), [(operand, operand.output)], operand.output, operand.dtype, True)
        return exposed.get(operand, operand)

    def rule(node: Node, _: Node) -> Node:
        if all(operand.blocks is None for operand in node.operands) or keeps_blocks(node):
            return node
        return replace(node, operands=tuple(map(entries, node.operands)))

    return graph.rewrite(rule)
