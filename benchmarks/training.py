"""Full-batch training of a GCN: the graphs, and one epoch of any model."""

import os
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import einloom as el
from benchmarks import generators
from benchmarks.cases import DATA_VARIABLE
from benchmarks.timing import Contender
from einloom import nn

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import gcn

SHAPES = [(layers, hidden) for layers in (2, 3) for hidden in (16, 128, 256)]
DROPOUT = 0.5


class Graph(NamedTuple):
    edge_index: torch.Tensor
    features: Any  # a SparseTensor, or dense
    labels: torch.Tensor
    train: torch.Tensor

    def widths(self, layers: int, hidden: int) -> list[int]:
        return [self.features.shape[1], *[hidden] * (layers - 1), int(self.labels.max()) + 1]

    def to(self, device: str) -> "Graph":
        return Graph(*(own.to(device) for own in self))


def path_of(name: str) -> Path:
    return Path(os.environ.get(DATA_VARIABLE, "data"), "graphs", f"{name}.npz")


def undirected(coords: np.ndarray, shape: tuple[int, ...]) -> Graph:
    """With 128 dense features and 40 classes. Half of its nodes have labels."""
    coords = coords[:, coords[0] != coords[1]]
    edges, generator = (
        generators.distinct(np.hstack([coords, coords[::-1]]), shape)[0],
        torch.Generator().manual_seed(0),
    )
    features, labels = (
        torch.randn(shape[0], 128, generator=generator),
        torch.randint(40, shape[:1], generator=generator),
    )
    return Graph(torch.tensor(edges).long(), features, labels, torch.arange(shape[0]) % 2 == 0)


def loaded(name: str) -> Graph | None:
    if name == "rmat-10M":
        return undirected(*generators.rmat(18, 5_400_000))
    if not path_of(name).exists():
        print(f"{name}: missing, because {path_of(name)} does not exist; set {DATA_VARIABLE}", flush=True)
        return None
    data = gcn.load(str(path_of(name)))
    return Graph(torch.tensor(data.adjacency.coords), data.features, data.labels, data.train)


def own_model(graph: Graph, layers: int, hidden: int) -> nn.GCN:
    torch.manual_seed(0)
    widths = graph.widths(layers, hidden)
    return nn.GCN(widths[0], hidden, layers, widths[-1], DROPOUT, DROPOUT, cached=True).to(graph.labels.device)


def epochs(model: torch.nn.Module, scores: Callable[[], Any], graph: Graph, mode: str = "") -> Contender:
    """Forward, backward and a step of Adam. Its answer is the first layer's gradient at the start, without dropout."""
    optimizer, rows = (
        torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4, fused=True),
        graph.train.nonzero()[:, 0],
    )
    labels = graph.labels[rows]

    def backward() -> None:
        optimizer.zero_grad()
        if isinstance(own := scores(), el.DistTensor):
            nn.cross_entropy(own, graph.labels, graph.train).backward()
        else:
            torch.nn.functional.cross_entropy(own.index_select(0, rows), labels).backward()

    model.eval()
    backward()
    gradient = model.convs[0].lin.weight.grad.clone()
    model.train()
    return Contender(lambda: backward() or optimizer.step(), mode, lambda: gradient)


def own_epochs(graph: Graph, layers: int, hidden: int) -> Contender:
    model = own_model(graph, layers, hidden)
    return epochs(model, lambda: model(graph.features, graph.edge_index), graph)


def dense_flops(graph: Graph, layers: int, hidden: int) -> int:
    """Of the products of two dense matrices in an epoch."""
    counts = [0 if isinstance(graph.features, el.SparseTensor) else 2, *[3] * (layers - 1)]
    return 2 * len(graph.labels) * sum(n * a * b for n, (a, b) in zip(counts, pairwise(graph.widths(layers, hidden))))
