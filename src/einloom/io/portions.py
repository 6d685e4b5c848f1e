"""Sharing out the lines of a text file among the ranks that read it."""

import io
from typing import Any, BinaryIO

from einloom.distributed.transport import Transport


class Portion(io.RawIOBase):
    """The lines that start in this rank's share of a file's bytes from `first` on, as a file of their own."""

    def __init__(self, stream: BinaryIO | io.BufferedIOBase, team: Transport, first: int = 0) -> None:
        size = stream.seek(0, io.SEEK_END) - first

        def line_start(rank: int) -> int:
            if not (offset := size * rank // team.ranks):
                return first
            stream.seek(first + offset - 1)
            stream.readline()
            return stream.tell()

        self._stream, self.start, self._stop = stream, line_start(team.rank), line_start(team.rank + 1)
        self._at = self.start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = (self.start, self._at, self._stop)[whence] + offset
        return self._at - self.start

    def readinto(self, buffer: Any) -> int:
        before = self._stream.tell()  # which another reader of the stream may rely on
        self._stream.seek(self._at)
        count = self._stream.readinto(memoryview(buffer)[: self._stop - self._at])  # type: ignore[union-attr]
        self._at = self._at + count
        self._stream.seek(before)
        return count


def lines_before(own: int, team: Transport) -> int:
    return sum(team.share(own)[: team.rank])
