"""A kernel's step: from tensors to the arguments of its nests, and from the array that they write to a tensor."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from einloom.backends.gpu.arrays import TORCH_TYPES, packed
from einloom.backends.gpu.compiler import Argument, Launch, kind_of, launcher
from einloom.backends.gpu.emitter import Source, emit
from einloom.backends.gpu.segments import Segments
from einloom.backends.gpu.stored import DevicePattern, DeviceStored
from einloom.graph.nodes import Node
from einloom.schedule.gpu.kernels import TiledKernel
from einloom.schedule.gpu.nests import PART, TiledNest

NARROW_BELOW = 2**31 - 2**21  # offsets, less room for the lanes past an end


class Stage(NamedTuple):
    """One launch, made ready for one pattern."""

    launch: Launch
    programs: int
    arguments: list[Argument]  # after the buffers
    scratch: list[tuple[int, torch.dtype]]  # the buffers that it leaves to the next stage


class Way(NamedTuple):
    stages: list[Stage]
    shape: tuple[int, ...]  # of the output


class TiledRunner:
    def __init__(self, node: Node, kernel: TiledKernel, device: torch.device) -> None:
        space, self.node, self.kernel, self.device = kernel.formula.space, node, kernel, device
        self._turns = [_unless_identity(operand.axes) for operand in kernel.formula.operands]
        self._walk_turn, self._walks = _unless_identity(space.order), bool(space.order)
        self._turn_back = _unless_identity(tuple(map(space.output_modes.index, node.output)))
        shape = tuple(node.shape[mode] for mode in space.output_modes)
        self._kept = node.sparse * (node.ndim if space.flat else sum(index.sparse for index in space.output))
        self._tail, self._dtype = shape[self._kept :], TORCH_TYPES[node.dtype]
        self._sources: dict[tuple[TiledNest, bool], Source] = {}
        self._ways: WeakKeyDictionary[DevicePattern, Way] = WeakKeyDictionary()
        self._dense_way: Way | None = None

    def __call__(self, *tensors: Any) -> torch.Tensor | DeviceStored:
        buffers = []
        for tensor, turn in zip(tensors, self._turns):
            if type(tensor) is DeviceStored:
                buffers.append(packed((tensor.transposed(turn) if turn else tensor).values))
            else:
                buffers.append(packed(tensor.permute(turn) if turn else tensor))
        if not self._walks:
            way = self._dense_way = self._dense_way or self._way(buffers, None)
        else:
            pattern = tensors[-1].pattern.transposed(self._walk_turn)[0] if self._walk_turn else tensors[-1].pattern
            way = self._ways.get(pattern) or self._ways.setdefault(pattern, self._way(buffers, pattern))
        output = self._run(way, buffers)
        if not self._kept:
            return output.permute(self._turn_back) if self._turn_back else output
        result = DeviceStored(pattern.prefix(self._kept, self._tail), output.view(-1))
        return result.transposed(self._turn_back) if self._turn_back else result

    def _run(self, way: Way, buffers: list[torch.Tensor]) -> torch.Tensor:
        device, fill = self.device, self.kernel.fill
        output = torch.empty(way.shape, dtype=self._dtype, device=device)
        buffers.append(output if fill is None else output.fill_(fill))
        left: list[torch.Tensor] = []
        for launch, programs, arguments, scratch in way.stages:
            made = [torch.empty(size, dtype=dtype, device=device) if size else output for size, dtype in scratch]
            launch(programs, [*buffers, *left, *made, *arguments])
            left = made
        return output

    def _way(self, buffers: list[torch.Tensor], pattern: DevicePattern | None) -> Way:
        kernel, nest = self.kernel, self.kernel.nest
        shape = (pattern.prefix(self._kept, ()).nnz, *self._tail) if pattern and self._kept else self._tail
        largest = max([math.prod(shape), *(buffer.numel() for buffer in buffers), pattern.nnz if pattern else 0])
        if not math.prod(shape):
            return Way([], shape)
        known: dict[tuple, Argument] = {("extent", index): extent for index, extent in nest.extents.items()}
        if pattern is None or not nest.levels:
            known["extent", nest.counted] = pattern.nnz if pattern else 0
            if kernel.finish is None:
                return Way([self._stage(nest, known, largest)], shape)
            parts = [(nest.extents[PART] * math.prod(shape), TORCH_TYPES[nest.types[-1]])]
            return Way([self._stage(nest, known, largest, parts), self._stage(kernel.finish, known, largest)], shape)
        indices, above = [index for index in kernel.formula.space.extents if index.sparse], len(kernel.levels[0])
        if nest.levels == 1:
            known |= {("coordinates", index): column for index, column in zip(indices, pattern.columns())}
            return Way(
                [self._stage(nest, known | {("extent", nest.counted): pattern.nnz}, largest)] * bool(pattern.nnz), shape
            )
        _, fibres, columns = pattern.root(above, nest.dense_root)
        known |= {("coordinates", index): column for index, column in zip(indices, columns)}
        known |= {("coordinates", indices[mode]): pattern.column(mode) for mode in range(above, len(indices))}
        stages: list[Stage] = []
        if (blocked := kernel.blocked) and pattern.lasting and (panels := pattern.panels(blocked.least_fill)):
            named = {(name, None): own for name, own in panels._asdict().items()}
            largest, fibres = max(largest, panels.places.numel()), panels.rest
            stages.append(self._stage(blocked, known | named | _named(panels.rows), largest))
        if kernel.cached_rows and pattern.lasting:
            fibres = pattern.bands(kernel.cached_rows) or fibres
        while len(fibres.nodes):
            assert nest.tiles.stride
            cut = fibres.segments(nest.tiles.stride, pattern.lasting)
            scratch = [(cut.pieces * nest.volume(own.indices[1:]), TORCH_TYPES[own.dtype]) for _, own in nest.spills]
            largest = max([largest, len(cut.nodes), *(size for size, _ in scratch)])
            stages.append(self._stage(nest, known | _named(cut), largest, scratch))
            if cut.long is None or kernel.finish is None:
                break
            fibres, nest = cut.long, kernel.finish
        return Way(stages, shape)

    def _stage(self, nest: TiledNest, known: dict, largest: int, scratch: Sequence[tuple] = ()) -> Stage:
        wide = largest * (1 + any(dtype.kind == "c" for dtype in nest.types)) >= NARROW_BELOW
        wide |= any(extent >= NARROW_BELOW for extent in nest.extents.values())
        if (nest, wide) not in self._sources:
            self._sources[nest, wide] = emit(nest, wide)
        text, parameters = self._sources[nest, wide]
        arguments = [known[parameter] for parameter in parameters]
        kinds = [kind_of(torch.empty(0, dtype=TORCH_TYPES[dtype]), aligned=True) for dtype in nest.types]
        for (name, index), argument in zip(parameters, arguments):
            kinds.append(kind_of(argument, name == "extent" and index != nest.counted and argument % 16 == 0, wide))
        programs = -(-known["segments", None] // nest.tiles.stride.segments) if nest.tiles.stride else 1
        for indices, tile in nest.tiles.grid:
            programs *= -(-math.prod(known["extent", index] for index in indices) // tile)
        return Stage(launcher(text, tuple(kinds), nest.tiles.warps, self.device), programs, arguments, [*scratch])


def _named(cut: Segments) -> dict[tuple, Argument]:
    return {(name, None): value for name, value in (cut._asdict() | {"segments": len(cut.nodes)}).items()}


def _unless_identity(axes: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if axes == tuple(range(len(axes))) else axes
