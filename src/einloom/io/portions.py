"""Cutting a text file into whole lines: a portion for each rank, and blocks to parse at a time."""

import sys
from collections.abc import Iterator
from io import SEEK_END, BufferedIOBase

from einloom.distributed.transport import Transport

BLOCK = 1 << 21  # bytes: a millisecond of parsing, which hides the calls around it, while the text stays in the cache


def portion(stream: BufferedIOBase, first: int, team: Transport) -> tuple[int, int]:
    """Where the lines start and stop that begin in this rank's share of the bytes from `first` on."""
    if team.ranks == 1:
        return first, sys.maxsize  # finding the end would mean decompressing it all
    size = stream.seek(0, SEEK_END) - first

    def line_start(rank: int) -> int:
        if not (offset := size * rank // team.ranks):
            return first
        return stream.seek(first + offset - 1) + len(stream.readline())

    return line_start(team.rank), line_start(team.rank + 1)


def blocks(stream: BufferedIOBase, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
    """The lines between two offsets, a block at a time, with the offset of each block."""
    stream.seek(start)
    while text := stream.read(min(BLOCK, stop - start)):
        if start + len(text) < stop:
            text += stream.readline(stop - start - len(text))
        yield start, text
        start += len(text)


def lines_before(stream: BufferedIOBase, offset: int) -> int:
    return sum(text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n") for _, text in blocks(stream, 0, offset))
