"""Autograd sees dense tensors only. So a sparse or distributed tensor is split into its values and its frame."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from einloom.api.distributed import DistTensor
from einloom.api.signature import Held, Signature
from einloom.storage.stored import Stored

Frame = Callable[[torch.Tensor], Any]  # from values to a tensor that shares their memory and has their history


def split(tensor: Any) -> tuple[Frame, torch.Tensor]:
    """The values share its memory, and have its history."""
    if not isinstance(tensor, Held):
        return _itself, _shared(tensor if isinstance(tensor, torch.Tensor) else np.asarray(tensor))
    data: Any = tensor._data
    pattern, signature = getattr(data, "pattern", None), Signature(*tensor._signature)
    attributes = {name: own for name, own in vars(tensor).items() if name not in ("_data", "_history")}
    values = tensor._history if tensor._history is not None else _shared(data if pattern is None else data.values)
    storing: Any = Stored if isinstance(data, Stored) else type(data)
    return partial(
        _joined, type(tensor), attributes, signature, None if pattern is None else partial(storing, pattern)
    ), values


def _shared(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    return torch.from_numpy(array if array.flags.writeable and min(array.strides, default=0) >= 0 else np.array(array))


def _itself(values: torch.Tensor) -> torch.Tensor:
    return values


def _joined(
    kind: type[Held], attributes: dict, signature: Signature, store: Callable | None, values: torch.Tensor
) -> Any:
    tensor, own = object.__new__(kind), values.detach().resolve_conj().resolve_neg()
    own = own.contiguous() if store else own
    data = own.numpy() if signature.device == "cpu" else own
    vars(tensor).update(attributes, _data=store(data) if store else data)
    library = "learned" if values.requires_grad and kind is not DistTensor else "einloom"
    tensor._signature, tensor._history = signature._replace(library=library), values if values.requires_grad else None
    return tensor
