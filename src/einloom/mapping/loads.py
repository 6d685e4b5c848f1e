"""What each rank computes, holds and sends under given layouts, by the patterns of the inputs where those are known."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from einloom.graph.nodes import Graph, Indices, Node
from einloom.graph.spec import Spec
from einloom.machine.constants import Machine
from einloom.mapping.grids import Grids
from einloom.mapping.occupancy import Occupancy, Rows, matches, totals
from einloom.mapping.placement import Boxes, Layout, Split, Touch, replicated
from einloom.mapping.prices import COPY_PASSES, MOVE_SECONDS, SUM_PASSES
from einloom.mapping.renumbering import HALO_SHARE
from einloom.mapping.routes import Route, hops, route
from einloom.mapping.sites import Origin, Sites
from einloom.mapping.work import SORT_BYTES, entry_bytes, work_terms
from einloom.storage.keys import run_starts
from einloom.storage.profile import Profile


class Traffic(NamedTuple):
    """Entries and messages, on each rank."""

    sent: np.ndarray
    received: np.ndarray
    copied: np.ndarray  # passes over an entry, to pack it and to add it up
    messages: np.ndarray
    rounds: int = 1


class Loads:
    def __init__(self, graph: Graph, ranks: int, machine: Machine, profiles: Mapping[int, Profile]) -> None:
        self.graph, self.ranks, self.machine, self.sites = graph, ranks, machine, Sites(graph, profiles)
        self.patterns = {position: Occupancy(profile) for position, profile in profiles.items()}
        self.latency, self.byte_seconds = (link[0, 1] for link in Grids(np.array([[ranks]]), machine).links)
        self.agreement = math.ceil(math.log2(ranks)) * self.latency + MOVE_SECONDS  # that every move begins with
        self.boxes, self._products = cache(Layout.boxes), cache(self._new_products)
        self._hop_seconds, self._shares = cache(self._new_hop_seconds), cache(self._new_shares)
        self.terms = cache(lambda node: work_terms(node, graph, machine))
        self.longest_seconds = cache(lambda node, layout: float(self.seconds(node, layout).max()))
        self._move_seconds = cache(
            lambda spec, origin, *ends: sum(self._hop_seconds(spec, origin, *hop) for hop in hops(spec, *ends))
        )

    def touched(self, touch: Touch) -> np.ndarray:
        return self.patterns[touch.position].touched(touch)

    def _new_shares(self, extents: tuple[int, ...], layout: Layout) -> np.ndarray:
        """By rank and index."""
        start, stop = self.boxes(layout, extents)
        lengths = (stop - start).astype(float)
        for index, touch in layout.touched:
            if touch.compacts:
                lengths[:, index] = self.touched(touch)
        return lengths / np.maximum(np.array(extents, float), 1)

    def _of_pattern(self, origin: Origin, layout: Layout) -> np.ndarray:
        pattern = self.patterns[origin.position]
        return pattern.entries(origin.layout(layout)) / max(pattern.profile.nnz, 1)

    def _new_products(self, node: Node, layout: Layout) -> np.ndarray:
        """The pairs of entries that each rank multiplies."""
        anchor, _, partner, joint = self.sites[node]
        assert partner is not None
        (left, own), (right, other) = ((self.patterns[o.position], o.layout(layout)) for o in (anchor, partner))
        column = left.profile.columns[anchor.indices.index(joint)]
        rows = Rows(left.blocks(own), column, np.full(len(column), left.profile.weight))
        first, second, pairs = right.meetings(rows, partner.indices.index(joint), right.blocks(other))
        keys = own.block_numbers() * self.ranks + other.block_numbers()
        ranks, found = matches(keys, first * self.ranks + second)
        return np.bincount(ranks, pairs[found], self.ranks)

    def share(self, node: Node, layout: Layout, indices: Indices, follows: Node | None) -> np.ndarray:
        """Each rank's, of work over some indices of a node. That `follows` the entries of the node or of an operand.

        The shares of a product of patterns add up to its true work over the estimate.
        """
        shares, site = self._shares(node.extents, layout), self.sites.get(node)
        origin = follows and (site and site.anchor if follows is node else self.sites.seen(follows, indices))
        if site and site.partner and follows is node:
            covered = {*site.anchor.indices, *site.partner.indices}
            own = self._products(node, layout.plain()) / max(node.support.tuples, 1)
        elif origin:
            covered, own = set(origin.indices), self._of_pattern(origin, layout)
        else:
            covered, own = set(), np.ones(self.ranks)
        return own * shares[:, [index for index in indices if index not in covered]].prod(axis=1)

    def seconds(self, node: Node, layout: Layout) -> np.ndarray:
        terms = self.terms(node)
        return sum((t.seconds * self.share(node, layout, t.indices, t.follows) for t in terms), np.zeros(self.ranks))

    def flops(self, node: Node, layout: Layout) -> np.ndarray:
        return node.flops * self.share(node, layout, tuple(range(len(node.extents))), node)

    def underestimate(self, node: Node) -> float:
        """The true work of a product of patterns, over what their sizes suggest. It is 1 for any other node."""
        is_product = node in self.sites and self.sites[node].partner
        return float(self.share(node, replicated(self.ranks), (), node)[0]) if is_product else 1.0

    def entries(self, tensor: Node, layout: Layout) -> np.ndarray:
        """In each rank's block."""
        if origin := self.sites.origins.get(tensor):
            return self.patterns[origin.position].entries(origin.layout(layout))
        return tensor.spec.entries * self._shares(tensor.shape, layout).prod(axis=1)

    def nbytes(self, tensor: Node, layout: Layout) -> np.ndarray:
        return self.entries(tensor, layout) * (tensor.spec.nbytes / max(tensor.spec.entries, 1))

    def move_seconds(self, tensor: Node, source: Layout, target: Layout) -> float:
        """On the rank that takes longest."""
        return self._move_seconds(tensor.spec, self.sites.origins.get(tensor), source, target)

    def least_move_seconds(self, tensor: Node) -> float:
        """For a sparse tensor, which is sorted again."""
        return tensor.spec.entries / self.ranks * SORT_BYTES / self.machine.memory_bandwidth

    def _new_hop_seconds(self, spec: Spec, origin: Origin | None, source: Layout, target: Layout) -> float:
        if (traffic := self.traffic(spec, origin, source, target)) is None:
            return 0.0
        sent, received, copied, messages, rounds = traffic
        passed = copied * (SORT_BYTES if spec.sparse else spec.dtype.itemsize) / self.machine.memory_bandwidth
        wire = (sent + received) / 2 * (spec.dtype.itemsize if origin else entry_bytes(spec)) * self.byte_seconds
        further = np.maximum(messages - rounds, 0) * self.machine.overhead
        return float((wire + passed + further).max()) + rounds * self.latency + self.agreement

    def traffic(
        self, spec: Spec, origin: Origin | None, source: Layout, target: Layout, exactly: bool = False
    ) -> Traffic | None:
        """Of one hop; None if nothing moves. Only `exactly` finds the entries of a sparse tensor that stay."""
        if source.simplified() == target.simplified():
            return None
        way = route(spec, source, target, boxes=self.boxes)
        if not spec.sparse and (source.touched or target.touched):
            return self._rows_traffic(spec, way, source, target)
        if way.is_local:
            return None
        if origin and (filters := [touched for touched in target.touched if not touched[1].compacts]):
            return self._slices_traffic(origin, way, source, target, *filters[0])
        density = spec.entries / max(math.prod(map(float, spec.shape)), 1)
        held, wanted, staying = (
            density * boxes.volumes for boxes in (way.held, way.wanted, way.wanted.within(*way.held))
        )
        if origin:
            pattern, old, new = self.patterns[origin.position], origin.layout(source), origin.layout(target)
            held, wanted, staying = pattern.entries(old), pattern.entries(new), staying / np.maximum(held, 1e-300)
            staying = np.minimum(staying * held, wanted)
            if exactly:
                keys, counts = totals(pattern.blocks(old) * self.ranks + pattern.blocks(new))
                ranks, found = matches(old.block_numbers() * self.ranks + new.block_numbers(), keys)
                staying = np.bincount(ranks, pattern.profile.weight * counts[found], self.ranks)
        return _boxes_traffic(way, held, wanted, staying, spec.sparse)

    def _rows_traffic(self, spec: Spec, way: Route, source: Layout, target: Layout) -> Traffic:
        """Between the ranks that touch rows of a dense tensor, and those that own them."""
        ((mode, touch),) = source.touched or target.touched
        owner, near, far = (target, way.held, way.wanted) if source.touched else (source, way.wanted, way.held)
        ranks, others = self.ranks, [other for other in range(len(spec.shape)) if other != mode]
        keys, counts = self.patterns[touch.position].by_owner(touch, owner.cuts_of(mode, spec.shape[mode]))
        blocks, parts = touch.layout.block_numbers(), owner.position([own == Split(mode) for own in owner.placements])
        near, far = (Boxes(*(side[:, others] for side in boxes)) for boxes in (near, far))
        selves, found = matches(blocks * ranks + parts, keys)
        staying = np.bincount(selves, counts[found], ranks) * near.within(*far).volumes
        used, owned = (
            np.bincount(own, counts, ranks)[at] * boxes.volumes
            for own, at, boxes in ((keys // ranks, blocks, near), (keys % ranks, parts, far))
        )
        ratio = max(near.volumes.max(), 1) / max(far.volumes.max(), 1)  # a row may go in several pieces
        messages = np.maximum(
            np.bincount(keys // ranks, minlength=ranks)[blocks] * max(ratio, 1),
            np.bincount(keys % ranks, minlength=ranks)[parts] / min(ratio, 1),
        )
        held, wanted = (used, owned) if source.touched else (owned, used)
        sent, received = _crossing(held, wanted, staying)
        in_place = (len(self.patterns[touch.position].shape) == 2) & (received < HALO_SHARE * staying)
        packed = sent + staying * ~in_place + (ratio > 1) * (staying + received)  # pieces are copied once more
        copied = SUM_PASSES * wanted + way.wanted.volumes if source.touched else COPY_PASSES * packed
        return Traffic(sent, received, copied, (messages - (staying > 0)) * (sent + received > 0))

    def _slices_traffic(
        self, origin: Origin, way: Route, source: Layout, target: Layout, mode: int, touch: Touch
    ) -> Traffic:
        """To the ranks that touch slices of a sparse tensor."""
        pattern, old, new = self.patterns[origin.position], origin.layout(source), origin.layout(target)
        rows, ranks = self.patterns[touch.position].rows(touch.layout, touch.mode), self.ranks
        numbers = pattern.blocks(new) * ranks + pattern.blocks(old)
        blocks, pairs, counts = pattern.meetings(rows, origin.indices.index(mode), numbers)
        own = touch.layout.block_numbers() * ranks + new.block_numbers()
        pair, users = matches(blocks * ranks + pairs // ranks, own)
        found, owners = matches(
            way.groups[users] * ranks + pairs[pair] % ranks, way.groups * ranks + old.block_numbers()
        )
        users, entries = users[found], counts[pair[found]]
        crossing = entries * (owners != users)
        sent, received = (np.bincount(side, crossing, ranks) for side in (owners, users))
        return Traffic(sent, received, np.bincount(users, entries, ranks), np.bincount(users, crossing > 0, ranks))


def _crossing(held: np.ndarray, wanted: np.ndarray, staying: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each rank sends and receives. The replicas of a block are taken to share its sending evenly."""
    sent = np.maximum(held * (wanted.sum() / (held.sum() or 1)) - staying, 0)
    return sent * ((wanted - staying).sum() / (sent.sum() or 1)), wanted - staying


def _boxes_traffic(way: Route, held: np.ndarray, wanted: np.ndarray, staying: np.ndarray, sparse: bool) -> Traffic:
    sent, received = _crossing(held, way.terms * wanted, staying)
    copied = wanted * (way.terms if sparse else COPY_PASSES + SUM_PASSES * (way.terms - 1))
    pieces = np.ones(len(held))  # that a box arrives in
    for start, stop, old in zip(way.wanted.start.T, way.wanted.stop.T, way.held.start.T):
        cuts = np.sort(old)
        cuts = cuts[run_starts(cuts)]
        pieces *= np.maximum(np.searchsorted(cuts, stop) - np.searchsorted(cuts, start, "right") + 1, 0)
    messages, rounds = np.where(received > 0, way.terms * pieces - (staying > 0), 0), int(received.any())
    if way.gatherers is not None and not sparse:  # by a collective
        messages, rounds = 0 * messages, math.ceil(math.log2(max(pieces.max(), 2)))
    if way.sharers is not None:
        count = int(np.count_nonzero(way.sharers == 0))
        shared, rounds = wanted * (count - 1) / count, rounds + 2 * math.ceil(math.log2(count))
        sent, received, copied = sent + 2 * shared, received + 2 * shared, copied + SUM_PASSES * shared
    return Traffic(sent, received, copied, messages, rounds)
