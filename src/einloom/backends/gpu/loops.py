"""Running a loop over slices on a device. Its body is scheduled once for each kind of slice."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

import torch

from einloom.backends.gpu import indexing
from einloom.backends.gpu.arrays import TORCH_TYPES
from einloom.backends.gpu.stored import DeviceStored, from_coordinates
from einloom.graph.loop import Loop
from einloom.graph.nodes import identity
from einloom.graph.spec import Spec
from einloom.schedule.steps import Schedule, Step


def looped(step: Step, device: torch.device, executor: Callable[[Schedule], Callable[[Sequence], list]]) -> Callable:
    node, loop, schedule = step.node, step.node.operation, step.body
    assert isinstance(loop, Loop) and schedule is not None

    @cache
    def body(specs: tuple[Spec, ...]) -> Callable:
        return executor(schedule(loop.sized(specs)))

    def run(*tensors: Any) -> Any:
        total: Any = None
        if not node.sparse:
            total = torch.empty(node.shape, dtype=TORCH_TYPES[node.dtype], device=device)
            total.fill_(identity(loop.reduce, node.dtype))
        for box in product(*loop.cuts(node)):
            keys = [tuple(box[index] for index in indices) for indices in node.inputs]
            slices = [
                tensor if (shape := tuple(map(len, key))) == tensor.shape else indexing.select(tensor, key, shape)
                for tensor, key in zip(tensors, keys)
            ]
            (part,), key = body(loop.specs(node, box))(slices), box[: node.ndim]
            if node.sparse:
                total = _joined(total, part, key, node.shape, loop.reduce)
            else:
                getattr(torch, loop.reduce)(place := indexing.select(total, key, part.shape), part, out=place)
        return total

    return run


def _joined(
    total: DeviceStored | None, part: DeviceStored, key: Sequence[range], shape: tuple, reduce: str
) -> DeviceStored:
    columns, values = [own.long() + span.start for own, span in zip(part.pattern.columns(), key)], part.values
    if total is not None:
        columns, values = [*map(torch.cat, zip(total.pattern.columns(), columns))], torch.cat([total.values, values])
    return from_coordinates(columns, values, shape, reduce)
