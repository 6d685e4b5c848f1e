"""The operands and results of a call that autograd records."""

from typing import Any

import numpy as np
import torch

from einloom.api.operands import whole
from einloom.api.pytorch.frames import split
from einloom.api.signature import Held, Signature
from einloom.api.tensor import SparseTensor, sparse
from einloom.backends.gpu.ordering import is_increasing
from einloom.storage.stored import Stored


def settled(operand: Any, data: Any, signature: Signature, is_saved: bool) -> Any:
    """What a pass takes in place of an operand and its `data`: it changes only if autograd sees that."""
    if signature.is_wrapped and not isinstance(operand, Held):
        operand = operand.float() if signature.library == "bfloat16" else operand
        return operand if operand.layout == torch.strided else learned(operand)
    if signature.nnz is None:
        if isinstance(operand, Held | torch.Tensor):
            return operand
        return (np.array(data) if signature.device == "cpu" else data.clone()) if is_saved else data
    if signature.blocks is not None and signature.layout:
        raise TypeError("a distributed block-sparse tensor takes no part in gradients; distribute el.sparse of it")
    if signature.blocks is not None:
        return SparseTensor._adopt(whole(signature, data))
    if isinstance(operand, Held):
        return SparseTensor._adopt(data) if signature.turn else operand
    copies = is_saved and signature.library != "torch"
    if signature.device != "cpu":
        from einloom.api.gpu.tensor import DeviceSparseTensor

        return DeviceSparseTensor._adopt(type(data)(data.pattern, data.values.clone()) if copies else data)
    own = data.checked()
    return SparseTensor._adopt(Stored(own.pattern, own.values.copy()) if copies else own)


def learned(tensor: torch.Tensor) -> SparseTensor:
    """A sparse tensor of PyTorch's as one of einloom's, with the history of its values."""
    entries = tensor.to_sparse_coo().coalesce()
    if not is_increasing(list(entries.indices())):
        raise ValueError("a sparse tensor that requires a gradient must have sorted indices and no duplicates")
    return split(sparse(entries.detach()))[0](entries.values())


def with_learned_values(tensor: SparseTensor, values: torch.Tensor) -> SparseTensor:
    own = values.float() if values.dtype == torch.bfloat16 else values.clone()
    result = split(tensor.with_values(own.detach()))[0](own)
    result._signature = Signature(*result._signature)._replace(library="learned")  # even while gradients are off
    return result


def as_coo(tensor: SparseTensor, values: torch.Tensor) -> torch.Tensor:
    return _AsCoo.apply(
        torch.from_numpy(tensor.coords.copy()) if tensor.device == "cpu" else tensor.coords, values, tensor.shape
    )


class _AsCoo(torch.autograd.Function):
    """PyTorch's own constructor passes no second derivative, and says nothing of it."""

    @staticmethod
    def forward(context: Any, coordinates: torch.Tensor, values: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
        result = torch.sparse_coo_tensor(coordinates, values, shape, is_coalesced=True, check_invariants=False)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple:
        mask = context.saved_tensors[0].detach()
        if gradient.is_sparse and torch.equal((gradient := gradient.coalesce()).indices(), mask.indices()):
            return None, gradient.values(), None
        return None, gradient.sparse_mask(mask).coalesce().values(), None
