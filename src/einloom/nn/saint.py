"""GraphSAINT (Zeng and others): training on sampled subgraphs, with weights that keep the estimates unbiased."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

import einloom as el
from einloom.api.operands import is_sparse
from einloom.apps.options import whole_number
from einloom.distributed.job import world
from einloom.distributed.transport import ALONE, Transport

KINDS = ("node", "edge", "walk")


class Subgraph(NamedTuple):
    """What a `SaintSampler` yields: some nodes, the matrix among them, and the weights of their losses."""

    nodes: torch.Tensor  # of the whole graph, in order
    adjacency: el.SparseTensor  # among them, each entry divided by its chance of being here when its target is
    weights: torch.Tensor  # of their losses, whose weighted sum estimates the mean over the whole graph


class SaintSampler:
    """Yields `steps` subgraphs in each pass over it. `adjacency` is normalised already, and has a row for each target.

    `size` counts the draws: of nodes by their columns' squares, of edges by 1/degree at both ends, or of the roots of
    random walks of `walk_length` steps. Chances are estimated from subgraphs that hold each node `coverage` times on
    average. With `distributed`, all ranks share that work and then draw different subgraphs; see `average_gradients`.
    """

    def __init__(
        self,
        adjacency: Any,
        kind: str,
        size: int,
        *,
        steps: int = 1,
        walk_length: int = 2,
        coverage: int = 50,
        seed: int = 0,
        distributed: bool = False,
    ) -> None:
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        matrix = el.sparse(adjacency) if is_sparse(adjacency) else None
        if matrix is None or matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.nnz:
            raise ValueError(
                "the adjacency must be a square sparse matrix with some entries, as normalized_adjacency gives"
            )
        self._device, matrix = matrix.device, matrix.to("cpu")
        self.kind, self.size, self.steps = kind, whole_number(size, "size"), whole_number(steps, "steps")
        self.walk_length = whole_number(walk_length, "walk_length", 0)
        self._team: Transport = world() if distributed else ALONE
        self._rng = np.random.default_rng([whole_number(seed, "seed", 0), self._team.rank])
        self._matrix, self._rows = matrix.to_scipy(), matrix.coords[0]
        degrees, columns = np.diff(self._matrix.indptr), self._matrix.indices
        self._places = np.full(len(degrees), -1)  # of a subgraph's nodes in it, while that is made
        if kind == "node":
            self._chances = np.bincount(columns, np.square(matrix.values, dtype=float), len(degrees)).cumsum()
        elif kind == "edge":
            self._chances = (1 / degrees[self._rows] + 1 / np.maximum(degrees[columns], 1)).cumsum()
        self._values, self._weights = self._estimated(whole_number(coverage, "coverage"))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Subgraph]:
        for _ in range(self.steps):
            entries, coordinates = self._induced(nodes := self._nodes())
            matrix = el.SparseTensor(coordinates, self._values[entries], (len(nodes), len(nodes))).to(self._device)
            own, weights = (torch.as_tensor(array, device=self._device) for array in (nodes, self._weights[nodes]))
            yield Subgraph(own, matrix, weights)

    def average_gradients(self, model: torch.nn.Module) -> None:
        """Over the ranks, after `backward`."""
        if self._team.ranks > 1:
            gradients = [own.grad for own in model.parameters() if own.grad is not None]
            mean = torch.as_tensor(self._summed(torch.cat([own.reshape(-1) for own in gradients]).cpu().numpy()))
            for own, part in zip(gradients, (mean / self._team.ranks).split([own.numel() for own in gradients])):
                own.copy_(part.view_as(own))

    def _summed(self, array: np.ndarray) -> np.ndarray:
        return array if self._team.ranks == 1 else el.gather(el.from_local(array[None]).sum(axis=0))

    def _nodes(self) -> np.ndarray:
        rng, pointers, columns = self._rng, self._matrix.indptr, self._matrix.indices
        if self.kind == "walk":
            visited = [rng.integers(len(pointers) - 1, size=self.size)]
            for _ in range(self.walk_length):
                starts, lengths = pointers[here := visited[-1]], pointers[here + 1] - pointers[here]
                neighbours = columns.take(starts + rng.integers(np.maximum(lengths, 1)), mode="clip")
                visited.append(np.where(lengths > 0, neighbours, here))
            return np.unique(visited)
        drawn = np.searchsorted(self._chances, rng.random(self.size) * self._chances[-1], "right")
        return np.unique(drawn if self.kind == "node" else [self._rows[drawn], columns[drawn]])

    def _induced(self, nodes: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The entries among `nodes`, and their coordinates there."""
        starts, lengths = self._matrix.indptr[nodes], self._matrix.indptr[nodes + 1] - self._matrix.indptr[nodes]
        entries = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
        try:
            self._places[nodes] = np.arange(len(nodes))
            inside = (columns := self._places.take(self._matrix.indices.take(entries))) >= 0
        finally:  # or after Ctrl-C, these nodes would seem to be in later subgraphs
            self._places[nodes] = -1
        return entries[inside], [np.repeat(np.arange(len(nodes)), lengths)[inside], columns[inside]]

    def _estimated(self, coverage: int) -> tuple[np.ndarray, np.ndarray]:
        """What was never drawn counts as drawn once."""
        count, dtype = self._matrix.shape[0], np.result_type(self._matrix.dtype, np.float32)
        counts, seen = np.zeros(1 + count + self._matrix.nnz, np.int64), 0
        while seen * self._team.ranks < coverage * count:
            nodes = self._nodes()
            counts[np.concatenate([[0], 1 + nodes, 1 + count + self._induced(nodes)[0]])] += 1
            seen += len(nodes)
        subgraphs, of_nodes, of_entries = np.split(np.maximum(self._summed(counts), 1), [1, 1 + count])
        values, weights = self._matrix.data * of_nodes[self._rows] / of_entries, subgraphs / of_nodes / count
        return values.astype(dtype), weights.astype(dtype)
