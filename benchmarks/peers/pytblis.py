"""TBLIS, which contracts tensors without transposing them."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import numpy as np
import pytblis

from benchmarks.processes import process_threads
from benchmarks.timing import Contender

VERSION = version("pytblis")

pytblis.set_num_threads(process_threads())


def contract(subscripts: str, a: np.ndarray, b: np.ndarray) -> Iterator[Contender]:
    yield Contender(partial(pytblis.contract, subscripts, a, b), "contract")
