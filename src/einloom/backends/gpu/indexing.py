"""Selecting and renumbering the entries of dense and sparse tensors on a device."""

from collections.abc import Sequence
from typing import Any

import torch

from einloom.backends.gpu.arrays import gathered, repeated, signed
from einloom.backends.gpu.stored import DeviceStored, from_coordinates
from einloom.storage.indexing import on_diagonal, reshaped


def select(tensor: Any, key: Sequence[int | range], shape: tuple[int, ...]) -> Any:
    if isinstance(tensor, DeviceStored):
        return _kept(tensor, *_selected(_wide(tensor), key), shape)
    view, falling = rising(tensor, key)
    return signed(view).flip(falling).view(view.dtype) if falling else view


def rising(tensor: torch.Tensor, key: Sequence[int | range]) -> tuple[torch.Tensor, list[int]]:
    """A view of the entries that `key` selects, and its modes that run the wrong way, as no stride may be negative."""

    def forwards(part: range) -> slice:
        return slice(min(part[0], part[-1]), max(part[0], part[-1]) + 1, abs(part.step)) if part else slice(0)

    falling = [mode for mode, part in enumerate(own for own in key if isinstance(own, range)) if part.step < 0]
    return tensor[tuple(forwards(part) if isinstance(part, range) else part for part in key)], falling


def diagonal(tensor: Any, labels: Sequence[int], shape: tuple[int, ...]) -> Any:
    if isinstance(tensor, DeviceStored):
        return _kept(tensor, *on_diagonal(tensor.pattern.columns(), labels), shape)
    strides = [sum(step for step, own in zip(tensor.stride(), labels) if own == mode) for mode in range(len(shape))]
    return tensor.as_strided(shape, strides)


def reshape(tensor: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(tensor, DeviceStored):
        return tensor.reshape(shape)
    columns = reshaped(_wide(tensor), tensor.shape, shape) if tensor.nnz else _wide(tensor)[:1] * len(shape)
    return from_coordinates(columns, tensor.values, shape)


def take(tensor: Any, wanted: torch.Tensor, mode: int, shape: tuple[int, ...]) -> Any:
    """`np.take` for coordinates `wanted`, which are in range and may repeat."""
    if not isinstance(tensor, DeviceStored):
        return signed(tensor).index_select(mode, wanted.reshape(-1)).view(tensor.dtype).reshape(shape)
    columns, (ordered, order) = _wide(tensor), torch.sort(wanted.reshape(-1), stable=True)
    first, last = (torch.searchsorted(ordered, columns[mode], side=side) for side in ("left", "right"))
    entries, places = repeated(last - first, int((last - first).sum()))
    places, columns = order[first[entries] + places], [column[entries] for column in columns]
    columns[mode : mode + 1] = (
        reshaped([places], (wanted.numel(),), wanted.shape) if len(places) else [places] * wanted.ndim
    )
    return _listed(columns, gathered(tensor.values, entries), shape)


def _selected(columns: Sequence[torch.Tensor], key: Sequence[int | range]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Which entries are within `key`, and their coordinates in the modes that stay."""
    keep, moved = columns[0] >= 0, []
    for column, part in zip(columns, key):
        if isinstance(part, range):
            moved.append((column - part.start) // part.step)
            keep &= (moved[-1] * part.step + part.start == column) & (moved[-1] >= 0) & (moved[-1] < len(part))
        else:
            keep &= column == part
    return keep, moved


def _wide(tensor: DeviceStored) -> list[torch.Tensor]:
    return [column.long() for column in tensor.pattern.columns()]


def _kept(tensor: DeviceStored, keep: torch.Tensor, columns: list[torch.Tensor], shape: tuple[int, ...]) -> Any:
    entries = keep.nonzero()[:, 0]
    return _listed([column[entries] for column in columns], gathered(tensor.values, entries), shape)


def _listed(columns: list[torch.Tensor], values: torch.Tensor, shape: tuple[int, ...]) -> Any:
    """A single entry comes back as a dense scalar."""
    if shape:
        return from_coordinates(columns, values, shape)
    return values[0].clone() if len(values) else values.new_zeros(())
