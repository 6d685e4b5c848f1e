"""The lines of a text file that people wrote."""

import gzip
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[TextIO]:
    """As text with one kind of line end."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield file
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"this is not {encoding} text; save it as UTF-8, or give its encoding ({error})") from None


def lines_of(path: Path, encoding: str = "utf-8") -> Generator[str, None, None]:
    """With their ends, and without a byte-order mark."""
    with opened(path, encoding) as file:
        yield from filter(None, [file.readline().lstrip("\ufeff")])
        yield from file
