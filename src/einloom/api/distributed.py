"""Tensors whose blocks live on the ranks of an MPI job."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from einloom.api.eager import Eager
from einloom.api.operands import Signature, read_operand, whole
from einloom.api.results import from_library
from einloom.api.tensor import SparseTensor, read_only
from einloom.distributed.mpi import world
from einloom.distributed.redistribute import boxes, move, only_on, transfer
from einloom.graph.nodes import Tensor
from einloom.graph.spec import Spec, checked_dtype
from einloom.graph.tracer import CAPTURE
from einloom.mapping.placement import Placements, Replicated, Split, block, default_placements
from einloom.runtime.executor import copied
from einloom.storage.statistics import bucket
from einloom.storage.stored import Stored


class DistTensor(Eager):
    """An immutable dense or sparse tensor over all ranks. Every rank must make every call on it, in the same order."""

    def __init__(self, local: Tensor, shape: tuple[int, ...], placements: Placements, from_scipy: bool = False) -> None:
        self._data, self.placements, self.nnz = local, placements, None
        if isinstance(local, Stored):
            counts = world().share(len(local.values))
            self.nnz = counts[0] if placements == (Replicated(),) else sum(counts)
        library, nnz = "scipy" if from_scipy else "einloom", None if self.nnz is None else bucket(self.nnz)
        self._signature = Signature(library, shape, local.dtype, nnz, False, placements)

    @property
    def local(self) -> np.ndarray | SparseTensor:
        """This rank's block, read-only."""
        return SparseTensor._adopt(self._data) if isinstance(self._data, Stored) else read_only(self._data)

    @property
    def local_slices(self) -> tuple[slice, ...]:
        """Where `local` lies in the whole tensor."""
        held = block(self.shape, self.placements, (world().ranks,), world().rank)
        return tuple(slice(span.start, span.stop) for span in held)

    def map(self, function: Callable) -> Any:
        """Apply `function`, which takes and returns an array, to the stored values only."""
        if CAPTURE.get() is not None:
            return super().map(function)

        def mapped() -> Tensor:
            if isinstance(local := self.local, SparseTensor):
                return local.map(function)._data
            if (result := np.asarray(function(local))).shape != local.shape:
                raise ValueError(
                    f"map needs a function that keeps the shape {local.shape}, not one that gives {result.shape}"
                )
            return np.array(result, checked_dtype(result.dtype, "the function's result"))

        return self._like(world().together(mapped), self.placements)

    def _like(self, local: Tensor, placements: Placements) -> "DistTensor":
        return DistTensor(local, self.shape, placements, self._signature[0] == "scipy")

    def _moved(self, target: Placements) -> "DistTensor":
        if target == self.placements:
            return self
        return self._like(copied(move(self._data, self._spec, self.placements, target, world())), target)

    @property
    def _spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.nnz)

    def item(self) -> Any:
        """The value of a tensor with one entry, on every rank."""
        if self.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single number; use el.gather")
        return gather(self.reshape(()) if self.ndim else self).item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __repr__(self) -> str:
        return f"<DistTensor {self._spec}, {', '.join(map(str, self.placements))} over {world().ranks} ranks>"


def distribute(tensor: Any = None, root: int = 0, *, mode: int | None = None) -> DistTensor:
    """Spread `tensor`, as rank `root` has it, over all ranks. The others may pass None.

    It is split along `mode`: by default the first that gives every rank a share, or else the longest.
    """
    if isinstance(tensor, DistTensor):
        return tensor if mode is None else tensor._moved((Split(normalize_axis_index(mode, tensor.ndim)),))
    transport = world()

    def described() -> tuple[Tensor | None, tuple]:
        if _checked_root(root) != transport.rank:
            return None, (root, getattr(tensor, "shape", None))
        if tensor is None:
            raise ValueError(f"rank {root} is the root, so it must pass a tensor, not None")
        signature, data = read_operand(tensor, "the tensor")
        data = whole(signature, data)
        spec = Spec(data.shape, checked_dtype(data.dtype, "the tensor"), signature.nnz)
        split = (
            default_placements(spec.shape, (transport.ranks,))
            if mode is None
            else (Split(normalize_axis_index(mode, len(spec.shape))),)
        )
        return data, (root, spec.shape, spec, split, signature.library == "scipy")

    data, own = transport.together(described)
    views = transport.share(own)
    if len(roots := {view[0] for view in views}) > 1:
        raise ValueError(f"the ranks pass different roots: {sorted(roots)}")
    _, shape, spec, placements, from_scipy = views[root]
    for rank, (_, other, *_) in enumerate(views):
        if other is not None and tuple(other) != shape:
            raise ValueError(f"the tensor has shape {shape} on rank {root} but {tuple(other)} on rank {rank}")
    local = transfer(data, spec, only_on(root, shape, transport), boxes(shape, placements, transport), transport)
    assert local is not None
    return DistTensor(local, shape, placements, from_scipy)


def gather(tensor: Any, root: int | None = None) -> Any:
    """The whole of a distributed tensor: on every rank, or on `root` alone and None elsewhere."""
    if not isinstance(tensor, DistTensor):
        raise TypeError(f"gather takes a DistTensor, not {type(tensor).__name__}")
    transport = world()
    transport.together(lambda: root is None or _checked_root(root))
    if len(views := set(transport.share((root, str(tensor._spec), tensor.placements)))) > 1:
        raise ValueError(f"the ranks gather different tensors, or to different roots: {sorted(map(str, views))}")
    result: Tensor | None
    if tensor.placements == (Replicated(),):
        result = copied(tensor._data) if root in (None, transport.rank) else None
    else:
        held = boxes(tensor.shape, tensor.placements, transport)
        wanted = (
            boxes(tensor.shape, (Replicated(),), transport) if root is None else only_on(root, tensor.shape, transport)
        )
        result = transfer(tensor._data, tensor._spec, held, wanted, transport)
    return None if result is None else from_library(tensor._spec, tensor._signature[0] == "scipy", shared=True)(result)


def _checked_root(root: int) -> int:
    if not 0 <= operator.index(root) < world().ranks:
        raise ValueError(f"root must be a rank from 0 to {world().ranks - 1}, not {root}")
    return root
