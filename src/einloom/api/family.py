"""Families: a program's mappings, solved once for every size and number of ranks."""

import math
import operator
import os
from collections.abc import Mapping as Table
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from einloom.api.arguments import flatten
from einloom.api.family_source import restored_returns, source_of
from einloom.api.operands import is_sparse, read_operand, whole
from einloom.api.plans import FACTORS, RunnablePlan, failing_together, present_layouts, report_ranks
from einloom.api.signature import Held, Signature
from einloom.api.tracing import Trace
from einloom.distributed.job import world
from einloom.families import file
from einloom.families.builder import Builder
from einloom.families.formulas import Model
from einloom.families.samples import Space
from einloom.families.selector import Selector
from einloom.graph.nodes import Graph
from einloom.graph.spec import Spec, Symbol
from einloom.machine.cache import BoundedCache, cached_property
from einloom.machine.constants import Machine, configured_machine
from einloom.machine.host import get_num_threads
from einloom.mapping.grids import checked_ranks
from einloom.mapping.loads import Loads
from einloom.mapping.mapping import Mapping
from einloom.mapping.placement import Grid, default_layout
from einloom.mapping.refine import Refinement, may_refine
from einloom.report.figures import Alternatives, Winner, around
from einloom.report.mappings import describe_class
from einloom.runtime.plan import Plan, Setting
from einloom.runtime.planner import refuse
from einloom.storage.profile import Profile
from einloom.storage.stored import Stored, Turned

if TYPE_CHECKING:
    from einloom.api.program import Program

DEFAULT_SIZES, DEFAULT_ENTRIES, DEFAULT_RANKS = (64, 65_536), (10**4, 10**9), (2, 4096)
MAX_CLASSES = 256
# The modelled time has a pass over every block, so a short plan cannot hold much: the block, its copies and staging.
HELD_PER_PASS = 4
TRIED_UNDER_LIMIT = 64  # classes on grids, from the fastest on; each is scheduled to learn its peak


