"""The few ways to cut a sparse input that are worth pricing in full, picked among all grids by cheap predictions.

A *scheme* is a layout of the input. Along an axis on which it is replicated, each site splits its widest other index.
The prediction for a grid takes the modes as independent, so it needs only each mode's own cuts.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from einloom.graph.nodes import Node
from einloom.mapping.cuts import balanced, block_cuts
from einloom.mapping.grids import divisors, prime_factors
from einloom.mapping.loads import Loads
from einloom.mapping.placement import Layout, Replicated, Split, Touch
from einloom.mapping.sites import Origin
from einloom.mapping.work import SORT_BYTES, entry_bytes

LEANS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)  # from equal entries to equal coordinates
SHORTLIST, SHORTLIST_OF_WIDTHS = 3, 2  # grids of several axes; the prediction does not see all that a split width costs
MOST_MODES = 5  # the longest ones, which keeps the grids to some tens of thousands
TOUCHED_UP_TO = 0.9  # of a block's rows, beyond which it takes them all
REPLICA_BYTES = 16 << 20  # up to which an input may be replicated, though it outweighs the dense tensors

Parts = tuple[int, ...]  # of each mode, and then of the width


class Layer(NamedTuple):
    """What cutting one mode leads to."""

    lean: float
    share: float  # of the work, in the heaviest layer
    seconds: float  # for exchanging rows, and for the dense work on them


class Schemes:
    def __init__(self, loads: Loads, tensor: Node, position: int) -> None:
        self.loads, self.tensor, self.position, self.pattern = loads, tensor, position, loads.patterns[position]
        self.sites = {node: site for node, site in loads.sites.items() if site.anchor.position == position}
        self.weights = np.zeros(len(self.pattern.profile.columns[0]))  # the seconds that each entry causes
        self.narrowing = 0.0  # of those, the seconds that splitting the width shares out
        self.rows = [dict[Node, float]() for _ in tensor.shape]  # the bytes of a row of each tensor that a mode meets
        for node in self.sites:
            self._add(node)
        self.seconds = float(self.weights.sum())
        self.widest = max((node.extents[w] for node in self.sites if (w := self._width(node)) is not None), default=1)
        dense = [node for node in loads.graph.nodes if node not in loads.sites and not node.sparse]
        terms = [(node, term) for node in dense for term in loads.terms(node)]
        self.dense_seconds = [
            sum(t.seconds for node, t in terms if extent in (node.extents[i] for i in t.indices))
            / tensor.shape.count(extent)
            for extent in tensor.shape
        ]
        self.dense_bytes = sum(node.spec.nbytes for node in loads.graph.nodes if not node.sparse and not node.operands)
        self._layer, self._cuts, self._reach = cache(self._new_layer), cache(self._new_cuts), cache(self._new_reach)

    def _width(self, node: Node) -> int | None:
        others = set(range(len(node.extents))) - set(self.sites[node].anchor.indices)
        return max(sorted(others), key=node.extents.__getitem__, default=None)

    def _add(self, node: Node) -> None:
        (anchor, _, partner, joint), own = self.sites[node], np.ones(len(self.weights))
        terms = [term for term in self.loads.terms(node) if term.follows]
        if partner:
            own += self._sizes(anchor, partner, joint)
        scale = self.loads.underestimate(node)
        self.weights += scale * sum(term.seconds for term in terms) * own / max(own.sum(), 1)
        self.narrowing += scale * sum(term.seconds for term in terms if self._width(node) in term.indices)
        for tensor, indices in (*node.terms, (node, node.output)):
            if self.loads.sites.seen(tensor, indices) != anchor:
                nbytes = tensor.spec.entries * (entry_bytes(tensor.spec) + SORT_BYTES * tensor.sparse)
                for mode, index in enumerate(anchor.indices):
                    if index in indices:
                        self.rows[mode][tensor] = nbytes / max(node.extents[index], 1)

    def _sizes(self, own: Origin, other: Origin, joint: int) -> np.ndarray:
        """For each entry of one pattern, the entries of the other that it meets."""
        column = self.loads.patterns[own.position].profile.columns[own.indices.index(joint)]
        return self.loads.patterns[other.position].profile.slice_sizes(other.indices.index(joint), column)

    def _new_cuts(self, mode: int, parts: int) -> list[tuple[np.ndarray, float, float]]:
        """For each lean: the cuts among the sample's coordinates, and the largest share of the work and of the rows."""
        (coordinates, which), extent, found = self.pattern.distinct(mode), self.tensor.shape[mode], []
        before = np.append(0, np.cumsum(weights := np.bincount(which, self.weights)))
        for lean in LEANS:
            ends = np.array([0, *balanced(coordinates, weights, extent, parts, lean).stops])
            places = np.searchsorted(coordinates, ends)
            found.append((places, np.diff(before[places]).max() / before[-1], np.diff(ends).max() / extent))
        return found

    def _new_reach(self, mode: int, sharers: int) -> np.ndarray:
        """The rows before each of the sample's coordinates that one of so many blocks is expected to touch."""
        (coordinates, which), profile = self.pattern.distinct(mode), self.pattern.profile
        sizes = np.maximum(profile.slice_sizes(mode, coordinates), 1)
        return np.append(0, np.cumsum(np.bincount(which) * profile.weight / sizes * (1 - (1 - 1 / sharers) ** sizes)))

    def _new_layer(self, mode: int, parts: int, sharers: int) -> Layer:
        loads, width, rows = self.loads, self.loads.ranks // (parts * sharers), self.rows[mode]
        row_seconds = sum(rows.values()) / width * (loads.byte_seconds + 2 / loads.machine.memory_bandwidth)
        layers = []
        for lean, (places, share, length) in zip(LEANS, self._cuts(mode, parts)):
            seconds = self.dense_seconds[mode] * length / width
            if sharers > 1:  # then the rows can be owned evenly, wherever the cuts are
                touched = np.diff(self._reach(mode, sharers)[places]).max()
                talking = loads.latency + loads.machine.overhead * min(sharers, touched)
                seconds = self.dense_seconds[mode] / loads.ranks + touched * row_seconds + len(rows) * talking
            layers.append(Layer(lean, share, seconds))
        return min(layers, key=lambda layer: layer.share * self.seconds / (sharers * width) + layer.seconds)

    def _layers(self, parts: Parts) -> list[Layer]:
        blocks = math.prod(parts[:-1])
        return [self._layer(mode, count, blocks // count) for mode, count in enumerate(parts[:-1])]

    def predicted(self, parts: Parts) -> float:
        layers, work = self._layers(parts), self.seconds - self.narrowing * (1 - 1 / min(parts[-1], self.widest))
        return work * math.prod(layer.share for layer in layers) + sum(layer.seconds for layer in layers)

    def may_replicate(self, copies: int) -> bool:
        """Whether a rank's further entries then take no more room than all the dense inputs do."""
        return self.tensor.spec.nbytes * (copies - 1) / self.loads.ranks <= max(self.dense_bytes, REPLICA_BYTES)

    def shortlist(self) -> list[Parts]:
        """It has every grid of one axis, since those gain most from a band or clusters, which no prediction sees."""
        shape, ranks = self.tensor.shape, self.loads.ranks
        longest = sorted(range(len(shape)), key=shape.__getitem__)[-MOST_MODES:]
        most = [*(extent if mode in longest else 1 for mode, extent in enumerate(shape)), self.widest]
        has_products = any(site.partner for site in self.sites.values())
        every = [parts for parts in _grids(ranks, most) if has_products or self.may_replicate(parts[-1])]
        found = [parts for parts in every if ranks in parts]
        for splits_width, count in (False, SHORTLIST), (True, SHORTLIST_OF_WIDTHS):
            several = (parts for parts in every if ranks not in parts and (parts[-1] > 1) == splits_width)
            found += heapq.nsmallest(count, several, self.predicted)
        return list(dict.fromkeys([*found, (*by_lengths(shape, ranks), 1)]))

    def on(self, parts: Parts, leans: Sequence[float] | None = None) -> Layout:
        """The scheme on a grid, by default with the leans that are predicted best."""
        leans = [layer.lean for layer in self._layers(parts)] if leans is None else leans
        split = {mode: count for mode, count in enumerate(parts[:-1]) if count > 1}
        cuts = block_cuts(self.pattern, self.weights, split, dict(enumerate(leans)))
        return Layout(parts, (*map(Split, range(len(parts) - 1)), Replicated())).with_cuts(cuts).simplified()

    def running(self, scheme: Layout) -> Iterator[dict[Node, Layout]]:
        """The layout of each site: with whole blocks of the other tensors, and then with just the touched rows."""
        whole = {node: self._lifted(node, scheme) for node in self.sites}
        yield whole
        touches, blocks = dict[int, Touch](), scheme.ranks // scheme.parts(Replicated())
        for mode in range(self.tensor.ndim):
            touch = Touch(self.position, scheme, mode)
            if self.rows[mode] and scheme.parts(Split(mode)) < blocks and self._pays(touch):
                touches[mode] = touch
        for node, site in self.sites.items():  # a tensor that has two of the indices has no rows
            for tensor, indices in (*node.terms, (node, node.output)) if site.is_walk else ():
                modes = [mode for mode, index in enumerate(site.anchor.indices) if index in indices]
                touches = {m: t for m, t in touches.items() if tensor.sparse or len(modes) < 2 or m not in modes}
        if touches:
            yield {node: self._touching(node, layout, touches) for node, layout in whole.items()}

    def _pays(self, touch: Touch) -> bool:
        """Whether to exchange just the touched rows. Whole blocks go by collectives, which take fewer messages."""
        loads, scheme, mode = self.loads, touch.layout, touch.mode
        start, stop = loads.boxes(scheme, self.tensor.shape)
        touched, lengths = loads.touched(touch), (stop - start)[:, mode]
        sharers = scheme.ranks // scheme.parts(Replicated()) // scheme.parts(Split(mode))
        row_seconds = max(self.rows[mode].values()) / scheme.parts(Replicated()) * loads.byte_seconds
        talking = (sharers - 1) * loads.machine.overhead - math.log2(sharers) * loads.latency
        is_few = touched.sum() < TOUCHED_UP_TO * lengths.sum(dtype=float)
        return bool(is_few and talking * touched.mean() / max(lengths.mean(), 1) < lengths.max() * row_seconds)

    def _touching(self, node: Node, layout: Layout, touches: dict[int, Touch]) -> Layout:
        anchor, is_walk, partner, joint = self.sites[node]
        own = sorted((anchor.indices[mode], touch) for mode, touch in touches.items())
        filters = [(index, touch._replace(compacts=False)) for index, touch in own if partner and index == joint]
        return layout._replace(touched=tuple(own if is_walk else filters))

    def _lifted(self, node: Node, scheme: Layout) -> Layout:
        (anchor, _, partner, joint), width = self.sites[node], self._width(node)
        layout, parts = scheme.lifted(anchor.indices), scheme.parts(Replicated())
        if width is None or parts == 1:
            return layout
        layout = layout._replace(placements=tuple(Split(width) if p == Replicated() else p for p in layout.placements))
        if not partner or width not in partner.indices:
            return layout
        pattern, mode = self.loads.patterns[partner.position], partner.indices.index(width)
        cuts = block_cuts(pattern, 1 + self._sizes(partner, anchor, joint), {mode: parts}, {mode: 0.0})
        return layout.with_cuts({width: cuts[mode]})


def by_lengths(shape: tuple[int, ...], ranks: int) -> Parts:
    """The medium-grained grid: each prime factor, from the largest, goes to the mode whose layers are longest."""
    grid = np.ones(len(shape), int)
    for factor in reversed(prime_factors(ranks)):
        grid[np.argmax(shape / grid)] *= factor
    return tuple(grid.tolist())


def _grids(ranks: int, most: Sequence[int]) -> Iterator[Parts]:
    if len(most) == 1:
        yield from [(ranks,)] * (ranks <= most[0])
        return
    for parts in divisors(ranks):
        if parts <= most[0]:
            yield from ((parts, *rest) for rest in _grids(ranks // parts, most[1:]))
