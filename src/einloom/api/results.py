"""Giving results back as the kind of array that the operands were."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from einloom.api.tracing import Trace
from einloom.graph.nodes import Node, Tensor
from einloom.graph.spec import Spec
from einloom.mapping.placement import Layout
from einloom.storage.levels import index_type
from einloom.storage.stored import Stored, from_blocks


def wrapper(node: Node, layout: Layout, traced: Trace) -> Callable[[Any], Any]:
    """What turns the data of an output into the user's result."""
    from einloom.api.distributed import DistTensor  # which runs programs itself

    from_scipy = {signature.library for signature in traced.signatures if signature.nnz is not None} == {"scipy"}
    if traced.distributed:
        return partial(
            DistTensor, shape=node.shape, layout=layout.simplified(), from_scipy=from_scipy, blocks=node.blocks
        )
    if traced.device != "cpu":
        from einloom.api.gpu import results

        return results.wrapper(node.spec, [] if traced.internal else traced.signatures)
    libraries = set() if traced.internal else {signature.library for signature in traced.signatures}
    if "torch" in libraries or ("learned" in libraries and not node.sparse):
        if (blocks := node.blocks) is None:
            return to_torch
        return lambda values: to_torch(from_blocks(blocks, values))
    return from_library(node.spec, from_scipy, shared=len(traced.graph.outputs) > 1)


def from_library(spec: Spec, from_scipy: bool, shared: bool) -> Callable[[Any], Any]:
    """With `shared`, something else may hold on to the pattern, so a mutable result needs a copy of it."""
    from einloom.api.blocks import BlockTensor  # which run programs themselves
    from einloom.api.tensor import SparseTensor

    if spec.blocks is not None:
        return partial(BlockTensor._adopt, structure=spec.blocks)
    if not spec.sparse:
        return np.asarray if spec.shape else lambda array: array[()]
    if from_scipy and len(spec.shape) == 2 and spec.dtype != np.float16:
        return lambda tensor: to_csr(tensor, copy=shared)
    return SparseTensor._adopt


@cache
def _csr_attributes() -> tuple[type, dict]:
    from scipy.sparse import csr_array

    return csr_array, vars(csr_array((1, 1)))


def to_csr(tensor: Stored, copy: bool) -> Any:
    pointers, columns = tensor.pattern.csr()
    if copy or pointers.dtype is not columns.dtype or (pointers.itemsize < 8 and max(tensor.shape) >= 2**31):
        index = index_type(max(len(columns), *tensor.shape))
        pointers, columns = pointers.astype(index), columns.astype(index)
    # Filled in directly, since the constructor's checks alone take longer than a small call may.
    kind, attributes = _csr_attributes()
    matrix: Any = object.__new__(kind)
    vars(matrix).update(attributes, _shape=tensor.shape, indptr=pointers, indices=columns, data=tensor.values)
    return matrix


def to_torch(tensor: Tensor) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(tensor, Stored):
        return torch.from_numpy(tensor)
    coordinates, values = (
        torch.from_numpy(np.array(tensor.pattern.columns(), np.int64)),
        torch.from_numpy(tensor.values),
    )
    return torch.sparse_coo_tensor(coordinates, values, tensor.shape, is_coalesced=True, check_invariants=False)
