"""Finding a text table's delimiter and header, below any titles."""

import csv

DELIMITERS = ",;\t|"
HEADER_WITHIN = 100  # rows from the top, above which there may be titles


def find_header(lines: list[str], wanted: list[str], names: list[str] | None) -> tuple[int, str, list[str]]:
    """The first line with the wanted names, or as many fields as `names`: its number, delimiter and fields."""

    def merit(option: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, row = option
        found = len(row) == len(names) if names else len({*map(_plain, row)} & {*map(_plain, wanted)})
        return found, -number, len(row)

    best = max(splittings(lines), key=merit)
    if names and len(best[2]) != len(names):
        raise ValueError(f"no row has {len(names)} columns, as there are names")
    return best


def splittings(lines: list[str]) -> list[tuple[int, str, list[str]]]:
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


def column_position(name: str, names: list[str]) -> int:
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
