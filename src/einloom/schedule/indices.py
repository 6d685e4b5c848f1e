"""The indices of one nest: which are levels, which dense ones merge into one, and which is best held in vectors."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from einloom.graph.indexing import Select
from einloom.graph.nodes import Indices, Map, Node, Permuted
from einloom.schedule.expressions import COORDINATE, DENSE, POSITION, Index
from einloom.schedule.fusion import Group, Variable, arguments
from einloom.schedule.patterns import keeps_layouts
from einloom.storage.arranged import Arrangement
from einloom.storage.statistics import Support

MemoryOrders = Mapping[Node, Indices]  # a dense node's modes from slowest to fastest, where that is not C order

MIN_LANES = 4  # an index shorter than this is put in vectors only if no other can be
TURNED_UP_TO = 2  # rows of an operand for each entry, up to which a walk repays a copy that makes its rows contiguous
ROWS_FROM = 32  # entries in each row of a view, from which a nest reads it in place instead of copying it
CACHED_UP_TO = 1 << 15  # entries of an operand that stays in the L2 cache, in whatever order it is read
TURNED_FROM = 4  # reads of each entry, from which a nest that walks nothing repays such a copy


def memory_order(node: Node, memory: MemoryOrders) -> Indices | None:
    """Of a dense input, a view, or a result of NumPy's element-wise functions, which follow their operands."""
    if isinstance(operation := node.operation, Permuted):
        return operation.order
    if isinstance(operation, Select) and (order := memory.get(node.operands[0])):
        kept = [mode for mode, part in enumerate(operation.key) if not isinstance(part, int)]
        return tuple(kept.index(mode) for mode in order if mode in kept)
    whole = [term for term in node.terms if isinstance(operation, Map) and set(term[1]) == set(node.output)]
    orders = {tuple(indices[mode] for mode in memory.get(operand, operand.output)) for operand, indices in whole}
    return orders.pop() if len(orders) == 1 else None


def _has_gaps(node: Node, order: Indices) -> bool:
    """Whether a dense tensor is a view whose rows lie apart, and are long enough to be read one by one."""
    if node.ndim < 2 or node.shape[order[-1]] < ROWS_FROM:
        return False
    if isinstance(operation := node.operation, Select):
        kept = [part for part in operation.key if not isinstance(part, int)]
        return any(kept[mode] for mode in order[1:]) and getattr(kept[order[-1]], "step", 1) == 1
    return isinstance(operation, Permuted) and operation.gaps


class Tour(NamedTuple):
    """How all the walks of a sweep go through their tensor."""

    arrangement: Arrangement
    nodes: tuple[float, ...]  # in each level, roughly
    kept: tuple[int, ...] = ()  # levels whose sums are stored, if two walks need the same
    prefetched: frozenset[int] = frozenset()  # modes whose rows are asked for ahead


@dataclass(frozen=True)
class Joined:
    """The modes that each level binds. A root that binds none has a single node."""

    levels: tuple[Indices, ...]


class AsListed(Joined):
    """One level binds all modes, and its nodes are a caller's entries: in any order, and perhaps repeated."""


