"""What a layer needs when its features are distributed. Its parameters are not, so they must be equal on all ranks."""

import zlib
from typing import Any
from weakref import WeakSet

import torch

import einloom as el
from einloom.distributed.job import world

_checked: WeakSet[torch.nn.Module] = WeakSet()


def from_first_rank(value: int, *beside: Any) -> int:
    return world().share(value)[0] if any(isinstance(own, el.DistTensor) for own in beside) else value


def require_equal_parameters(module: torch.nn.Module, *operands: Any) -> None:
    """Once, since equal gradients then keep them equal."""
    if any(isinstance(own, el.DistTensor) for own in operands) and module not in _checked:
        values = b"".join(own.detach().double().cpu().numpy().tobytes() for own in module.parameters())
        if not world().agree(token=zlib.crc32(values)):
            raise ValueError(
                "the ranks have different parameters; call torch.manual_seed with one seed before making the model"
            )
        _checked.add(module)
