"""Dense tensors on a device are PyTorch's. These are the few ways in which they differ from NumPy's."""

from collections.abc import Sequence

import numpy as np
import torch

from einloom.graph.spec import DTYPES
from einloom.machine.cache import BoundedCache
from einloom.storage.levels import index_type

TORCH_TYPES: dict[np.dtype, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in DTYPES}
NUMPY_TYPES = {own: np.dtype(dtype.str) for dtype, own in TORCH_TYPES.items()}
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}

REMEMBERED_BYTES = 1 << 17

_uploaded: BoundedCache[torch.Tensor] = BoundedCache(256)


def index_dtype(largest: int) -> torch.dtype:
    return TORCH_TYPES[index_type(largest)]


def upload(array: np.ndarray, device: torch.device | str) -> torch.Tensor:
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W"])).to(device, copy=True)


def constant(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """An array that nothing writes to. A small one is copied to the device only if its contents are new."""
    if array.nbytes > REMEMBERED_BYTES:
        return upload(array, device)
    key = array.dtype, array.shape, array.tobytes(), device
    known = _uploaded.get(key)
    return _uploaded.add(key, upload(array, device)) if known is None else known


def packed(tensor: torch.Tensor) -> torch.Tensor:
    """In C order, at an address that allows 16-byte loads."""
    if tensor.is_contiguous() and not tensor.data_ptr() % 16:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def signed(tensor: torch.Tensor) -> torch.Tensor:
    """The same bits. PyTorch neither indexes nor adds the wider integers without a sign."""
    return tensor.view(_SIGNED[tensor.dtype]) if tensor.dtype in _SIGNED else tensor


def gathered(tensor: torch.Tensor, key: torch.Tensor | Sequence) -> torch.Tensor:
    return signed(tensor)[key].view(tensor.dtype)


def as_parts(tensor: torch.Tensor) -> torch.Tensor:
    """As a kernel sees it."""
    if tensor.is_complex():
        return torch.view_as_real(tensor)
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def repeated(counts: torch.Tensor, total: int) -> tuple[torch.Tensor, torch.Tensor]:
    """For `total` items in runs of `counts`: each one's run, and its place there."""
    runs = torch.repeat_interleave(counts, output_size=total)
    return runs, torch.arange(total, device=counts.device) - (counts.cumsum(0) - counts)[runs]
