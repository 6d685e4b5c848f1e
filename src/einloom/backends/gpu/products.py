"""Dense products, by cuBLAS through PyTorch, in the full precision of their type."""

import math
from collections.abc import Callable
from threading import Lock

import torch

from einloom.backends.gpu.arrays import TORCH_TYPES
from einloom.graph.nodes import Contract, Indices
from einloom.schedule.gpu.products import as_matrices
from einloom.schedule.steps import Step

_SETTINGS, _settings_lock = torch.backends.cuda.matmul, Lock()
# For each type, a switch of PyTorch's and its value that lets cuBLAS round more, and the value that does not.
_ROUNDING = {
    torch.float16: ("allow_fp16_reduced_precision_reduction", True, False),
    **dict.fromkeys((torch.float32, torch.complex64), ("fp32_precision", "tf32", "ieee")),
}


def dense_product(step: Step) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    node = step.node
    assert isinstance(node.operation, Contract)
    modes = as_matrices(node, dict(zip(node.operands, step.orders)))
    halves = all(tensor.dtype.char == "e" for tensor in (node, *node.operands))  # which cuBLAS sums in float32
    dtype, wanted = TORCH_TYPES[node.dtype if halves else node.operation.accumulator], TORCH_TYPES[node.dtype]
    lying = modes.output_modes(node)

    def volume(indices: Indices) -> int:
        return math.prod(node.extents[index] for index in indices)

    def matrices(number: int, rows: Indices, columns: Indices) -> Callable[[torch.Tensor], torch.Tensor]:
        indices, operand = node.inputs[number], node.operands[number]
        batch = tuple(index for index in modes.batch if index in indices)
        order = tuple(
            map(indices.index, dict.fromkeys([*(i for i in batch + rows + columns if i in indices), *indices]))
        )
        shape = (*[volume(batch)] * bool(modes.batch), volume(rows), volume(columns))
        cast, turns, groups = (
            TORCH_TYPES[operand.dtype] != dtype,
            order != operand.output,
            shape != tuple(operand.shape[mode] for mode in order),
        )

        def arranged(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.to(dtype) if cast else tensor
            tensor = tensor.permute(order) if turns else tensor
            tensor = tensor.reshape(shape) if groups else tensor
            return tensor.expand(volume(modes.batch), -1, -1) if batch != modes.batch else tensor

        return arranged

    left, right = matrices(modes.left, modes.rows, modes.inner), matrices(1 - modes.left, modes.inner, modes.columns)
    multiply = _unrounded(torch.bmm if modes.batch else torch.mm, dtype)
    shape, turn_back = tuple(node.shape[mode] for mode in lying), tuple(map(lying.index, node.output))
    groups = shape != (*[volume(modes.batch)] * bool(modes.batch), volume(modes.rows), volume(modes.columns))

    def run(*operands: torch.Tensor) -> torch.Tensor:
        result = multiply(left(operands[modes.left]), right(operands[1 - modes.left]))
        result = result if dtype == wanted else result.to(wanted)
        result = result.view(shape) if groups else result
        return result.permute(turn_back) if lying != node.output else result

    return run


def _unrounded(multiply: Callable, dtype: torch.dtype) -> Callable:
    if dtype not in _ROUNDING:
        return multiply
    name, loose, strict = _ROUNDING[dtype]

    def run(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        with _settings_lock:
            if getattr(_SETTINGS, name) != loose:
                return multiply(left, right)
            setattr(_SETTINGS, name, strict)
            try:
                return multiply(left, right)
            finally:
                setattr(_SETTINGS, name, loose)

    return run
