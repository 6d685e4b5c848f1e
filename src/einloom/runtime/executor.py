"""Running one rank's steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from einloom.backends.cpu.binding import bind
from einloom.backends.cpu.dense.steps import StridedRunner
from einloom.backends.cpu.runner import KernelRunner
from einloom.distributed.redistribute import mover
from einloom.distributed.transport import Transport
from einloom.graph.indexing import Select
from einloom.graph.nodes import Constant, Input, Opaque, Tensor, constant_value
from einloom.mapping.localize import Move
from einloom.mapping.streaming import Accumulate
from einloom.native.buffers import RECYCLED_IN_ALL, recycling_up_to
from einloom.runtime.loops import looped
from einloom.schedule.steps import Schedule, Step
from einloom.schedule.strided import Repeat
from einloom.storage.stored import Stored


class Executor:
    def __init__(self, schedule: Schedule, transport: Transport | None, device: str = "cpu") -> None:
        self._slots: list[Any] = [None] * len(schedule.steps)
        self._inputs: list[tuple[int, int]] = []
        self._steps: list[tuple[int, Callable, tuple[int, ...], tuple[int, ...]]] = []
        self._peak_bytes, fresh = schedule.peak_bytes, set()
        for number, step in enumerate(schedule.steps):
            operation = step.node.operation
            if isinstance(operation, Input):
                self._inputs.append((number, operation.position))
            elif isinstance(operation, Constant):
                self._slots[number] = self._constant(constant_value(step.node))
            elif isinstance(operation, Move):
                assert transport is not None
                # Panels mean that memory is tight, and the plan has room for their staging only while they move.
                moving = mover(
                    replace(operation.whole, device=device),
                    operation.route,
                    transport,
                    not operation.panel,
                    operation.held,
                    operation.one_pattern,
                )
                self._steps.append((number, moving, step.inputs, step.releases))
            else:
                self._steps.append((number, self._bound(step), step.inputs, step.releases))
            # A running total is a view of its first term, but that is a result of this call and nothing else reads it.
            is_view = isinstance(operation, Opaque) and operation.view and not isinstance(operation, Accumulate)
            is_view &= not (isinstance(operation, Select) and step.node.sparse)
            if step.inputs and not is_view:
                fresh.add(number)
        self._calls = [(number, run, picker(reads), releases) for number, run, reads, releases in self._steps]
        # A result shares its values with no input and no other result.
        outputs = schedule.outputs
        self._outputs = [(number, number in fresh and number not in outputs[:n]) for n, number in enumerate(outputs)]

    def _constant(self, value: np.ndarray) -> Any:
        return value.copy()

    def _bound(self, step: Step) -> Callable:
        if isinstance(operation := step.node.operation, Repeat):
            return looped(step, operation.loop, partial(Executor, transport=None))
        return bind(step)

    @staticmethod
    def _copied(tensor: Tensor) -> Tensor:
        if isinstance(tensor, Stored):
            own = tensor.checked()
            return Stored(own.pattern, own.values.copy())
        return np.array(tensor, tensor.dtype.newbyteorder("="))

    def single_kernel(self) -> tuple[KernelRunner | StridedRunner, list] | None:
        """If there is one step and it is a kernel: its runner, and each input's position or each constant's value."""
        if len(self._steps) != 1 or not isinstance(runner := self._steps[0][1], KernelRunner | StridedRunner):
            return None
        if self._outputs != [(self._steps[0][0], True)]:
            return None
        return runner, [dict(self._inputs).get(read, self._slots[read]) for read in self._steps[0][2]]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self._peak_bytes <= RECYCLED_IN_ALL:
            return self._run(inputs)
        with recycling_up_to(self._peak_bytes):
            return self._run(inputs)

    def _run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        slots = self._slots.copy()
        for number, position in self._inputs:
            slots[number] = inputs[position]
        for number, run, picked, releases in self._calls:
            slots[number] = run(*picked(slots))
            for released in releases:
                slots[released] = None
        return [slots[number] if fresh else self._copied(slots[number]) for number, fresh in self._outputs]


def picker(positions: Sequence[int]) -> Callable[[Sequence], Sequence]:
    return itemgetter(*positions) if len(positions) > 1 else lambda items: [items[n] for n in positions]
