"""Small graphs get some more nodes, without edges, so that batches of about one size share their plans."""

from typing import Any

import numpy as np
import torch

import einloom as el
from einloom.api.devices import device_of
from einloom.apps.padding import rounded
from einloom.nn.remembering import remembered

PADDED_UP_TO = 1 << 21  # stored features in all. Beyond, a layer takes about as long to run as to plan.
NODE_STEP = 16


def padded(x: Any, graph: Any = None) -> Any:
    """The features, with empty rows after them if they are few and on the CPU, and nothing is distributed."""
    rows = rounded(x.shape[0], NODE_STEP)
    if rows == x.shape[0] or device_of(x) != "cpu" or isinstance(graph, el.DistTensor):
        return x
    if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel() <= PADDED_UP_TO:
        return torch.nn.functional.pad(x, (0, 0, 0, rows - len(x)))
    if isinstance(x, el.SparseTensor) and x.nnz <= PADDED_UP_TO:
        return remembered(x, "padded", lambda: widened(x, (rows, x.shape[1])))
    return x


def widened(matrix: Any, shape: tuple[int, int]) -> Any:
    if shape == matrix.shape:
        return matrix
    return el.SparseTensor(matrix.coords, np.ones(matrix.nnz, bool), shape).with_values(matrix.values)


def trimmed(result: Any, rows: int) -> Any:
    return result if result.shape[0] == rows else result[:rows]
