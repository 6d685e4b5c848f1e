"""From one rank's graph to its steps, and the memory that they need."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from einloom.graph.contraction import keeps_pattern
from einloom.graph.indexing import Reshape
from einloom.graph.loop import Loop
from einloom.graph.nodes import Constant, Contract, Graph, Indices, Input, Map, Node, Opaque
from einloom.machine.host import VectorUnit
from einloom.mapping.localize import Move
from einloom.schedule.formula import formulate
from einloom.schedule.fusion import Group, fuse
from einloom.schedule.indices import Tour, memory_order
from einloom.schedule.kernels import plan_kernel, plan_walk
from einloom.schedule.lengths import scratch_bytes
from einloom.schedule.lowering import lower
from einloom.schedule.matrices import matrix_modes
from einloom.schedule.orders import choose_orders
from einloom.schedule.partials import share_partials
from einloom.schedule.patterns import Merge, Merged, Patterns, align_patterns
from einloom.schedule.sequence import in_lean_order
from einloom.schedule.steps import Kernel, Schedule, Step
from einloom.schedule.strided import Product, Repeat, Strided, Sum
from einloom.schedule.sweeps import Sweep, SweepName, sweep_of, sweeps_in, unfused
from einloom.schedule.tables import with_tables
from einloom.schedule.tiny import is_tiny_system
from einloom.schedule.tours import stored_tour
from einloom.storage.arranged import BUILD_BYTES, layout_bytes

SORT_BYTES = 40  # for each entry while a layout is built: its key, its old position and a column in two orders


def schedule(
    graph: Graph, unit: VectorUnit, threads: int, adapt: bool = True, tours: Mapping[SweepName, Tour] | None = None
) -> Schedule:
    """Without `adapt`, kernels build no layout beyond those that `peak_bytes` counts.

    A sweep takes the tour that `tours` has for it, or else goes through the tensor as it is stored.
    """
    graph, patterns = align_patterns(lower(with_tables(graph) if adapt else graph))
    moves = {node.operation.number: node for node in graph.nodes if isinstance(node.operation, Move)}
    roots = (*(moves[number] for number in sorted(moves)), *graph.outputs)
    nodes = in_lean_order(Graph(roots).nodes, roots, graph.outputs)
    orders = choose_orders(nodes, graph.outputs, unit)
    groups = fuse(nodes, [*graph.outputs, *unfused(nodes)], patterns)
    swept = sweeps_in(groups.values())
    numbers: dict[Node, int] = {}
    steps: list[Step] = []
    layouts: set[tuple[Node, Indices | Tour]] = set()
    memory: dict[Node, Indices] = {}
    for node, kernel in _kernels(groups, swept, tours or {}, patterns, memory, unit, adapt):
        if kernel is not None and not node.sparse:
            memory[node] = kernel.output_modes
        elif not node.sparse and (order := memory_order(node, memory)):
            memory[node] = order
        new_layouts = _layouts(node, kernel) - layouts
        layouts |= new_layouts
        sorting = max((_sort_bytes(*layout) for layout in new_layouts), default=0)
        numbers[node] = len(steps)
        reads = tuple(numbers[read] for read in (node.operands if kernel is None else kernel.reads))
        step = Step(node, reads, kernel, kept_bytes=sum(_layout_bytes(*layout) for layout in new_layouts))
        if isinstance(node.operation, Strided):
            steps.append(_strided(step, node.operation, ChainMap(orders, memory), lean=not adapt))
        elif isinstance(node.operation, Repeat):
            steps.append(
                looped_step(step, node.operation.loop, partial(schedule, unit=unit, threads=threads, adapt=False))
            )
        else:
            steps.append(replace(step, work_bytes=max(sorting, _work_bytes(node, kernel, memory, threads))))
    outputs = tuple(numbers[output] for output in graph.outputs)
    return finished(steps, outputs, threads, {name: sweep_of(own) for name, own in swept.items()})


def finished(steps: list[Step], outputs: tuple[int, ...], threads: int, sweeps: dict[SweepName, Sweep]) -> Schedule:
    """With each result released after its last reader."""
    last_read = {read: number for number, step in enumerate(steps) for read in step.inputs if read not in outputs}
    own = [bool(step.kernel) or isinstance(step.node.operation, Strided) for step in steps]
    viewed = {
        read
        for n, step in enumerate(steps)
        if isinstance(step.node.operation, Opaque) and not own[n]
        for read in step.inputs
    }
    owned = {number for number in range(len(steps)) if own[number]} - viewed
    for number, step in enumerate(steps):
        releases = {read for read in step.inputs if last_read.get(read) == number}
        spare = tuple(read in releases & owned and step.inputs.count(read) == 1 for read in step.inputs)
        steps[number] = replace(step, releases=tuple(releases), spare=spare, in_place=_is_in_place(step, spare))
    return Schedule(tuple(steps), outputs, _peak_bytes(steps, outputs, threads), sweeps)


def _strided(step: Step, operation: Strided, orders: Mapping[Node, Indices], lean: bool) -> Step:
    node = step.node
    own = []
    for tensor, form in zip((*node.operands, node), operation.forms):
        plain = tensor.output if form.blocks is None else tuple(range(len(form.blocks.shape)))
        known = orders.get(tensor, plain)  # which for flat values from a nest has just one mode
        own.append(known if len(known) == len(plain) else plain)
    cast = sum(operand.size * node.dtype.itemsize for operand in node.operands if operand.dtype != node.dtype)
    largest = max(operand.size for operand in node.operands[-2:]) * node.dtype.itemsize
    scratch = scratch_bytes(largest, lean) if isinstance(operation, Product) else 0
    return replace(step, orders=tuple(own), scratch_bytes=scratch, work_bytes=cast)


def looped_step(step: Step, node: Node, body: Callable[[Graph], Schedule]) -> Step:
    """Beside its body's peak, a loop holds a slice of each sparse operand, and it sorts a sparse result."""
    assert isinstance(node.operation, Loop)

    def held(graph: Graph) -> int:
        inputs = [(n, node.operands[n.operation.position]) for n in graph.nodes if isinstance(n.operation, Input)]
        return sum(own.spec.nbytes for own, whole in inputs if own.sparse and own.shape != whole.shape)

    bodies = [graph for graph, _ in node.operation.sample(node)]
    largest = max(bodies, key=lambda graph: sum(inner.spec.nbytes for inner in graph.nodes), default=None)
    work = body(largest).peak_bytes + held(largest) if largest else 0
    sorting = (SORT_BYTES + 16 * node.ndim) * node.spec.entries * step.node.sparse
    return replace(step, body=body, work_bytes=work + sorting)


