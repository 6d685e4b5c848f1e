"""Running a loop over slices. Its body is scheduled once for each kind of slice."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from einloom.backends.cpu.dense.steps import copier
from einloom.graph.loop import Box, Loop
from einloom.graph.nodes import Node, Tensor, identity
from einloom.graph.spec import Spec
from einloom.native.buffers import allocate
from einloom.schedule.steps import Schedule, Step
from einloom.storage import indexing
from einloom.storage.blocks import Blocks
from einloom.storage.stored import Stored, from_coordinates, no_entries

KEPT_BODIES, KEPT_COPIERS = 256, 4096


def looped(step: Step, node: Node, executor: Callable[[Schedule], Callable[[Sequence], list]]) -> Callable[..., Tensor]:
    """`node` is the loop as the program has it, with the structure of its block-sparse tensors."""
    loop, schedule = node.operation, step.body
    assert isinstance(loop, Loop) and schedule is not None

    @lru_cache(KEPT_BODIES)
    def body(specs: tuple[Spec, ...]) -> tuple[Callable, Blocks | None]:
        graph = loop.sized(specs)
        return executor(schedule(graph)), graph.outputs[0].blocks

    @lru_cache(KEPT_COPIERS)
    def slicer(blocks: Blocks, key: Box, dtype: np.dtype) -> Callable:
        source = blocks.views().sliced(key)
        copy, size = copier(source, source.blocks.views(), dtype), source.blocks.size
        return lambda values: copy(values, allocate((size,), dtype))

    @lru_cache(KEPT_COPIERS)
    def adder(part: Blocks, key: Box) -> Callable:
        assert node.blocks is not None
        return copier(part.views(), node.blocks.views().sliced(key), node.dtype, adds=True)

    def slice_of(operand: Node, tensor: Any, key: Box) -> Tensor:
        if tuple(map(len, key)) == operand.shape:
            return tensor
        if operand.blocks is not None:
            return slicer(operand.blocks, key, operand.dtype)(np.ascontiguousarray(tensor, operand.dtype))
        if isinstance(tensor, Stored):
            return indexing.select(tensor, key, tuple(map(len, key)))
        return tensor[_slices(key)]

    def run(*given: Tensor) -> Tensor:
        tensors = [tensor.checked() if isinstance(tensor, Stored) else tensor for tensor in given]
        keys: list[Box | None] = [None] * len(tensors)
        parts: list[Any] = [None] * len(tensors)
        total: Any = _Entries(node, getattr(np, loop.reduce)) if node.sparse and node.blocks is None else None
        if total is None:
            total = allocate(step.node.shape, node.dtype, identity(loop.reduce, node.dtype))
        for box in product(*loop.cuts(node)):
            for number, (operand, indices) in enumerate(node.terms):
                if (key := tuple(box[index] for index in indices)) != keys[number]:
                    keys[number], parts[number] = key, None
                    parts[number] = slice_of(operand, tensors[number], key)
            execute, blocks = body(loop.specs(node, box))
            (part,), key = execute(parts), box[: node.ndim]
            if blocks is not None:
                adder(blocks, key)(part, total)
            elif isinstance(total, _Entries):
                total.add(part, key)
            else:
                with np.errstate(all="ignore"):
                    getattr(np, loop.reduce)(place := total[_slices(key)], part, out=place)
            del part
        return total.merged() if isinstance(total, _Entries) else total

    return run


def _slices(key: Box) -> tuple:
    return (*(slice(span.start, span.stop) for span in key), ...)


class _Entries:
    """The parts of a sparse result. They are merged whenever they have doubled, so that duplicates never pile up."""

    def __init__(self, node: Node, combine: np.ufunc) -> None:
        self._shape, self._combine, self._merged = node.shape, combine, 0
        self._parts = [(no_entries(node.shape, node.dtype), [0] * node.ndim)]

    def add(self, part: Stored, key: Box) -> None:
        self._parts.append((part, [span.start for span in key]))
        self._merged -= part.nnz
        if self._merged < 0:
            self._parts = [(whole := self.merged(), [0] * len(key))]
            self._merged = whole.nnz

    def merged(self) -> Stored:
        columns = [
            np.concatenate([part.pattern.column(mode).astype(np.int64) + starts[mode] for part, starts in self._parts])
            for mode in range(len(self._shape))
        ]
        return from_coordinates(columns, np.concatenate([p.values for p, _ in self._parts]), self._shape, self._combine)
