"""The threads of the BLAS under NumPy's solves and factorisations."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from einloom.machine.host import get_num_threads

THREADED_FROM = 1e5  # flops. BLAS runs less work on one thread whatever its setting, so that is left alone.


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(single: bool = False) -> Iterator[None]:
    """Give BLAS einloom's number of threads, or a `single` one, and its own back afterwards."""
    wanted = 1 if single else get_num_threads()
    changed = [(library, own) for library in _libraries() if (own := library.get_num_threads()) != wanted]
    for library, _ in changed:
        library.set_num_threads(wanted)
    try:
        yield
    finally:
        for library, own in changed:
            library.set_num_threads(own)
