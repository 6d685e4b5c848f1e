"""SNAP's edge lists: a line for each edge, with two node numbers and perhaps a weight."""

import re
from collections.abc import Sequence
from io import BufferedIOBase

import numpy as np

from einloom.io.entries import Entries, require_room
from einloom.io.listing import Listing

_COUNTS = re.compile(r"Nodes:\s*(\d+)\s+Edges:\s*(\d+)")


def read(stream: BufferedIOBase, base: int | None, shape: Sequence[int] | None) -> Entries:
    """Return the adjacency matrix, with each edge as listed and each node's number as its coordinate."""
    with Listing(stream) as listing:
        counts = _COUNTS.search(listing.comments())
        nodes, edges = map(int, counts.groups()) if counts else (0, 0)
        require_room(edges, 2 * 8 * 3)  # once as parsed, once as joined
        rows = listing.rows(0, 1)
        if not rows:
            raise ValueError("the file has no edges")
        if len(rows[0].fields) not in (2, 3):
            raise rows[0].error("expected an edge: two nodes and perhaps a weight, with spaces or tabs between them")
        coords, weights = listing.parse(2, np.dtype(float) if len(rows[0].fields) == 3 else None)
        if len(weights) < edges:  # more is no fault: an undirected edge may be listed both ways and counted once
            raise ValueError(f"the header declares {edges} edges but {len(weights)} follow; was it cut off or edited?")
        extents = listing.rebase(coords, base or 0, shape)
        return Entries(coords, weights, (max(nodes, *extents),) * 2 if shape is None else extents)
