"""One rank's work as a list of steps, which say what to do and leave how to a back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from einloom.graph.nodes import Graph, Indices, Node
from einloom.machine.host import VectorUnit
from einloom.schedule.formula import Formula
from einloom.schedule.gpu.kernels import TiledKernel
from einloom.schedule.indices import Tour
from einloom.schedule.jobs import Job
from einloom.schedule.nest import Nest
from einloom.schedule.sweeps import Sweep, SweepName


class Packing(NamedTuple):
    """How a kernel wants an operand: modes in the order `axes`, contiguous, of type `dtype`."""

    axes: Indices
    dtype: np.dtype
    width: int = 0  # entries in a row, if rows are to start on cache lines
    pitch: int = 0  # and from one row to the next


@dataclass(frozen=True)
class Kernel:
    """A nest and how to call it."""

    nest: Nest
    packings: tuple[Packing, ...]
    extents: tuple[int, ...]  # of `nest.variable`
    order: Indices | None  # the modes of the walked tensor, level by level
    dense_root: bool | None  # whether the root level must list every slice, or only occupied ones; None for either
    needs_canonical: bool  # whether duplicate or unsorted entries would change the result
    output_modes: Indices  # the result's modes, from slowest to fastest in the output buffer
    output_depth: int  # levels of the walked pattern that a sparse result keeps; 0 for a dense result
    fill: float | None  # what the output must hold at the start, if the nest does not write all of it
    combine: str | None  # how to combine the copies of the output, if different chunks write to the same entries
    seconds: float  # on one thread, by the model
    flops: float
    members: tuple[Node, ...]  # the nodes that it computes, producers first
    reads: tuple[Node, ...]  # the nest's operands, then the walked tensor if there is one
    formula: Formula
    unit: VectorUnit
    job: Job | None  # if it can walk panels too
    whole_rows: bool = False  # no row is split among threads, however long
    padding: tuple[int, int] = (0, 0)  # the width and the pitch of the output's rows, if they start on cache lines

    @property
    def tour(self) -> Tour | None:
        return self.formula.space.tour


@dataclass(frozen=True)
class Step:
    node: Node
    inputs: tuple[int, ...]  # earlier steps
    kernel: Kernel | None  # without one, the node's operation says it all
    tiled: TiledKernel | None = None  # in place of `kernel`, on a GPU
    orders: tuple[Indices, ...] = ()  # of a strided step: the modes of each operand and of the result, from the slowest
    in_place: bool = False  # the result is its first input, added to
    scratch_bytes: int = 0  # of a strided product, for each thread
    body: "Callable[[Graph], Schedule] | None" = None  # of a loop: schedules it for one kind of slice
    releases: tuple[int, ...] = ()  # results that no later step reads
    spare: tuple[bool, ...] = ()  # for each input, whether it is one of those and nothing else shares its memory
    work_bytes: int = 0  # while it runs, beside its inputs and its result
    kept_bytes: int = 0  # further layouts of sparse inputs, which stay

    @property
    def flops(self) -> float:
        return (self.kernel or self.tiled or self.node).flops


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    peak_bytes: int
    sweeps: dict[SweepName, Sweep]
