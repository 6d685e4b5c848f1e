"""Replaying a plan's launches as one CUDA graph, which spares the host its work between them."""

from threading import Lock
from typing import NamedTuple
from weakref import ref

import torch

from einloom.backends.gpu.faults import Fault, raise_first
from einloom.backends.gpu.stored import DeviceStored
from einloom.distributed.transport import Transport
from einloom.graph.linalg import Eigh
from einloom.graph.nodes import Constant, Input, Map
from einloom.runtime.gpu import DeviceExecutor
from einloom.schedule.steps import Schedule, Step

IN_PLACE_BYTES = 1 << 24  # from which a dense input is read where it lies, for as long as it stays there


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    copies: dict[int, torch.Tensor]  # of the inputs that it does not read in place
    results: list
    faults: list[Fault]


def device_executor(schedule: Schedule, name: str, transport: Transport | None, replay: bool) -> DeviceExecutor:
    device = torch.device(name)
    if replay and transport is None and device.type == "cuda" and all(map(_can_replay, schedule.steps)):
        return ReplayingExecutor(schedule, device)
    return DeviceExecutor(schedule, device, transport)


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
        self._places: dict[int, object] | None = None  # of the inputs that are read in place
        self._moving: set[int] = set()  # large dense inputs that have been seen in two places
        self._recording: Recording | None = None
        self._lock, self._stream = Lock(), torch.cuda.current_stream(device)

    def _results(self, inputs: list) -> tuple[list, list[Fault]]:
        if torch.cuda.is_current_stream_capturing():
            return super()._results(inputs)
        with self._lock:
            if not self._lie_as_before(inputs):
                self._recording = None
                return super()._results(inputs)
            if (stream := torch.cuda.current_stream()) != self._stream:  # whose replay may still read the copies
                stream.wait_stream(self._stream)
                self._stream = stream
            recording = self._recording = self._recording or self._recorded(inputs)
            _copy([*recording.copies.values()], [inputs[position] for position in recording.copies])
            recording.graph.replay()
            values = [own.values if type(own) is DeviceStored else own for own in recording.results]
            _copy(copies := [torch.empty_like(own) for own in values], values)
            results = [
                DeviceStored(own.pattern, copy) if type(own) is DeviceStored else copy
                for own, copy in zip(recording.results, copies)
            ]
            raise_first(recording.faults)
            return results, []

    def _lie_as_before(self, inputs: list) -> bool:
        before, places = self._places, dict[int, object]()
        for position, own in enumerate(inputs):
            if type(own) is DeviceStored:
                places[position] = ref(own)
            elif own.nbytes >= IN_PLACE_BYTES and position not in self._moving:
                place = places[position] = own.data_ptr(), own.stride()
                if before and before[position] != place:
                    self._moving.add(position)
                    del places[position]
        self._places = places
        return places == before

    def _recorded(self, inputs: list) -> Recording:
        copies = {position: own.clone() for position, own in enumerate(inputs) if position not in (self._places or ())}
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            results, faults = super()._results([copies.get(position, own) for position, own in enumerate(inputs)])
        return Recording(graph, copies, results, faults)


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
