"""Linear layers: the dense weights of the graph layers, and one whose weights are sparse."""

import math
from typing import Any

import numpy as np
import torch

import einloom as el
from einloom.api.devices import device_of


def checked_features(x: Any) -> int:
    """Their width."""
    if len(shape := tuple(getattr(x, "shape", ()))) != 2:
        raise ValueError(f"the features must be a matrix with a row for each node, but have the shape {shape}")
    return shape[1]


class Weights(torch.nn.Module):
    """A `weight` of shape (out, in), with Glorot's start. With `inputs` of -1 it is made when that is first known."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.weight = (
            torch.nn.UninitializedParameter() if inputs < 0 else torch.nn.Parameter(torch.empty(outputs, inputs))
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if not torch.nn.parameter.is_lazy(self.weight):
            torch.nn.init.xavier_uniform_(self.weight)

    def for_width(self, inputs: int) -> torch.Tensor:
        if torch.nn.parameter.is_lazy(self.weight):
            self.weight.materialize((self.outputs, inputs))
            self.reset_parameters()
        if self.weight.shape[1] != inputs:
            raise ValueError(f"the layer takes {self.weight.shape[1]} features, but was given {inputs}")
        return self.weight

    def _load_from_state_dict(self, state: dict, prefix: str, *rest: Any) -> None:
        if torch.nn.parameter.is_lazy(self.weight) and (given := state.get(f"{prefix}weight")) is not None:
            self.for_width(given.shape[1])
        super()._load_from_state_dict(state, prefix, *rest)


@el.program
def _affine(x: Any, weight: Any, bias: Any) -> Any:
    result = el.einsum("...i,oi->...o", x, weight, sparse=False)
    return result if bias is None else result + bias


class SparseLinear(torch.nn.Module):
    """`x @ weight.T + bias`, for a `weight` of shape (out, in) that keeps the pattern that it is given.

    A dense weight gives the entries that are not zero, as after pruning. `values` and `coords` are in its state.
    """

    def __init__(self, weight: Any, bias: bool | torch.Tensor = True) -> None:
        super().__init__()
        matrix = el.sparse(weight.detach() if isinstance(weight, torch.Tensor) else weight)
        if matrix.ndim != 2 or matrix.dtype.kind != "f":
            raise ValueError(f"the weight must be a matrix of floating-point numbers, not {matrix}")
        self.out_features, self.in_features = matrix.shape
        values, coords = (torch.tensor(a) if isinstance(a, np.ndarray) else a for a in (matrix.values, matrix.coords))
        self.values = torch.nn.Parameter(values)
        self.register_buffer("coords", coords)
        if bias is True:
            bias = values.new_empty(self.out_features).uniform_(-1, 1) / math.sqrt(max(self.in_features, 1))
        self.bias = None if bias is False or bias is None else torch.nn.Parameter(bias.detach().clone())
        self._pattern: el.SparseTensor | None = None

    @property
    def weight(self) -> el.SparseTensor:
        """With the history of `values`."""
        if self._pattern is None or self._pattern.device != device_of(self.values):
            shape, numbers = (
                (self.out_features, self.in_features),
                torch.arange(len(self.values), device=self.values.device),
            )
            pattern = el.sparse(torch.sparse_coo_tensor(self.coords, numbers, shape, check_invariants=False))
            if pattern.nnz != len(numbers) or not (pattern.to("cpu").values == np.arange(len(numbers))).all():
                raise ValueError("the coords of a SparseLinear must be distinct and in order")
            self._pattern = pattern
        return self._pattern.with_values(self.values)

    @torch.compiler.disable
    def forward(self, x: Any) -> Any:
        """The layer, applied along the last mode of `x`."""
        result = _affine(x, self.weight, self.bias)
        return result.to(x.dtype) if isinstance(x, torch.Tensor) and x.dtype == self.values.dtype else result

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._pattern = None
        super()._load_from_state_dict(*arguments)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, nnz={len(self.values)}"
