"""Sorting tuples of coordinates on a device, and finding those that are equal."""

from collections.abc import Sequence

import torch

Columns = Sequence[torch.Tensor]  # one array of coordinates for each mode


def lexical_order(columns: Columns, extents: Sequence[int]) -> torch.Tensor:
    """Stable. Neighbouring modes share a key for as long as 63 bits hold them."""
    order, key, bound = None, columns[-1], extents[-1]
    for column, extent in zip(columns[-2::-1], extents[-2::-1]):
        if bound * extent < 2**63:
            key, bound = column.to(torch.int32 if bound * extent < 2**31 else torch.int64) * bound + key, bound * extent
        else:
            order, key, bound = _refined(order, key), column, extent
    return _refined(order, key)


def _refined(order: torch.Tensor | None, key: torch.Tensor) -> torch.Tensor:
    return torch.argsort(key, stable=True) if order is None else order[torch.argsort(key[order], stable=True)]


def is_increasing(columns: Columns) -> torch.Tensor:
    """Whether each tuple comes after the one before it."""
    rises = columns[-1][1:] > columns[-1][:-1]
    for column in columns[-2::-1]:
        rises = (column[1:] > column[:-1]) | (rises & (column[1:] == column[:-1]))
    return rises.all()


def run_starts(columns: Columns) -> torch.Tensor:
    """True where a tuple differs from the one before."""
    starts = torch.zeros(len(columns[0]), dtype=torch.bool, device=columns[0].device)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def numbered(columns: Columns, extents: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Each tuple's place among the distinct ones in order, and those."""
    order = lexical_order(columns, extents)
    ordered = [column[order] for column in columns]
    starts = run_starts(ordered)
    labels, first = torch.empty_like(order), starts.nonzero()[:, 0]
    labels[order] = starts.cumsum(0) - 1
    return labels, [column[first] for column in ordered]


def pointers_of(labels: torch.Tensor, rows: int, dtype: torch.dtype) -> torch.Tensor:
    """Row pointers for entries whose row `labels` are in order."""
    wanted = torch.arange(rows + 1, dtype=labels.dtype if rows < 2**31 - 1 else torch.int64, device=labels.device)
    return torch.searchsorted(labels, wanted, out_int32=dtype == torch.int32)
