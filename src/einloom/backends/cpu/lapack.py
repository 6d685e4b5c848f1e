"""The threads of the BLAS under NumPy's solves and factorisations."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from einloom.machine.host import get_num_threads
from einloom.machine.locks import fork_safe_lock

THREADED_FROM = 1e5  # flops. BLAS runs less work on one thread whatever its setting, so that is left alone.

# The setting is the whole process's, and bits depend on it. OpenBLAS also hangs if another thread forks during a call.
_lock = fork_safe_lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(single: bool = False) -> Iterator[None]:
    """Give BLAS einloom's number of threads, or a `single` one, and its own back afterwards."""
    with _lock, _blas().limit(limits=1 if single else get_num_threads()):
        yield
