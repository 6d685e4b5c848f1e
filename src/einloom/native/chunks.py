"""How many chunks and threads a piece of work gets. It depends on modelled time alone, so results repeat."""

from typing import NamedTuple

from einloom.machine.host import get_num_threads, host_caches

THREAD_SECONDS = 3e-6  # of work for each thread at least: handing chunks to one that is awake takes about 1 µs
WAKE_SECONDS = 30e-6  # of work, from which a sleeping thread arrives in time to help
CHUNK_SECONDS = 10e-6  # of work in a chunk at least, beyond one chunk for each thread
CHUNKS_PER_THREAD = 16  # so that a thread that starts late or runs slowly holds the others up for little
SHARED_SECONDS, SHARED_RATE = 20e-6, 5e9  # and bytes/s from core to core; from CP of small tensors on an AMD Zen 5
BATCH_SECONDS = 0.05  # between returns to Python, where Ctrl-C is noticed


class Split(NamedTuple):
    chunks: int
    threads: int
    batch: int  # chunks in one launch
    wakes: bool = False  # whether sleeping threads are worth waking for this work alone


WHOLE = Split(1, 1, 1)


def split_work(seconds: float, copy_seconds: float | None = None) -> Split:
    """With `copy_seconds`, each chunk of a launch writes its own copy of the output, at that cost for each."""
    if seconds < 2 * THREAD_SECONDS:
        return WHOLE
    threads = max(1, min(get_num_threads(), int(seconds / (THREAD_SECONDS + 2 * (copy_seconds or 0)))))
    batch = threads
    if threads > 1 and copy_seconds is None:
        batch *= max(1, min(CHUNKS_PER_THREAD, int(seconds / threads / CHUNK_SECONDS)))
    return Split(batch * (1 + int(seconds / threads / BATCH_SECONDS)), threads, batch, seconds >= WAKE_SECONDS)


def repays_sharing(seconds: float, nbytes: float) -> bool:
    """Whether a step of a program gains from threads, which must fetch `nbytes` that another has in its cache."""
    return seconds > SHARED_SECONDS + min(nbytes, host_caches().second) / SHARED_RATE
