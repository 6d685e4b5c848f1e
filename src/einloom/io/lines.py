"""The lines of a text file that people wrote."""

import gzip
from collections.abc import Generator
from pathlib import Path
from typing import Any


def lines_of(path: Path, encoding: str = "utf-8") -> Generator[str, None, None]:
    """With their ends, of one kind, and without a byte-order mark."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield from filter(None, [file.readline().lstrip("\ufeff")])
            yield from file
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"this is not {encoding} text; save it as UTF-8, or give its encoding ({error})") from None
