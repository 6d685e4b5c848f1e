"""Matrix Market's .mtx, through `scipy.io`.

SciPy's reader trusts its input. It takes "1,5" and "1D2" for 1, fills a cut-off symmetric array with zeros, and ends
the process on a NUL, on a last line with a trailing space and no newline, and on an array without rows. So it is given
only text that has passed the checks here.
"""

import re
import shutil
from codecs import BOM_UTF8
from io import BufferedIOBase, BytesIO
from typing import Any, BinaryIO, cast

import numpy as np

from einloom.distributed.transport import ALONE, Transport
from einloom.io.entries import Entries, Part, require_room
from einloom.io.portions import Portion, lines_before
from einloom.io.stamp import Stamp, find_stamp, narrow, wide_type

_INDEX = r"\d++"
_INTEGER = r"-?+\d++(?:\.0*+)?+"
_REAL = r"-?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|(?i:nan|inf(?:inity)?+))"
_NEGATIVE_ZERO = re.compile(rb"-0(?:\.0*)?\s")
_BLANK_LINE = re.compile(rb"\n(?=[ \t\r]*+\n)")  # unless it is the first
_VALUES = {"pattern": [], "integer": [_INTEGER], "unsigned-integer": [_INDEX], "complex": [_REAL, _REAL]}


