"""Tensors whose blocks live on the ranks of an MPI job."""

import operator
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from einloom.api.blocks import BlockTensor
from einloom.api.devices import device_of, moved
from einloom.api.eager import Eager
from einloom.api.labels import Labels
from einloom.api.operands import read_operand, whole
from einloom.api.results import from_library
from einloom.api.signature import Signature
from einloom.api.tensor import SparseTensor, read_only
from einloom.distributed.job import world
from einloom.distributed.redistribute import mover
from einloom.distributed.sparse import SparseMove
from einloom.graph.nodes import Tensor
from einloom.graph.spec import Spec, checked_dtype
from einloom.graph.tracer import CAPTURE
from einloom.machine.host import launched_ranks
from einloom.mapping.cuts import by_entries
from einloom.mapping.dealing import Deal, deal
from einloom.mapping.placement import Boxes, Layout, Replicated, default_layout, replicated, split
from einloom.mapping.routes import Route, only_on, route
from einloom.storage.blocks import Blocks, sliced
from einloom.storage.profile import Profile, profile_of, sampled_positions
from einloom.storage.statistics import bucket
from einloom.storage.stored import Stored


class DistTensor(Eager):
    """An immutable dense or sparse tensor over all ranks. Every rank must make every call on it, in the same order.

    Its `layout` has the grid and the tensor's placements, and `nnz` is None if it is dense.
    """

    _WAY_OUT = "el.gather gives its data"

    def __init__(
        self,
        local: Tensor,
        shape: tuple[int, ...],
        layout: Layout,
        from_scipy: bool = False,
        blocks: Blocks | None = None,
        labels: Labels | None = None,
    ) -> None:
        """`layout` is simplified, so that equal blocks give equal signatures."""
        self._data, self.layout, self.nnz, self.labels = local, layout, None, labels
        own = _described(local)
        if own.nnz is not None:
            self.nnz = sum(world().share(own.nnz)) // layout.parts(Replicated())
        library, nnz = "scipy" if from_scipy else "einloom", None if self.nnz is None else bucket(self.nnz)
        if blocks is not None:
            self.nnz = nnz = blocks.size
        self._blocks, self._signature = (
            blocks,
            Signature(library, shape, own.dtype, nnz, (), layout, blocks, own.device),
        )

    @property
    def device(self) -> str:
        """Where this rank's part is."""
        return device_of(self)

    def to(self, device: Any) -> "DistTensor":
        """With each rank's part on its `device`. Here "cuda" is the GPU that has the rank's number within its node."""
        if self._blocks is not None or self._history is not None:
            raise TypeError("a distributed tensor cannot change its device if it is block-sparse or has a history")
        job = world()
        name = f"cuda:{job.hosts[: job.rank].count(job.hosts[job.rank])}" if str(device) == "cuda" else device
        local = job.together(lambda: moved(self.local, name))
        return self._like(getattr(local, "_data", local), self.layout)

    @property
    def local(self) -> np.ndarray | SparseTensor | BlockTensor:
        """This rank's part, read-only."""
        if self._blocks is not None:
            return BlockTensor._adopt(
                np.asarray(self._data), sliced(self._blocks, self.layout.block(self.shape, world().rank))
            )
        if self.device != "cpu":
            return _on_device(self._data, None, copy=True)
        return SparseTensor._adopt(self._data) if isinstance(self._data, Stored) else read_only(self._data)

    @property
    def local_slices(self) -> tuple[slice, ...]:
        """Where `local` lies in the whole tensor."""
        return tuple(
            slice(span.start, span.stop, span.step if span.step > 1 else None)
            for span in self.layout.block(self.shape, world().rank)
        )

    def map(self, function: Callable) -> Any:
        """Apply `function`, which takes and returns an array, to the stored values only."""
        if CAPTURE.get() is not None or self._tracked or self.device != "cpu":
            return super().map(function)

        def mapped() -> Tensor:
            if isinstance(local := self.local, SparseTensor | BlockTensor):
                return local.map(function)._data
            if (result := np.asarray(function(local))).shape != local.shape:
                raise ValueError(
                    f"map needs a function that keeps the shape {local.shape}, not one that gives {result.shape}"
                )
            return np.array(result, checked_dtype(result.dtype, "the function's result"))

        return self._like(world().together(mapped), self.layout)

    def _like(self, local: Tensor, layout: Layout) -> "DistTensor":
        return DistTensor(local, self.shape, layout, self._signature[0] == "scipy", self._blocks, self.labels)

    def _moved(self, target: Layout) -> "DistTensor":
        if (target := target._replace(dealt=self._blocks is not None).simplified()) == self.layout:
            return self
        if self._tracked:
            from einloom.api.pytorch.moves import moved_with_history

            return moved_with_history(self, target)
        return self._like(_mover(self._spec, self.layout, target)(self._data), target)

    @property
    def _spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.nnz, self.device, self._blocks)

    def _only_entry(self) -> Any:
        scalar: Any = self.reshape(()) if self.ndim else self
        return scalar._data.item()  # which is on every rank

    def backward(self) -> None:
        """Run autograd from a loss that was computed from tensors that require gradients."""
        if not self._tracked:
            raise RuntimeError("this tensor was computed from nothing that requires a gradient")
        gather(self).backward()

    def __repr__(self) -> str:
        return f"<DistTensor {self._spec}, {self.layout} over {world().ranks} ranks>"


