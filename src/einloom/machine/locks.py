"""Locks for libraries whose state belongs to the whole process."""

import os
import threading
from contextlib import AbstractContextManager


def fork_safe_lock() -> AbstractContextManager:
    """A fork waits for it, so a child inherits no work that is half done. Who needs two takes the newer one first."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
