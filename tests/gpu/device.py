"""Operands on the device that the tests have, and their way back."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import einloom as el
from tests import oracle
from tests.cases import pick

REAL = torch.cuda.is_available()
DEVICE = "cuda:0" if REAL else "cpu:0"
needs_gpu = pytest.mark.skipif(not REAL, reason="there is no GPU")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR|Sparse CSC|Sparse invariant", "ignore::RuntimeWarning")


def put(array):
    """A dense array as PyTorch's, and a sparse one as einloom's."""
    if sp.issparse(array) or isinstance(array, el.SparseTensor):
        return el.sparse(array).to(DEVICE)
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="))).to(DEVICE)


def put_as_any(operand, rng):
    """In a random one of the ways in which it may lie on the device."""
    tensor = put(operand)
    if isinstance(tensor, torch.Tensor):
        way = pick(rng, ["plain", "plain", "turned", "strided", "shifted"]) if tensor.ndim else "plain"
        if way == "turned":
            modes = [*range(tensor.ndim)][::-1]
            return tensor.permute(modes).contiguous().permute(modes)
        if way == "shifted":
            return torch.cat([tensor.reshape(-1)[:1], tensor.reshape(-1)])[min(tensor.numel(), 1) :].view(tensor.shape)
        return torch.stack([tensor, tensor], -1)[..., 0] if way == "strided" else tensor
    way = pick(rng, ["own", "own", "coo", *["csr", "csc"] * (tensor.ndim == 2)])
    if way == "coo":
        order = torch.from_numpy(rng.permutation(tensor.nnz)).to(DEVICE)
        return torch.sparse_coo_tensor(tensor.coords[:, order], tensor.values[order], tensor.shape)
    if way == "own" or tensor.dtype == np.float16:
        return tensor
    matrix = operand if getattr(operand, "format", "") == way else el.sparse(operand).to_scipy().asformat(way)
    layout = getattr(torch, f"sparse_{way}")
    return torch.sparse_compressed_tensor(
        *map(put, (matrix.indptr, matrix.indices, matrix.data)), matrix.shape, layout=layout
    )


def fetched(result):
    """A dense array of NumPy, from a result that must be on the device."""
    assert isinstance(result, torch.Tensor | el.SparseTensor)
    assert str(result.device).partition(":")[0] == DEVICE.partition(":")[0]
    if isinstance(result, torch.Tensor) and result.layout == torch.strided:
        return result.cpu().numpy()
    return el.sparse(result).to("cpu").to_dense()


def assert_matches(result, expected):
    oracle.assert_matches(fetched(result), expected)
