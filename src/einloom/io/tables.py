"""Tables with a column of labels for each mode, read by DuckDB."""

import csv
import glob
import os
import re
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from einloom.api.tensor import SparseTensor
from einloom.io.lines import lines_of
from einloom.io.naming import reading
from einloom.machine.host import get_num_threads

DELIMITERS = ",;\t|"
HEADER_WITHIN = 100  # rows from the top, above which there may be titles
_DUPLICATES = {"sum": "sum(v ORDER BY n)", "mean": "avg(v ORDER BY n)", "max": "max(v)", "last": "arg_max(v, n)"}
_BLANK = "' \t\r\n'"


class _Source(NamedTuple):
    query: str  # that gives all columns, in order
    parameters: dict[str, Any]
    names: list[str]
    delimiter: str = ""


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
                _load(database, source, modes, value)
                number = "1.0::DOUBLE" if value is None else _number(database, value, decimal, source.delimiter)
                return _tensor(database, modes, number, _DUPLICATES[duplicates])
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error).splitlines()[0]) from error
        except duckdb.Error as error:
            lines = str(error).partition("Possible")[0].strip().splitlines()
            raise ValueError("; ".join(filter(None, lines))[:400]) from error


def column_names(path: Path, encoding: str) -> list[str]:
    """Of a text table: the first of its first lines that has the most fields, which leaves out titles."""
    with reading(path), closing(lines_of(path, encoding)) as file:
        if path.suffix.lower() in (".parquet", ".pq"):
            raise ValueError("name the columns of a Parquet file")
        options = _splittings(list(islice(file, HEADER_WITHIN)))
        row = max(options, key=lambda option: (sum(map(bool, option[2])), -option[0]))[2]
        if any(re.fullmatch(r"[-+]?[\d.,]+", name.strip()) for name in row):
            raise ValueError(f"{row} is no header; name the columns to use, or give the names of all")
        return [name.strip() for name in row if name]


def _listed(names: Sequence[str]) -> list[str]:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names)


def _location(path: Path) -> str:
    """Absolute and without wildcards, so that DuckDB reads this one file."""
    return glob.escape(str(path.resolve()))


def _parquet(database: Any, path: Path) -> _Source:
    query, parameters = "read_parquet($path, hive_partitioning = false)", {"path": _location(path)}
    return _Source(
        query, parameters, [row[0] for row in database.execute(f"DESCRIBE FROM {query}", parameters).fetchall()]
    )


def _text(path: Path, wanted: list[str], names: list[str] | None, encoding: str, folder: Path) -> _Source:
    """DuckDB reads a copy in UTF-8, with one kind of line end, in which titles and rows without fields are blank."""
    with closing(lines_of(path, encoding)) as file, (folder / "rows").open("w", encoding="utf-8") as copy:
        lines = list(islice(file, HEADER_WITHIN))
        number, delimiter, header = _header(lines, wanted, names)
        skipped, blank = 0 if names else number + 1, f" \t\n{delimiter}"
        rows = chain(["\n"] * skipped, lines[skipped:], file)
        copy.writelines(row if row.strip(blank) else "\n" for row in rows)
    query = """read_csv($path, columns = $columns, delim = $delimiter, header = false, auto_detect = false, quote = '"',
        escape = '"', hive_partitioning = false)"""
    columns = {f"column{position}": "VARCHAR" for position in range(len(header))}
    parameters = {"path": _location(folder / "rows"), "columns": columns, "delimiter": delimiter}
    return _Source(query, parameters, names or header, delimiter)


