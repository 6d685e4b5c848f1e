"""Building a family: rank the sizes by their sway, sample them accordingly, and cover the samples with a few classes.

Solves fill a pool of classes. Formulas then give the time of all of them at thousands of samples, and the best of the
pool stands in for the optimum there. Each round solves where the cover does worst, adds samples nearby, and tries each
chosen class with small changes. The budgets are counts, so the result depends on the seed alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from einloom.families.classes import Axis, MappingClass, class_of
from einloom.families.cover import cover, losses
from einloom.families.formulas import Model
from einloom.families.samples import Sampler, Space
from einloom.graph.nodes import Graph, Input, Node
from einloom.graph.spec import Symbol, sized
from einloom.mapping.grids import MAX_AXES
from einloom.mapping.mapper import Effort, best_mapping
from einloom.mapping.placement import default_layout
from einloom.optimize.passes import candidates

# Five times these budgets gave no better family of a chain of four products.
EFFORT = Effort(order_nodes=260, state_nodes=3000, most_grids=4)  # of each solve
FIRST_SOLVES, SAMPLES = 60, 6000
SAMPLE_NODES, ROUND_NODES = 80_000, 130  # samples, and rounds, times nodes: these bound the time for a long program
SWAY_POINTS, SWAY_LEVELS = 40, 5
ROUNDS, ROUND_SOLVES, ROUND_SAMPLES = 8, 8, 60
VARIANTS, TRIAL_POINTS = 48, 60  # for each chosen class in each round


class Built(NamedTuple):
    orders: list[Graph]
    classes: list[MappingClass]
    sway: dict[str, float]
    samples: int
    mean: float  # of the time over the pool's best at the samples, geometric
    worst: float


class Builder:
    def __init__(self, graph: Graph, reorder: bool, model: Model, space: Space, seed: int) -> None:
        self.graph, self.reorder, self.model, self.rng = graph, reorder, model, np.random.default_rng(seed)
        self.sampler = Sampler(model, space, self.rng)
        self.pool: list[MappingClass] = []
        self._orders: dict[tuple, int] = {}
        self._axes: dict[int, dict[Axis, None]] = defaultdict(dict)  # every one seen, for each order
        self._solved: set[int] = set()

    def build(self, most: int) -> Built:
        sampler = self.sampler
        self.pool = self._new(map(self._solve, sampler.uniform(FIRST_SOLVES)))
        sway = self._sway()
        self.points = sampler.graded(min(SAMPLES, max(SAMPLE_NODES // len(self.graph.nodes), 500)), sway)
        self.seconds = sampler.seconds(self.pool, self.points)
        chosen: list[int] = []
        for _ in range(min(ROUNDS, max(ROUND_NODES // len(self.graph.nodes), 2))):
            chosen = cover(losses(self.seconds / self.seconds.min(axis=0)), most, chosen)
            self._improve(chosen)
        best = self.seconds.min(axis=0)
        chosen = cover(losses(self.seconds / best), most, chosen)
        ratios, wins = self.seconds[chosen].min(axis=0) / best, np.bincount(self.seconds[chosen].argmin(axis=0))
        classes = [self.pool[chosen[place]] for place in np.argsort(-wins, kind="stable") if wins[place]]
        orders = list(dict.fromkeys(each.order for each in classes))
        return Built(
            [self.model.orders[order] for order in orders],
            [each._replace(order=orders.index(each.order)) for each in classes],
            dict(zip(self.model.symbols, sway.tolist())),
            len(ratios),
            float(np.exp(np.log(ratios).mean())),
            float(ratios.max()),
        )

    def _solve(self, point: np.ndarray) -> MappingClass:
        model, ranks = self.model, int(self.sampler.ranks(point[None])[0])
        symbols: dict[int, int] = {extent: extent for extent in (0, *model.fixed)}
        sizes = {}
        for name, size in zip(model.symbols, self.sampler.sizes(point[None])[0].tolist()):
            while size in symbols:  # distinct sizes tell which symbol each extent of the ordered graph is
                size += 1
            sizes[name], symbols[size] = size, Symbol(name)
        graph = self.graph.with_sizes(sizes)
        orders = next(candidates(graph, self.reorder, EFFORT.orders(graph)))
        present = [default_layout(sized(spec.shape, sizes), ranks) for spec in model.operands]
        mapping = best_mapping(orders, ranks, present, model.machine, effort=EFFORT)
        assert mapping is not None

        def symbolic(node: Node, _: Node) -> Node:
            operation = node.operation
            if isinstance(operation, Input):
                operation = replace(operation, nnz=model.operands[operation.position].nnz)
            return replace(node, operation=operation, extents=tuple(symbols[extent] for extent in node.extents))

        if (structure := (order := mapping.graph.rewrite(symbolic)).structure) not in self._orders:
            self._orders[structure] = len(self._orders)
            model.add_order(order)
        found = class_of(mapping, self._orders[structure])
        self._axes[found.order].update(dict.fromkeys(found.axes))
        return found

    def _new(self, classes: Iterable[MappingClass]) -> list[MappingClass]:
        known = set(self.pool)
        return [each for each in dict.fromkeys(classes) if each not in known]

    def _sway(self) -> np.ndarray:
        """For each size, how much slower the class that was best gets than the best, as that size alone changes."""
        count, starts = len(self.model.symbols), self.sampler.uniform(SWAY_POINTS)
        points = np.tile(starts[:, None, None], (1, count, SWAY_LEVELS, 1))
        points[:, np.arange(count), :, np.arange(count)] = np.linspace(0, 1, SWAY_LEVELS)
        seconds = self.sampler.seconds(self.pool, points.reshape(-1, count + 1)).reshape(-1, *points.shape[:3])
        kept = seconds[self.sampler.seconds(self.pool, starts).argmin(axis=0), np.arange(SWAY_POINTS)]
        return np.expm1(np.log(kept / seconds.min(axis=0)).mean(axis=(0, 2)))

    def _improve(self, chosen: list[int]) -> None:
        worst = np.argsort(self.seconds.min(axis=0) / self.seconds[chosen].min(axis=0), kind="stable")
        unsolved = [number for number in worst.tolist() if number not in self._solved][:ROUND_SOLVES]
        self._solved.update(unsolved)
        # A solve at a random point may find what no class of the pool comes near, and so what looks well covered.
        found = list(map(self._solve, [*self.points[unsolved], *self.sampler.uniform(ROUND_SOLVES)]))
        for place in range(len(chosen)):
            found += self._variants(chosen, place, worst)
        if found := self._new(found):
            self.pool += found
            self.seconds = np.vstack([self.seconds, self.sampler.seconds(found, self.points)])
        nearby = self.sampler.near(self.points[worst[:ROUND_SAMPLES]])
        self.points = np.vstack([self.points, nearby])
        self.seconds = np.hstack([self.seconds, self.sampler.seconds(self.pool, nearby)])

    def _variants(self, chosen: list[int], place: int, worst: np.ndarray) -> Sequence[MappingClass]:
        """The most promising of some small changes to a chosen class, if any is new."""
        own, times = self.pool[chosen[place]], self.seconds[chosen]
        if not (edits := self._new(self._mutant(own) for _ in range(VARIANTS))):
            return []
        owned = np.flatnonzero(times.argmin(axis=0) == place)
        trial = np.concatenate([self.rng.permutation(owned)[:TRIAL_POINTS], worst[: TRIAL_POINTS // 2]])
        others = np.delete(times[:, trial], place, axis=0).min(axis=0, initial=np.inf)
        seconds = np.minimum(self.sampler.seconds(edits, self.points[trial]), others)
        totals = losses(seconds / self.seconds[:, trial].min(axis=0)).sum(axis=1)
        return [edits[totals.argmin()]]

    def _mutant(self, own: MappingClass) -> MappingClass:
        """`own` with one axis replaced by a known one, or two exchanged, throughout or on a run of its nodes."""
        axes, known, rng = [list(axis) for axis in own.axes], list(self._axes[own.order]), self.rng
        first, second = rng.permutation(MAX_AXES)[:2]
        length = len(axes[0])
        run = slice(None) if rng.random() < 0.3 else slice(*sorted(rng.choice(length + 1, 2, replace=False)))
        if rng.random() < 0.25:
            axes[first][run], axes[second][run] = axes[second][run], axes[first][run]
        else:
            axes[first][run] = known[rng.integers(len(known))][run]
        return own._replace(axes=tuple(map(tuple, axes)))