class Family:
    """A few mapping classes of one program. Print it for the sizes' ranking and the classes."""

    def __init__(self, contents: file.Contents) -> None:
        self._contents, self._selector = contents, Selector(contents)
        limits = contents.source.memory_limit, contents.machine.memory
        self._limit = min((limit for limit in limits if limit is not None), default=math.inf)

    def __len__(self) -> int:
        return len(self._contents.built.classes)

    @property
    def machine(self) -> Machine:
        """The one that it was built for."""
        return self._contents.machine

    @property
    def sway(self) -> dict[str, float]:
        """From the size with the most sway to the least: the share of time lost by ignoring a change in it."""
        return dict(sorted(self._contents.built.sway.items(), key=lambda item: (-item[1], item[0])))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a JSON file, which `el.load_family` opens."""
        file.save(Path(path), self._contents)

    def select(self, /, ranks: int, **sizes: int) -> RunnablePlan:
        """The plan of the fastest class on its fastest grid, for operands that lie as `el.distribute` places them."""
        symbols = self._selector.symbols
        if len(sizes) != len(symbols) or None in (values := list(map(sizes.get, symbols))):
            raise TypeError(f"select needs the sizes {', '.join(symbols)}, but got {', '.join(sizes) or 'none'}")
        for name, size in sizes.items():
            if not isinstance(size, int | np.integer) or not 1 <= size < 2**63:
                raise ValueError(f"the size {name} must be a whole number from 1 to 2**63 - 1, not {size!r}")
        seconds, grids = self._selector.seconds(checked_ranks(ranks), values)  # type: ignore[arg-type]

        def plan_at(place: int) -> RunnablePlan:
            number, grid = divmod(place, len(grids))
            return SelectedPlan(self, sizes, number, grids[grid], seconds.item(place))

        fastest = plan_at(int(seconds.argmin()))
        if fastest.seconds * self.machine.memory_bandwidth * HELD_PER_PASS <= self._limit:
            return fastest
        plans = list(map(plan_at, np.argsort(seconds, None, "stable")[:TRIED_UNDER_LIMIT].tolist()))
        for plan in plans:
            if plan.peak_bytes <= plan.room:
                return plan
        refuse(min(plans, key=lambda plan: plan.peak_bytes), "plan() of the program can stream and slice as well")

    def _class_lines(self, number: int) -> list[str]:
        chosen = self._contents.built.classes[number]
        graph = self._contents.built.orders[chosen.order]
        return describe_class(graph, dict(zip(graph.nodes, chosen.assignments)))

    def __repr__(self) -> str:
        source, _, space, built = self._contents
        lines = [
            f"Family of {source.name}({', '.join(map(str, source.operands))}): {len(self)} classes in "
            f"{len(built.orders)} order{'s' * (len(built.orders) > 1)}, for {space.ranks[0]} to {space.ranks[1]} ranks",
            f"Modelled time over the best class known, at {built.samples:,} samples that lean to the hard ones: "
            f"{built.mean:.3f} in the geometric mean, {built.worst:.2f} at worst",
            "Sizes by their sway, the time lost by ignoring a change in one:",
            *(
                f"  {n} {sway:6.1%}  from {space.sizes[n][0]:,} to {space.sizes[n][1]:,}"
                for n, sway in self.sway.items()
            ),
            "Classes, from the most often chosen, with the index that each of three axes splits:",
        ]
        for number in range(len(self)):
            lines += [f"  class {number}", *(f"    {line}" for line in self._class_lines(number))]
        return "\n".join(lines)


class SelectedPlan(RunnablePlan):
    """All but its time is worked out when it is first asked for."""

    def __init__(self, family: Family, sizes: dict[str, int], number: int, grid: Grid, seconds: float) -> None:
        self._family, self._source, self._sizes = family, family._contents.source, sizes
        self.name, self._winner, self.seconds, self._calls = self._source.name, (number, grid), seconds, BoundedCache()

    @cached_property
    def _wanted(self) -> list[Spec]:  # type: ignore[override]
        return [spec.with_sizes(self._sizes) for spec in self._source.operands]

    @cached_property
    def setting(self) -> Setting:  # type: ignore[override]
        limit, ranks = self._source.memory_limit, math.prod(self._winner[1])
        setting = Setting(self._source.reorder, ranks, get_num_threads(), self._family.machine)
        return setting if limit is None else replace(setting, memory_limit=limit, strict=True)

    @cached_property
    def mapping(self) -> Mapping:  # type: ignore[override]
        (number, grid), built = self._winner, self._family._contents.built
        chosen = built.classes[number]
        graph = built.orders[chosen.order].with_sizes(self._sizes)
        present = [default_layout(spec.shape, self.ranks) for spec in self._wanted]
        return chosen.mapping(graph, grid, present, f"class {number} of a family of {len(built.classes)}")

    @cached_property
    def _written(self) -> Graph:  # type: ignore[override]
        """A family keeps only the orders that it chooses from."""
        return self.mapping.graph

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with failing_together(arguments):
            arguments = tuple(map(_as_traced, arguments))
        return super().__call__(*arguments, **options)

    def _traced(self, arguments: tuple, options: dict) -> Trace:
        key: list = []
        data: list = []
        flatten(arguments, key, data)
        if options or len(key) != len(data):
            raise TypeError("the plan of a family takes tensors only, by position")
        traced = Trace(restored_returns(self._source.returned), [Signature(*signature) for signature in key])
        traced.graph = self.mapping.graph
        return traced

    def _adapted(self, traced: Trace, profiles: dict[int, Profile]) -> Plan:
        setting = replace(self.setting, threads=world().threads) if traced.distributed else self.setting
        present = present_layouts(traced.signatures, self.ranks)
        mapping = replace(self.mapping, present=present)
        if may_refine(mapping.graph, present, self.ranks):
            mapping = Refinement(mapping, Loads(mapping.graph, self.ranks, setting.machine, profiles), present).best(
                keeps_grids=True
            )
        plan = Plan(mapping, setting)
        if plan.peak_bytes > plan.room:
            refuse(plan, "the operands do not lie as el.distribute places them")
        return plan

    def _alternatives(self) -> Alternatives:
        """Over the size with the most sway."""
        family, counts = self._family, report_ranks(self.ranks)
        quantity = next(iter(family.sway))
        values, rows = around(self._sizes[quantity], FACTORS, 2**62), list[list[Winner]]()
        for value in values:
            sizes = [(self._sizes | {quantity: value})[symbol] for symbol in family._selector.symbols]
            rows.append([])
            for seconds, grids in (family._selector.seconds(ranks, sizes) for ranks in counts):
                number, grid = divmod(int(seconds.argmin()), len(grids))
                rows[-1].append(Winner(number, tuple(n for n in grids[grid] if n > 1) or (1,), seconds.min()))
        own = values.index(min(self._sizes[quantity], 2**62))
        rows[own][counts.index(self.ranks)] = Winner(self._winner[0], self.grid, self.seconds)
        classes = {winner.number: family._class_lines(winner.number) for row in rows for winner in row}
        return Alternatives(counts, quantity, [f"{value:,}" for value in values], rows, own, classes)


def _as_traced(operand: Any) -> Any:
    """A family's graph is for sparse tensors that are checked, and stored with their modes in order."""
    from einloom.api.tensor import SparseTensor  # which runs programs itself

    if not is_sparse(operand) or (isinstance(operand, Held) and operand._distributed):
        return operand
    signature, data = read_operand(operand, "an operand")
    own: Any = whole(signature, data)
    tensor = SparseTensor._adopt(Stored(own.pattern, own.values) if isinstance(own, Turned) else own)
    tensor._signature = signature.library, *tensor._signature[1:]
    return tensor


