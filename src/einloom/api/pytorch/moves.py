"""Moving a distributed tensor that has a history. It stays the same tensor, so its gradient only moves back."""

from typing import Any

import torch

from einloom.api.distributed import DistTensor
from einloom.api.pytorch.frames import split
from einloom.api.tensor import SparseTensor
from einloom.mapping.placement import Layout


def moved_with_history(tensor: DistTensor, target: Layout) -> DistTensor:
    values = _Move.apply(tensor, target, frames := list[Any](), tensor._history)
    return frames[0](values)


def local_with_history(tensor: DistTensor) -> Any:
    return (
        split(local)[0](tensor._history) if isinstance(local := tensor.local, SparseTensor) else tensor._history.clone()
    )


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: DistTensor, target: Layout, frames: list, _: torch.Tensor) -> torch.Tensor:
        context.source, (context.frame, values) = tensor.layout, split(tensor._moved(target))
        frames.append(context.frame)
        return values

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple:
        return None, None, None, split(context.frame(gradient)._moved(context.source))[1]
