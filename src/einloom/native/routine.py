"""Compiled kernels, and jobs that run all their chunks."""

import struct
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from einloom.native.arrays import Arguments
from einloom.native.buffers import forget_workspaces
from einloom.native.builder import Code, Value
from einloom.native.chunks import BATCH_SECONDS, Split
from einloom.native.compiler import CACHED_KERNELS, Function
from einloom.native.pool import launcher

Generator = Callable[[Code, Arguments, Value, Value], None]

# A job's status is the greatest that a chunk returned, or those bits together.
UNFINISHED = 1  # the kernel left some work to its caller
FAILED = 2  # the output is of no use, so later batches are not run

WATCHED_FROM = 10  # batches, about half a second, beside which starting a thread is nothing


class Routine(Function):
    """A compiled kernel. `generate(code, arguments, chunk, slot)` writes its body."""

    def __init__(self, generate: Generator) -> None:
        super().__init__(kernel_code(generate), forever=False)

    def job(self, words: Sequence[int], split: Split) -> Callable[..., int]:
        """A function of the kernel's arrays that runs all chunks and gives their status.

        It returns to Python after each batch, so that Ctrl-C works.
        """
        launch, pack = launcher(), struct.Struct(f"{5 + len(words)}q").pack

        def launch_from(first: int) -> Callable[..., int]:
            return partial(launch, self, pack(self.address, first, split.batch, split.threads, split.wakes, *words))

        firsts = range(0, split.chunks, split.batch)
        if len(firsts) >= WATCHED_FROM:
            return lambda *arrays: _watched(map(launch_from, firsts), *arrays)
        return launch_from(0) if len(firsts) == 1 else partial(_in_batches, [*map(launch_from, firsts)], ())


def _in_batches(launches: Iterable[Callable[..., int]], abandoned: Sized, *arrays: np.ndarray) -> int:
    status = 0
    for launch in launches:
        if abandoned or (status := status | launch(*arrays)) >= FAILED:
            break
    return status


def _watched(launches: Iterable[Callable[..., int]], *arrays: np.ndarray) -> int:
    """Run on another thread, so that Ctrl-C need not wait for a chunk: one row of a result may take hours.

    That thread then ends its batch alone. It keeps the arrays alive, and no later call is given them.
    """
    if threading.current_thread() is not threading.main_thread():
        return _in_batches(launches, (), *arrays)
    abandoned, statuses = list[bool](), list[int]()
    thread = threading.Thread(target=lambda: statuses.append(_in_batches(launches, abandoned, *arrays)), daemon=True)
    try:
        thread.start()
        while thread.is_alive():
            thread.join(BATCH_SECONDS)  # Windows interrupts no wait
    except BaseException:
        abandoned.append(True)
        forget_workspaces()
        raise
    return statuses[0]


def kernel_code(generate: Generator) -> Code:
    code = Code(4)
    words, arrays, chunk, slot = code.parameters
    generate(code, Arguments(words, arrays), chunk, slot)
    return code


def share(total: Value, chunk: Value, chunks: Value) -> Value:
    """Where `chunk` starts, if `total` is cut evenly."""
    return total // chunks * chunk + total % chunks * chunk // chunks


def bisect(start: Value, stop: Value, is_early: Callable[[Value], Value]) -> Value:
    """The first number from `start` that is not early, or `stop`."""
    code = start.code
    low, high = code.variable(start), code.variable(stop)
    with code.while_(lambda: low.get() < high.get()):
        early = is_early(middle := (low.get() + high.get()) >> 1)
        low.set(code.select(early, middle + 1, low.get()))
        high.set(code.select(early, high.get(), middle))
    return low.get()


class Chunk(NamedTuple):
    number: Value
    chunks: Value
    slot: Value  # numbers the thread, for scratch space

    def evenly(self, total: Value) -> tuple[Value, Value]:
        return share(total, self.number, self.chunks), share(total, self.number + 1, self.chunks)

    def by_work(self, items: Value, work_before: Callable[[Value], Value]) -> tuple[Value, Value]:
        """This chunk's range of `items`, by bisection on the work before each.

        Boundaries never decrease with the chunk, even where `work_before` does, so each item is in exactly one chunk.
        """
        code = items.code

        def boundary(number: Value) -> Value:
            first = work_before(code.constant(0))
            wanted = first + share(work_before(items) - first, number, self.chunks)
            low, high = code.select(number < self.chunks, 0, items), code.select(number > 0, items, 0)
            return bisect(low, high, lambda item: work_before(item) < wanted)

        return boundary(self.number), boundary(self.number + 1)


class generated:
    """Turns `generate(code, chunk, *arguments, **options)` into `run(split, *arguments, **options)`.

    That gives a status. An argument is a whole number, a contiguous array, None, or a tuple of those,
    and `generate` sees it as a word or an `Array`. Code is compiled for each set of types and options.
    """

    def __init__(self, generate: Callable[..., None]) -> None:
        @lru_cache(CACHED_KERNELS)
        def routine(types: tuple, options: tuple) -> Routine:
            def body(code: Code, arguments: Arguments, number: Value, slot: Value) -> None:
                chunk = Chunk(number, arguments.word(), slot)
                generate(code, chunk, *_received(types, arguments), **dict(options))

            return Routine(body)

        self._routine = routine

    def __call__(self, split: Split, *arguments: Any, **options: Hashable) -> int:
        job, arrays = self._prepared(split, arguments, options)
        return job(*arrays)

    def job(self, split: Split, *arguments: Any, **options: Hashable) -> Callable[..., int]:
        """For many quick calls: a function of other arrays of these types, whose `length` the code must not ask."""
        return self._prepared(split, arguments, options)[0]

    def _prepared(self, split: Split, arguments: tuple, options: dict) -> tuple[Callable[..., int], list[np.ndarray]]:
        words, arrays = [split.chunks], list[np.ndarray]()
        return self._routine(_sent(arguments, words, arrays), tuple(options.items())).job(words, split), arrays


def _sent(group: tuple, words: list[int], arrays: list[np.ndarray]) -> tuple:
    """Append the arguments in `group`, and give its class and their types."""
    types: list = [type(group)]
    for argument in group:
        if isinstance(argument, np.ndarray):
            assert argument.flags.c_contiguous and argument.flags.aligned
            words.append(argument.size)
            arrays.append(argument)
            types.append(argument.dtype)
        elif isinstance(argument, tuple):
            types.append(_sent(argument, words, arrays))
        elif argument is None:
            types.append(0)
        else:
            words.append(argument)
            types.append(1)
    return tuple(types)


def _received(types: tuple, arguments: Arguments) -> tuple:
    def one(kind: Any) -> Any:
        if isinstance(kind, np.dtype):
            array = arguments.array(kind)
            array.length = arguments.word()
            return array
        return _received(kind, arguments) if isinstance(kind, tuple) else arguments.word() if kind else None

    return getattr(types[0], "_make", tuple)(map(one, types[1:]))
