"""Deciding which nodes run together in one loop nest.

A group is a root and the producers that are computed inside its loops and never stored:

- values on the pattern that the group walks, such as the SDDMM inside an SpMM;
- reductions over each slice of that pattern, such as an SpMM under an activation or a softmax's denominator;
- dense element-wise values that are read once each.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from einloom.graph.contraction import keeps_pattern
from einloom.graph.elementwise import is_ones
from einloom.graph.nodes import Contract, Map, Node
from einloom.schedule.expressions import NATIVE
from einloom.schedule.patterns import Patterns, is_sparse_product, keeps_layouts

MAX_MEMBERS = 48  # compile time grows with the nest: this many take about 50 ms
MAX_PATHS = 4  # ways from the root to a member; x * x, repeated, would double them each time

Variable = Hashable


@dataclass(eq=False)
class Group:
    root: Node
    variables: dict[Node, tuple[Variable, ...]]  # for each member, what each of its indices is in the nest
    source: Node | None = None  # the tensor whose pattern is walked
    modes: dict[int, Variable] = field(default_factory=dict)  # the variable of each mode of `source`
    sliced: int | None = None  # the mode whose slices a member reduces, and which must therefore be the root level
    passes: dict[Node, Node] = field(default_factory=dict)  # the member whose walk over the entries computes each
    paths: dict[Node, int] = field(default_factory=dict)


def is_nest(node: Node) -> bool:
    """Whether generated code computes `node`."""
    if isinstance(node.operation, Contract):
        return not is_sparse_product(node)
    if not isinstance(node.operation, Map):
        return False
    types = node.operation.types[node.operation.function is np.where :]
    name = node.operation.function.__name__
    arguments = zip(node.operands[node.operation.masked :], node.operation.types)
    safe = all(to.kind == "b" or np.can_cast(o.dtype, to, "same_kind") for o, to in arguments)
    known = getattr(np, name, None) is node.operation.function and types[0].kind in NATIVE.get(name, "")
    return known and safe and len(set(types)) == 1 and np.dtype(np.float16) not in (*types, node.dtype)


def arguments(node: Node) -> list[tuple[Node, tuple[int, ...]]]:
    """The operands whose values a nest reads: not those that only give a pattern."""
    masked = isinstance(node.operation, Map) and node.operation.masked
    return [term for term in node.terms[masked:] if not is_ones(term[0])]


def fuse(
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    patterns: Patterns,
    generated: Callable[[Node], bool] = is_nest,
    rereads: bool = True,
) -> dict[Node, Group | None]:
    """The nodes that are stored, each with its group if a nest computes it. `nodes` has operands first.

    Without `rereads`, no walk over a slice waits for a sum over that slice, so that a slice can be cut into pieces.
    """
    stored: dict[Node, Group | None] = {}
    group_of: dict[Node, Group] = {}
    readers: dict[Node, list[tuple[Node, tuple[int, ...]]]] = defaultdict(list)
    needed = set(outputs)  # by something other than a nest's arithmetic
    for node in reversed(nodes):
        if node not in needed and not readers[node]:
            continue
        if not generated(node):
            stored[node] = None
            needed.update(node.operands)
            continue
        groups = {group_of[reader] for reader, _ in readers[node]}
        waits = not rereads and _walks(node) and not keeps_pattern(node)
        waits = waits and any(_walks(group_of[reader].passes[reader]) for reader, _ in readers[node])
        alone = node in needed or len(groups) != 1 or waits
        if alone or not _join(group := groups.pop(), node, readers[node], patterns):
            stored[node] = group = Group(node, {node: tuple(range(len(node.extents)))})
            group.passes[node], group.paths[node] = node, 1
            if _walks(node):
                group.source, modes = patterns.walked(node)
                group.modes = {mode: index for index, mode in modes.items()}
        group_of[node] = group
        if group.source is not None:
            needed.add(group.source)
        for operand, indices in arguments(node):
            readers[operand].append((node, indices))
    return dict(reversed(stored.items()))


def _join(group: Group, node: Node, readers: list[tuple[Node, tuple[int, ...]]], patterns: Patterns) -> bool:
    """Add `node` to `group` if it can be computed there without repeating work."""
    seen = {tuple(group.variables[reader][index] for index in indices) for reader, indices in readers}
    paths = sum(group.paths[reader] for reader, _ in readers)
    passes = {group.passes[reader] for reader, _ in readers}
    if len(seen) > 1 or paths > MAX_PATHS or len(group.variables) >= MAX_MEMBERS or node.dtype == np.float16:
        return False
    variables = [*seen.pop(), *((len(group.variables), index) for index in range(node.ndim, len(node.extents)))]
    if keeps_pattern(node):
        if len(passes) > 1:
            return False
    elif _walks(node):
        if not _join_slices(group, node, variables, patterns):
            return False
        passes = {node}
    elif not _is_elementwise(node) or (node.size > 1 and not all(_reads_once(r, node, group) for r, _ in readers)):
        return False
    group.variables[node], group.paths[node], group.passes[node] = tuple(variables), paths, passes.pop()
    return True


def _join_slices(group: Group, node: Node, variables: list[Variable], patterns: Patterns) -> bool:
    source, modes = patterns.walked(node)
    kept = [index for index in modes if index < node.ndim]
    if node.sparse or source.ndim < 2 or len(kept) != 1:
        return False
    root, mode = group.root, modes[kept[0]]
    if source.shape[mode] == 1 or group.sliced not in (None, mode):
        return False
    if mode and not (source.ndim == 2 and keeps_layouts(source)):  # a transpose at every call costs more than it saves
        return False
    if group.source is None:
        if not _is_elementwise(root) or node.size == 1:
            return False
        group.source = source
        group.modes = {own: variables[index] for index, own in modes.items()}
    else:
        leading = [v for v in root.output if v in group.modes.values()][:1] if root.sparse else []
        if group.source is not source or {variables[kept[0]], *leading} != {group.modes[mode]}:
            return False
        if len(set(variables) & set(group.modes.values())) > 1:  # as in A * (A @ W), where the result is sampled
            return False
        for index, own in modes.items():
            variables[index] = group.modes[own]
    group.sliced = mode
    return True


def _is_elementwise(node: Node) -> bool:
    return all(extent == 1 for extent in node.extents[node.ndim :])


def _walks(node: Node) -> bool:
    return any(operand.sparse for operand in node.operands)


def _reads_once(reader: Node, node: Node, group: Group) -> bool:
    return not _walks(reader) and node.size == math.prod(group.root.extents)
