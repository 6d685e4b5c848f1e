"""How many chunks and threads a piece of work gets. It depends on modelled time alone, so results repeat."""

from typing import NamedTuple

from einloom.machine.host import get_num_threads

THREAD_SECONDS = 15e-6  # of work for each thread at least: waking one takes about that long
CHUNK_SECONDS = 10e-6  # of work in a chunk at least
CHUNKS_PER_THREAD = 16  # so that a thread that starts late or runs slowly holds the others up for little
BATCH_SECONDS = 0.05  # between returns to Python, where Ctrl-C is noticed


class Split(NamedTuple):
    chunks: int
    threads: int
    batch: int  # chunks in one launch


_WHOLE = Split(1, 1, 1)


def split_work(seconds: float, copy_seconds: float | None = None) -> Split:
    """With `copy_seconds`, each chunk of a launch writes its own copy of the output, at that cost for each."""
    if seconds < 2 * THREAD_SECONDS:
        return _WHOLE
    threads = max(1, min(get_num_threads(), int(seconds / (THREAD_SECONDS + 2 * (copy_seconds or 0)))))
    batch = threads
    if threads > 1 and copy_seconds is None:
        batch *= max(1, min(CHUNKS_PER_THREAD, int(seconds / threads / CHUNK_SECONDS)))
    return Split(batch * (1 + int(seconds / threads / BATCH_SECONDS)), threads, batch)
