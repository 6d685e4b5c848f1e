"""Matrix Market's .mtx.

SciPy prints the entries, but does not read them. Its reader takes "1,5" and "1D2" for 1, fills a cut-off
symmetric array with zeros, and ends the process on a NUL or on an array without rows.
"""

import re
from collections.abc import Collection
from io import BufferedIOBase, BytesIO
from typing import Any

import numpy as np

from einloom.distributed.transport import ALONE, Transport
from einloom.io.entries import MIRRORS, Entries, Part, mirror_of, mirrored, require_room
from einloom.io.listing import Listing
from einloom.io.rows import Form
from einloom.io.stamp import Stamp, find_stamp, narrow, wide_type, with_signed_nans

BLOCK = 1 << 19  # entries printed at a time: enough for SciPy's threads, in a few tens of megabytes
_HEAD = re.compile(rb"\A(?:%.*\n)*.*\n")
_WRITTEN_FIELDS = {"f": "real", "c": "complex", "i": "integer", "u": "unsigned-integer"}
_FIELDS = {
    "real": Form(2),
    "double": Form(2),
    "complex": Form(2, numbers=2),
    "integer": Form(2, np.dtype(np.int64), allows_point=True),
    "unsigned-integer": Form(2, np.dtype(np.uint64), allows_point=True),
    "pattern": Form(2, numbers=0),
}
_BANNER: dict[str, Collection[str]] = {
    "object": ["matrix"],
    "format": ["coordinate", "array"],
    "field": _FIELDS,
    "symmetry": ["general", *MIRRORS],
}


def read(stream: BufferedIOBase, team: Transport = ALONE) -> Entries | np.ndarray | None:
    """Each rank of the `team` gets some of the entries. A dense matrix goes to the first alone."""
    comments = (listing := Listing(stream, team)).comments()
    dense, form, symmetry = _banner(comments)
    if not (top := listing.rows(1)):
        raise ValueError(f"line {len(comments.splitlines())}: the file ends before the matrix's sizes")
    rows, columns, *declared = top[0].counts(3 - dense, "the matrix's sizes")
    if symmetry != "general" and rows != columns:
        raise ValueError(f"a {symmetry} matrix must be square, not {rows} x {columns}")
    if dense:
        if team.rank:
            return None
        listing.team, form = ALONE, form._replace(ndim=0)
        require_room(rows * columns, 16 * form.numbers)  # as listed, and in C order
        triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
        count = rows * columns if symmetry == "general" else triangle
    else:
        (count,) = declared
        require_room(count // team.ranks, 32 if symmetry == "general" else 64)

    listing.header = 1
    coords, values = listing.parse(form)
    listing.require_count(count, len(values))
    shape: tuple[int, ...] = rows, columns
    if not dense:
        listing.rebase(coords, 1, shape)
        coords, values = mirrored(coords, values, symmetry)
    if stamp := find_stamp(comments):
        listing.require_newline()
        values, shape = narrow(values, stamp.dtype, listing.team), stamp.shape if (*stamp.shape, 1) == shape else shape
    return _array(values, shape, symmetry) if dense else Entries(coords[: len(shape)], values, shape)


def write(stream: BufferedIOBase, content: Entries | np.ndarray, part: Part | None = None) -> None:
    import scipy.io
    import scipy.sparse

    if len(content.shape) not in (1, 2):
        raise ValueError(f".mtx holds matrices and vectors, not a tensor of shape {content.shape}; write .npz")
    rows, columns = (*content.shape, 1)[:2]
    values = content.values if isinstance(content, Entries) else content.ravel("F")
    wide, count = wide_type(values.dtype), part.entries if part else len(values)
    if part is None or part.is_first:
        layout, sizes = ("coordinate", f" {count}") if isinstance(content, Entries) else ("array", "")
        banner = f"%%MatrixMarket matrix {layout} {_WRITTEN_FIELDS[wide.kind]} general"
        stream.write(f"{banner}\n% {Stamp(content.shape, values.dtype, count)}\n{rows} {columns}{sizes}\n".encode())
    for block in (slice(start, start + BLOCK) for start in range(0, len(values), BLOCK)):
        own, text = values[block].astype(wide, copy=False), BytesIO()
        matrix: Any = own[:, None]
        if isinstance(content, Entries):
            row, column = (*content.coords[:, block], np.zeros(len(own), int))[:2]
            matrix = scipy.sparse.coo_array((own, (row, column)), shape=(rows, columns))
        scipy.io.mmwrite(text, matrix, symmetry="general")
        stream.write(with_signed_nans(_HEAD.sub(b"", text.getvalue(), 1), own))


def _banner(comments: str) -> tuple[bool, Form, str]:
    """Whether the matrix is dense, the form of its entries, and its symmetry."""
    first, *words = "".join(comments.strip().splitlines()[:1]).lower().split() or [""]
    if first.lstrip("%") != "matrixmarket" or len(words) < len(_BANNER):
        raise ValueError("line 1: expected the banner '%%MatrixMarket matrix FORMAT FIELD SYMMETRY', in UTF-8")
    for word, (name, known) in zip(words, _BANNER.items()):
        if word not in known:
            raise ValueError(f"line 1: the banner's {name} must be {' or '.join(known)}, not {word[:40]!r}")
    if words[1:3] == ["array", "pattern"]:
        raise ValueError("line 1: an array has values, so it cannot be a pattern")
    return words[1] == "array", _FIELDS[words[2]], words[3]


def _array(values: np.ndarray, shape: tuple[int, ...], symmetry: str) -> np.ndarray:
    """From its values by columns, which may be those of its lower triangle alone."""
    if symmetry == "general":
        return np.ascontiguousarray(values.reshape(shape, order="F"))
    array = np.zeros((shape[0], shape[0]), values.dtype)
    upper = ~np.tri(shape[0], k=0 if symmetry == "skew-symmetric" else -1, dtype=bool)
    array[upper] = mirror_of(values, symmetry)
    array.T[upper] = values
    return array.reshape(shape)
