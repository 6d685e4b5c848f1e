"""The modelled time of classes, as sums of products that are evaluated for many grids at once.

A term is a price times a block's volume. The price depends on the grid alone, so it is kept for each number of ranks.
The volume is a product of factors, each an extent over the ranks on some axes, rounded up. An input lies as
`el.distribute` would place it, so its terms have one more factor: 1 if it is split on that mode, and else 0.
A term of a sparse tensor has a further factor, its *density*, which is worked out from the sized graph.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from einloom.families.classes import MappingClass
from einloom.graph.nodes import Graph, Indices, Input, Node
from einloom.graph.spec import Spec, Symbol
from einloom.machine.constants import Machine
from einloom.mapping.grids import MASK_AXES, MAX_AXES, Grids, factorizations
from einloom.mapping.mapping import Assignment
from einloom.mapping.placement import default_mode
from einloom.mapping.prices import FREE, PARTIAL, REPLICATED, Prices, kinds
from einloom.mapping.work import priced_bytes, work_terms
from einloom.storage.statistics import volume

MASKS = len(MASK_AXES)
MOST_GRIDS = 96  # tried for one number of ranks, which keeps a selection near 100 µs; 4,096 ranks form 91
CACHED_TERMS = 1 << 14  # nodes and moves, which classes mostly share
CACHED_DENSITIES = 1 << 16  # of an order at a sample
_UNPRICED = len(Prices._fields), (FREE,) * MASKS

Block = tuple[int, ...]  # rows of factors
Price = tuple[int, tuple[int, ...]]  # a field of Prices, and the move's kind for each mask of axes that have ranks


class Term(NamedTuple):
    scale: float
    block: Block
    price: Price = _UNPRICED


def candidate_grids(ranks: int) -> np.ndarray:
    """All grids, or one from each cell of a lattice on a log scale that is just coarse enough."""
    every = grids = factorizations(ranks)
    step = 0.25
    while len(grids) > MOST_GRIDS:
        cells = np.ceil(np.round(np.log2(every[:, :2]) / step, 6)) @ (1 << 20, 1 << 10) + (every[:, 2] > 1)
        grids, step = every[np.sort(np.unique(cells, return_index=True)[1])], step * 1.15
    return grids


@lru_cache(maxsize=1 << 16)
def _kinds(source: Assignment, target: Assignment) -> tuple[int, ...]:
    return tuple(kinds(np.where(MASK_AXES, source, REPLICATED), np.where(MASK_AXES, target, REPLICATED)).tolist())


class Model:
    """The terms of any class of one program."""

    def __init__(self, operands: Sequence[Spec], graph: Graph, machine: Machine) -> None:
        self.operands, self.machine, self.orders = operands, machine, list[Graph]()
        shapes = [
            *(spec.shape for spec in operands),
            *(node.extents for node in graph.nodes),
            *(spec.symbols for spec in operands),
        ]
        extents = list(dict.fromkeys([1, *(extent for shape in shapes for extent in shape)]))
        self.symbols = [extent.name for extent in extents if isinstance(extent, Symbol)]
        self.fixed = [extent for extent in extents if not isinstance(extent, Symbol)]
        self.numbers = {extent: number for number, extent in enumerate([*self.fixed, *map(Symbol, self.symbols)])}
        self._conditions = list(accumulate((len(spec.shape) for spec in operands), initial=MASKS * len(extents)))
        self.modes = [[self.numbers[extent] for extent in spec.shape] for spec in operands]
        self._work: dict[Node, list[tuple[float, Indices, Block]]] = {}
        self._bytes: dict[Node, tuple[float, Block]] = {}  # of a position in each tensor, on the wire
        self._rows, self._densities = self._conditions[-1], lru_cache(CACHED_DENSITIES)(self._new_densities)
        self._work_terms = lru_cache(CACHED_TERMS)(self._new_work_terms)
        self._move_terms = lru_cache(CACHED_TERMS)(self._new_move_terms)

    def add_order(self, graph: Graph) -> None:
        example = graph.with_sizes(dict.fromkeys(self.symbols, 2))
        for node, sized in zip(graph.nodes, example.nodes):
            terms, self._work[node] = work_terms(sized, example, self.machine), []
            for seconds, own, follows in terms:
                if follows:
                    self._work[node].append((1.0, own, self._new_row()))
                elif seconds:
                    self._work[node].append((seconds / math.prod(sized.extents[i] for i in own), own, ()))
            self._bytes[node] = (1.0, self._new_row()) if node.sparse else (node.dtype.itemsize, ())
        self.orders.append(graph)

    def _new_row(self) -> Block:
        self._rows += 1
        return (self._rows - 1,)

    def _new_densities(self, order: int, sizes: tuple[int, ...]) -> list[float]:
        """In the order of their rows."""
        graph, found = self.orders[order].with_sizes(dict(zip(self.symbols, sizes))), list[float]()
        for node in graph.nodes:
            terms = work_terms(node, graph, self.machine)
            found += [term.seconds / volume(term.indices, node.extents) for term in terms if term.follows]
            found += [priced_bytes(node.spec) / volume(node.output, node.extents)] if node.sparse else []
        return found

    def factors(self, extents: np.ndarray, members: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        """A row for each factor. Past their first axis the arguments broadcast; `extents` follows `numbers`."""
        blocks = np.ceil(extents[:, None] / members)
        rows = np.empty((self._rows, *blocks.shape[2:]))
        rows[: self._conditions[0]] = blocks.reshape(-1, *blocks.shape[2:])
        rows[self._conditions[0] :] = conditions
        return rows

    def conditions(self, extents: Sequence[int], ranks: int) -> list[float]:
        """For each mode of each input, whether it is the one that is split; and then the densities."""
        flags = [0.0] * (self._conditions[-1] - self._conditions[0])
        for start, modes in zip(self._conditions, self.modes):
            if modes:
                flags[start - self._conditions[0] + default_mode([extents[number] for number in modes], ranks)] = 1.0
        for order in range(len(self.orders)) if self._rows > self._conditions[-1] else ():
            flags += self._densities(order, tuple(extents[len(self.fixed) :]))
        return flags

    def _block(self, extents: Sequence[int], indices: Indices, assignment: Assignment) -> Block:
        masks = (sum(1 << axis for axis, split in enumerate(assignment) if split == index) for index in indices)
        return tuple(sorted(MASKS * self.numbers[extents[index]] + mask for index, mask in zip(indices, masks)))

    def terms(self, chosen: MappingClass) -> Iterator[Term]:
        graph, rows = self.orders[chosen.order], chosen.assignments
        assigned = dict(zip(graph.nodes, rows))
        reads = [(o, indices, assigned[node]) for node in graph.nodes for o, indices in node.terms]
        reads += [(o, o.output, final) for o, final in zip(graph.outputs, rows[len(graph.nodes) :])]
        for node in graph.nodes:
            yield from self._work_terms(node, assigned[node])
        earlier: dict[Node, tuple[Assignment, ...]] = {}
        for tensor, indices, assignment in reads:
            target = tuple(indices.index(index) if index in indices else REPLICATED for index in assignment)
            yield from self._move_terms(tensor, assigned[tensor], target, earlier.get(tensor, ()))
            earlier[tensor] = *earlier.get(tensor, ()), target

    def _new_work_terms(self, node: Node, assignment: Assignment) -> list[Term]:
        return [Term(scale, self._block(node.extents, own, assignment) + row) for scale, own, row in self._work[node]]

    def _new_move_terms(
        self, tensor: Node, made: Assignment, target: Assignment, earlier: Sequence[Assignment]
    ) -> list[Term]:
        sources: dict[Assignment, Block] = {tuple(PARTIAL if i >= tensor.ndim else i for i in made): ()}
        if isinstance(tensor.operation, Input) and tensor.ndim:
            first = self._conditions[tensor.operation.position]
            sources = {(mode,) * MAX_AXES: (first + mode,) for mode in tensor.output}
        # On some grids the axes that have ranks do not tell this layout from one that is paid for already.
        differences = [sum(1 << axis for axis in range(MAX_AXES) if other[axis] != target[axis]) for other in earlier]
        paid, terms = [any(not mask & other for other in differences) for mask in range(MASKS)], []
        for source, condition in sources.items():
            kind = tuple(FREE if free else own for free, own in zip(paid, _kinds(source, target)))
            if any(kind):
                for field, side in enumerate((target, source)):
                    block = self._block(tensor.shape, tensor.output, side) + condition
                    terms.append(Term(self._bytes[tensor][0], block + self._bytes[tensor][1], (field, kind)))
                terms.append(Term(1, condition, (2, kind)))
        return terms


class Formulas:
    """Of some classes. Terms of one class with the same block are merged."""

    def __init__(self, model: Model, classes: Sequence[MappingClass]) -> None:
        from scipy.sparse import csr_array

        blocks, prices, merged = dict[Block, int](), dict[Price, int](), dict[tuple[int, int], int]()
        entries = []
        for number, chosen in enumerate(classes):
            for scale, block, price in model.terms(chosen):
                row = merged.setdefault((number, blocks.setdefault(block, len(blocks))), len(merged))
                entries.append((scale, row, prices.setdefault(price, len(prices))))
        scales, rows, columns = zip(*entries)
        owners, self._blocks = np.array(list(merged)).T.copy()
        self._merging = csr_array((np.array(scales, float), (rows, columns)))
        self._summing = csr_array((np.ones(len(merged)), (owners, np.arange(len(merged)))))
        width = max(1, *map(len, blocks))
        self._factors = np.array([block + (0,) * (width - len(block)) for block in blocks]).T.copy()  # row 0 is ones
        self._fields = np.array([field for field, _ in prices])[:, None]
        self._kinds, self._places = np.unique([kind for _, kind in prices], return_inverse=True)

    def coefficients(self, grids: Grids, priced: Callable[[np.ndarray], Prices]) -> np.ndarray:
        """With a column for each grid. `priced` gives the prices of some kinds on them."""
        table = priced(self._kinds)
        with_ranks = (grids.shapes > 1) @ (1 << np.arange(MAX_AXES))
        stacked = np.stack([*table, np.ones_like(table.fixed)])
        return self._merging @ stacked[self._fields, np.arange(len(grids)), self._places[:, with_ranks]]

    def seconds(self, factors: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """By class, and by the further axes of `factors`."""
        volumes = factors.take(self._factors[0], axis=0)
        for rows in self._factors[1:]:
            volumes *= factors.take(rows, axis=0)
        terms = volumes.take(self._blocks, axis=0)
        terms *= coefficients
        return (self._summing @ terms.reshape(len(terms), -1)).reshape(-1, *terms.shape[1:])
