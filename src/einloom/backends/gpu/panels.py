"""Finding the panels of a matrix whose rows share so many columns that small dense products beat a walk."""

from typing import NamedTuple

import torch

from einloom.backends.gpu.segments import Fibres, Segments
from einloom.schedule.gpu.nests import PANEL_ROWS

MOST_COLUMNS = 2048  # of a panel, which bounds the work of one program


class Panels(NamedTuple):
    rows: Segments  # whole, and panel by panel
    bounds: torch.Tensor  # of each panel's columns
    columns: torch.Tensor
    places: torch.Tensor  # for each of those and each row: the entry's place in its row, or -1
    rest: Fibres  # the other rows


def find_panels(
    fibres: Fibres, rows: torch.Tensor, columns: torch.Tensor, width: int, least_fill: float
) -> Panels | None:
    """Among all rows of a matrix with `width` columns. None if panels would have under a tenth of the entries."""
    count, device = len(fibres.nodes) // PANEL_ROWS, rows.device
    if not count or (count + 1) * width >= 2**63:
        return None
    keys, slots = (rows.long() // PANEL_ROWS * width + columns).unique(return_inverse=True)
    active = torch.bincount(owners := keys // width, minlength=count + 1)
    entries = torch.nn.functional.pad(
        (fibres.stops - fibres.starts)[: count * PANEL_ROWS].view(count, -1).sum(1), (0, 1)
    )
    is_panel = (entries >= least_fill * PANEL_ROWS * active) & (entries > 0) & (active <= MOST_COLUMNS)
    if 10 * int(entries[is_panel].sum()) < len(rows):
        return None
    is_kept, is_inside = is_panel[owners], is_panel[fibres.nodes // PANEL_ROWS]
    places = torch.full((int(is_kept.sum()), PANEL_ROWS), -1, dtype=torch.int16, device=device)
    own = is_kept[slots].nonzero()[:, 0]
    places[(is_kept.cumsum(0) - 1)[slots[own]], rows[own] % PANEL_ROWS] = (own - fibres.starts[rows[own]]).short()
    inside, outside = (
        [part[chosen] for part in (fibres.starts, fibres.stops, fibres.nodes)] for chosen in (is_inside, ~is_inside)
    )
    bounds = torch.nn.functional.pad(active[is_panel].cumsum(0), (1, 0)).to(fibres.starts.dtype)
    whole = Segments(inside[0], inside[1], inside[2], inside[2], 0, None)
    return Panels(whole, bounds, (keys[is_kept] % width).to(columns.dtype), places, Fibres(*outside))