def _described(local: Any) -> Spec:
    if isinstance(local, np.ndarray | np.generic):
        return Spec(local.shape, local.dtype)
    if isinstance(local, Stored):
        return Spec(local.shape, local.dtype, local.nnz)
    if hasattr(local, "pattern"):
        local.pattern.lasting = True
        return Spec(local.shape, local.dtype, local.nnz, device_of(local.values))
    return read_operand(local, "the block")[0].seen


def _on_device(data: Any, labels: Labels | None, copy: bool) -> Any:
    from einloom.api.gpu.tensor import DeviceSparseTensor  # which loads PyTorch

    return DeviceSparseTensor._adopt(data, labels) if hasattr(data, "pattern") else data.clone() if copy else data


def distribute(tensor: Any = None, root: int = 0, *, mode: int | None = None) -> DistTensor:
    """Spread `tensor`, as rank `root` has it, over all ranks. The others may pass None.

    It is split along `mode`: by default the first that gives every rank a share, or else the longest. The ranks get
    about as many entries each.
    """
    transport = world()
    if isinstance(tensor, DistTensor):
        return tensor if mode is None else tensor._moved(agreed_layout(tensor.shape, mode))

    def described() -> tuple[Tensor | None, tuple]:
        if _checked_root(root) != transport.rank:
            return None, (root, getattr(tensor, "shape", None))
        if tensor is None:
            raise ValueError(f"rank {root} is the root, so it must pass a tensor, not None")
        data, spec, from_scipy = _own_operand(tensor, "the tensor", keep_blocks=True)
        layout, labels = _layout(spec.shape, mode), tensor.labels if isinstance(tensor, SparseTensor) else None
        if isinstance(data, Stored):
            layout = by_entries(layout, profile_of(data.pattern, sampled_positions(data.nnz, transport.ranks)))
        return data, (root, spec.shape, spec, layout, from_scipy, None if spec.shape else data, labels)

    data, own = transport.together(described)
    views = transport.share(own)
    if len(roots := {view[0] for view in views}) > 1:
        raise ValueError(f"the ranks pass different roots: {sorted(roots)}")
    _, shape, spec, layout, from_scipy, scalar, labels = views[root]
    for rank, (_, other, *_) in enumerate(views):
        if other is not None and tuple(other) != shape:
            raise ValueError(f"the tensor has shape {shape} on rank {root} but {tuple(other)} on rank {rank}")
    if not shape:
        return DistTensor(np.array(scalar, spec.dtype), shape, layout)
    if spec.blocks is not None:
        way = Deal(spec, replicated(transport.ranks), layout._replace(dealt=True).simplified(), root, scatters=True)
        return DistTensor(mover(spec, way, transport)(data), shape, way.target, blocks=spec.blocks)
    result = _assembled(data, spec, only_on(root, shape, transport.ranks), layout, from_scipy)
    result.labels = labels
    return result


def from_entries(read: Callable[[], tuple[np.ndarray, np.ndarray, tuple[int, ...]]]) -> DistTensor:
    """Each rank can `read` some coordinates and values, and the whole shape. Those are dropped as soon as can be."""
    (coords, values, shape), transport = read(), world()
    ends = np.cumsum([0, *transport.share(len(values))])
    positions = sampled_positions(nnz := int(ends[-1]), transport.ranks) - ends[transport.rank]
    sample = np.hstack(transport.share(coords[:, positions[(positions >= 0) & (positions < len(values))]]))
    layout = by_entries(_layout(shape, None), Profile(shape, nnz, list(sample), ()))
    way = Route(replicated(transport.ranks).boxes(shape), layout.boxes(shape), np.zeros(transport.ranks, int))
    move = SparseMove(Spec(shape, values.dtype, nnz), way, transport)
    arrived = move.exchanged(coords.__getitem__, values)
    del coords, values
    return DistTensor(move.assembled(arrived), shape, layout)


