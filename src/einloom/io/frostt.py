"""FROSTT's .tns: a line for each entry, with its 1-based coordinates and then its value.

ParTI puts two lines first, the number of modes and the extents. pyttb puts "sptensor" before those, and the number of
entries after them.
"""

from collections.abc import Sequence
from contextlib import suppress
from io import BufferedIOBase

import numpy as np

from einloom.distributed.transport import ALONE, Transport
from einloom.io.entries import Entries, Part, require_room
from einloom.io.listing import Listing, Row
from einloom.io.stamp import Stamp, find_stamp, narrow, wide_type

# Entries printed at a time, so that their text takes a few megabytes at most.
BLOCK = 1 << 15


def read(stream: BufferedIOBase, base: int | None, shape: Sequence[int] | None, team: Transport = ALONE) -> Entries:
    with Listing(stream, team) as listing:
        rows = listing.rows(0, 4)
        if stamp := find_stamp(listing.comments()):
            declared, count = stamp.shape, stamp.entries
            ndim = len(declared)
        elif rows:
            listing.header, declared, count = _header(rows)
            ndim = len(declared) or len(rows[0].fields) - 1
        else:
            raise ValueError("the file has no entries")
        require_room(max(count, 0) // team.ranks, 2 * 8 * (ndim + 1))  # once as parsed, once as joined

        coords, values = listing.parse(ndim, wide_type(stamp.dtype) if stamp else np.dtype(float))
        if 0 <= count != (found := sum(team.share(len(values)))):
            raise ValueError(f"the header declares {count} entries but {found} follow; was it cut off or edited?")
        if stamp and not listing.ends_in_newline:
            raise ValueError("the last line has lost its newline, so its value may be cut off; if not, add one")
        values = narrow(values, stamp.dtype, team) if stamp else _unrounded(listing, ndim, values)

        if base is None:
            base = 1 if stamp or all(team.share(coords.all())) else 0
        return Entries(coords, values, listing.rebase(coords, base, declared or None if shape is None else shape))


def write(stream: BufferedIOBase, content: Entries | np.ndarray, part: Part | None = None) -> None:
    coords, values, shape, _ = content if isinstance(content, Entries) else _entries_of(content)
    wide = wide_type(values.dtype)
    if part is None or part.is_first:
        stream.write(f"# {Stamp(shape, values.dtype, part.entries if part else len(values))}\n".encode())
    line = "%d " * len(shape) + "%r\n"
    for start in range(0, len(values), BLOCK):
        block = slice(start, start + BLOCK)
        columns = (coords[:, block].astype(np.int64) + 1).tolist()
        stream.write("".join(line % row for row in zip(*columns, values[block].astype(wide).tolist())).encode())


def _header(rows: list[Row]) -> tuple[int, tuple[int, ...], int]:
    """Return how many rows the header takes, its shape or (), and its number of entries or -1."""
    if len(rows[0].fields) > 1:
        return 0, (), -1
    named = rows[0].fields[0].lower() == "sptensor"
    if not named and not rows[0].fields[0].isdecimal():
        raise rows[0].error("expected coordinates and a value, with spaces or tabs between them")
    length = 4 if named else 2
    if len(rows) < length:
        raise rows[-1].error("the file ends inside its header")
    (ndim,) = _counts(rows[named], 1, "the number of modes")
    shape = _counts(rows[named + 1], ndim, f"{ndim} extents")
    return length, shape, _counts(rows[3], 1, "the number of entries")[0] if named else -1


def _counts(row: Row, length: int, what: str) -> tuple[int, ...]:
    if len(row.fields) != length or not all(field.isdecimal() for field in row.fields):
        raise row.error(f"expected {what} in the header")
    return tuple(map(int, row.fields))


def _unrounded(listing: Listing, ndim: int, values: np.ndarray) -> np.ndarray:
    """Read the values again as integers if they are written so and float64 may have rounded them."""
    if 2.0**53 <= np.max(listing.team.share((values.max(initial=0), -values.min(initial=0)))) <= 2.0**64:
        for dtype in (np.int64, np.uint64):
            with suppress(ValueError):
                return listing.parse(ndim, np.dtype(dtype))[1]
    return values


def _entries_of(array: np.ndarray) -> Entries:
    if array.ndim == 0:
        raise ValueError(".tns cannot hold a scalar; write .npy")
    stored = (array != 0) | np.signbit(array.real) | np.signbit(array.imag)  # an absent entry would read as +0.0
    return Entries(np.array(stored.nonzero()), array[stored], array.shape)
