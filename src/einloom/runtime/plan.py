"""A plan: a traced graph taken through every stage, for given operands and ranks."""

import math
from collections import abc
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from einloom.graph.linear import is_contraction
from einloom.graph.nodes import Graph, Input, Node
from einloom.machine.cache import cached_property
from einloom.machine.constants import Machine
from einloom.mapping.counts import Counts, RankFigures, counted, held_bytes
from einloom.mapping.localize import localize
from einloom.mapping.mapping import Mapping
from einloom.mapping.renumbering import Derived
from einloom.mapping.routes import Touches
from einloom.native.compiler import host_target
from einloom.optimize.passes import term_by_term
from einloom.report.figures import Totals, graph_shape
from einloom.report.mappings import describe_mapping, describe_ranks
from einloom.report.text import describe_flops, describe_steps, describe_totals
from einloom.schedule.gpu.scheduler import schedule_on_gpu
from einloom.schedule.indices import Tour
from einloom.schedule.scheduler import schedule
from einloom.schedule.steps import Schedule
from einloom.schedule.sweeps import SweepName
from einloom.schedule.tours import Choice
from einloom.storage.pattern import Pattern


@dataclass(frozen=True)
class Setting:
    """Everything beside the graph that a plan depends on. On real ranks it is the same for all."""

    reorder: bool
    ranks: int
    threads: int
    machine: Machine
    memory_limit: float = math.inf  # bytes on a rank
    strict: bool = False  # the user set the limit, so even an estimate must be within it
    device: str = "cpu"
    replay: bool = False  # as a CUDA graph, where the steps allow it


def _flops(work: Graph | Schedule) -> int:
    steps = (work if isinstance(work, Schedule) else schedule(work, host_target().unit, 1)).steps
    return round(sum(step.flops for step in steps))


