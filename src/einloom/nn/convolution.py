"""Graph convolution (Kipf and Welling), with the arguments and parameter names of PyTorch Geometric."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

import einloom as el
from einloom.nn.dropout import Mask, checked_share, drawn_mask
from einloom.nn.graphs import padded_adjacency
from einloom.nn.linear import Weights, checked_features
from einloom.nn.padding import padded, trimmed
from einloom.nn.ranks import require_equal_parameters


@el.program
def convolved(adjacency: Any, x: Any, layers: list[tuple[Mask | None, Any, Any]]) -> Any:
    """With a ReLU between the layers. Each is one product, so the planner picks which factors meet first."""
    for number, (mask, weight, bias) in enumerate(layers):
        x = np.maximum(x, 0) if number else x
        x = el.einsum("ij,jf,hf->ih", adjacency, x if mask is None else mask.applied(x), weight)
        x = x if bias is None else x + bias
    return x


class GCNConv(torch.nn.Module):
    """`forward` takes dense, sparse or distributed features, and `edge_index` or a sparse matrix.

    That has a row for each target. An `in_channels` of -1 is taken from the first features. With `cached`, the first
    graph serves for all later calls.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__()
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops is part of the normalisation, so it needs normalize=True")
        self.in_channels, self.out_channels, self.improved, self.cached = in_channels, out_channels, improved, cached
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.normalize, self.flow = normalize, flow
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.lin = Weights(in_channels, out_channels)
        self._adjacency: Any = None

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        self._adjacency = None

    def _matrix(self, nodes: int, rows: int, graph: Any, edge_weight: torch.Tensor | None) -> Any:
        if self._adjacency is not None:
            return self._adjacency
        options = self.improved, self.add_self_loops, self.normalize, self.flow
        matrix = padded_adjacency(graph, nodes, rows, edge_weight, self.lin.weight.dtype, *options)
        self._adjacency = matrix if self.cached and self.normalize else None
        return matrix

    @torch.compiler.disable
    def forward(self, x: Any, edge_index: Any, edge_weight: torch.Tensor | None = None) -> Any:
        """A row for each node."""
        return _forward(self, [(self, 0.0)], x, edge_index, edge_weight)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class GCN(torch.nn.Module):
    """Layers with ReLU and dropout between them, as one program. `options` are those of `GCNConv`."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be 1 or more, not {num_layers}")
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels or hidden_channels]
        self.convs = torch.nn.ModuleList(GCNConv(*pair, **options) for pair in pairwise(widths))
        self.dropout, self.input_dropout = checked_share(dropout), checked_share(input_dropout)

    def reset_parameters(self) -> None:
        for layer in self.convs:
            layer.reset_parameters()

    @torch.compiler.disable
    def forward(self, x: Any, edge_index: Any, edge_weight: torch.Tensor | None = None) -> Any:
        """A row for each node."""
        shares = [self.input_dropout, *[self.dropout] * len(self.convs)]
        return _forward(self, list(zip(self.convs, shares)), x, edge_index, edge_weight)


def _forward(model: torch.nn.Module, layers: list[tuple[GCNConv, float]], x: Any, graph: Any, edge_weight: Any) -> Any:
    """Each layer comes with the dropout before it."""
    first, beside = layers[0][0], graph if isinstance(graph, el.DistTensor) else x
    weight = first.lin.for_width(checked_features(x))
    require_equal_parameters(model, x, graph)
    nodes, x, steps = x.shape[0], x if first.cached else padded(x, graph), []
    for layer, share in layers:
        mask = drawn_mask(share * model.training, nodes, width := layer.lin.weight.shape[1], beside)
        steps.append((mask and mask.grown(x.shape[0], width), layer.lin.weight, layer.bias))
    result = trimmed(convolved(first._matrix(nodes, x.shape[0], graph, edge_weight), x, steps), nodes)
    is_half = isinstance(result, torch.Tensor) and weight.itemsize < 4  # the adjacency has single precision at least
    return result.to(weight.dtype) if is_half else result
