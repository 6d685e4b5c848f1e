"""Running the steps of a plan on a GPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from einloom.backends.gpu import arrays
from einloom.backends.gpu.faults import FAULTS, Fault, out_of_memory, raise_first
from einloom.backends.gpu.library import by_pytorch
from einloom.backends.gpu.loops import looped
from einloom.backends.gpu.products import dense_product
from einloom.backends.gpu.runner import TiledRunner
from einloom.backends.gpu.spgemm.tensors import sparse_product
from einloom.backends.gpu.stored import DeviceStored
from einloom.distributed.transport import Transport
from einloom.graph.loop import Loop
from einloom.graph.nodes import Contract
from einloom.runtime.executor import Executor
from einloom.schedule.steps import Schedule, Step


class DeviceExecutor(Executor):
    """Numbers and small constants among the inputs may be NumPy's."""

    def __init__(self, schedule: Schedule, device: torch.device, transport: Transport | None = None) -> None:
        self.device = device
        super().__init__(schedule, transport, str(device))

    def _constant(self, value: np.ndarray) -> torch.Tensor:
        return arrays.constant(value, self.device)

    def _bound(self, step: Step) -> Callable:
        node = step.node
        if step.tiled:
            return TiledRunner(node, step.tiled, self.device)
        if isinstance(node.operation, Contract):
            return dense_product(step) if step.orders else sparse_product(node)
        if isinstance(node.operation, Loop):
            return looped(step, self.device, partial(DeviceExecutor, device=self.device))
        return by_pytorch(node.operation, node, self.device)

    @staticmethod
    def _copied(tensor: Any) -> Any:
        return DeviceStored(tensor.pattern, tensor.values.clone()) if type(tensor) is DeviceStored else tensor.clone()

    def __call__(self, inputs: Sequence[Any]) -> list:
        device = self.device
        if device.type == "cuda" and torch.cuda.current_device() != device.index:
            with torch.cuda.device(device):
                return self(inputs)
        try:
            results, faults = self._results([self._constant(own) if type(own) is np.ndarray else own for own in inputs])
        except torch.OutOfMemoryError as error:
            way_out = ", or have it work on slices with el.program(memory_limit=)"
            raise out_of_memory(self._peak_bytes, device, way_out) from error.with_traceback(None)
        raise_first(faults)
        return results

    def _results(self, inputs: list) -> tuple[list, list[Fault]]:
        token = FAULTS.set(faults := list[Fault]())
        try:
            return self._run(inputs), faults
        finally:
            FAULTS.reset(token)
