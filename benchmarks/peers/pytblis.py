"""TBLIS, which contracts tensors without transposing them."""

import os
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import numpy as np

from benchmarks.processes import process_threads
from benchmarks.timing import Contender
from einloom.machine.host import AVX512
from einloom.native.compiler import host_target

if host_target().unit is AVX512:  # its BLIS does not know newer processors, and its generic kernel is 5 times slower
    os.environ.setdefault("BLIS_ARCH_TYPE", "skx")
import pytblis

VERSION = version("pytblis")

pytblis.set_num_threads(process_threads())


def contract(subscripts: str, a: np.ndarray, b: np.ndarray) -> Iterator[Contender]:
    yield Contender(partial(pytblis.contract, subscripts, a, b), "contract")
