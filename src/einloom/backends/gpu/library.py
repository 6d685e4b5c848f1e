"""The operations that PyTorch runs: solves, selections, and the element-wise functions that are not generated."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import numpy as np
import torch

from einloom.backends.gpu import indexing
from einloom.backends.gpu.arrays import TORCH_TYPES, gathered, signed
from einloom.backends.gpu.faults import fail_if
from einloom.backends.gpu.stored import DevicePattern, DeviceStored, from_dense, merge
from einloom.graph.adjoints import OneHot, Pullback, reselected
from einloom.graph.contraction import Empty
from einloom.graph.indexing import Diagonal, OutOfRange, Reshape, Select, Sparsify, Take
from einloom.graph.linalg import Eigh, Inverse, Qr, Solve
from einloom.graph.nodes import Map, Node
from einloom.graph.topk import TakeAlong, TopK
from einloom.mapping.streaming import Accumulate
from einloom.schedule.patterns import Merge, Merged

# Where PyTorch has NumPy's function under another name, or another function under its name.
_FUNCTIONS: dict[str, Callable] = {
    "asarray": torch.clone,
    "real": lambda x: torch.real(x).clone(),
    "imag": lambda x: torch.imag(x).clone() if x.is_complex() else torch.zeros_like(x),
    "positive": torch.clone,
    "conjugate": lambda x: torch.conj_physical(x).clone(),
    "equal": torch.eq,
    "power": torch.pow,
    "fabs": torch.abs,
    "rint": torch.round,
    "sign": lambda x: torch.sgn(x).where(x == x, x),
    "degrees": torch.rad2deg,
    "radians": torch.deg2rad,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
}


@singledispatch
def by_pytorch(operation: Any, node: Node, device: torch.device) -> Callable:
    """The step of `node`, as a function of its operands."""
    raise TypeError(f"{operation} does not run on a GPU")


@by_pytorch.register
def _map(operation: Map, node: Node, device: torch.device) -> Callable:
    name = operation.function.__name__
    function = _FUNCTIONS.get(name) or getattr(torch, name, None)
    if function is None or getattr(np, name, None) is not operation.function:
        raise TypeError(f"{name} does not run on a GPU: write it with other functions of NumPy")

    def argument(tensor: Any, indices: tuple[int, ...], pattern: DevicePattern | None) -> torch.Tensor:
        if isinstance(tensor, DeviceStored):
            return tensor.values
        if pattern is not None:
            return gathered(tensor, tuple(pattern.column(index) if index < node.ndim else 0 for index in indices))
        shape = [extent if index in indices else 1 for index, extent in enumerate(node.shape)]
        return tensor.permute(np.argsort(indices).tolist()).reshape(shape)

    def run(*operands: Any) -> Any:
        pattern = next((operand.pattern for operand in operands if isinstance(operand, DeviceStored)), None)
        terms = list(zip(operands, node.inputs))[operation.masked :]
        result = function(*(argument(*term, pattern).to(TORCH_TYPES[t]) for term, t in zip(terms, operation.types)))
        result = result.to(TORCH_TYPES[node.dtype]).expand((pattern.nnz,) if pattern else node.shape).contiguous()
        return result if pattern is None else DeviceStored(pattern, result)

    return run


@by_pytorch.register
def _empty(operation: Empty, node: Node, device: torch.device) -> Callable:
    dtype = TORCH_TYPES[node.dtype]
    if operation.fill is not None:
        return lambda *_: torch.empty(node.shape, dtype=dtype, device=device).fill_(operation.fill)
    pattern = DevicePattern.of(node.shape, [torch.empty(0, device=device)] * node.ndim)
    return lambda *_: DeviceStored(pattern, torch.empty(0, dtype=dtype, device=device))


by_pytorch.register(Merge, lambda operation, *_: partial(merge, operation.keep))
by_pytorch.register(Merged, lambda operation, *_: lambda pair, *_: pair[operation.side])
by_pytorch.register(Accumulate, lambda *_: lambda total, term: signed(total).add_(signed(term)).view(total.dtype))
by_pytorch.register(Sparsify, lambda *_: from_dense)


@by_pytorch.register
def _select(operation: Select, node: Node, device: torch.device) -> Callable:
    return partial(indexing.select, key=operation.parts(node.operands[0].shape), shape=node.shape)


@by_pytorch.register
def _diagonal(operation: Diagonal, node: Node, device: torch.device) -> Callable:
    return partial(indexing.diagonal, labels=operation.labels, shape=node.shape)


@by_pytorch.register
def _reshape(operation: Reshape, node: Node, device: torch.device) -> Callable:
    return partial(indexing.reshape, shape=node.shape)


@by_pytorch.register
def _take(operation: Take, node: Node, device: torch.device) -> Callable:
    mode, extent = operation.mode, node.operands[0].shape[operation.mode]

    def run(tensor: Any, given: torch.Tensor) -> Any:
        wanted = given.long()
        bad = (wanted < (0 if given.dtype == torch.uint64 else -extent)) | (wanted >= extent)

        def error() -> OutOfRange:
            return OutOfRange(
                f"take: index {gathered(given, bad)[0].item()} is out of range for mode {mode}, of extent {extent}"
            )

        if not extent and wanted.numel():
            raise error()
        fail_if(bad, error)
        return indexing.take(tensor, wanted % max(extent, 1), mode, node.shape)

    return run


@by_pytorch.register
def _pullback(operation: Pullback, node: Node, device: torch.device) -> Callable:
    selection = operation.selection
    select = by_pytorch(selection, reselected(node, node), device)

    def values_of(tensor: Any) -> torch.Tensor:
        return tensor.values if isinstance(tensor, DeviceStored) else tensor.reshape(-1)

    def run(gradient: Any, *rest: Any) -> Any:
        if isinstance(selection, TakeAlong):
            return gradient.new_zeros(node.shape).scatter_(selection.mode, rest[0], gradient)
        if not node.sparse:
            total, key = (
                gradient.new_zeros(node.shape),
                selection.parts(node.shape) if isinstance(selection, Select) else (),
            )
            view, falling = indexing.rising(total, key) if key else (select(total), [])
            view.copy_(gradient.flip(falling) if falling else gradient)
            return total
        pattern, given = rest[0].pattern, values_of(gradient)
        numbers = select(DeviceStored(pattern, torch.arange(1, pattern.nnz + 1, device=device)), *rest[1:])
        return DeviceStored(
            pattern, given.new_zeros(pattern.nnz + 1).index_put_((values_of(numbers),), given, True)[1:]
        )

    return run


@by_pytorch.register
def _one_hot(operation: OneHot, node: Node, device: torch.device) -> Callable:
    def run(wanted: torch.Tensor) -> DeviceStored:
        rows = (
            torch.unravel_index(torch.arange(wanted.numel(), device=device), wanted.shape)
            if wanted.numel()
            else [wanted.reshape(-1)] * wanted.ndim
        )
        pattern = DevicePattern.of(node.shape, [*rows, wanted.reshape(-1).long() % max(node.shape[-1], 1)])
        return DeviceStored(pattern, torch.ones(pattern.nnz, dtype=torch.bool, device=device))

    return run


@by_pytorch.register(Solve)
@by_pytorch.register(Inverse)
def _solve(operation: Solve | Inverse, node: Node, device: torch.device) -> Callable:
    dtype = TORCH_TYPES[node.dtype]

    def run(matrix: torch.Tensor, *right: torch.Tensor) -> torch.Tensor:
        if right:  # in full, since PyTorch would take a side with one mode fewer for a batch of vectors
            result, pivots = torch.linalg.solve_ex(matrix.to(dtype), right[0].to(dtype).expand(node.shape))
        else:
            result, pivots = torch.linalg.inv_ex(matrix.to(dtype))
        fail_if(pivots, lambda: np.linalg.LinAlgError("Singular matrix"))
        return result

    return run


@by_pytorch.register
def _eigh(operation: Eigh, node: Node, device: torch.device) -> Callable:
    def run(matrix: torch.Tensor) -> torch.Tensor:
        values, vectors = torch.linalg.eigh(matrix.to(TORCH_TYPES[node.dtype]), operation.triangle)
        return torch.cat([values[..., None, :], vectors], -2)

    return run


@by_pytorch.register
def _qr(operation: Qr, node: Node, device: torch.device) -> Callable:
    def run(matrix: torch.Tensor) -> torch.Tensor:
        q, r = torch.linalg.qr(matrix.to(TORCH_TYPES[node.dtype]))
        return torch.cat([q, r.mT], -2)

    return run


@by_pytorch.register
def _top(operation: TopK, node: Node, device: torch.device) -> Callable:
    def run(array: torch.Tensor) -> torch.Tensor:
        if array.is_floating_point():
            keys = (-array).where(array == array, torch.nan)  # a NaN with a sign would come first
        else:
            keys = ~signed(array) if signed(array) is array else ~signed(array) ^ torch.iinfo(signed(array).dtype).min
        return (
            torch.argsort(keys, dim=operation.mode, stable=True)
            .narrow(operation.mode, 0, node.shape[operation.mode])
            .clone()
        )

    return run


@by_pytorch.register
def _take_along(operation: TakeAlong, node: Node, device: torch.device) -> Callable:
    return lambda array, positions: signed(array).gather(operation.mode, positions).view(array.dtype)
