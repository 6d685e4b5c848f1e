"""Compiled kernels, and jobs that run all their chunks."""

import struct
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from einloom.backends.cpu.arrays import Arguments
from einloom.backends.cpu.builder import Code, Value
from einloom.backends.cpu.chunks import Split
from einloom.backends.cpu.compiler import Function
from einloom.backends.cpu.pool import launcher

Generator = Callable[[Code, Arguments, Value, Value], None]


class Routine(Function):
    """A compiled kernel. `generate(code, arguments, chunk, slot)` writes its body."""

    def __init__(self, generate: Generator) -> None:
        super().__init__(kernel_code(generate))

    def job(self, words: Sequence[int], split: Split) -> Callable[..., int]:
        """A function of the kernel's arrays that runs all chunks and gives their status.

        It returns to Python after each batch, so that Ctrl-C works.
        """
        pack = struct.Struct(f"{5 + len(words)}q").pack
        launches = [
            partial(launcher(), self, pack(self.address, first, split.batch, split.threads, split.wakes, *words))
            for first in range(0, split.chunks, split.batch)
        ]

        def in_batches(*arrays: np.ndarray) -> int:
            return next(filter(None, (launch(*arrays) for launch in launches)), 0)

        return launches[0] if len(launches) == 1 else in_batches


def kernel_code(generate: Generator) -> Code:
    code = Code(4)
    words, arrays, chunk, slot = code.parameters
    generate(code, Arguments(words, arrays), chunk, slot)
    return code


def share(total: Value, chunk: Value, chunks: Value) -> Value:
    """Where `chunk` starts, if `total` is cut evenly."""
    return total // chunks * chunk + total % chunks * chunk // chunks
