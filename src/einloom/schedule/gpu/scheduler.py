"""From a graph to its steps on a GPU, and the memory that they need."""

from dataclasses import replace

from einloom.graph.loop import Loop
from einloom.graph.nodes import Contract, Graph, Indices, Node
from einloom.schedule.fusion import fuse, is_nest
from einloom.schedule.gpu.kernels import TiledKernel, plan_tiled
from einloom.schedule.gpu.products import as_matrices
from einloom.schedule.lowering import is_matrix_product
from einloom.schedule.patterns import align_patterns
from einloom.schedule.scheduler import finished, looped_step
from einloom.schedule.sequence import in_lean_order
from einloom.schedule.steps import Schedule, Step

SORT_BYTES = 48  # for each entry while a layout is built: keys and positions, before and after


def schedule_on_gpu(graph: Graph) -> Schedule:
    graph, patterns = align_patterns(graph)
    nodes = in_lean_order(graph.nodes, graph.outputs, graph.outputs)
    groups = fuse(nodes, graph.outputs, patterns, lambda n: is_nest(n) and not is_matrix_product(n), rereads=False)
    numbers: dict[Node, int] = {}
    memory: dict[Node, Indices] = {}
    layouts: set[tuple[Node, Indices]] = set()
    steps: list[Step] = []
    for node, group in groups.items():
        kernel = plan_tiled(group, patterns, memory) if group else None
        step = Step(node, tuple(numbers[read] for read in (kernel.reads if kernel else node.operands)), None, kernel)
        if kernel:
            step = _with_layout(step, kernel, layouts, memory)
            if not node.sparse:
                memory[node] = kernel.formula.space.output_modes
        elif is_matrix_product(node):
            orders = tuple(memory.get(operand, operand.output) for operand in node.operands)
            memory[node] = as_matrices(node, memory).output_modes(node)
            step = replace(step, orders=(*orders, memory[node]))
        elif isinstance(node.operation, Loop):
            step = looped_step(step, node, schedule_on_gpu)
        elif any(tensor.sparse for tensor in (node, *node.operands)) and node.operands:
            listed = node.spec.entries if isinstance(node.operation, Contract) and node.sparse else 0
            step = replace(step, work_bytes=SORT_BYTES * (listed + sum(o.spec.entries for o in node.operands)))
        numbers[node] = len(steps)
        steps.append(step)
    return finished(steps, tuple(numbers[output] for output in graph.outputs), 1, {})


def _with_layout(
    step: Step, kernel: TiledKernel, layouts: set[tuple[Node, Indices]], memory: dict[Node, Indices]
) -> Step:
    """Counts the copies of operands that lie otherwise than the kernel reads them."""
    copies = sum(
        operand.node.spec.nbytes
        for operand in kernel.formula.operands
        if operand.node and operand.axes != memory.get(operand.node, operand.node.output)
    )
    source, order = kernel.reads[-1], kernel.formula.space.order
    if not order or order == source.output or (source, order) in layouts:
        return replace(step, work_bytes=copies)
    layouts.add((source, order))
    entries = source.spec.entries
    kept = entries * (4 * source.ndim + 4 + source.dtype.itemsize)
    return replace(step, work_bytes=max(copies, SORT_BYTES * entries), kept_bytes=kept)
