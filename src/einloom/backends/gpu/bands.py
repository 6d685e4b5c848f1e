"""Taking a matrix's entries band by band of its columns, so that the rows which those select stay in the cache."""

import torch

from einloom.backends.gpu.ordering import run_starts
from einloom.backends.gpu.segments import Fibres

LEAST_SAVING = 0.25  # of the rows that are fetched from memory, for which shorter segments are worth their cost


def in_bands(rows: torch.Tensor, columns: torch.Tensor, width: int, capacity: int, index: torch.dtype) -> Fibres | None:
    """For a result at each entry, if that fetches fewer dense rows from memory. The cache holds `capacity` of them.

    Row by row, an entry misses if its column was last met more entries ago than it takes to fill the cache. In bands,
    each column's row is fetched once, and each matrix row's once for every band in which it has entries.
    """
    if width <= capacity or len(columns) <= capacity:
        return None
    ordered, places = columns.sort(stable=True)
    gaps = places.diff(prepend=places[:1]).masked_fill_(is_first := run_starts([ordered]), len(columns))
    spans = torch.logspace(0, 10, 41, 2, device=rows.device) * capacity
    footprints = torch.stack([gaps.clamp(max=int(span)).sum() for span in spans.tolist()]) / len(columns)
    missed = (gaps > spans[footprints <= capacity].max()) | is_first
    starts = run_starts([rows, columns // capacity]).nonzero()[:, 0]
    if int(is_first.sum()) + len(starts) > (1 - LEAST_SAVING) * int(missed.sum() + run_starts([rows]).sum()):
        return None
    stops = torch.cat([starts[1:], starts.new_full((1,), len(columns))])
    order = (columns[starts] // capacity).argsort(stable=True)
    return Fibres(starts[order].to(index), stops[order].to(index), rows[starts[order]])
