"""Replaying a plan's launches as one CUDA graph, which spares the host its work between them."""

from threading import Lock
from typing import NamedTuple
from weakref import ReferenceType, ref

import torch

from einloom.backends.gpu.faults import Fault, raise_first
from einloom.backends.gpu.stored import DeviceStored
from einloom.graph.linalg import Eigh
from einloom.graph.nodes import Constant, Input, Map
from einloom.runtime.gpu import DeviceExecutor
from einloom.schedule.steps import Schedule, Step


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    dense: list[torch.Tensor]  # where it reads its dense inputs; sparse ones it reads in place
    results: list
    faults: list[Fault]


def device_executor(schedule: Schedule, name: str, replay: bool) -> DeviceExecutor:
    device = torch.device(name)
    replays = replay and device.type == "cuda" and all(map(_can_replay, schedule.steps))
    return (ReplayingExecutor if replays else DeviceExecutor)(schedule, device)


def _can_replay(step: Step) -> bool:
    """Whether a step, once it has run, never waits for the device again: it makes no pattern from the data."""
    node = step.node
    if step.tiled or isinstance(node.operation, Input | Constant | Map):
        return True
    return not (step.body or isinstance(node.operation, Eigh) or any(own.sparse for own in (node, *node.operands)))


class ReplayingExecutor(DeviceExecutor):
    """It records the second call in a row that has the same sparse tensors, and replays for as long as those stay."""

    def __init__(self, schedule: Schedule, device: torch.device) -> None:
        super().__init__(schedule, device)
        self._seen: list[ReferenceType] | None = None
        self._recording: Recording | None = None
        self._lock, self._stream = Lock(), torch.cuda.current_stream(device)

    def _results(self, inputs: list) -> tuple[list, list[Fault]]:
        sparse = [ref(own) for own in inputs if type(own) is DeviceStored]
        dense = [own for own in inputs if type(own) is not DeviceStored]
        with self._lock:
            if sparse != self._seen or torch.cuda.is_current_stream_capturing():
                self._seen, self._recording = sparse, None
                return super()._results(inputs)
            if (stream := torch.cuda.current_stream()) != self._stream:  # whose replay may still read the inputs
                stream.wait_stream(self._stream)
                self._stream = stream
            recording = self._recording = self._recording or self._recorded(inputs)
            _copy(recording.dense, dense)
            recording.graph.replay()
            values = [own.values if type(own) is DeviceStored else own for own in recording.results]
            _copy(copies := [torch.empty_like(own) for own in values], values)
            results = [
                DeviceStored(own.pattern, copy) if type(own) is DeviceStored else copy
                for own, copy in zip(recording.results, copies)
            ]
            raise_first(recording.faults)
            return results, []

    def _recorded(self, inputs: list) -> Recording:
        own = [tensor if type(tensor) is DeviceStored else tensor.clone() for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            results, faults = super()._results(own)
        return Recording(graph, [tensor for tensor in own if type(tensor) is not DeviceStored], results, faults)


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
