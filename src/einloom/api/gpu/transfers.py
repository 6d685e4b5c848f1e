"""Copying tensors between the host and GPUs."""

from typing import Any

import numpy as np
import torch

from einloom.api.gpu.operands import device_name
from einloom.api.gpu.tensor import DeviceSparseTensor
from einloom.api.operands import DEVICE_TYPES, read_operand
from einloom.api.tensor import SparseTensor
from einloom.backends.gpu.arrays import upload
from einloom.backends.gpu.faults import within_memory
from einloom.backends.gpu.stored import from_host
from einloom.graph.spec import checked_dtype


def present_device(name: str) -> str:
    """With its number."""
    if name.partition(":")[0] != "cuda":
        assert name.partition(":")[0] in DEVICE_TYPES
        return name
    if not (count := torch.cuda.device_count()) or not torch.cuda.is_available():
        cause = "finds no CUDA device" if torch.version.cuda else "was built without CUDA"
        raise RuntimeError(f"there is no GPU to use: PyTorch {torch.__version__} {cause}")
    number = int(name.partition(":")[2] or torch.cuda.current_device())
    if number >= count:
        raise ValueError(f"there is no device {name}: the last one is cuda:{count - 1}")
    return device_name(torch.device("cuda", number))


def to_device(tensor: SparseTensor | np.ndarray, device: str) -> Any:
    if isinstance(tensor, np.ndarray):
        with within_memory(tensor.nbytes, device):
            return upload(tensor.astype(checked_dtype(tensor.dtype, "the array"), copy=False), device)
    with within_memory(tensor.nnz * (4 * tensor.ndim + tensor.dtype.itemsize), device):
        return DeviceSparseTensor._adopt(from_host(tensor._data, torch.device(device)), tensor.labels)


def to_host(tensor: Any) -> Any:
    if isinstance(tensor, SparseTensor):
        return SparseTensor._adopt(tensor._data.to_host(), tensor.labels)  # type: ignore[attr-defined]
    array: Any = read_operand(tensor, "the array")[1]
    return array.to("cpu", copy=True).numpy()
