"""Train a graph convolutional network to classify the nodes of a citation graph, such as Cora or Pubmed.

    python examples/gcn.py cora.npz
    mpiexec -n 2 python examples/gcn.py pubmed.npz
    torchrun --nproc-per-node 2 examples/gcn.py cora.npz --sampler walk

The file has the CSR arrays adj_{indptr,indices,data,shape} and feat_{...}, labels, and {train,val,test}_idx.
"""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from rich.console import Console
from rich.progress import track

import einloom as el
from einloom import nn


class Citations(NamedTuple):
    adjacency: el.SparseTensor
    features: el.SparseTensor  # whose rows add up to 1
    labels: torch.Tensor
    train: torch.Tensor  # masks
    test: torch.Tensor


def load(path: str) -> Citations:
    arrays = np.load(path)
    adjacency, features = (
        el.sparse(
            sp.csr_array(
                tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")), arrays[f"{name}_shape"]
            )
        ).astype("f4")
        for name in ("adj", "feat")
    )
    masks = (torch.tensor(np.isin(np.arange(len(features)), arrays[f"{name}_idx"])) for name in ("train", "test"))
    return Citations(
        adjacency, features / features.sum(axis=1, keepdims=True), torch.tensor(arrays["labels"]).long(), *masks
    )


def trained(
    data: Citations,
    seed: int,
    epochs: int = 200,
    hidden: int = 16,
    dropout: float = 0.5,
    sampler: str | None = None,
    device: str = "cpu",
) -> tuple[float, float]:
    """The last loss, and the accuracy on the test nodes."""
    torch.manual_seed(seed)  # all ranks start from the same weights
    rank, ranks = el.process_rank(), el.process_count()
    spread = el.distribute(data.features).to(device) if ranks > 1 else data.features.to(device)
    device = spread.device  # this rank's own GPU
    adjacency, features = nn.normalized_adjacency(data.adjacency.to(device), len(data.labels)), data.features.to(device)
    labels, train, test = (own.to(device) for own in data[2:])
    model = nn.GCN(features.shape[1], hidden, 2, int(labels.max()) + 1, dropout, dropout, normalize=False).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    saint = sampler and nn.SaintSampler(adjacency, sampler, len(labels) // 4, seed=seed, distributed=ranks > 1)

    def losses() -> Iterator[Any]:
        if not saint:
            yield nn.cross_entropy(model(spread, adjacency), labels, train)
        for nodes, matrix, weights in saint or ():
            scores = model(el.sparse(features[nodes]), matrix)
            yield nn.cross_entropy(scores, labels[nodes], weights * train[nodes] / train.float().mean())

    for _ in track(range(epochs), "Training", console=Console(stderr=True), transient=True, disable=rank > 0):
        for loss in losses():
            optimizer.zero_grad()
            loss.backward()
            if saint:
                saint.average_gradients(model)
            optimizer.step()
    with torch.no_grad():
        hits = model.eval()(features, adjacency).argmax(1) == labels
    return loss.item(), hits[test].float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graph")
    for name, default in {"seed": 0, "epochs": 200, "hidden": 16, "dropout": 0.5, "device": "cpu"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--sampler", choices=("node", "edge", "walk"), help="train on GraphSAINT's subgraphs")
    options = vars(parser.parse_args())
    last, accuracy = trained(load(options.pop("graph")), **options)
    if el.process_rank() == 0:
        print(f"last loss {last:.6f}, test accuracy {accuracy:.3f}")
