"""What a plan knows of an operand, which einloom's own tensors carry with them."""

import sys
from typing import Any, NamedTuple

import numpy as np

from einloom.graph.nodes import Tensor
from einloom.graph.operators import Operators
from einloom.graph.spec import Spec, checked_dtype
from einloom.mapping.placement import Layout
from einloom.storage.blocks import Blocks


class Signature(NamedTuple):
    """All that a plan may know of an operand. Readers return it as a plain tuple, which is quicker to make."""

    # numpy, scipy, pydata, torch, cupy or einloom; float or complex for a Python number; learned for a SparseTensor
    # whose values are PyTorch's; bfloat16 for a tensor of that type, which is read as float32
    library: str
    shape: tuple[int, ...]
    dtype: np.dtype
    nnz: int | None = None
    turn: tuple[int, ...] = ()  # the operand's modes, if the data and `shape` are of a transpose, as for CSC arrays
    layout: Layout | None = None
    blocks: Blocks | None = None  # the data is then their flat values
    device: str = "cpu"
    tracked: bool = False  # by autograd
    order: tuple[int, ...] = ()  # of a dense operand's modes in memory, unless it is one block in C order
    gaps: bool = False  # between its rows
    listed: bool = False  # the data is a `Listed`

    @property
    def is_wrapped(self) -> bool:
        """Whether PyTorch has work before and after a call. Its reader then gives a tensor of PyTorch's as it is."""
        return self.tracked or self.library == "bfloat16"

    @property
    def shared(self) -> "Signature":
        """What must be equal on all ranks."""
        return self._replace(library="", device=self.device.partition(":")[0], order=(), gaps=False, listed=False)

    def spec(self, name: str) -> Spec:
        return Spec(self.shape, checked_dtype(self.dtype, name), self.nnz, self.device, self.blocks)

    @property
    def seen(self) -> Spec:
        """The operand as its user sees it."""
        shape = tuple(self.shape[mode] for mode in self.turn) or self.shape
        return Spec(shape, self.dtype.newbyteorder("="), self.nnz, self.device, self.blocks)


class Held(Operators):
    """One of einloom's own tensors."""

    _WAY_OUT = "to_dense() gives its data"
    _signature: tuple
    _data: Tensor
    _history: Any = None  # its values, or this rank's, as a tensor that requires a gradient

    @property
    def _tracked(self) -> bool:
        return self._history is not None and sys.modules["torch"].is_grad_enabled()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._signature[1]

    @property
    def dtype(self) -> np.dtype:
        return self._signature[2]

    @property
    def _distributed(self) -> bool:
        return Signature(*self._signature).layout is not None
