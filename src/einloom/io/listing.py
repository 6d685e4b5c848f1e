"""Text with one entry a line, coordinates and then a value, as in .tns files and edge lists."""

import operator
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from io import BufferedIOBase, BufferedReader, TextIOWrapper
from itertools import islice, takewhile
from typing import Any, NamedTuple, cast

import numpy as np

from einloom.distributed.transport import ALONE, Transport
from einloom.io.portions import Portion, lines_before
from einloom.io.scanning import scan

# Characters parsed in one call: enough to hide the call, and few enough to go over again in Python if it fails.
BLOCK = 1 << 18
GROWTH = 8  # the arrays of entries grow by one part in this many
_COMMENT = re.compile(r"(?<!\S)[#%]")  # not inside a field, where it would turn "1.#INF" into 1
_PARSERS = {"i": int, "u": int, "f": float, "c": complex}


class Row(NamedTuple):
    """A line that is neither blank nor only a comment."""

    line: int
    fields: list[str]

    def error(self, problem: str) -> ValueError:
        return ValueError(f"line {self.line}: {problem}: {' '.join(self.fields)[:80]!r}")


class Listing:
    """A file of rows. Every method starts again from its top; `header` counts the rows before the first entry.

    Each rank of the `team` parses a portion of the entries.
    """

    def __init__(self, stream: BufferedIOBase, team: Transport = ALONE) -> None:
        self._text = self._own = TextIOWrapper(cast(Any, stream), encoding="utf-8-sig", errors="replace")
        self.team, self.header, self._first_line = team, 0, 1
        self.ends_in_newline = True  # known after `parse`
        if team.ranks > 1:
            portion = Portion(stream, team)
            self._own = TextIOWrapper(
                BufferedReader(portion, BLOCK), "utf-8" if portion.start else "utf-8-sig", "replace"
            )
            blocks = iter(partial(self._own.read, BLOCK), "")
            self._first_line += lines_before(team.together(lambda: sum(text.count("\n") for text in blocks)), team)

    def __enter__(self) -> "Listing":
        return self

    def __exit__(self, *_: object) -> None:
        self._text.detach()  # the stream stays its owner's to close

    def comments(self) -> str:
        """Return all that comes before the first row."""
        self._text.seek(0)
        return "".join(takewhile(lambda line: not _fields(line), self._text))

    def rows(self, start: int, stop: int) -> list[Row]:
        self._text.seek(0)
        return list(islice(_rows(self._text, 1), start, stop))

    def parse(self, ndim: int, dtype: np.dtype | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the entries' coordinates as written, and their values: ones if `dtype` is None, for no column."""
        parsed = self.team.together(lambda: self._parse(ndim, dtype))
        self.ends_in_newline = all(self.team.share(self.ends_in_newline))
        return parsed

    def _to_entries(self) -> int:
        """Go to this rank's first line after the header, and return its number."""
        rows = self.rows(0, self.header + 1)
        line = rows[-1].line + (len(rows) == self.header) if rows else 1  # of the first entry, if there is one
        self._own.seek(0)
        for _ in range(self._first_line, line):
            self._own.readline()
        return max(line, self._first_line)

    def _parse(self, ndim: int, dtype: np.dtype | None) -> tuple[np.ndarray, np.ndarray]:
        record = np.dtype([("coords", np.int64, (ndim,)), *([] if dtype is None else [("value", dtype)])])
        line = self._to_entries()
        # Grown in place, in the narrowest type so far, since a large file's entries should be in memory only once.
        coords, values, count = np.empty((0, ndim), np.int32), np.empty(0, dtype), 0
        while text := self._own.read(BLOCK) + self._own.readline():
            scanned = scan(text, ndim, dtype is not None) if len(text) >= BLOCK and values.dtype == float else None
            new_coords, new_values = scanned or _parse_block(text.split("\n"), line, record)
            line, start, count = line + text.count("\n"), count, count + len(new_coords)
            self.ends_in_newline = text.endswith("\n")
            if not -(2**31) < new_coords.min(initial=0) <= new_coords.max(initial=0) < 2**31:
                coords = coords.astype(np.int64, copy=False)
            if count > len(values):
                _resize(coords, values, count + count // GROWTH)
            coords[start:count], values[start:count] = new_coords, new_values
        _resize(coords, values, count)
        return coords.T, values

    def rebase(self, coords: np.ndarray, base: int, shape: Sequence[int] | None) -> tuple[int, ...]:
        """Make `coords` count from 0, in place. Return `shape`, which they must fit, or else the least that they do."""
        if min(self.team.share(coords.min(initial=base))) < base:
            self._refuse(coords < base, f"a coordinate is below the first, which is {base}")
        coords -= int(base)
        least = tuple(map(max, zip(*self.team.share([int(column.max(initial=-1)) + 1 for column in coords]))))
        shape = least if shape is None else tuple(map(operator.index, shape))
        if len(shape) != len(coords) or not all(0 <= extent < 2**63 for extent in shape):
            raise ValueError(f"{shape} is not a shape for entries with {len(coords)} coordinates")
        if any(needed > extent for needed, extent in zip(least, shape)):
            outside = coords >= np.array(shape)[:, None]
            self._refuse(outside, f"a coordinate lies outside the shape {shape}, counting from {base}")
        return shape

    def _refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Raise for the row of the first entry that has a wrong coordinate."""

        def refuse() -> None:
            if wrong.any():
                rows = _rows(self._own, self._to_entries())
                raise next(islice(rows, int(wrong.any(axis=0).argmax()), None)).error(problem)

        self.team.together(refuse)


def _resize(coords: np.ndarray, values: np.ndarray, entries: int) -> None:
    coords.resize((entries, coords.shape[1]), refcheck=False)
    values.resize(entries, refcheck=False)


def _fields(line: str) -> list[str]:
    return _COMMENT.split(line, maxsplit=1)[0].split()


def _rows(lines: Iterable[str], first_line: int) -> Iterator[Row]:
    return (Row(number, fields) for number, line in enumerate(lines, first_line) if (fields := _fields(line)))


def _parse_block(lines: list[str], first_line: int, record: np.dtype) -> tuple[np.ndarray, Any]:
    block = None
    if any(map(_fields, lines)):
        with suppress(ValueError), warnings.catch_warnings():
            # Before 2.3, NumPy reads the integer "1.5" as 1 and only warns.
            warnings.filterwarnings("error", r"loadtxt\(\): Parsing an integer via a float")
            block = np.loadtxt(lines, record, comments=None, ndmin=1)
    if block is None:
        block = np.array([_parse_row(row, record) for row in _rows(lines, first_line)], record)
    return block["coords"], block["value"] if len(record.names or ()) > 1 else 1


def _parse_row(row: Row, record: np.dtype) -> tuple[Any, ...]:
    """Parse what `np.loadtxt` will not, such as comments or the coordinate "1.0e+00", or say what is wrong with it."""
    (ndim,) = record["coords"].shape
    width = ndim + ("value" in (record.names or ()))
    if len(row.fields) != width:
        raise row.error(f"expected {width} numbers with spaces or tabs between them, found {len(row.fields)}")
    coords = [_coordinate(row, field) for field in row.fields[:ndim]]
    if width == ndim:
        return (coords,)
    dtype = record["value"]
    try:
        return coords, dtype.type(_PARSERS[dtype.kind](row.fields[-1]))
    except (ValueError, OverflowError):
        raise row.error(f"the value {row.fields[-1][:40]!r} is not a number of type {dtype}") from None


def _coordinate(row: Row, field: str) -> int:
    with suppress(ArithmeticError):
        number = Decimal(field)
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    raise row.error(f"the coordinate {field[:40]!r} is not a whole number below 2^63")
