"""Taking the arrays of PyTorch and CuPy that lie on a GPU. Values are read in place, and coordinates are checked."""

from collections.abc import Sequence
from typing import Any

import torch

from einloom.backends.gpu.arrays import NUMPY_TYPES, index_dtype
from einloom.backends.gpu.ordering import is_increasing
from einloom.backends.gpu.stored import DevicePattern, DeviceStored, from_coordinates
from einloom.storage.statistics import bucket
from einloom.storage.stored import check_coordinates, check_pointers


def device_name(device: torch.device) -> str:
    return f"{device.type}:{device.index or 0}"


def signature_of(library: str, tensor: DeviceStored, turn: tuple[int, ...] = ()) -> tuple:
    return library, tensor.shape, tensor.dtype, bucket(tensor.nnz), turn, None, None, device_name(tensor.values.device)


def read_torch(tensor: torch.Tensor, name: str, library: str = "torch") -> tuple[tuple, Any]:
    if (dtype := NUMPY_TYPES.get(tensor.dtype)) is None:
        raise TypeError(f"{name} has type {tensor.dtype}; use booleans, integers, float16/32/64 or complex64/128")
    shape, layout = tuple(tensor.shape), tensor.layout
    if layout == torch.strided:
        return (library, shape, dtype, None, (), None, None, device_name(tensor.device)), _plain(tensor)
    if layout == torch.sparse_csr and len(shape) == 2:
        return _rows(library, shape, tensor.crow_indices(), tensor.col_indices(), tensor.values().detach(), name)
    if layout == torch.sparse_csc and len(shape) == 2:
        return _rows(
            library, shape[::-1], tensor.ccol_indices(), tensor.row_indices(), tensor.values().detach(), name, (1, 0)
        )
    entries = tensor.to_sparse_coo()
    stored = checked_entries(entries._indices(), entries._values(), shape, name)
    return signature_of(library, stored), stored


def read_cupy(array: Any, name: str) -> tuple[tuple, Any]:
    return read_torch(_from_cupy(array), name, "cupy")


def read_cupy_sparse(matrix: Any, name: str) -> tuple[tuple, Any]:
    if matrix.format in ("csr", "csc"):
        arrays = map(_from_cupy, (matrix.indptr, matrix.indices, matrix.data))
        shape, turn = (matrix.shape, ()) if matrix.format == "csr" else (matrix.shape[::-1], (1, 0))
        return _rows("cupy", shape, *arrays, name, turn)  # type: ignore[call-arg]
    entries = matrix.tocoo()
    stored = checked_entries(
        [*map(_from_cupy, (entries.row, entries.col))], _from_cupy(entries.data), matrix.shape, name
    )
    return signature_of("cupy", stored), stored


def checked_entries(columns: Sequence[torch.Tensor], values: torch.Tensor, shape: tuple, name: str) -> DeviceStored:
    """It has its own coordinates, but may share `values`."""
    if not shape:
        raise ValueError("a sparse tensor needs at least one mode")
    columns, values = list(columns), _plain(values)
    if len(values):
        *in_range, is_ordered = torch.stack([*map(_in_range, columns, shape), is_increasing(columns)]).tolist()
        for mode in (mode for mode, is_so in enumerate(in_range) if not is_so):
            check_coordinates(columns[mode].cpu().numpy(), shape[mode], f"{name}, mode {mode}")
        if not is_ordered:
            return from_coordinates(columns, values, shape)
    own = [column.to(index_dtype(extent), copy=True) for column, extent in zip(columns, shape)]
    return DeviceStored(DevicePattern.of(shape, own), values)


def _rows(
    library: str, shape: tuple, pointers: Any, columns: Any, values: Any, name: str, turn: tuple[int, ...] = ()
) -> tuple[tuple, DeviceStored]:
    if pointers.shape != (shape[0] + 1,):
        raise ValueError(f"{name}: there are {len(pointers)} pointers, but the matrix needs {shape[0] + 1}")
    nnz = min(len(columns), len(values))
    is_valid = (pointers[0] == 0) & (pointers[-1] == nnz) & (pointers[1:] >= pointers[:-1]).all()
    if nnz:
        rises = torch.ones(nnz + 1, dtype=torch.bool, device=values.device)
        torch.gt(columns[1:nnz], columns[: nnz - 1], out=rises[1:nnz])
        is_valid &= _in_range(columns, shape[1]) & rises.index_fill_(0, pointers.long().clamp(0, nnz), True).all()
    if is_valid.item():
        own = pointers.to(index_dtype(nnz), copy=True), columns[:nnz].to(index_dtype(shape[1]), copy=True)
        stored = DeviceStored(DevicePattern.of_rows(shape, *own), _plain(values[:nnz]))
    else:  # damaged, or only out of order
        check_pointers(pointers.cpu().numpy(), nnz, name)
        rows = torch.repeat_interleave(pointers.diff())
        stored = checked_entries([rows, columns[: len(rows)]], values[: len(rows)], shape, name)
    return signature_of(library, stored, turn), stored


def _in_range(column: torch.Tensor, extent: int) -> torch.Tensor:
    least, greatest = torch.aminmax(column)
    return (least >= 0) & (greatest.long() < extent)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """With its values in its memory, and no history."""
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        return tensor.detach().resolve_conj().resolve_neg()
    return tensor


def _from_cupy(array: Any) -> torch.Tensor:
    """PyTorch has no negative strides."""
    return torch.from_dlpack(array.copy() if min(array.strides, default=0) < 0 else array)