class Plan:
    """What a call will do. Print it for the steps; `explain()` adds the loops.

    `flops` and `comm_bytes` are summed over the ranks. `peak_bytes` is the most that one rank holds beside its inputs,
    results included, and `seconds` is modelled. Figures that depend on a sparse pattern are estimates.
    """

    touches: Touches | None = None  # this rank's, in a plan that it runs
    # The tours of sweeps. Without one, a sweep goes through its tensor as that is stored.
    _choices: abc.Mapping[SweepName, Choice] = MappingProxyType({})

    def __init__(self, mapping: Mapping, setting: Setting, written: Graph | None = None) -> None:
        """`written` is the graph as it was traced."""
        self.mapping, self.setting, self._written = mapping, setting, written or mapping.graph

    @cached_property
    def _fullest(self) -> int:
        """The rank with the largest blocks."""
        return int(np.argmax(held_bytes(self.mapping, self.mapping.loads))) if self.mapping.loads else 0

    @cached_property
    def _first(self) -> Schedule:
        return self.toured(self._fullest, {name: choice.tour for name, choice in self._choices.items()})

    def schedule(self, process_rank: int | None = None) -> Schedule:
        """By default, of the rank with the largest blocks."""
        is_first = process_rank in (None, self._fullest) and not (self.touches and self.touches.rows)
        return self._first if is_first else self.toured(process_rank or 0, {})

    def toured(self, process_rank: int, tours: dict[SweepName, Tour]) -> Schedule:
        graph, setting = localize(self.mapping, process_rank, self.touches), self.setting
        if setting.device != "cpu":
            return schedule_on_gpu(graph)
        return schedule(graph, host_target().unit, setting.threads, not setting.strict, tours)

    @property
    def room(self) -> float:
        """Bytes that a rank has beside its inputs."""
        limit, memory = self.setting.memory_limit, self.setting.machine.memory
        return limit if memory is None else min(limit, memory - self.input_bytes)

    @property
    def ranks(self) -> int:
        """How many it is for."""
        return self.setting.ranks

    @property
    def grid(self) -> tuple[int, ...]:
        """The ranks along each axis of the mapping's grid."""
        return self.mapping.grid

    @property
    def exact(self) -> bool:
        """Whether the search proved that no mapping of the orders that it tried is faster in the model."""
        return self.mapping.exact

    @cached_property
    def peak_bytes(self) -> int:
        """The most that one rank holds beside its inputs."""
        mapping, grown = self.mapping, 0.0
        for node in mapping.graph.nodes:  # an input that is yet to be placed counts where it outgrows an even share
            if isinstance(node.operation, Input) and mapping.present[node.operation.position] is None:
                grown += max(self._largest_block(node) - node.spec.nbytes / self.ranks, 0)
        grown += sum(
            4 * s.node.spec.entries * (s.node.ndim - 1)
            for s in self._first.steps
            if isinstance(s.node.operation, Derived)
        )
        return self._first.peak_bytes + math.ceil(grown)

    @cached_property
    def input_bytes(self) -> int:
        """Of the operands' blocks on one rank."""
        inputs = [node for node in self.mapping.graph.nodes if isinstance(node.operation, Input)]
        return round(sum(map(self._largest_block, inputs)))

    def _largest_block(self, node: Node) -> float:
        layout, loads = self.mapping.produced(node), self.mapping.loads
        return loads.nbytes(node, layout).max() if loads else node.spec.nbytes * layout.largest_share(node.shape)

    @cached_property
    def flops(self) -> int:
        """Over all ranks."""
        loads = self.mapping.loads
        missed = sum(node.flops * (loads.underestimate(node) - 1) for node in loads.sites) if loads else 0
        return _flops(self._first if self.ranks == 1 else self.mapping.graph) + round(missed)

    @cached_property
    def written_flops(self) -> int:
        """If each product went from left to right, as with `reorder=False`."""
        return _flops(term_by_term(self._written, reorder=False))

    @cached_property
    def term_flops(self) -> int:
        """If each product had its best order, but none were factored or shared an intermediate with another."""
        return _flops(term_by_term(self._written, reorder=True))

    @cached_property
    def comm_bytes(self) -> int:
        """Sent by all ranks together."""
        return round(sum(self._counts.moves.values()))

    @cached_property
    def _counts(self) -> Counts:
        return counted(self.mapping, self.setting.machine)

    @cached_property
    def by_rank(self) -> RankFigures:
        """Arrays with an entry for each rank: `flops`, `seconds` of work, `memory`, `sent_bytes`, `received_bytes`."""
        return self._counts.by_rank(self.peak_bytes + self.input_bytes)

    @cached_property
    def seconds(self) -> float:
        """Modelled, from the machine's constants."""
        return self.mapping.seconds(self.setting.machine)

    @property
    def utilisation(self) -> float:
        """The modelled time for an even share of the flops, over `seconds`."""
        return self.mapping.flop_seconds(self.setting.machine) / self.seconds if self.seconds else 0.0

    @property
    def _totals(self) -> Totals:
        figures = self.flops, self.seconds, self.utilisation, self.comm_bytes, self.peak_bytes, self.input_bytes
        return Totals(*figures, *graph_shape(self.mapping.graph))

    def _patterns(self) -> dict[int, Pattern]:
        """Of the operands that keep layouts, by position, where the plan was made with them."""
        return {}

    def explain(self, loops: bool = True) -> str:
        """The steps as text, with the loops of each kernel."""
        lines = describe_totals(self._totals, self.mapping)
        factors = [len(node.operands) for node in self._written.nodes if is_contraction(node)]
        if self._written is not self.mapping.graph and (len(factors) > 1 or sum(factors) > 2):
            lines.append(describe_flops(self.written_flops, self.term_flops, self.flops))
        if self.ranks > 1:
            lines += [*describe_ranks(self.by_rank), *describe_mapping(self.mapping, self._counts.moves)]
            lines.append(f"Rank {self._fullest}'s blocks and steps:")
            derived = (step.node.operation for step in self._first.steps)
            lines += [f"  in{own.position} is in{own.source}, compacted" for own in derived if isinstance(own, Derived)]
        return "\n".join([*lines, *describe_steps(self._first, loops, self._patterns(), dict(self._choices))])

    def __repr__(self) -> str:
        return self.explain(loops=False)
