"""From one rank's graph to its steps, and the memory that they need."""

import math
from collections.abc import Iterable
from dataclasses import replace

from einloom.graph.indexing import Reshape
from einloom.graph.nodes import Constant, Contract, Graph, Indices, Input, Map, Node, Opaque
from einloom.machine.host import VectorUnit
from einloom.mapping.localize import Move
from einloom.schedule.fusion import fuse, is_matrix_product
from einloom.schedule.kernels import plan_kernel
from einloom.schedule.matrices import matrix_modes
from einloom.schedule.patterns import Merge, Merged, align_patterns, keeps_pattern
from einloom.schedule.products import plan_product
from einloom.schedule.steps import Kernel, Schedule, Step

SORT_BYTES = 40  # for each entry while a layout is built: its key, its old position and a column in two orders


def schedule(graph: Graph, unit: VectorUnit, threads: int, adapt: bool = True) -> Schedule:
    """Without `adapt`, kernels build no layout beyond those that `peak_bytes` counts."""
    graph, patterns = align_patterns(graph)
    moves = {node.operation.number: node for node in graph.nodes if isinstance(node.operation, Move)}
    nodes = Graph((*(moves[number] for number in sorted(moves)), *graph.outputs)).nodes
    memory: dict[Node, Indices] = {}
    numbers: dict[Node, int] = {}
    steps: list[Step] = []
    layouts: set[tuple[Node, Indices]] = set()
    for node, group in fuse(nodes, graph.outputs, patterns).items():
        kernel = None if group is None else plan_kernel(group, patterns, memory, unit, adapt)
        if kernel is not None and not node.sparse:
            memory[node] = kernel.output_modes
        if product := plan_product(node, memory) if is_matrix_product(node) else None:
            memory[node] = product.output
        new_layouts = _layouts(node, kernel) - layouts
        layouts |= new_layouts
        sorting = max((SORT_BYTES * tensor.spec.entries for tensor, _ in new_layouts), default=0)
        numbers[node] = len(steps)
        steps.append(
            Step(
                node,
                tuple(numbers[read] for read in (node.operands if kernel is None else kernel.reads)),
                kernel,
                product,
                work_bytes=product.copied_bytes
                if product
                else max(sorting, _work_bytes(node, kernel, memory, threads)),
                kept_bytes=sum(tensor.spec.nbytes + 4 * tensor.spec.entries for tensor, _ in new_layouts),
            )
        )
    outputs = tuple(numbers[output] for output in graph.outputs)
    last_read = {read: number for number, step in enumerate(steps) for read in step.inputs if read not in outputs}
    for number, step in enumerate(steps):
        steps[number] = replace(step, releases=tuple({read for read in step.inputs if last_read.get(read) == number}))
    return Schedule(tuple(steps), outputs, _peak_bytes(steps, outputs))


def _layouts(node: Node, kernel: Kernel | None) -> set[tuple[Node, Indices]]:
    """The sparse tensors that a step needs with their modes in another order."""
    wanted: Iterable[tuple[Node, Indices]]
    if kernel is not None:
        wanted = zip(kernel.reads, [*(packing.axes for packing in kernel.packings), kernel.order or ()])
    elif isinstance(node.operation, Contract) and not is_matrix_product(node):
        wanted = ((node.operands[number], order) for number, order in matrix_modes(node).operands)
    else:
        return set()
    return {(tensor, axes) for tensor, axes in wanted if tensor.sparse and axes != tensor.output}


def _work_bytes(node: Node, kernel: Kernel | None, memory: dict[Node, Indices], threads: int) -> int:
    """Copies of operands and other scratch space, for inputs in C order."""
    if kernel is not None:
        total = 0
        for tensor, (axes, dtype, width, pitch) in zip(kernel.reads, kernel.packings):
            if pitch or dtype != tensor.dtype or (not tensor.sparse and axes != memory.get(tensor, tensor.output)):
                total += tensor.spec.entries // (width or 1) * (pitch or 1) * dtype.itemsize
        for dtype, shape, *_ in kernel.nest.buffers[kernel.nest.operands + 1 :]:
            total += threads * dtype.itemsize * math.prod(extent for extent in shape if isinstance(extent, int))
        if node.sparse and kernel.output_modes != node.output:
            total += node.spec.nbytes + SORT_BYTES * node.spec.entries
        return total + (threads - 1) * node.spec.nbytes * bool(kernel.combine)
    if isinstance(node.operation, Input | Constant | Merged):
        return 0
    if isinstance(node.operation, Move) and not node.sparse:
        return node.operation.staging_bytes(node)
    sparse = [tensor for tensor in (*node.operands, node) if tensor.sparse]
    is_matrix = isinstance(node.operation, Contract) and node.sparse and node.ndim == 2
    if is_matrix or isinstance(node.operation, Map | Merge):
        return sum((8 + 8 * tensor.ndim) * tensor.spec.entries for tensor in sparse[:-1])
    unpacked = sum((SORT_BYTES + 8 * tensor.ndim) * tensor.spec.entries for tensor in sparse)
    if isinstance(node.operation, Contract):
        return unpacked + SORT_BYTES * math.ceil(min(node.size, node.support.tuples))
    return unpacked + max((tensor.spec.nbytes for tensor in (*node.operands, node)), default=0) * (not _is_view(node))


def _is_view(node: Node) -> bool:
    """Whether a step's result keeps its first input alive instead of taking memory of its own."""
    if not isinstance(node.operation, Opaque) or isinstance(node.operation, Reshape):  # which may copy
        return False
    return node.operation.view and (isinstance(node.operation, Merged) or not node.operands[0].sparse)


def _peak_bytes(steps: list[Step], outputs: tuple[int, ...]) -> int:
    """The most that is ever held beside the inputs."""
    owners: list[int] = []
    sizes: dict[int, int] = {}
    for number, step in enumerate(steps):
        node = step.node
        owners.append(owners[step.inputs[0]] if _is_view(node) else number)
        if isinstance(node.operation, Merge):
            sizes[number] = node.spec.nbytes + node.spec.entries * node.operands[1].dtype.itemsize
        elif keeps_pattern(node) and number not in outputs:
            sizes[number] = node.spec.entries * node.dtype.itemsize
        elif not _is_view(node) and not isinstance(node.operation, Input):
            sizes[number] = node.spec.nbytes
    last_read = {owners[read]: number for number, step in enumerate(steps) for read in step.inputs}
    last_read.update((owners[output], len(steps)) for output in outputs)
    held = peak = 0
    for number, step in enumerate(steps):
        held += sizes.get(number, 0) + step.kept_bytes
        peak = max(peak, held + step.work_bytes)
        held -= sum(
            sizes.get(owner, 0) for owner in {owners[read] for read in step.inputs} if last_read[owner] == number
        )
    copied = sum(steps[output].node.spec.nbytes for output in outputs if output not in sizes)
    return max(peak, held + copied)
