"""The graph that one rank runs: each node cut down to that rank's block, with moves between them."""

import math
from dataclasses import dataclass, replace

from einloom.graph.nodes import Graph, Input, Node, Opaque, make_node
from einloom.graph.spec import Spec
from einloom.mapping.mapper import Mapping, needed, produced
from einloom.mapping.placement import Partial, Placements, Replicated, block_shape


@dataclass(frozen=True)
class Move(Opaque):
    """A redistribution. Every rank makes the same moves, in order of `number`; the runtime gives them a transport."""

    number: int
    whole: Spec
    source: Placements
    target: Placements
    view = True

    def nnz(self, node: Node) -> float:
        return self.whole.entries * node.size / max(math.prod(self.whole.shape), 1)

    def __str__(self) -> str:
        (old,), (new,) = self.source, self.target
        if isinstance(old, Partial):
            name = "all-reduce" if isinstance(new, Replicated) else "reduce-scatter"
        else:
            name = "own block" if isinstance(old, Replicated) else "all-gather" if new == Replicated() else "all-to-all"
        return f"{name}, from {old} to {new}"


def localize(mapping: Mapping, process_rank: int) -> Graph:
    if mapping.grid == (1,):
        return mapping.graph
    local: dict[tuple[Node, Placements], Node] = {}

    def placed(node: Node, target: Placements) -> Node:
        if (node, target) not in local:
            source = produced(node, mapping.assignments[node])
            held, shape = local[node, source], block_shape(node.shape, target, mapping.grid, process_rank)
            terms = [(held, [(mode,) for mode in node.output])]
            move = Move(len(local), node.spec, source, target)
            local[node, target] = make_node(move, terms, node.output, node.dtype, node.sparse, dict(enumerate(shape)))
        return local[node, target]

    for node in mapping.graph.nodes:
        assignment, operation = mapping.assignments[node], node.operation
        every_index = tuple(range(len(node.extents)))
        extents = block_shape(node.extents, needed(every_index, assignment), mapping.grid, process_rank)
        if isinstance(operation, Input) and operation.nnz:
            operation = replace(operation, nnz=math.ceil(operation.nnz * math.prod(extents) / node.size))
        operands = tuple(placed(operand, needed(indices, assignment)) for operand, indices in node.terms)
        local[node, produced(node, assignment)] = replace(node, operation=operation, operands=operands, extents=extents)
    return Graph(tuple(map(placed, mapping.graph.outputs, mapping.outputs)))
