"""Graph attention (Veličković and others), with the arguments and parameter names of PyTorch Geometric."""

import math
from typing import Any

import numpy as np
import torch

import einloom as el
from einloom.api.devices import device_of
from einloom.api.operands import is_sparse
from einloom.nn.dropout import Mask, checked_share, drawn_mask
from einloom.nn.graphs import listed_edges, own_matrix, weighted
from einloom.nn.linear import Weights, checked_features
from einloom.nn.padding import padded, trimmed
from einloom.nn.ranks import require_equal_parameters
from einloom.nn.remembering import remembered


@el.program
def attended(counts: Any, own: Any, as_source: Any, as_target: Any, mask: Mask | None, slope: float) -> Any:
    """A sampled sum, a softmax over each row's entries, and a product. `counts` has repeated edges."""
    sums = as_target[:, None] + as_source
    scores = np.where(sums > 0, sums, slope * sums)
    top = el.einsum("ij->i", ((counts > 0) * scores).detach(), semiring="max-plus")
    shares = counts * np.exp(scores - top[:, None])
    total = shares.sum(axis=1)
    return ((shares if mask is None else mask.applied(shares)) @ own) / np.where(total > 0, total, 1)[:, None]


@el.program
def _each_head(counts: Any, x: Any, heads: list[tuple[Any, Any, Any, Mask | None]], slope: float) -> list:
    results = []
    for weight, of_source, of_target, mask in heads:
        own = el.einsum("jf,cf->jc", x, weight, sparse=False)
        results.append(attended(counts, own, own @ of_source, own @ of_target, mask, slope))
    return results


@el.program
def _projected(x: Any, weights: Any, vectors: Any) -> tuple:
    own = el.einsum("jf,hcf->jhc", x, weights, sparse=False)
    return own, el.einsum("jhc,shc->sjh", own, vectors)


def _copied(counts: el.SparseTensor, heads: int) -> el.SparseTensor:
    """A copy of the graph for each head, so that one pass serves all. A node's copies are neighbours."""
    coordinates = (counts.coords[:, :, None] * heads + np.arange(heads)).reshape(2, -1)
    return el.SparseTensor(coordinates, counts.values.repeat(heads), [heads * extent for extent in counts.shape])


def _interleaved(masks: list) -> Mask | None:
    names = "factors", "offsets", "columns"
    return masks[0] and masks[0]._replace(**{n: np.stack([getattr(own, n) for own in masks], 1).ravel() for n in names})


@el.program
def _joined(heads: list, places: list, bias: Any) -> Any:
    """For distributed heads, which PyTorch cannot join."""
    return sum((own @ place for own, place in zip(heads, places)), 0 if bias is None else bias)


class GATConv(torch.nn.Module):
    """`forward` takes features and a graph as `GCNConv` does, but reads only the pattern of a sparse matrix."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.heads, self.concat = in_channels, out_channels, heads, concat
        self.negative_slope, self.dropout, self.add_self_loops = negative_slope, checked_share(dropout), add_self_loops
        self.att_src, self.att_dst = (torch.nn.Parameter(torch.empty(1, heads, out_channels)) for _ in range(2))
        self.bias = torch.nn.Parameter(torch.empty(out_channels * (heads if concat else 1))) if bias else None
        self.lin = Weights(in_channels, heads * out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        for vectors in (self.att_src, self.att_dst):
            torch.nn.init.uniform_(vectors, -(bound := math.sqrt(6 / (self.heads + self.out_channels))), bound)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    @torch.compiler.disable
    def forward(self, x: Any, edge_index: Any) -> Any:
        """A row for each node."""
        weight, nodes = self.lin.for_width(checked_features(x)), x.shape[0]
        require_equal_parameters(self, x, edge_index)
        dtype, slope = torch.promote_types(weight.dtype, torch.float32), float(self.negative_slope)
        beside = edge_index if isinstance(edge_index, el.DistTensor) else x
        rows = (x := padded(x, edge_index)).shape[0]
        key = nodes, rows, self.add_self_loops, dtype
        counts = remembered(edge_index, ("counts", *key), lambda: self._counts(edge_index, nodes, rows, dtype))
        drawn = (drawn_mask(self.dropout * self.training, nodes, nodes, beside) for _ in range(self.heads))
        masks = [mask and mask.grown(rows, rows) for mask in drawn]
        if self.heads > 1 and device_of(beside) == "cpu" and not isinstance(beside, el.DistTensor):
            copies = remembered(counts, self.heads, lambda: _copied(counts, self.heads))
            vectors = torch.cat([self.att_src, self.att_dst])
            own, scores = _projected(x, weight.view(self.heads, self.out_channels, -1), vectors)
            results = attended(copies, own.flatten(0, 1), *scores.flatten(1), _interleaved(masks), slope).view_as(own)
        else:
            heads = list(zip(weight.split(self.out_channels), self.att_src[0], self.att_dst[0], masks))
            if isinstance((results := _each_head(counts, x, heads, slope))[0], el.DistTensor):
                eye = torch.eye(len(weight) if self.concat else self.out_channels, dtype=dtype)
                places = [*eye.split(self.out_channels)] if self.concat else [eye / self.heads] * self.heads
                return _joined(results, places, self.bias)
            results = torch.stack(results, 1)
        result = trimmed(results.flatten(1) if self.concat else results.mean(1), nodes).to(weight.dtype)
        return result if self.bias is None else result + self.bias

    def _counts(self, graph: Any, nodes: int, rows: int, dtype: torch.dtype) -> Any:
        if not is_sparse(graph):
            edges = listed_edges(graph, nodes, rows, self.add_self_loops, "source_to_target")
            return weighted(edges, graph.new_ones(graph.shape[1], dtype=dtype), 1.0)
        matrix = own_matrix(graph, nodes, rows, dtype, float(self.add_self_loops)).detach()
        return matrix.map(lambda values: ((values == values) | True).astype(values.dtype))

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"
