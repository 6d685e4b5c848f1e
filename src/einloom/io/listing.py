"""Text with one entry a line, coordinates and then a value, as in .tns and .mtx files and edge lists."""

import operator
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from functools import partial
from io import BufferedIOBase
from itertools import islice

import numpy as np

from einloom.distributed.transport import ALONE, Transport
from einloom.io.portions import blocks, lines_before, portion
from einloom.io.rows import Form, Row, fields_of, parse_lines, rows_of, split_lines
from einloom.io.scanning import scan
from einloom.machine.memory import require_memory

GENERATED_FROM = 1 << 18  # bytes of a file, which NumPy parses in less time than the scanner takes to compile


class Listing:
    """A file of rows, of which the first `header` are no entries. Each rank of the `team` parses some of the rest."""

    def __init__(self, stream: BufferedIOBase, team: Transport = ALONE) -> None:
        self._stream, self.team, self.header = stream, team, 0
        # Known after `parse`. Each block has its start, its stop and the number of entries up to there.
        self._blocks: list[tuple[int, int, int]] = []
        self._ends_in_newline = True

    def _top(self) -> Iterator[tuple[str, int]]:
        """Each line, and the offset of its end."""
        offset = self._stream.seek(0)
        for text in self._stream:
            for line in text.splitlines(keepends=True):
                yield line.decode("utf-8" if offset else "utf-8-sig", "replace"), (offset := offset + len(line))

    def _before(self, rows: int) -> Iterator[tuple[str, int]]:
        """The first `rows` rows, and the other lines up to the next."""
        for line, offset in self._top():
            if (rows := rows - bool(fields_of(line))) < 0:
                return
            yield line, offset

    def comments(self) -> str:
        """Return all that comes before the first row."""
        return "".join(line for line, _ in self._before(0))

    def rows(self, count: int) -> list[Row]:
        return list(islice(rows_of(line for line, _ in self._top()), count))

    def parse(self, form: Form) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each mode's coordinates as written, and the values: ones for no number, and complex for two."""
        return self.team.together(lambda: self._parse(form))

    def _parse(self, form: Form) -> tuple[list[np.ndarray], np.ndarray]:
        self._stream.seek(0)
        first = len(BOM_UTF8) * (self._stream.read(len(BOM_UTF8)) == BOM_UTF8)
        for line, first in self._before(self.header):  # noqa: B007
            self._ends_in_newline = line.endswith(("\n", "\r"))
        entries, parsed = _Growing(form), []
        for start, text in blocks(self._stream, *portion(self._stream, first, self.team)):
            scanned = scan(text, form) if start + len(text) >= GENERATED_FROM else None
            for piece in scanned or [parse_lines(split_lines(text), form, partial(lines_before, self._stream, start))]:
                entries.append(*piece)
            parsed.append((start, start + len(text), entries.count))
            self._ends_in_newline = text.endswith((b"\n", b"\r"))
        self._blocks = parsed
        return entries.finished()

    def require_count(self, declared: int, own: int) -> None:
        if declared != (found := sum(self.team.share(own))):
            raise ValueError(f"the header declares {declared} entries but {found} follow; was it cut off or edited?")

    def require_newline(self) -> None:
        if not all(self.team.share(self._ends_in_newline)):
            raise ValueError("the last line has lost its newline, so its value may be cut off; if not, add one")

    def rebase(self, coords: list[np.ndarray], base: int, shape: Sequence[int] | None) -> tuple[int, ...]:
        """Make `coords` count from 0, in place. Return `shape`, which they must fit, or else the least that they do."""
        if min(self.team.share(min(column.min(initial=base) for column in coords))) < base:
            self._refuse([column < base for column in coords], f"a coordinate is below the first, which is {base}")
        for column in coords:
            column -= int(base)
        least = tuple(map(max, zip(*self.team.share([int(column.max(initial=-1)) + 1 for column in coords]))))
        shape = least if shape is None else tuple(map(operator.index, shape))
        if len(shape) != len(coords) or not all(0 <= extent < 2**63 for extent in shape):
            raise ValueError(f"{shape} is not a shape for entries with {len(coords)} coordinates")
        if any(needed > extent for needed, extent in zip(least, shape)):
            outside = [column >= extent for column, extent in zip(coords, shape)]
            self._refuse(outside, f"a coordinate lies outside the shape {shape}, counting from {base}")
        return shape

    def _refuse(self, wrong: list[np.ndarray], problem: str) -> None:
        """Raise for the row of the first entry that has a wrong coordinate."""

        def refuse() -> None:
            for entry in np.flatnonzero(np.any(wrong, axis=0))[:1].tolist():
                start, stop, count = next(block for block in self._blocks if block[2] > entry)
                self._stream.seek(start)
                rows = rows_of(split_lines(self._stream.read(stop - start)), partial(lines_before, self._stream, start))
                raise list(rows)[entry - count].error(problem)

        self.team.together(refuse)


class _Growing:
    """Entries in the narrowest type so far. The arrays double one at a time, and room to spare is never touched."""

    def __init__(self, form: Form) -> None:
        self.coords = [np.empty(0, np.int32) for _ in range(form.ndim)]
        self.values, self.count = np.empty((0, form.numbers), form.dtype), 0

    def append(self, coords: np.ndarray, values: np.ndarray) -> None:
        start, self.count = self.count, self.count + len(values)

        def fitted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
            if len(array) >= self.count and array.dtype == dtype:
                return array
            larger = np.empty((2 * self.count, *array.shape[1:]), dtype)
            larger[:start] = array[:start]
            return larger

        if self.count > len(self.values):
            held = sum(array.nbytes for array in (*self.coords, self.values))
            require_memory(held, f"reading on after {start:,} entries", "use more ranks or a larger machine")
        for mode, column in enumerate(coords):
            is_narrow = -(2**31) < column.min(initial=0) <= column.max(initial=0) < 2**31
            self.coords[mode] = fitted(self.coords[mode], self.coords[mode].dtype if is_narrow else column.dtype)
            self.coords[mode][start : self.count] = column
        self.values = fitted(self.values, values.dtype)
        self.values[start : self.count] = values

    def finished(self) -> tuple[list[np.ndarray], np.ndarray]:
        coords, values = [column[: self.count] for column in self.coords], self.values[: self.count]
        if not values.shape[1]:
            return coords, np.ones(self.count)
        return coords, (values.view(complex) if values.shape[1] == 2 else values)[:, 0]
