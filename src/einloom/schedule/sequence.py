"""The order of a program's steps: as written, unless another holds less memory at its peak."""

from collections import Counter
from collections.abc import Sequence

from einloom.graph.nodes import Input, Node, depth_first
from einloom.schedule.strided import Strided


def in_lean_order(written: Sequence[Node], roots: Sequence[Node], outputs: Sequence[Node]) -> Sequence[Node]:
    """`written` has the `roots` in order, each after its operands, and so has the result.

    The operand that needs most beyond what it leaves behind goes first, which for a tree is the best order.
    """
    needs: dict[Node, int] = {}
    operands: dict[Node, list[Node]] = {}
    for node in written:
        operands[node] = sorted(dict.fromkeys(node.operands), key=lambda operand: _size(operand) - needs[operand])
        held = need = 0
        for operand in operands[node]:
            held, need = held + _size(operand), max(need, held + needs[operand])
        needs[node] = max(need, held + _size(node) * (not _is_in_place(node)))
    return min(written, depth_first(roots, operands.__getitem__), key=lambda order: _peak(order, outputs))


def _size(node: Node) -> int:
    return 0 if isinstance(node.operation, Input) else node.spec.nbytes


def _is_in_place(node: Node) -> bool:
    return isinstance(node.operation, Strided) and node.operation.adds


def _peak(order: Sequence[Node], outputs: Sequence[Node]) -> int:
    uses = Counter([*outputs, *(operand for node in order for operand in node.operands)])
    held = peak = 0
    for node in order:
        held += _size(node)
        peak = max(peak, held - _size(node) * _is_in_place(node))
        uses.subtract(node.operands)
        held -= sum(_size(operand) for operand in set(node.operands) if not uses[operand])
    return peak