def build_family(
    program: "Program",
    specs: Sequence[Spec],
    max_classes: int,
    sizes: Table[str, tuple[int, int]],
    ranks: tuple[int, int],
    machine: Machine | None,
    seed: int,
) -> Family:
    if not 1 <= operator.index(max_classes) <= MAX_CLASSES:
        raise ValueError(f"max_classes must be from 1 to {MAX_CLASSES}, not {max_classes}")
    source, machine = source_of(program, specs), machine or configured_machine() or Machine()
    model = Model(source.operands, source.graph, machine)
    if not model.symbols or "ranks" in model.symbols:
        raise ValueError('a family needs symbolic extents, as in el.spec(("m", "k")), and none may be named "ranks"')
    if unknown := [name for name in sizes if name not in model.symbols]:
        raise ValueError(f"{unknown[0]!r} is no symbolic extent of the specs; they are {', '.join(model.symbols)}")
    usual = {spec.nnz.name: DEFAULT_ENTRIES for spec in specs if isinstance(spec.nnz, Symbol)} | dict(sizes)
    bounds = {name: _bounds(name, usual.get(name, DEFAULT_SIZES)) for name in model.symbols}
    space = Space(bounds, _bounds("ranks", ranks))
    checked_ranks(space.ranks[1])
    built = Builder(source.graph, source.reorder, model, space, seed).build(max_classes)
    return Family(file.Contents(source, machine, space, built))


def load_family(path: str | os.PathLike[str], program: "Program | None" = None) -> Family:
    """Open a saved family. The file holds all that its plans need to run.

    With `program`, it refuses the family of another program, or of an earlier form of this one.
    """
    contents = file.load(Path(path))
    if program is not None:
        stored = contents.source
        try:
            same = source_of(program, stored.operands)._replace(name=stored.name).encoded() == stored.encoded()
        except (TypeError, ValueError):  # it does not even take those operands
            same = False
        if not same:
            raise ValueError(
                f"{path}: the family belongs to another program, {stored.name}, or to an earlier form of this one; "
                "build it again"
            )
    return Family(contents)


def _bounds(name: str, bounds: Any) -> tuple[int, int]:
    pair = tuple(map(operator.index, bounds)) if isinstance(bounds, Sequence) else ()
    if len(pair) != 2 or not 1 <= pair[0] <= pair[1] < 2**62:
        raise ValueError(f"{name} needs a least and a greatest value, such as (2, 4096), not {bounds!r}")
    return pair[0], pair[1]
