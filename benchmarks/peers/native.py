"""Calling a C library that is shipped inside a wheel."""

import ctypes
import weakref
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

from benchmarks.timing import Contender

EXPECTED_CALLS = 1_000_000  # tells an inspector that any amount of preparation will pay
PRECISIONS = {np.dtype("float32"): ("s", ctypes.c_float), np.dtype("float64"): ("d", ctypes.c_double)}


def load_library(distribution: str, prefix: str, flags: int = ctypes.DEFAULT_MODE) -> ctypes.CDLL:
    for file in metadata.files(distribution) or ():
        if file.name.startswith(prefix):
            return ctypes.CDLL(str(file.locate()), flags)
    raise ImportError(f"the package {distribution} holds no {prefix}")


def pointer(array: np.ndarray) -> ctypes.c_void_p:
    """The address of `array`, which stays alive as long as the pointer."""
    return array.ctypes.data_as(ctypes.c_void_p)


def check(status: int) -> None:
    if status:
        raise RuntimeError(f"a peer's routine returned status {status}")


def handle(create: Callable[..., int], destroy: Callable[[ctypes.c_void_p], int], *arguments: Any) -> ctypes.c_void_p:
    """An opaque object made by `create(&handle, *arguments)`. It owns its arguments and is destroyed when dropped."""
    result = ctypes.c_void_p()
    check(create(ctypes.byref(result), *arguments))
    weakref.finalize(result, lambda address, _owned: destroy(ctypes.c_void_p(address)), result.value, arguments)
    return result


def contender(
    mode: str, routine: Callable[..., int], head: tuple, tail: tuple, like: np.ndarray, rows: int
) -> Contender:
    """Call `routine(*head, output, *tail)` on a fresh output: `rows` rows like those of `like`."""
    shape, dtype, bound = (rows, *like.shape[1:]), like.dtype, partial(routine, *head)
    address, view = ctypes.byref, ctypes.c_char.from_buffer  # a third of the cost of `array.ctypes`

    def run(allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
        output = allocate(shape, dtype)
        check(bound(address(view(output)), *tail))
        return output

    # AOCL computes beta * C even for beta = 0, so a stray NaN would survive. Only the checked call pays for zeros.
    return Contender(run, mode, answer=partial(run, np.zeros))
