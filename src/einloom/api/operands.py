"""Taking operands from other libraries, without a copy where that is safe."""

import math
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from einloom.api.signature import Held, Signature
from einloom.graph.nodes import Tensor
from einloom.graph.operators import Operators
from einloom.graph.spec import Spec, checked_dtype
from einloom.storage.levels import Compressed
from einloom.storage.statistics import bucket
from einloom.storage.stored import Borrowed, Listed, Stored, Turned, check_pointers, from_blocks

DEVICE_TYPES = {"cuda"}  # of PyTorch, whose tensors go to the GPU back end
ORDERED_FROM = 4096  # entries of a dense operand, from which a copy into C order costs enough to repay another plan
_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


Reader = Callable[[Any, str], tuple[tuple, Any]]  # from an operand and its name to its signature and its data


def _reader_of(kind: type) -> Reader | None:
    """How to read objects of this class; None if they are not operands."""
    if issubclass(kind, Held):
        return _read_held
    if kind is Spec:
        return lambda spec, _: (("einloom", spec.shape, spec.dtype, spec.nnz, (), None, None, spec.device), None)
    if kind in (float, complex):
        return lambda number, _: ((kind.__name__, (), np.dtype(kind)), np.array(number))
    if kind is np.ndarray:
        return lambda array, _: _read_dense("numpy", array)
    if _is_a(kind, "scipy.sparse", "sparray") or _is_a(kind, "scipy.sparse", "spmatrix"):
        return _read_scipy
    if _is_a(kind, "sparse", "SparseArray"):
        return _read_pydata
    if _is_a(kind, "torch", "Tensor"):
        return _read_torch
    if _is_a(kind, "cupy", "ndarray"):
        return _on_gpu().read_cupy
    if _is_a(kind, "cupyx.scipy.sparse", "spmatrix"):
        return _on_gpu().read_cupy_sparse
    if _is_a(kind, "numpy.ma", "MaskedArray"):
        raise TypeError("masked arrays are not supported: fill them, or pass their entries as a sparse tensor")
    static = issubclass(kind, Operators | np.integer | np.bool_ | np.str_ | type)
    return _read_array if hasattr(kind, "__array__") and not static else None


reader_of: Callable[[type], Reader | None] = cache(_reader_of)


def read_operand(operand: Any, name: str) -> tuple[Signature, Tensor]:
    """Anything that NumPy can make an array of is an operand here."""
    if isinstance(operand, Spec):
        raise TypeError(f"{name} is a spec, which has no data: only plan() takes specs")
    read, data = (reader_of(type(operand)) or _read_array)(operand, name)
    if (signature := Signature(*read)).tracked:
        raise TypeError(f"{name} requires a gradient, which this would not pass on; detach it")
    return read_operand(operand.float(), name) if signature.is_wrapped else (signature, data)


def whole(signature: Signature, data: Tensor) -> Tensor:
    """The operand itself, checked, from what its reader gave."""
    if signature.device != "cpu":
        raise TypeError(f"this takes a tensor on the CPU, but was given one on {signature.device}")
    if not isinstance(data, Stored):
        return data if signature.blocks is None else from_blocks(signature.blocks, data)
    return data.transposed(signature.turn) if signature.turn else data.checked()


def is_sparse(operand: Any) -> bool:
    kind = type(operand)
    if isinstance(operand, Held):
        return operand._signature[3] is not None
    if _is_a(kind, "torch", "Tensor"):
        return not _is_strided(operand)
    return _is_a(kind, "cupyx.scipy.sparse", "spmatrix") or reader_of(kind) in [_read_scipy, _read_pydata]


def is_compressed_matrix(operand: Any) -> bool:
    """Whether `operand` is of one of SciPy's CSR and CSC classes."""
    return reader_of(type(operand)) is _read_scipy and operand.format in ("csr", "csc")


