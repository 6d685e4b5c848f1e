"""Small graphs get some more nodes, without edges, so that batches of about one size share their plans."""

from typing import Any

import torch

import einloom as el
from einloom.api.devices import device_of
from einloom.apps.padding import rounded

PADDED_UP_TO = 1 << 21  # features in all. Beyond, a layer takes about as long to run as to plan.
NODE_STEP = 16


def padded(x: Any, graph: Any = None) -> Any:
    """The features, with rows of zeros after them if they are few, dense and on the CPU."""
    is_plain = isinstance(x, torch.Tensor) and x.layout == torch.strided and device_of(x) == "cpu"
    if not is_plain or x.numel() > PADDED_UP_TO or isinstance(graph, el.DistTensor):
        return x
    return torch.nn.functional.pad(x, (0, 0, 0, rounded(len(x), NODE_STEP) - len(x)))


def trimmed(result: Any, rows: int) -> Any:
    return result if result.shape[0] == rows else result[:rows]
