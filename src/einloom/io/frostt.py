"""FROSTT's .tns: a line for each entry, with its 1-based coordinates and then its value.

ParTI puts two lines first, the number of modes and the extents. pyttb puts "sptensor" before those, and the number of
entries after them. MLIR's "extended FROSTT" is ParTI's, with the number of entries after the number of modes.
"""

from collections.abc import Sequence
from contextlib import suppress
from io import BufferedIOBase

import numpy as np

from einloom.distributed.transport import ALONE, Transport
from einloom.io.entries import Entries, Part, require_room
from einloom.io.listing import Listing
from einloom.io.rows import SEPARATED, Form, Row
from einloom.io.stamp import Stamp, find_stamp, narrow, wide_type, with_signed_nans

# Entries printed at a time, so that their text takes a few megabytes at most.
BLOCK = 1 << 15


def read(stream: BufferedIOBase, base: int | None, shape: Sequence[int] | None, team: Transport = ALONE) -> Entries:
    listing = Listing(stream, team)
    rows = listing.rows(4)
    if stamp := find_stamp(listing.comments()):
        declared, count = stamp.shape, stamp.entries
    elif rows:
        listing.header, declared, count = _header(rows)
    else:
        raise ValueError("the file has no entries")
    ndim = len(declared) or len(rows[0].fields) - 1
    require_room(max(count, 0) // team.ranks, 8 * ndim + 16)  # as parsed, and as stored

    coords, values = listing.parse(Form(ndim, wide_type(stamp.dtype)) if stamp else Form(ndim))
    if count >= 0:
        listing.require_count(count, len(values))
    if stamp:
        listing.require_newline()
    values = narrow(values, stamp.dtype, team) if stamp else _unrounded(listing, ndim, values)

    if base is None:
        base = 1 if stamp or all(team.share(all(column.all() for column in coords))) else 0
    return Entries(coords, values, listing.rebase(coords, base, declared or None if shape is None else shape))


def write(stream: BufferedIOBase, content: Entries | np.ndarray, part: Part | None = None) -> None:
    coords, values, shape, _ = content if isinstance(content, Entries) else _entries_of(content)
    wide = wide_type(values.dtype)
    if part is None or part.is_first:
        stream.write(f"# {Stamp(shape, values.dtype, part.entries if part else len(values))}\n".encode())
    line = "%d " * len(shape) + "%r\n"
    for start in range(0, len(values), BLOCK):
        block = slice(start, start + BLOCK)
        columns, own = (coords[:, block].astype(np.int64) + 1).tolist(), values[block].astype(wide)
        text = "".join(line % row for row in zip(*columns, own.tolist()))
        stream.write(with_signed_nans(text.encode(), own))


def _header(rows: list[Row]) -> tuple[int, tuple[int, ...], int]:
    """Return how many rows the header takes, its shape or (), and its number of entries or -1."""
    widths = [len(row.fields) for row in rows]
    if widths[0] == 2 and len(rows) > 2 and rows[0].fields[0] == str(widths[1]) and widths[2] == widths[1] + 1 > 2:
        return 2, rows[1].counts(widths[1], "the extents"), rows[0].counts(2, "the numbers of modes and entries")[1]
    if widths[0] > 1:
        return 0, (), -1
    named = rows[0].fields[0].lower() == "sptensor"
    if not named and not rows[0].fields[0].isdecimal():
        raise rows[0].error(f"expected coordinates and a value, {SEPARATED}")
    length = 4 if named else 2
    if len(rows) < length:
        raise rows[-1].error("the file ends inside its header")
    (ndim,) = rows[named].counts(1, "the number of modes")
    shape = rows[named + 1].counts(ndim, f"{ndim} extents")
    return length, shape, rows[3].counts(1, "the number of entries")[0] if named else -1


def _unrounded(listing: Listing, ndim: int, values: np.ndarray) -> np.ndarray:
    """Read the values again as integers if they are written so and float64 may have rounded them."""
    if 2.0**53 <= np.max(listing.team.share((values.max(initial=0), -values.min(initial=0)))) <= 2.0**64:
        for dtype in (np.int64, np.uint64):
            with suppress(ValueError):
                return listing.parse(Form(ndim, np.dtype(dtype)))[1]
    return values


def _entries_of(array: np.ndarray) -> Entries:
    if array.ndim == 0:
        raise ValueError(".tns cannot hold a scalar; write .npy")
    stored = (array != 0) | np.signbit(array.real) | np.signbit(array.imag)  # an absent entry would read as +0.0
    return Entries(np.array(stored.nonzero()), array[stored], array.shape)
