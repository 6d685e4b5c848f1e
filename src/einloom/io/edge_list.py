"""SNAP's edge lists: a line for each edge, with two node numbers and perhaps a weight."""

import re
from collections.abc import Sequence
from io import BufferedIOBase

from einloom.io.entries import Entries, require_room
from einloom.io.listing import Listing
from einloom.io.rows import SEPARATED, Form

_COUNTS = re.compile(r"Nodes:\s*(\d+)\s+Edges:\s*(\d+)")


def read(stream: BufferedIOBase, base: int | None, shape: Sequence[int] | None) -> Entries:
    """Return the adjacency matrix, with each edge as listed and each node's number as its coordinate."""
    listing = Listing(stream)
    counts = _COUNTS.search(listing.comments())
    nodes, edges = map(int, counts.groups()) if counts else (0, 0)
    require_room(edges, 32)  # as parsed, and as stored
    if not (rows := listing.rows(1)):
        raise ValueError("the file has no edges")
    if (width := len(rows[0].fields)) not in (2, 3):
        raise rows[0].error(f"expected an edge: two nodes and perhaps a weight, {SEPARATED}")
    coords, weights = listing.parse(Form(2, numbers=width - 2))
    if len(weights) < edges:  # more is no fault: an undirected edge may be listed both ways and counted once
        raise ValueError(f"the header declares {edges} edges but {len(weights)} follow; was it cut off or edited?")
    extents = listing.rebase(coords, base or 0, shape)
    return Entries(coords, weights, (max(nodes, *extents),) * 2 if shape is None else extents)
