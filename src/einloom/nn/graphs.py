"""From the ways in which a graph is given to a matrix with a row for each target, and its normalisation."""

from typing import Any, NamedTuple

import numpy as np
import torch

import einloom as el
from einloom.api.devices import device_of
from einloom.api.operands import is_sparse
from einloom.nn.padding import widened
from einloom.nn.remembering import remembered


class Edges(NamedTuple):
    pattern: el.SparseTensor
    entries: torch.Tensor  # that each edge falls on
    loops: torch.Tensor  # the entries of the diagonal, if it was filled


def listed_edges(edge_index: Any, nodes: int, rows: int, loops: bool, flow: str) -> Edges:
    """Here and below, `rows` counts the nodes with those of the padding."""
    if not isinstance(edge_index, torch.Tensor) or edge_index.dtype not in (torch.int32, torch.int64):
        kind = getattr(edge_index, "dtype", type(edge_index).__name__)
        raise TypeError(f"a graph is a sparse matrix, or edge_index as a PyTorch tensor of integers, not {kind}")
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"edge_index must have the shape (2, edges), not {tuple(edge_index.shape)}")

    def build() -> Edges:
        if edge_index.numel() and not 0 <= (bounds := edge_index.aminmax()).min <= bounds.max < nodes:
            wrong = bounds.min if bounds.min < 0 else bounds.max
            raise ValueError(f"edge_index has the node {wrong}, but the features are for the nodes 0 to {nodes - 1}")
        sources, targets = edge_index.long() if flow == "source_to_target" else edge_index.long().flip(0)
        diagonal = torch.arange(nodes * loops, device=edge_index.device) * (nodes + 1)
        keys, entries = torch.cat([targets * nodes + sources, diagonal]).unique(return_inverse=True)
        pattern = _matrix(torch.stack([keys // nodes, keys % nodes]), torch.ones_like(keys, dtype=torch.bool), rows)
        return Edges(pattern, *entries.int().split([len(sources), len(diagonal)]))

    return remembered(edge_index, ("edges", nodes, rows, loops, flow), build)


def _matrix(coordinates: torch.Tensor, values: torch.Tensor, rows: int) -> el.SparseTensor:
    if device_of(values) == "cpu":
        return el.SparseTensor(coordinates.numpy(), values.numpy(), (rows, rows))
    return el.sparse(torch.sparse_coo_tensor(coordinates, values, (rows, rows), check_invariants=False))


def weighted(edges: Edges, weights: torch.Tensor, loop_weight: float) -> el.SparseTensor:
    """Repeated edges add up. On a filled diagonal, the last of a node's own loops stands in for `loop_weight`."""
    values = weights.new_zeros(edges.pattern.nnz)
    if len(edges.loops):
        own = values.bool().index_fill_(0, edges.loops.long(), True)[edges.entries].nonzero()[:, 0]
        last = own.new_full(values.shape, -1).scatter_reduce_(0, edges.entries[own].long(), own, "amax")[edges.loops]
        diagonal = torch.cat([weights, weights.new_full((1,), loop_weight)])[last]
        return edges.pattern.with_values(
            values.index_put((edges.entries,), weights, True).index_put((edges.loops,), diagonal)
        )
    return edges.pattern.with_values(values.index_put((edges.entries,), weights, True))


def own_matrix(graph: Any, nodes: int, rows: int, dtype: torch.dtype, loop_weight: float) -> Any:
    """With that weight added to the diagonal."""
    matrix = graph if isinstance(graph, el.DistTensor) else el.sparse(graph)
    if matrix.shape != (nodes, nodes):
        raise ValueError(f"the adjacency has the shape {matrix.shape}, but there are features for {nodes} nodes")
    matrix, wanted = widened(matrix, (rows, rows)), np.dtype(np.float64 if dtype == torch.float64 else np.float32)
    matrix = matrix if matrix.dtype == wanted else matrix.astype(wanted)
    if not loop_weight:
        return matrix
    loops = el.SparseTensor([np.arange(nodes)] * 2, np.full(nodes, loop_weight, wanted), matrix.shape)
    return matrix + loops.to(device_of(matrix))


def normalized_adjacency(
    graph: Any,
    nodes: int,
    edge_weight: torch.Tensor | None = None,
    *,
    improved: bool = False,
    add_self_loops: bool = True,
    normalize: bool = True,
    flow: str = "source_to_target",
    dtype: torch.dtype = torch.float32,
) -> Any:
    """The matrix that `GCNConv` multiplies by: D^-1/2 (A + I) D^-1/2, with a row for each target, as PyG has it."""
    return padded_adjacency(graph, nodes, nodes, edge_weight, dtype, improved, add_self_loops, normalize, flow)


def padded_adjacency(
    graph: Any, nodes: int, rows: int, edge_weight: torch.Tensor | None, dtype: torch.dtype, improved: bool,
    add_self_loops: bool, normalize: bool, flow: str,
) -> Any:  # fmt: skip
    loop_weight = 1.0 + improved
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', not {flow!r}")

    def build() -> Any:
        if is_sparse(graph):
            matrix = own_matrix(graph, nodes, rows, dtype, loop_weight * add_self_loops)
        else:
            edges = listed_edges(graph, nodes, rows, add_self_loops, flow)
            weights = graph.new_ones(graph.shape[1], dtype=dtype) if edge_weight is None else edge_weight.to(dtype)
            if weights.shape != graph.shape[1:]:
                raise ValueError(
                    f"edge_weight has the shape {tuple(weights.shape)}, but there are {graph.shape[1]} edges"
                )
            matrix = weighted(edges, weights, 1.0 if edge_weight is None else loop_weight)  # as in PyG
        if not normalize:
            return matrix
        matrix, least = _normalized(matrix)
        if not (least := least.item()) >= 0:
            raise ValueError(
                f"a node has the degree {least:.6g}, which has no square root; use other weights, or normalize=False"
            )
        return matrix

    dtype = torch.promote_types(dtype, torch.float32)
    if edge_weight is not None and is_sparse(graph):
        raise ValueError("a sparse adjacency holds its own weights, so edge_weight must be None")
    if edge_weight is not None or (is_sparse(graph) and not normalize and not add_self_loops and rows == nodes):
        return build()
    return remembered(graph, (nodes, rows, improved, add_self_loops, normalize, flow, dtype), build)


@el.program
def _normalized(matrix: Any) -> tuple:
    degrees = matrix.sum(axis=1)
    scales = np.where(degrees > 0, 1 / np.sqrt(np.where(degrees > 0, degrees, 1)), 0)
    return el.einsum("ij,i,j->ij", matrix, scales, scales), degrees.detach().min()
