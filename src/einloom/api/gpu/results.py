"""Giving results on a GPU back as the kind of array that the operands were."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch

from einloom.api.gpu.tensor import DeviceSparseTensor
from einloom.api.signature import Signature
from einloom.backends.gpu.stored import DeviceStored
from einloom.graph.spec import Spec


def wrapper(spec: Spec, signatures: list[Signature]) -> Callable[[Any], Any]:
    """CuPy stands where NumPy and SciPy do on the host, and PyTorch where einloom's own tensors are alone."""
    libraries = {signature.library for signature in signatures if signature.device != "cpu"}
    if not spec.sparse:
        return _to_cupy if "cupy" in libraries and libraries.isdisjoint(("torch", "learned")) else _itself
    if "torch" in libraries and math.prod(spec.shape) < 2**63:  # which is all that PyTorch can count
        return _to_coo
    from_cupy = {signature.library for signature in signatures if signature.nnz is not None} == {"cupy"}
    is_held = len(spec.shape) == 2 and spec.dtype.char in "?fdFD" and max(*spec.shape, spec.entries) < 2**31
    return _to_cupy_csr if from_cupy and is_held else DeviceSparseTensor._adopt


def _itself(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _to_cupy(tensor: torch.Tensor) -> Any:
    return sys.modules["cupy"].from_dlpack(tensor)


def _to_coo(tensor: DeviceStored) -> torch.Tensor:
    coordinates = tensor.pattern.coordinates()
    return torch.sparse_coo_tensor(coordinates, tensor.values, tensor.shape, is_coalesced=True, check_invariants=False)


def _to_cupy_csr(tensor: DeviceStored) -> Any:
    indices = (own.to(torch.int32, copy=True) for own in (tensor.pattern.column(1), tensor.pattern.pointers()))
    return sys.modules["cupyx.scipy.sparse"].csr_matrix((*map(_to_cupy, (tensor.values, *indices)),), tensor.shape)
