"""A sparse tensor on a GPU."""

from typing import Any

import torch

from einloom.api.gpu.operands import signature_of
from einloom.api.operands import read_operand
from einloom.api.tensor import SparseTensor
from einloom.backends.gpu.stored import DeviceStored, from_dense


class DeviceSparseTensor(SparseTensor):
    """What `SparseTensor.to("cuda")` gives. Its arrays are PyTorch's. They cannot be read-only, so they are copies."""

    _data: Any

    def _hold(self, data: Any) -> None:
        data.pattern.lasting = True
        self._data, self._signature = data, signature_of("einloom", data)

    @classmethod
    def _snapshot(cls, data: Any, turn: tuple[int, ...]) -> SparseTensor:
        if not isinstance(data, DeviceStored):
            return cls._adopt(from_dense(data))
        return cls._adopt(data.transposed(turn) if turn else DeviceStored(data.pattern, data.values.clone()))

    @property
    def coords(self) -> Any:
        return self._data.pattern.coordinates()

    def _values(self) -> Any:
        return self._data.values.clone()

    def to_scipy(self) -> Any:
        return SparseTensor._adopt(self._data.to_host()).to_scipy()

    def _valued(self, values: Any) -> Any:
        signature, array = read_operand(values, "values")
        if signature.device != self.device:
            raise ValueError(f"the values are on {signature.device}, but the tensor is on {self.device}")
        if not isinstance(array, torch.Tensor):
            raise TypeError("the values must be a dense array")
        return DeviceStored(self._data.pattern, self._fitting(array).clone(memory_format=torch.contiguous_format))

    def __reduce__(self) -> tuple:
        return SparseTensor.to, (SparseTensor._adopt(self._data.to_host(), self.labels), self.device)
