"""Holding Ctrl-C back from code that must not stop half way."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def noted_interrupts() -> Iterator[list]:
    """Ctrl-C only adds to a list. A handler of the user's stays in place, and other threads are never interrupted."""
    seen: list = []
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield seen
        return
    try:
        signal.signal(signal.SIGINT, lambda *_: seen.append(True))
        yield seen
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