def _is_a(kind: type, module: str, name: str) -> bool:
    """Without importing `module`: if it is not loaded, nothing is one of its classes."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


@cache
def require_gpu_extra() -> None:
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        raise ImportError(f'running on a GPU needs {" and ".join(missing)}: pip install "einloom[gpu]"')


@cache
def _on_gpu() -> Any:
    require_gpu_extra()
    from einloom.api.gpu import operands

    return operands


def _read_held(tensor: Held, _: str) -> tuple[tuple, Tensor]:
    if type(data := tensor._data) is Turned and not tensor._distributed:
        return ("einloom", data.base.shape, data.dtype, bucket(data.nnz), data.order), data.base
    return (tensor._signature if tensor._history is None else _with_history(tensor)), data


def _with_history(tensor: Held) -> Signature:
    return Signature(*tensor._signature)._replace(tracked=tensor._tracked)


def _read_array(operand: Any, name: str) -> tuple[tuple, np.ndarray]:
    return _read_dense("numpy", np.asarray(operand))


def _read_dense(library: str, array: np.ndarray) -> tuple[tuple, np.ndarray]:
    if array.size >= ORDERED_FROM and not array.flags.c_contiguous:
        steps = [-abs(stride) if stride and n > 1 else -math.inf for stride, n in zip(array.strides, array.shape)]
        order = tuple(sorted(range(array.ndim), key=steps.__getitem__))
        gaps = array.strides[order[-1]] == array.itemsize and not array.transpose(order).flags.c_contiguous
        return Signature(library, array.shape, array.dtype, order=order, gaps=gaps), array
    return (library, array.shape, array.dtype), array


def _read_scipy(matrix: Any, name: str) -> tuple[tuple, Stored]:
    shape, layout = matrix.shape, matrix.format
    if layout in ("csr", "csc") and len(shape) == 2:
        return _read_compressed("scipy", shape, layout, matrix.indptr, matrix.indices, matrix.data, name)
    if layout == "bsr":  # SciPy's conversion trusts the indices
        rows, columns = (extent // block for extent, block in zip(shape, matrix.blocksize))
        _borrow((rows, columns), matrix.indptr, matrix.indices, np.zeros(len(matrix.data), bool), name).checked()
    if layout in ("bsr", "dia"):
        return _read_scipy(matrix.tocsr(), name)
    if layout == "csr":
        return _read_list("scipy", [matrix.indices[: matrix.nnz]], matrix.data[: matrix.nnz], shape, name)
    entries = matrix.tocoo(copy=False)
    return _read_list("scipy", entries.coords, entries.data, shape, name)


def _read_compressed(
    library: str, shape: tuple[int, ...], layout: str, pointers: Any, indices: Any, values: Any, name: str
) -> tuple[tuple, Stored]:
    shape = shape if layout == "csr" else shape[::-1]
    tensor = _borrow(shape, np.asarray(pointers), np.asarray(indices), np.asarray(values), name)
    return (library, shape, tensor.values.dtype, bucket(len(tensor.values)), (1, 0) * (layout == "csc")), tensor


def _read_list(
    library: str, columns: Any, values: np.ndarray, shape: tuple[int, ...], name: str
) -> tuple[tuple, Stored]:
    tensor = listed(columns, values, shape, name)
    return Signature(library, shape, tensor.dtype, bucket(min(len(values), math.prod(shape))), listed=True), tensor


def _borrow(
    shape: tuple[int, ...], pointers: np.ndarray, columns: np.ndarray, values: np.ndarray, name: str
) -> Borrowed:
    if pointers.shape != (shape[0] + 1,) or columns.ndim != 1 or values.ndim != 1:
        raise ValueError(f"{name}: indptr has shape {pointers.shape}, but the matrix needs {shape[0] + 1} pointers")
    nnz = pointers.item(-1)
    if not (len(columns) == len(values) == nnz and pointers.item(0) == 0):
        check_pointers(pointers, min(len(columns), len(values)), name)
        columns, values = columns[:nnz], values[:nnz]
    if not (pointers.dtype is columns.dtype in _INDEX_TYPES and pointers.flags.carray and columns.flags.carray):
        if pointers.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
            raise TypeError(f"{name}: indptr and indices must be integers, not {pointers.dtype} and {columns.dtype}")
        pointers, columns = _as_index(pointers), _as_index(columns)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return Borrowed(shape, Compressed(pointers, columns), values, name)


def _read_pydata(array: Any, name: str) -> tuple[tuple, Tensor]:
    if array.fill_value != 0:
        raise ValueError(f"{name} has the fill value {array.fill_value}, but absent entries must be 0")
    if not array.ndim:
        return _read_array(array.todense(), name)
    entries = array.asformat("coo")
    return _read_list("pydata", entries.coords, entries.data, array.shape, name)


def _read_torch(tensor: Any, name: str) -> tuple[tuple, Tensor]:
    torch = sys.modules["torch"]
    if not (is_dense := tensor.layout == torch.strided) and tensor.dense_dim():
        raise TypeError(f"{name} is a hybrid sparse tensor; convert it with to_dense().to_sparse()")
    if (kind := tensor.device.type) != "cpu" and kind not in DEVICE_TYPES:
        raise TypeError(f"{name} is on the device {tensor.device}, but einloom runs on the CPU and on CUDA devices")
    if (tracked := tensor.requires_grad and torch.is_grad_enabled()) or tensor.dtype is torch.bfloat16:
        library, dtype = _library_and_type(tensor.dtype)
        device = f"{kind}:{tensor.device.index or 0}" if kind in DEVICE_TYPES else "cpu"
        nnz = None if is_dense else bucket(tensor._nnz())
        return (library, tuple(tensor.shape), dtype, nnz, (), None, None, device, tracked), tensor
    if kind in DEVICE_TYPES:
        return _on_gpu().read_torch(tensor, name)
    if is_dense:
        return _read_dense("torch", tensor.numpy(force=True))
    shape = tuple(tensor.shape)
    if tensor.layout in (torch.sparse_csr, torch.sparse_csc) and tensor.ndim == 2:
        by_rows, values = tensor.layout == torch.sparse_csr, tensor.values().numpy(force=True)
        level = (
            (tensor.crow_indices(), tensor.col_indices()) if by_rows else (tensor.ccol_indices(), tensor.row_indices())
        )
        return _read_compressed(
            "torch", shape, "csr" if by_rows else "csc", level[0].numpy(), level[1].numpy(), values, name
        )
    entries = tensor.to_sparse_coo()
    return _read_list("torch", entries._indices().numpy(), entries._values().numpy(force=True), shape, name)


@cache
def _library_and_type(dtype: Any) -> tuple[str, np.dtype]:
    name = str(dtype).removeprefix("torch.")
    return (name, np.dtype(np.float32)) if name == "bfloat16" else ("torch", np.dtype(name))


def _is_strided(tensor: Any) -> bool:
    return tensor.layout == sys.modules["torch"].strided


def listed(columns: Any, values: np.ndarray, shape: tuple[int, ...], name: str) -> Listed:
    """From one array of coordinates for each mode."""
    for mode, (column, _) in enumerate(zip(columns, shape, strict=True)):
        if column.shape != values.shape or values.ndim != 1:
            raise ValueError(
                f"{name}: mode {mode} has {column.size} coordinates, but the values have shape {values.shape}"
            )
        if column.dtype.kind not in "iu" and column.size:
            raise TypeError(f"{name}: coordinates must be integers, not {column.dtype}")
    return Listed(
        [_as_index(column) for column in columns],
        values.astype(checked_dtype(values.dtype, name), copy=False),
        shape,
        name,
    )


def _as_index(array: np.ndarray) -> np.ndarray:
    return np.require(array, array.dtype if array.dtype in _INDEX_TYPES else np.int64, ["C", "A"])
