"""Tables with a column of labels for each mode, read by DuckDB."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from einloom.api.labels import Labels
from einloom.api.tensor import SparseTensor
from einloom.io.lines import lines_of, opened
from einloom.io.naming import reading
from einloom.io.table_cells import Source, labelled_entries
from einloom.io.table_header import HEADER_WITHIN, find_header, splittings
from einloom.machine.host import get_num_threads
from einloom.storage.stored import Sorting, Stored

BLOCK = 1 << 20  # characters that are copied at a time
_DUPLICATES = "sum", "mean", "max", "last"
_EXACT = re.compile(r"DOUBLE|U?(TINY|SMALL|BIG)INT|U?INTEGER")


def read_table(
    path: str | os.PathLike[str],
    modes: Sequence[str],
    value: str | None = None,
    *,
    duplicates: str = "sum",
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> SparseTensor:
    """A tensor with a mode for each of the columns `modes` of a CSV, TSV or Parquet file, which keeps their `labels`.

    Without a `value` column it counts the rows. Rows with the same labels give their "sum", "mean", "max" or "last".
    `names` are those of all columns, for a file with no header. `decimal` is "." or ",", where the file leaves it open.

        X = el.read_table("ratings.csv", modes=["user", "item", "month"], value="rating")
    """
    try:
        import duckdb
    except ImportError as error:
        raise ImportError('reading a table needs DuckDB: pip install "einloom[tables]"') from error
    path, modes, names = Path(path), _listed(modes), None if names is None else _listed(names)
    wanted = [*modes, *([] if value is None else [value])]
    if not modes or not all(isinstance(name, str) for name in wanted) or len(set(wanted)) < len(wanted):
        raise ValueError(f"modes and value must name different columns, not {wanted}")
    if duplicates not in _DUPLICATES or decimal not in (None, ".", ","):
        raise ValueError(f"duplicates must be one of {', '.join(_DUPLICATES)}, and decimal '.' or ','")
    path.open("rb").close()  # for the usual errors
    with reading(path), TemporaryDirectory() as spill:
        settings = {"autoinstall_known_extensions": False, "temp_directory": spill, "threads": get_num_threads()}
        try:
            with duckdb.connect(config=settings) as database:  # type: ignore[arg-type]
                database.execute("SET enable_progress_bar = false")
                is_parquet = path.suffix.lower() in (".parquet", ".pq")
                source = _parquet(database, path) if is_parquet else _text(path, wanted, names, encoding, Path(spill))
                coords, values, labels = labelled_entries(database, source, modes, value, decimal)
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error).splitlines()[0]) from error
        except duckdb.Error as error:
            lines = str(error).partition("Possible")[0].strip().splitlines()
            raise ValueError("; ".join(filter(None, lines))[:400]) from error
        shape = tuple(map(len, labels.values()))
        return SparseTensor._adopt(_combined(coords, values, shape, duplicates), Labels(labels))


def column_names(path: Path, encoding: str) -> list[str]:
    """Of a text table: the first of its first lines that has the most fields, which leaves out titles."""
    with reading(path), closing(lines_of(path, encoding)) as file:
        if path.suffix.lower() in (".parquet", ".pq"):
            raise ValueError("name the columns of a Parquet file")
        options = splittings(list(islice(file, HEADER_WITHIN)))
        row = max(options, key=lambda option: (sum(map(bool, option[2])), -option[0]))[2]
        if any(re.fullmatch(r"[-+]?[\d.,]+", name.strip()) for name in row):
            raise ValueError(f"{row} is no header; name the columns to use, or give the names of all")
        return [name.strip() for name in row if name]


def _listed(names: Sequence[str]) -> list[str]:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names)


def _location(path: Path) -> str:
    """Absolute and without wildcards, so that DuckDB reads this one file."""
    return glob.escape(str(path.resolve()))


def _parquet(database: Any, path: Path) -> Source:
    query, parameters = "read_parquet($path, hive_partitioning = false)", {"path": _location(path)}
    names, types, *_ = zip(*database.execute(f"DESCRIBE FROM {query}", parameters).fetchall())
    exact = frozenset(position for position, own in enumerate(types) if _EXACT.fullmatch(own))
    return Source(query, parameters, list(names), exact=exact)


def _text(path: Path, wanted: list[str], names: list[str] | None, encoding: str, folder: Path) -> Source:
    """DuckDB reads a copy in UTF-8, with one kind of line end, in which titles and rows without fields are blank."""
    with closing(lines_of(path, encoding)) as top:
        number, delimiter, header = find_header(list(islice(top, HEADER_WITHIN)), wanted, names)
    skipped, blank = 0 if names else number + 1, re.compile(rf"\n[ \t{delimiter}]+(?=\n|\Z)")
    with opened(path, encoding) as file, (folder / "rows").open("w", encoding="utf-8", newline="") as copy:
        copy.writelines("\n" for _ in islice(file, skipped))
        while text := file.read(BLOCK) + file.readline():
            copy.write(blank.sub("\n", "\n" + text.removeprefix("\ufeff"))[1:])
    query = """read_csv($path, columns = $columns, delim = $delimiter, header = false, auto_detect = false, quote = '"',
        escape = '"', hive_partitioning = false)"""
    columns = {f"column{position}": "VARCHAR" for position in range(len(header))}
    parameters = {"path": _location(folder / "rows"), "columns": columns, "delimiter": delimiter}
    return Source(query, parameters, names or header, delimiter)


def _combined(coords: list[np.ndarray], values: np.ndarray, shape: tuple[int, ...], way: str) -> Stored:
    """One entry for all the rows that have the same coordinates."""
    sorting = Sorting.of(coords, shape, len(values))

    def reduced(combine: np.ufunc, own: np.ndarray) -> np.ndarray:
        return sorting.stored(own, combine, owned=True).values

    if way == "last":
        return Stored(sorting.pattern, values[reduced(np.maximum, np.arange(len(values)))])
    result = reduced(np.maximum if way == "max" else np.add, values)
    return Stored(sorting.pattern, result / reduced(np.add, np.ones(len(values))) if way == "mean" else result)