def read(stream: BufferedIOBase, team: Transport = ALONE) -> Entries | np.ndarray | None:
    """Each rank of the `team` gets some of the entries. A dense matrix goes to the first alone."""
    import scipy.io

    head = _read_head(stream)
    rows, columns, count, layout, field, symmetry = scipy.io.mminfo(BytesIO(head))
    if symmetry != "general" and rows != columns:
        raise ValueError(f"a {symmetry} matrix must be square, not {rows} x {columns}")
    if dense := layout == "array":
        if team.rank:
            return None
        team = ALONE
        require_room(rows * columns, 16 if field == "complex" else 8)
    else:
        require_room(count // team.ranks, 32 if symmetry == "general" else 64)

    stamp = find_stamp(head.decode(errors="replace"))
    text = team.together(stream.read if team.ranks == 1 else Portion(stream, team, stream.tell()).read)
    if stamp and not all(team.share((text or head).endswith(b"\n"))):
        raise ValueError("the last line has lost its newline, so its value may be cut off; if not, add one")
    skipped, text = lines_before(text.count(b"\n"), team), text + b"\n"
    fields = ([] if dense else [_INDEX, _INDEX]) + _VALUES.get(field, [_REAL])
    team.together(lambda: _check_lines(text, len(head.splitlines()) + skipped, fields, f"{layout} {field}"))

    shape = stamp.shape if stamp and (*stamp.shape, 1) == (rows, columns) else (rows, columns)
    if dense:
        array = _read_array(head + text, len(head), (rows, columns), symmetry, len(fields)).reshape(shape)
        return narrow(array, stamp.dtype) if stamp else array
    own = text.count(b"\n") - len(_BLANK_LINE.findall(text)) - bool(re.match(rb"[ \t\r]*\n", text))
    if (found := sum(team.share(own))) != count:
        raise ValueError(f"the header declares {count} entries but {found} follow; was it cut off or edited?")
    matrix = team.together(lambda: _parse(_with_count(head, own) + text, skipped))
    values = narrow(matrix.data, stamp.dtype, team) if stamp else matrix.data
    return Entries(np.array(matrix.coords[: len(shape)]), values, shape)


def write(stream: BufferedIOBase, content: Entries | np.ndarray, part: Part | None = None) -> None:
    import scipy.io
    import scipy.sparse

    if len(content.shape) not in (1, 2):
        raise ValueError(f".mtx holds matrices and vectors, not a tensor of shape {content.shape}; write .npz")
    shape = (content.shape[0], 1) if len(content.shape) == 1 else content.shape
    values = content.values if isinstance(content, Entries) else content
    stamp = Stamp(content.shape, values.dtype, part.entries if part else values.size)
    values = values.astype(wide_type(values.dtype), copy=False)
    matrix: np.ndarray | scipy.sparse.coo_array
    if isinstance(content, Entries):
        row = content.coords[0]
        column = content.coords[1] if len(content.shape) == 2 else np.zeros_like(row)
        matrix = scipy.sparse.coo_array((values, (row, column)), shape=shape)
    elif values.size:
        matrix = values.reshape(shape)
    else:  # SciPy 1.15 never returns from writing an array without rows
        stream.write(f"%%MatrixMarket matrix array real general\n% {stamp}\n{shape[0]} {shape[1]}\n".encode())
        return
    text = BytesIO() if part else stream
    scipy.io.mmwrite(cast(BinaryIO, text), matrix, comment=f" {stamp}", symmetry="general")
    if part:
        text.seek(0)
        stream.write(_with_count(_read_head(text), part.entries) * part.is_first)
        shutil.copyfileobj(text, stream)


def _with_count(head: bytes, entries: int) -> bytes:
    return re.sub(rb"\d+\s*\Z", b"%d\n" % entries, head)


def _read_head(stream: BufferedIOBase) -> bytes:
    """Return the banner, the comments and the line of sizes."""
    lines = [stream.readline().removeprefix(BOM_UTF8)]
    if b"%MatrixMarket" not in lines[0]:
        raise ValueError(f"line 1: expected the banner '%%MatrixMarket matrix ...', found {lines[0][:40]!r}")
    if b"\r" in lines[0].rstrip():
        raise ValueError("line 1: the lines end in a carriage return alone; save the file with LF or CRLF")
    for line in stream:
        lines.append(line)
        if line.strip() and not line.lstrip().startswith(b"%"):
            if not re.fullmatch(rb"\s*\d+(\s+\d+){1,2}\s*", line):
                raise ValueError(f"line {len(lines)}: expected the matrix's sizes, found {line.strip()[:80]!r}")
            return b"".join(lines)
    raise ValueError(f"line {len(lines)}: the file ends before the matrix's sizes")


def _read_array(text: bytes, start: int, shape: tuple[int, int], symmetry: str, width: int) -> np.ndarray:
    """Return the dense matrix whose values, of `width` numbers each, begin at `start`."""
    rows = shape[0]
    if symmetry != "general" or rows == 0:
        triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
        if len(text[start:].split()) != triangle * width:
            raise ValueError(f"a {symmetry} array of shape {shape} needs {triangle} values; is the file cut off?")
    array = _parse(text) if rows else np.zeros(shape)
    if array.size and symmetry == "general" and array.dtype.kind in "fc" and _NEGATIVE_ZERO.search(text, start):
        # SciPy adds each value to 0, which loses the sign of -0.
        return np.fromstring(text[start:], sep=" ").view(array.dtype).reshape(shape, order="F").copy()
    return array


def _parse(text: bytes, skipped: int = 0) -> Any:
    """So many lines of the file were `skipped` after its head."""
    import scipy.io

    try:
        return scipy.io.mmread(BytesIO(text), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise ValueError(re.sub(r"^Line (\d+)", lambda line: f"line {int(line[1]) + skipped}", str(error))) from None


def _check_lines(text: bytes, before: int, fields: list[str], kind: str) -> None:
    """Raise unless every line is blank or has exactly these fields. So many lines come `before` the text."""
    entry = r"[ \t]++".join(fields)
    lines = re.compile(rf"(?:[ \t]*+(?:{entry})?+[ \t\r]*+\n)*+".encode()).match(text)
    end = lines.end() if lines else 0
    if end < len(text):
        number = before + text.count(b"\n", 0, end) + 1
        found = text[end : text.index(b"\n", end)].decode(errors="replace")
        raise ValueError(
            f"line {number}: expected an entry of a '{kind}' matrix, as {len(fields)} plain numbers: {found[:80]!r}"
        )
