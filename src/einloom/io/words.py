"""Documents as lines of text, and word vectors in the text formats of GloVe and word2vec."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from einloom.io.lines import lines_of
from einloom.io.naming import reading

_WORD = re.compile(r"\w+")


def read_lines(path: Path, encoding: str) -> list[str]:
    with reading(path):
        return [line.rstrip("\n") for line in lines_of(path, encoding)]


def words_in(line: str) -> list[str]:
    """Runs of letters, digits and underscores."""
    return _WORD.findall(line)


def read_vectors(path: Path, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """Those of the `wanted` words. Of a word that is listed twice, the first counts."""
    found, width, declared, count = dict[str, np.ndarray](), 0, None, 0
    with reading(path):
        for number, line in enumerate(lines_of(path), 1):
            if not (line := line.strip(" \t\n")):
                continue
            if not width and re.fullmatch(r"\d+[ \t]+\d+", line):  # word2vec's header
                declared, width = map(int, line.split())
                continue
            width, count = width or len(line.split()) - 1, count + 1
            if count > 1 and line.partition(" ")[0].partition("\t")[0] not in wanted:
                continue
            word, *numbers = line.rsplit(None, width)  # some of GloVe's words have spaces
            try:
                vector = np.array(numbers, float)
            except ValueError:
                vector = np.empty(0)
            if not 0 < len(vector) == width or not np.isfinite(vector).all() or re.search(r"\s[-+]?\d[\d.e+-]*$", word):
                raise ValueError(f"line {number}: expected a word and {width or 'its'} numbers, not {line[:60]!r}")
            if word in wanted:
                found.setdefault(word, vector)
        if not count or declared not in (None, count):
            raise ValueError(f"it has {count:,} vectors" + f", but declares {declared}" * (declared is not None))
    return found
