"""What a line of coordinates and a value means, and what to say if it is wrong."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

# Not inside a field, where it would turn "1.#INF" into 1, and not a spreadsheet's mark for a cell that failed.
_COMMENT = re.compile(r"(?<!\S)(?:%|#(?!N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!))")
_COUNT = re.compile(r"\d{1,30}")
SEPARATED = "with spaces or tabs between them (el.read_table reads tables)"
_PARSERS = {"i": int, "u": int, "f": float, "c": complex}


class Form(NamedTuple):
    """Of an entry's line: `ndim` coordinates, and then so many `numbers` of a type."""

    ndim: int
    dtype: np.dtype = np.dtype(float)
    numbers: int = 1
    allows_point: bool = False  # in an integer value, as in "7.0"


class Row(NamedTuple):
    """A line that is neither blank nor only a comment."""

    fields: list[str]
    line: int
    lines_before: Callable[[], int] = int  # the text in which `line` counts; they are counted only for a message

    def error(self, problem: str) -> ValueError:
        if "\0" in (text := " ".join(self.fields)):
            problem = "this is not plain text, and may be UTF-16 or compressed; save it as UTF-8"
        return ValueError(f"line {self.lines_before() + self.line}: {problem}: {text[:80]!r}")

    def counts(self, length: int, what: str) -> tuple[int, ...]:
        """Of a header's row."""
        if len(self.fields) != length or not all(map(_COUNT.fullmatch, self.fields)):
            raise self.error(f"expected {what} in the header")
        return tuple(map(int, self.fields))


def fields_of(line: str) -> list[str]:
    return _COMMENT.split(line, maxsplit=1)[0].split()


def split_lines(text: bytes) -> list[str]:
    return text.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def rows_of(lines: Iterable[str], lines_before: Callable[[], int] = int) -> Iterator[Row]:
    return (Row(fields, number, lines_before) for number, line in enumerate(lines, 1) if (fields := fields_of(line)))


def parse_lines(lines: list[str], form: Form, lines_before: Callable[[], int]) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates of shape (ndim, entries), and values of shape (entries, numbers)."""
    record = np.dtype([("coords", np.int64, (form.ndim,)), ("values", form.dtype, (form.numbers,))])
    table = None
    if any(map(fields_of, lines)):
        with suppress(ValueError), warnings.catch_warnings():
            # Before 2.3, NumPy reads the integer "1.5" as 1 and only warns.
            warnings.filterwarnings("error", r"loadtxt\(\): Parsing an integer via a float")
            table = np.loadtxt(lines, record, comments=None, ndmin=1)
    if table is None:
        table = np.array([_parse_row(row, form) for row in rows_of(lines, lines_before)], record)
    return table["coords"].T, table["values"]


def _parse_row(row: Row, form: Form) -> tuple[list[int], list[Any]]:
    """Parse what `np.loadtxt` will not, such as comments or the coordinate "1.0e+00", or say what is wrong with it."""
    if len(row.fields) != (width := form.ndim + form.numbers):
        raise row.error(f"expected {width} numbers with spaces or tabs between them, found {len(row.fields)}")
    coords, values = row.fields[: form.ndim], row.fields[form.ndim :]
    return [_coordinate(row, field) for field in coords], [_value(row, field, form) for field in values]


def _coordinate(row: Row, field: str) -> int:
    with suppress(ArithmeticError):
        number = Decimal(field)
        if abs(number) < 2**63 and number == int(number) and "_" not in field:  # Python would read "1_2" as 12
            return int(number)
    raise row.error(f"the coordinate {field[:40]!r} is not a whole number below 2^63")


def _value(row: Row, field: str, form: Form) -> Any:
    text = re.sub(r"\.0*$", "", field) if form.allows_point else field
    if "_" not in text:
        with suppress(ValueError, OverflowError):
            return form.dtype.type(_PARSERS[form.dtype.kind](text))
    hint = "; write it with a decimal point and no comma" * ("," in field)
    raise row.error(f"the value {field[:40]!r} is not a number of type {form.dtype}{hint}")