def from_local(block: Any, mode: int = 0) -> DistTensor:
    """The ranks' dense or sparse blocks, joined along `mode` in the order of the ranks. Their lengths may differ.

    They are copied and evened out.
    """
    transport = world()

    def described() -> tuple[Tensor, tuple[Spec, bool, int]]:
        data, spec, from_scipy = _own_operand(block, "the block")
        return data, (spec, from_scipy, normalize_axis_index(mode, len(spec.shape)))

    data, own = transport.together(described)
    views = transport.share(own)
    first, _, mode = views[0]
    kinds = [(s.dtype, s.sparse, m, s.shape[:m], s.shape[m + 1 :]) for s, _, m in views]
    for rank, (spec, _, other) in enumerate(views):
        if kinds[rank] != kinds[0]:
            raise ValueError(
                f"blocks may differ only in their length along the mode, but rank 0 has {first} along mode {mode} "
                f"and rank {rank} has {spec} along mode {other}"
            )
    stop = np.array([spec.shape for spec, *_ in views])
    start, ends = np.zeros_like(stop), np.cumsum(stop[:, mode])
    start[:, mode], stop[:, mode] = ends - stop[:, mode], ends
    joined = Spec(tuple(stop[-1].tolist()), first.dtype, first.nnz)
    return _assembled(data, joined, Boxes(start, stop), _layout(joined.shape, mode), all(view[1] for view in views))


def _own_operand(tensor: Any, name: str, keep_blocks: bool = False) -> tuple[Tensor, Spec, bool]:
    """Its data, its spec, and whether it is SciPy's."""
    if isinstance(tensor, DistTensor):
        raise TypeError(f"{name} is distributed already")
    signature, data = read_operand(tensor, name)
    if keep_blocks and signature.blocks is not None:
        return data, signature.spec(name), False
    data = whole(signature, data)
    return data, Spec(data.shape, checked_dtype(data.dtype, name), signature.nnz), signature.library == "scipy"


def _assembled(data: Tensor | None, spec: Spec, held: Boxes, layout: Layout, from_scipy: bool) -> DistTensor:
    way = Route(held, layout.boxes(spec.shape), np.zeros(layout.ranks, int))
    return DistTensor(mover(spec, way, world())(data), spec.shape, layout, from_scipy)


def _layout(shape: tuple[int, ...], mode: int | None) -> Layout:
    ranks = world().ranks
    layout = default_layout(shape, ranks) if mode is None else split(normalize_axis_index(mode, len(shape)), ranks)
    return layout.simplified()


def agreed_layout(shape: tuple[int, ...], mode: int | None, *others: object) -> Layout:
    """Of a tensor split along `mode`. All ranks must have the same arguments."""
    layout = world().together(lambda: _layout(shape, mode))
    views = world().share(", ".join(map(str, (f"shape {shape}", layout, *others))))
    for rank, view in enumerate(views):
        if view != views[0]:
            raise ValueError(f"the ranks disagree: rank 0 has {views[0]}, but rank {rank} has {view}")
    return layout


def process_count() -> int:
    """The number of ranks that mpiexec, srun or torchrun started, and 1 without them."""
    return 1 if launched_ranks() == 1 and not world.cache_info().currsize else world().ranks


def process_rank() -> int:
    """The number of this rank, from 0."""
    return 0 if process_count() == 1 else world().rank


def bytes_sent() -> int:
    """Bytes of tensors that this rank has sent so far. Summed over the ranks, a call adds its plan's `comm_bytes`."""
    return world().bytes_sent


def gather(tensor: Any, root: int | None = None) -> Any:
    """The whole of a distributed tensor: on every rank, or on `root` alone and None elsewhere."""
    if not isinstance(tensor, DistTensor):
        raise TypeError(f"gather takes a DistTensor, not {type(tensor).__name__}")
    transport = world()
    transport.together(lambda: root is None or _checked_root(root))
    view = repr((None if root is None else int(root), Signature(*tensor._signature).shared))
    if not transport.agree(token=zlib.crc32(view.encode())):
        views = sorted(set(transport.share(f"{tensor._spec}, {tensor.layout}, to root {root}")))
        raise ValueError(f"the ranks gather different tensors, or to different roots: {'; '.join(views)}")
    if tensor._tracked and root is None:
        from einloom.api.pytorch.moves import local_with_history

        return local_with_history(tensor._moved(replicated(transport.ranks)))
    spec = tensor._spec
    result = _mover(spec, tensor.layout, replicated(transport.ranks), root)(tensor._data)
    if root not in (None, transport.rank):
        return None
    if tensor.device != "cpu":
        return _on_device(result, tensor.labels, copy=False)
    if tensor.labels:
        return SparseTensor._adopt(result, tensor.labels)  # type: ignore[arg-type]
    return from_library(spec, tensor._signature[0] == "scipy", shared=True)(result)


@lru_cache(maxsize=64)
def _mover(spec: Spec, source: Layout, target: Layout, root: int | None = None) -> Callable[..., Tensor]:
    """Kept, since working out a small move takes longer than making it. With `root`, only that rank wants a block."""
    if dealt := deal(spec, source, target):
        return mover(spec, dealt._replace(root=root), world())
    way = route(spec, source, target)
    if root is not None and spec.shape:
        way = Route(way.held, only_on(root, spec.shape, target.ranks), way.groups)
    return mover(spec, way, world())


def _checked_root(root: int) -> int:
    if not 0 <= operator.index(root) < world().ranks:
        raise ValueError(f"root must be a rank from 0 to {world().ranks - 1}, not {root}")
    return root