class IndexSpace:
    def __init__(self, group: Group, walk: Indices | Joined | Tour, memory: MemoryOrders) -> None:
        """Given only an order of modes, the walked tensor has one level for each."""
        self.listed = isinstance(walk, AsListed)
        self.tour = walk if isinstance(walk, Tour) else None
        joined = walk.arrangement if isinstance(walk, Tour) else walk
        dealt = list(joined.levels) if isinstance(joined, Joined | Arrangement) else [(mode,) for mode in joined]
        order = tuple(mode for modes in dealt for mode in modes)
        self._group, self._memory, self.order = group, memory, order
        root, source = group.root, group.source
        sizes = {v: node.extents[i] for node, variables in group.variables.items() for i, v in enumerate(variables)}
        reads = [
            (operand, [group.variables[reader][indices[mode]] for mode in self._order_of(operand)])
            for reader in group.variables
            for operand, indices in arguments(reader)
            if operand not in group.variables and not operand.sparse
        ]
        self.views = {operand for operand, _ in reads if walk == () and _has_gaps(operand, self._order_of(operand))}
        walked = [group.modes[mode] for mode in order]
        # With nothing but entries and scalars to read, the values are one dense vector and there is no walk.
        is_total = not root.ndim and isinstance(walk, tuple) and not self.tour and keeps_layouts(source)
        is_total &= any(operand is source for operand, _ in arguments(root))
        self.flat = (is_total or (root.sparse and set(root.output) == set(walked))) and group.sliced is None
        self.flat &= all(not variables or (o.size == 1 and set(walked).isdisjoint(variables)) for o, variables in reads)
        dealt = [] if self.flat else dealt
        self.levels = len(dealt)
        self.coordinates = tuple(Index(COORDINATE, level) for level in range(self.levels))  # the first of each level
        bound = [Index(COORDINATE, level, slot) for level, modes in enumerate(dealt) for slot in range(len(modes))]
        self.extents: dict[Index, int] = {index: sizes[v] for index, v in zip(bound, walked)}
        self._indices: dict[Variable, Index] = dict(zip(walked, bound))
        self._counts = [1.0]
        self.entry: tuple[Index, ...] = (Index(POSITION, self.levels - 1),)
        if self.tour:
            self._counts += self.tour.nodes
        elif source is not None:
            entries = Support(frozenset(order), source.spec.entries)
            self._counts += [entries.project(order[:end], source.shape).tuples for end in accumulate(map(len, dealt))]
        if source is not None and self.flat:
            self.entry = (Index(DENSE, 0),)
            self.output: tuple[Index, ...] = self.entry * root.sparse
            self.extents[self.entry[0]] = source.spec.entries
            self.output_modes, self._ranks = root.output, {self.entry[0]: ()}
            return

        layouts = [[v for v in variables if v in walked or sizes[v] > 1] for _, variables in reads]
        written = [v for v in root.output if v in walked or sizes[v] > 1]
        if source is not None:
            written.sort(key=lambda v: walked.index(v) if v in walked else len(walked))
        elif whole := [[v for v in own if v in written] for own in layouts if set(own) >= set(written)]:
            # As most of the operands that have them all, so that a transposed view costs nothing.
            written = max(whole, key=lambda own: sum(own[-1:] == other[-1:] for other in whole))
        owners = {v: node for node, variables in reversed(group.variables.items()) for v in variables}
        dense = [v for v in sizes if v not in walked and sizes[v] > 1]
        apart = [[v] for operand, variables in reads if operand in self.views for v in variables]
        for number, run in enumerate(_runs(dense, [*layouts, written, *apart], owners)):
            self._indices.update(dict.fromkeys(run, Index(DENSE, number)))
            self.extents[Index(DENSE, number)] = math.prod(sizes[v] for v in run)
        self.largest_read = max((self.volume(self._merged(layout)) for layout in layouts), default=0)
        largest = [own for own in map(self._merged, layouts) if self.volume(own) == self.largest_read > CACHED_UP_TO]
        self._fastest = {own[-1] for own in largest if source is None}
        self._ranks = self._ranked([self._merged(layout) for layout in layouts], self._merged(written))
        if source is not None and not root.sparse:
            written = self._vector_last(written)
        self.output = self._merged(written)
        # The root's modes from slowest to fastest in the output buffer. A sparse result keeps its tail in order.
        tail = root.output if root.sparse else [*written, *root.output]
        self.output_modes = tuple(dict.fromkeys([*(v for v in written if v in walked and root.sparse), *tail]))

    def above(self, level: int) -> "IndexSpace":
        """The same space, for a walk that stops before `level`."""
        upper = copy.copy(self)
        upper.levels, upper.coordinates = level, self.coordinates[:level]
        return upper

    def of(self, member: Node) -> list[Index | None]:
        """Each index of `member`; None for a dense one of extent 1."""
        return [self._indices.get(variable) for variable in self._group.variables[member]]

    def nodes_at(self, level: int) -> float:
        """The estimated number of nodes in `level`; 1 for level -1."""
        return self._counts[level + 1]

    def volume(self, indices: Iterable[Index]) -> int:
        return math.prod(self.extents[index] for index in indices)

    def by_rank(self, indices: Iterable[Index]) -> list[Index]:
        """Distinct dense indices, with the one that is best held in vectors last."""
        return sorted(set(indices), key=self._ranks.__getitem__)

    def shares_lines(self, index: Index) -> bool:
        """Whether its neighbouring values read the same cache lines of an operand that the caches cannot hold."""
        return not self.flat and index in self._fastest

    def subscripts(self, reader: Node, operand: Node, indices: Indices) -> tuple[Indices, tuple[Index, ...]]:
        """The order of modes in which a dense operand is wanted, and its subscripts in that order."""
        variables = [self._group.variables[reader][index] for index in indices]
        wanted = [variables[mode] for mode in self._order_of(operand)]
        own = self._merged(variables)
        if self.levels:
            rows = self.volume(index for index in own if index.sparse)
            is_turned = bool(self.tour) or rows <= TURNED_UP_TO * self.nodes_at(self.levels - 1)
        else:
            is_turned = self.volume(self.extents) >= TURNED_FROM * self.volume(own)
        wanted = self._vector_last(wanted) if is_turned else wanted
        return tuple(map(variables.index, wanted)), self._merged(wanted)

    def _order_of(self, operand: Node) -> Indices:
        return self._memory.get(operand, operand.output)

    def _merged(self, variables: Iterable[Variable]) -> tuple[Index, ...]:
        return tuple(dict.fromkeys(self._indices[v] for v in variables if v in self._indices))

    def _vector_last(self, variables: list) -> list:
        best = self.by_rank(index for index in self._merged(variables) if not index.sparse)[-1:]
        return sorted(variables, key=lambda v: self._indices.get(v) in best)

    def _ranked(self, reads: list[tuple[Index, ...]], written: tuple[Index, ...]) -> dict[Index, tuple]:
        def rank(index: Index) -> tuple:
            having = [own for own in reads if index in own]
            strided = [own for own in [*having, written] if index in own and own[-1] != index]
            if not self.levels:  # a small operand is copied instead
                weight = sum(min(TURNED_FROM * self.volume(own), self.volume(self.extents)) for own in strided)
                return -weight, self.extents[index], index
            deepest = max((i.number for own in having for i in own if i.sparse), default=-1)
            return self.extents[index] >= MIN_LANES, deepest, -len(strided), index

        return {index: rank(index) for index in self.extents if not index.sparse}


def _runs(variables: list[Variable], layouts: list[list], owners: Mapping[Variable, Node]) -> list[list[Variable]]:
    """Group variables that are neighbours, in the same order, in every buffer that has either."""
    places: dict[Variable, dict[int, int]] = defaultdict(dict)
    for number, layout in enumerate(layouts):
        for position, variable in enumerate(layout):
            places[variable][number] = position
    following = {
        a: b
        for layout in layouts
        for a, b in pairwise(layout)
        if a in variables and b in variables and owners[a] is owners[b]
        if {number: position + 1 for number, position in places[a].items()} == places[b]
    }
    runs = [[variable] for variable in variables if variable not in following.values()]
    for run in runs:
        while run[-1] in following:
            run.append(following[run[-1]])
    return runs
