"""Harwell-Boeing and Rutherford-Boeing: a header, then a matrix's column pointers, rows and values in Fortran's fields.

`scipy.io.hb_read` refuses symmetric, pattern and complex matrices and any file with a right-hand side, which is most of
the collection. So the sections are cut out here, and NumPy converts them.
"""

import re
from contextlib import suppress
from io import BufferedIOBase
from itertools import islice

import numpy as np

from einloom.io.entries import Entries, expand_pointers, mirrored, require_room

SUFFIXES = (*(f".{field}{symmetry}a" for field in "rcpi" for symmetry in "urszh"), ".hb", ".rb")

_LINE_COUNTS = re.compile(rb"\s*\d{1,18}\s+(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})(?:\s+(\d{1,18}))?\s*")
_SIZES = re.compile(rb"\s*([RCPI])([URSZH])A\s+(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})(?:\s+\d{1,18})?\s*")
_FORMAT = re.compile(rb"(\d*)[IEDFG](\d+)")  # fields a line and characters a field, as in (1P,4E20.12)
_SYMMETRIES = {b"S": "symmetric", b"Z": "skew-symmetric", b"H": "hermitian"}
_BARE_EXPONENT = re.compile(rb"(?<=[\d.])(?=[-+]\d{3}$)")  # Fortran drops the letter before three digits


def read(stream: BufferedIOBase) -> Entries:
    lines = (line for text in stream for line in text.splitlines(keepends=True))
    _, second, third, fourth = (next(lines, b"").upper() for _ in range(4))
    if not (line_counts := _LINE_COUNTS.fullmatch(second)):
        raise ValueError(f"line 2: expected the number of lines in each section, found {second[:80]!r}")
    if not (sizes := _SIZES.fullmatch(third)):
        raise ValueError(f"line 3: expected an assembled matrix's type and sizes, found {third[:80]!r}")
    *lengths, right_hand_sides = (int(count or 0) for count in line_counts.groups())
    field, symmetry = sizes[1], sizes[2]
    rows, columns, nnz = map(int, sizes.groups()[2:])
    if symmetry in _SYMMETRIES and rows != columns:
        raise ValueError(f"line 3: a {_SYMMETRIES[symmetry]} matrix must be square, not {rows} x {columns}")
    require_room(nnz + columns, 64)

    sections: list[tuple[int, type]] = [(columns + 1, np.int64), (nnz, np.int64)]
    if field != b"P":
        sections.append((2 * nnz if field == b"C" else nnz, np.int64 if field == b"I" else np.float64))
    formats = [(int(repeat or 1), int(width)) for repeat, width in _FORMAT.findall(fourth)]
    if len(formats) < len(sections):
        raise ValueError(f"line 4: expected {len(sections)} Fortran formats, found {fourth[:80]!r}")
    line = 5
    if right_hand_sides:
        next(lines, b"")
        line += 1
    arrays = []
    for (count, dtype), length, (repeat, width) in zip(sections, lengths, formats):
        arrays.append(_numbers(list(islice(lines, length)), line, count, dtype, repeat, width))
        line += length

    coords = [arrays[1] - 1, expand_pointers(arrays[0] - 1, columns, nnz)]
    if (outside := (coords[0] < 0) | (coords[0] >= rows)).any():
        raise ValueError(f"the row index {arrays[1][outside][0]} is not from 1 to {rows}")
    values = np.ones(nnz) if field == b"P" else arrays[2].view(complex) if field == b"C" else arrays[2]
    return Entries(*mirrored(coords, values, _SYMMETRIES.get(symmetry, "general")), (rows, columns))


def _numbers(lines: list[bytes], first_line: int, count: int, dtype: type, repeat: int, width: int) -> np.ndarray:
    """Convert one section. Some writers stray from their declared width, and others fill it, leaving no spaces."""
    where = f"lines {first_line} to {first_line + max(len(lines) - 1, 0)}"
    if lines and not lines[-1].endswith((b"\n", b"\r")):
        written = len(lines[0].rstrip()) // max(repeat, 1) if len(lines) > 1 else width
        if len(lines[-1]) % max(written, 1):
            raise ValueError(f"{where}: the file seems to end inside a number; if not, add a final newline")
    lines = [line.rstrip().upper().replace(b"D", b"E").replace(b"E ", b"E+") for line in lines]
    fields = b" ".join(lines).split()
    if len(fields) != count and width:
        fields = [line[at : at + width] for line in lines for at in range(0, min(len(line), repeat * width), width)]
    if len(fields) != count:
        raise ValueError(f"{where}: expected {count} numbers, found {len(fields)}; is the file cut off?")
    if any(stray in line for line in lines for stray in b"\0_"):  # which NumPy would pass over
        raise ValueError(f"{where}: a number has a stray character")
    try:
        with suppress(ValueError):
            return np.array(fields, dtype=bytes).astype(dtype)
        return np.array([_BARE_EXPONENT.sub(b"E", field) for field in fields], dtype=bytes).astype(dtype)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{where}: {error}") from error