def _is_in_place(step: Step, spare: tuple[bool, ...]) -> bool:
    """A sum may also start from a term that nothing else needs, if that lies as its result will."""
    operation = step.node.operation
    if not isinstance(operation, Sum) or operation.adds:
        return isinstance(operation, Strided) and operation.adds
    alike = operation.forms[0] == operation.forms[-1] and step.orders[0] == step.orders[-1]
    return alike and spare[0] and operation.weights[0] == 1 and step.node.operands[0].dtype == step.node.dtype


def _kernels(
    groups: dict[Node, Group | None],
    swept: dict[SweepName, list[Group]],
    tours: Mapping[SweepName, Tour],
    patterns: Patterns,
    memory: dict[Node, Indices],
    unit: VectorUnit,
    adapt: bool,
) -> Iterator[tuple[Node, Kernel | None]]:
    """Each stored node with its kernel, after the partial results that it reads. The caller updates `memory`."""
    walks: dict[Node, Kernel] = {}
    for name, own in swept.items():
        source = own[0].source
        assert source is not None
        tour = tours.get(name) or stored_tour(source.shape, source.spec.entries)
        formulas = {group.root: formulate(group, tour, patterns, {}) for group in own}
        for node, formula in share_partials(formulas, source, tour.kept).items():
            group = groups.get(node)
            members = tuple(reversed(group.variables)) if group else (node,)
            walks[node] = plan_walk(
                formula, source, members, formula.space.output_modes if group else node.output, unit
            )

    def with_partials(node: Node) -> Iterator[tuple[Node, Kernel]]:
        kernel = walks.pop(node)
        for read in kernel.reads:
            yield from with_partials(read) if read in walks else ()
        yield node, kernel

    for node, group in groups.items():
        if node in walks:
            yield from with_partials(node)
        else:
            yield node, None if group is None else plan_kernel(group, patterns, memory, unit, adapt)


def _sort_bytes(tensor: Node, layout: Indices | Tour) -> int:
    return tensor.spec.entries * (BUILD_BYTES if isinstance(layout, Tour) else SORT_BYTES)


def _layout_bytes(tensor: Node, layout: Indices | Tour) -> int:
    if isinstance(layout, Tour):
        return layout_bytes(layout.arrangement, layout.nodes, tensor.shape, tensor.dtype.itemsize)
    return tensor.spec.nbytes + 4 * tensor.spec.entries


def _layouts(node: Node, kernel: Kernel | None) -> set[tuple[Node, Indices | Tour]]:
    """The sparse tensors that a step needs with their modes in another order."""
    wanted: Iterable[tuple[Node, Indices]]
    if kernel is not None and kernel.tour:
        return {(kernel.reads[-1], kernel.tour)} if kernel.tour.arrangement.bits else set()
    if kernel is not None:
        wanted = zip(kernel.reads, [*(packing.axes for packing in kernel.packings), kernel.order or ()])
    elif isinstance(node.operation, Contract):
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
        width, pitch = kernel.padding
        copies = (threads if kernel.combine else 1) - (width == pitch)
        return total + copies * node.spec.nbytes * (pitch or 1) // (width or 1)
    if isinstance(node.operation, Input | Constant | Merged) or is_tiny_system(node):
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


def _peak_bytes(steps: list[Step], outputs: tuple[int, ...], threads: int) -> int:
    """The most that is ever held beside the inputs."""
    owners: list[int] = []
    sizes: dict[int, int] = {}
    for number, step in enumerate(steps):
        node = step.node
        owners.append(owners[step.inputs[0]] if _is_view(node) or step.in_place else number)
        if isinstance(node.operation, Merge):
            sizes[number] = node.spec.nbytes + node.spec.entries * node.operands[1].dtype.itemsize
        elif keeps_pattern(node) and number not in outputs:
            sizes[number] = node.spec.entries * node.dtype.itemsize
        elif owners[number] == number and not isinstance(node.operation, Input):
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
    copied = sum(
        steps[output].node.spec.nbytes for output in outputs if output not in sizes and not steps[output].in_place
    )
    return max(peak, held + copied) + threads * max((step.scratch_bytes for step in steps), default=0)