def _header(lines: list[str], wanted: list[str], names: list[str] | None) -> tuple[int, str, list[str]]:
    """The first line with the wanted names, or as many fields as `names`: its number, delimiter and fields."""

    def merit(option: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, row = option
        found = len(row) == len(names) if names else len({*map(_plain, row)} & {*map(_plain, wanted)})
        return found, -number, len(row)

    best = max(_splittings(lines), key=merit)
    if names and len(best[2]) != len(names):
        raise ValueError(f"no row has {len(names)} columns, as there are names")
    return best


def _splittings(lines: list[str]) -> list[tuple[int, str, list[str]]]:
    """Each line's number, with its fields by each delimiter."""
    if not any(map(str.strip, lines)):
        raise ValueError("the file is empty")
    return [
        (number, own, next(csv.reader([line[: csv.field_size_limit()]], delimiter=own, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for own in DELIMITERS
        if line.strip()
    ]


def _plain(name: str) -> str:
    return name.strip().casefold()


def _position(name: str, names: list[str]) -> int:
    found = [n for n, own in enumerate(names) if own == name] or [
        n for n, own in enumerate(names) if _plain(own) == _plain(name)
    ]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are called {name!r}")
    if not found:
        listed = ", ".join(map(repr, names))[:300]
        raise ValueError(
            f"there is no column {name!r} among {listed}; if the file has no header, give the columns' names"
        )
    return found[0]


def _load(database: Any, source: _Source, modes: list[str], value: str | None) -> None:
    """Make the table `entries`, with a row number `n`, labels `m0`, `m1`, ... and the `text` of the value."""
    aliases = {f"m{mode}": name for mode, name in enumerate(modes)} | ({} if value is None else {"text": value})
    positions = [_position(name, source.names) for name in aliases.values()]

    def cleaned(position: int) -> str:
        """Labels that look alike are alike. Most need nothing, which is quicker to find out."""
        own = f"#{position + 1}::VARCHAR"
        clean = f"nullif(trim(replace(nfc_normalize({own}), chr(160), ' '), {_BLANK}), '')"
        return f"CASE WHEN regexp_full_match({own}, '[!-~]([ -~]*[!-~])?') THEN {own} ELSE {clean} END"

    picked = ", ".join(f"{cleaned(position)} AS {alias}" for alias, position in zip(aliases, positions))
    filled = " OR ".join(f"#{position + 1} IS NOT NULL" for position in range(len(source.names)))
    rows = f"SELECT row_number() OVER () AS n, {picked} FROM {source.query} WHERE {filled}"
    database.execute(f"CREATE TABLE entries AS {rows}", source.parameters)
    if not database.execute("SELECT count(*) FROM entries").fetchone()[0]:
        raise ValueError("the table has no rows")
    for alias, name in aliases.items():
        _refuse(database, f"{alias} IS NULL", f"has nothing in the column {name!r}")
    repeated = " AND ".join(f"{alias} = ${n}" for n, alias in enumerate(aliases, 1))
    if source.delimiter:
        _refuse(database, repeated, "repeats the header", [source.names[position].strip() for position in positions])


def _refuse(database: Any, condition: str, problem: str, parameters: Sequence[str] = ()) -> None:
    found = database.execute(f"FROM entries WHERE {condition} ORDER BY n LIMIT 1", parameters).fetchone()
    if found:
        raise ValueError(f"data row {found[0]:,} {problem}: {str([own or '' for own in found[1:]])[:200]}")


def _number(database: Any, name: str, decimal: str | None, delimiter: str) -> str:
    """The expression for the values. A mark before exactly three digits may group thousands, so other values decide."""

    def occurs(pattern: str) -> bool:
        return bool(database.execute("FROM entries WHERE regexp_full_match(text, ?) LIMIT 1", [pattern]).fetchone())

    grouped = {mark: rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+" for mark in ".,"}
    if not delimiter:
        decimal = "."
    elif decimal is None:
        doubtful = rf"[-+]?[1-9]\d{{0,2}}[{'.,' if delimiter == ';' else ','}]\d{{3}}"
        clear = "SELECT regexp_extract(text, '[.,]\\d*([eE].*)?$')[1] FROM entries WHERE NOT regexp_full_match(text, ?)"
        clear += " AND regexp_matches(text, '[.,]') AND NOT regexp_full_match(text, ?) ORDER BY n LIMIT 1"
        millions = r"[-+]?\d+(([.]\d{3}){2,}|(,\d{3}){2,})"
        if found := database.execute(clear, [doubtful, millions]).fetchone():
            decimal = found[0] or "."
        elif occurs(millions):
            decimal = "." if occurs(grouped[","]) else ","
        else:
            problem = f"has a {name!r} whose mark may be decimal or group thousands; give decimal as '.' or ','"
            _refuse(database, "regexp_full_match(text, ?)", problem, [doubtful])
            decimal = "."
    other = "," if decimal == "." else "."
    ungrouped = (
        f"CASE WHEN regexp_full_match(text, '{grouped[other]}([{decimal}]\\d*)?') THEN replace(text, '{other}', '') END"
    )
    plain = f"CASE WHEN contains(text, '{other}') THEN {ungrouped} ELSE text END"
    truth = "CASE lower(text) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    number = f"coalesce(try_cast(replace({plain}, ',', '.') AS DOUBLE), {truth})"
    _refuse(database, f"NOT coalesce(isfinite({number}), false)", f"has no finite number in the column {name!r}")
    return number


def _tensor(database: Any, modes: list[str], number: str, combined: str) -> SparseTensor:
    """Labels that are all numbers are in their order, and others in that of their characters."""
    labels, aliases = {}, [f"m{mode}" for mode in range(len(modes))]
    for name, alias in zip(modes, aliases):
        database.execute(f"CREATE TABLE {alias}_seen AS SELECT DISTINCT {alias} FROM entries")
        bare = rf"regexp_replace({alias}, '\.0+$', '')"  # as a column of floating-point numbers prints whole ones
        tests = f"try_cast({bare} AS BIGINT)::VARCHAR = {bare}", f"isfinite(try_cast({alias} AS DOUBLE))"
        checks = ", ".join(f"bool_and(coalesce({test}, false))" for test in tests)
        integers, numbers = database.execute(f"SELECT {checks} FROM {alias}_seen").fetchone()
        label = f"{bare}::BIGINT" if integers else alias
        order = f"{alias}::DOUBLE, " * numbers + label
        numbered = f"{alias}, {label} AS label, dense_rank() OVER (ORDER BY {order}) - 1 AS {alias}_at"
        database.execute(f"CREATE TABLE {alias}_labels AS SELECT {numbered} FROM {alias}_seen")
        listed = database.execute(f"SELECT DISTINCT label, {alias}_at FROM {alias}_labels ORDER BY 2")
        labels[name] = listed.fetchnumpy()["label"]
    joins, places = " ".join(f"JOIN {a}_labels USING ({a})" for a in aliases), ", ".join(f"{a}_at" for a in aliases)
    query = f"SELECT {places}, {combined} FROM (SELECT {places}, n, {number} AS v FROM entries {joins}) GROUP BY ALL"
    *coords, values = database.execute(query).fetchnumpy().values()
    return SparseTensor(coords, values, tuple(map(len, labels.values())), labels)
