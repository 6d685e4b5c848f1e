"""PyTorch Geometric's GCNConv with a cached normalisation, in each format of the features and of the graph."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product

import torch
import torch_geometric
from torch.nn.functional import dropout
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.timing import Contender
from benchmarks.training import DROPOUT, Graph, epochs, own_model

VERSION = torch_geometric.__version__
MESSAGE_BYTES = 2 << 30  # of all edges in a layer, above which edge_index is left out

warnings.filterwarnings("ignore", "Sparse")


class Model(torch.nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList(GCNConv(*pair, cached=True) for pair in pairwise(widths))

    def forward(self, x: torch.Tensor, graph: torch.Tensor) -> torch.Tensor:
        for number, layer in enumerate(self.convs):
            if x.is_sparse_csr:
                values = dropout(x.values(), DROPOUT, self.training)
                x = torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape, check_invariants=False)
            else:
                x = dropout(x.relu() if number else x, DROPOUT, self.training)
            x = layer(x, graph)
        return x


def modes(graph: Graph, layers: int, hidden: int, only: str = "") -> Iterator[Contender]:
    features, graphs = {"dense": graph.features}, {"CSR": to_torch_csr_tensor(graph.edge_index, size=len(graph.labels))}
    if not isinstance(graph.features, torch.Tensor):
        dense = torch.as_tensor(graph.features.to_dense())
        features = {"CSR": dense.to_sparse_csr(), "dense": dense}
    if 4 * hidden * graph.edge_index.shape[1] < MESSAGE_BYTES:
        graphs["edge_index"] = graph.edge_index
    for (kind, x), (layout, edges) in product(features.items(), graphs.items()):
        if only in (mode := f"{kind} features, {layout}"):
            model = Model(graph.widths(layers, hidden)).to(graph.labels.device)
            model.load_state_dict(own_model(graph, layers, hidden).state_dict())
            yield epochs(model, partial(model, x, edges), graph, mode)
