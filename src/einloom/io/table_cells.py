"""What a table's cells mean, as labels and as numbers, worked out in DuckDB.

The table `cells` has the labels `m0`, `m1`, ... as they were read, and the `text` of the value. Its view `entries` adds
the row's number `n` and tidies the labels. That is slow, so the rest tidies each distinct label only once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom.io.table_header import column_position

_BLANK = "' \t\r\n' || chr(0) || chr(65279)"  # and a byte-order mark, where files were joined


class Source(NamedTuple):
    query: str  # that gives all columns, in order
    parameters: dict[str, Any]
    names: list[str]
    delimiter: str = ""
    exact: frozenset[int] = frozenset()  # the positions of columns that hold doubles or integers


def _tidy(cell: str) -> str:
    """Labels that look alike are alike."""
    return f"nullif(trim(replace(nfc_normalize({cell}::VARCHAR), chr(160), ' '), {_BLANK}), '')"


def _tidy_number(cell: str) -> str:
    """With a plain minus sign, and no spaces or apostrophes between thousands. Most need nothing."""
    text, gap = f"replace({_tidy(cell)}, chr(8722), '-')", r"[ ''\x{2019}\x{202f}]"
    is_spaced = rf"regexp_full_match({text}, '[-+]?\d{{1,3}}({gap}\d{{3}})+([.,]\d*)?')"
    tidy = f"CASE WHEN {is_spaced} THEN regexp_replace({text}, '{gap}', '', 'g') ELSE {text} END"
    return f"CASE WHEN regexp_full_match({cell}::VARCHAR, '[(-~]+') THEN {cell}::VARCHAR ELSE {tidy} END"


def labelled_entries(
    database: Any, source: Source, modes: list[str], value: str | None, decimal: str | None
) -> tuple[list[np.ndarray], np.ndarray, dict[str, np.ndarray]]:
    """Each row's coordinates and value, in the table's order, and each mode's labels."""
    aliases = [f"m{mode}" for mode in range(len(modes))]
    positions = [column_position(name, source.names) for name in modes]
    picked, is_text = [f"#{position + 1} AS {alias}" for alias, position in zip(aliases, positions)], False
    if value is not None:
        position = column_position(value, source.names)
        is_text, cell = position not in source.exact, f"#{position + 1}"
        picked.append(f"{_tidy_number(cell) if is_text else cell} AS text")
    filled = " OR ".join(f"#{position + 1} IS NOT NULL" for position in range(len(source.names)))
    database.execute(
        f"CREATE TABLE cells AS SELECT {', '.join(picked)} FROM {source.query} WHERE {filled}", source.parameters
    )
    if not database.execute("SELECT count(*) FROM cells").fetchone()[0]:
        raise ValueError("the table has no rows")
    tidied = ", ".join(f"{_tidy(alias)} AS {alias}" for alias in aliases)
    database.execute(f"CREATE VIEW entries AS SELECT rowid + 1 AS n, * REPLACE ({tidied}) FROM cells")

    labels = {name: _labels(database, alias, name) for name, alias in zip(modes, aliases)}
    header = [source.names[position].strip() for position in positions]
    if source.delimiter and all(name in own.astype(str) for name, own in zip(header, labels.values())):
        repeats = " AND ".join([f"{alias} = ?" for alias in aliases] + ["try_cast(text AS DOUBLE) IS NULL"] * is_text)
        _refuse(database, repeats, "repeats the header", header)

    number = _number(database, value, decimal, source.delimiter) if is_text and value else "text" if value else "1"
    joins = " ".join(f"JOIN {alias}_labels ON {alias} = {alias}_labels.cell" for alias in aliases)
    places = ", ".join(f"{alias}_at" for alias in aliases)
    query = f"SELECT cells.rowid, {places}, coalesce(({number})::DOUBLE, 'nan') FROM cells {joins}"
    rows, *columns = database.execute(query).fetchnumpy().values()
    if not np.isfinite(columns[-1]).all():
        _refuse(database, "text IS NULL", f"has nothing in the column {value!r}")
        _refuse(database, f"NOT coalesce(isfinite({number}), false)", f"has no finite number in the column {value!r}")
    for column in columns:  # a join keeps no order
        column[rows] = column.copy()
    return columns[:-1], columns[-1], labels


def _labels(database: Any, alias: str, name: str) -> np.ndarray:
    """Labels that are all numbers are in their order, and others in that of their characters.

    It makes the table `<alias>_labels`, with each distinct `cell` and its coordinate `<alias>_at`.
    """
    distinct = f"SELECT DISTINCT {alias} AS cell FROM cells"
    database.execute(f"CREATE OR REPLACE TABLE seen AS SELECT cell, {_tidy('cell')} AS tidy FROM ({distinct})")
    bare = r"regexp_replace(tidy, '\.0+$', '')"  # as a column of floating-point numbers prints whole ones
    tests = "tidy IS NOT NULL", f"try_cast({bare} AS BIGINT)::VARCHAR = {bare}", "isfinite(try_cast(tidy AS DOUBLE))"
    checks = ", ".join(f"bool_and(coalesce({test}, false))" for test in tests)
    filled, integers, numbers = database.execute(f"SELECT {checks} FROM seen").fetchone()
    if not filled:
        _refuse(database, f"{alias} IS NULL", f"has nothing in the column {name!r}")
    label = f"{bare}::BIGINT" if integers else "tidy"
    place = f"(dense_rank() OVER (ORDER BY {'tidy::DOUBLE, ' * numbers}{label}) - 1)::INTEGER"
    database.execute(f"CREATE TABLE {alias}_labels AS SELECT cell, {label} AS label, {place} AS {alias}_at FROM seen")
    return database.execute(f"SELECT DISTINCT label, {alias}_at FROM {alias}_labels ORDER BY 2").fetchnumpy()["label"]


def _refuse(database: Any, condition: str, problem: str, parameters: Sequence[str] = ()) -> None:
    found = database.execute(f"FROM entries WHERE {condition} ORDER BY n LIMIT 1", parameters).fetchone()
    if found:
        raise ValueError(
            f"data row {found[0]:,} {problem}: {str(['' if own is None else own for own in found[1:]])[:200]}"
        )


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
        clear += " AND regexp_matches(text, '[.,]') AND NOT regexp_full_match(text, ?) LIMIT 1"  # the first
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
    return f"coalesce(try_cast(replace({plain}, ',', '.') AS DOUBLE), {truth})"
