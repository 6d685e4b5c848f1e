"""The thread pool, itself generated code: workers spin briefly and then sleep, and the caller takes chunks too.

A kernel is a function of (arguments, chunk, slot) that returns 0 or an error status. A slot numbers the thread, for
scratch space only: results depend on the chunks, never on who ran them.

All threads claim chunks from one word, `[threads: 11 bits][end: 26][next: 26]`. Even slots take from the front and odd
ones from the back, so two threads keep the same halves of the data in their caches from call to call. A thread reads
the job only after a claim, and the job cannot end before that chunk is done, so a late worker never sees a stale one.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Callable
from functools import cache

from einloom.backends.cpu.arrays import Arguments, Array
from einloom.backends.cpu.builder import BOOL, WORD, Code, Value
from einloom.backends.cpu.compiler import Function, host_target
from einloom.machine.host import MAX_THREADS

SPIN_SECONDS = 2e-4  # a worker stays awake over the Python between two steps of a program, or two calls in a loop
PAUSE_SECONDS = 25e-9  # one pause instruction on an AMD Zen 5; Intel's take 5 to 50 ns

_BITS = 26
_FIELD = (1 << _BITS) - 1
# Offsets in the shared state, in words. What different threads write lies on different cache lines.
_CLAIMS, _DONE, _STATUS, _KERNEL, _ARGUMENTS, _FIRST, _WORKERS = 0, 16, 17, 32, 33, 34, 48
_ASLEEP, _LOCK, _WORKER_WORDS = 0, 1, 16


class Routine(Function):
    """A compiled kernel. `generate(code, arguments, chunk, slot)` writes its body."""

    def __init__(self, generate: Callable[[Code, Arguments, Value, Value], None]) -> None:
        super().__init__(kernel_code(generate), ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)

    def run(self, words: list[int], chunks: int, threads: int, batch: int = 0) -> int:
        """Run all chunks, returning to Python after each `batch` so that Ctrl-C works. Arrays are passed by `id`."""
        arguments = struct.pack(f"{len(words)}q", *words)
        if chunks == 1:
            return self.call(arguments, 0, 0)
        status, batch = 0, batch or chunks
        for first in range(0, chunks, batch):
            count, pool = min(batch, chunks - first), _pool() if threads > 1 else None
            if pool is not None and pool.free.acquire(blocking=False):
                try:
                    status = pool.launch(self.address, arguments, first, count, min(threads, count))
                finally:
                    pool.free.release()
            else:  # one thread, or another caller has the workers
                status = max(self.call(arguments, chunk, 0) for chunk in range(first, first + count))
            if status:
                break
        return status


def kernel_code(generate: Callable[[Code, Arguments, Value, Value], None]) -> Code:
    code = Code(3)
    address, chunk, slot = code.parameters
    generate(code, Arguments(address), chunk, slot)
    return code


def share(total: Value, chunk: Value, chunks: Value) -> Value:
    """Where `chunk` starts, if `total` is cut evenly."""
    return total // chunks * chunk + total % chunks * chunk // chunks


class _Pool:
    """Its threads are CPython's portable native ones, but they have no Python state and never take the GIL."""

    def __init__(self) -> None:
        self.free = threading.Lock()
        self._workers = 1  # slot 0 is the caller's
        words = _WORKERS + _WORKER_WORDS * MAX_THREADS
        memory = _python("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)(words + 16, 8)
        self._address = memory + -memory % 128
        self._state = (ctypes.c_int64 * words).from_address(self._address)
        self._worker = Function(_worker(self._address), ctypes.c_int64)
        self._launch = Function(_launch(self._address), ctypes.c_int64, ctypes.c_char_p, *[ctypes.c_int64] * 3)
        # Workers are never joined, so their code must outlive even the interpreter's shutdown.
        _python("Py_IncRef", ctypes.py_object)(self)

    def launch(self, kernel: int, arguments: bytes, first: int, chunks: int, threads: int) -> int:
        while self._workers < threads:
            lock = _python("PyThread_allocate_lock")()
            _python("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)(lock, 1)
            self._state[_WORKERS + _WORKER_WORDS * self._workers + _LOCK] = lock
            # If the system refuses a thread, the others take its chunks.
            _python("PyThread_start_new_thread", ctypes.c_void_p, ctypes.c_void_p)(self._worker.address, self._workers)
            self._workers += 1
        return self._launch.call(kernel, arguments, first, chunks, threads)


@cache
def _pool() -> _Pool:
    return _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _python(name: str, *types: type) -> Callable:
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *types)((name, ctypes.pythonapi))


def _call_python(code: Code, name: str, *arguments: object) -> None:
    code.call_address(code.constant(ctypes.cast(_python(name), ctypes.c_void_p).value or 0), *arguments)  # type: ignore[arg-type]


class _Shared:
    """The pool's state, with sequentially consistent access."""

    def __init__(self, code: Code, address: int) -> None:
        self.code, self.words = code, Array.at(code.constant(address), WORD)

    def read(self, word: int | Value) -> Value:
        return self.code.emit(WORD, 0, f"load atomic i64, ptr {self.words.address(word)} seq_cst, align 8")

    def update(self, operation: str, word: int | Value, operand: int | Value) -> Value:
        """Returns what was there before."""
        text = f"atomicrmw {operation} ptr {self.words.address(word)}, {self.code.value(operand)} seq_cst"
        return self.code.emit(WORD, 0, text)

    def replace(self, word: int, old: Value, new: Value) -> Value:
        pair = self.code.assign(f"cmpxchg ptr {self.words.address(word)}, {old}, {new} seq_cst seq_cst")
        return self.code.emit(BOOL, 0, f"extractvalue {{ i64, i1 }} {pair}, 1")

    def has_work(self, claims: Value, slot: Value) -> Value:
        return (slot < claims >> 2 * _BITS) & (claims & _FIELD < (claims >> _BITS) & _FIELD)

    def work(self, slot: Value) -> None:
        code, claims = self.code, self.code.variable(self.read(_CLAIMS))
        with code.while_(lambda: self.has_work(claims.get(), slot)):
            seen, odd = claims.get(), (slot & 1).equals(1)
            with code.if_(self.replace(_CLAIMS, seen, code.select(odd, seen - (1 << _BITS), seen + 1))):
                chunk = code.select(odd, (seen >> _BITS) - 1, seen) & _FIELD
                status = code.call_address(
                    self.words[_KERNEL], self.words[_ARGUMENTS], self.words[_FIRST] + chunk, slot
                )
                self.update("max", _STATUS, status)
                self.update("add", _DONE, 1)
            claims.set(self.read(_CLAIMS))

    def pause(self) -> None:
        if host_target().triple.startswith("x86_64"):
            self.code.call(None, 0, "llvm.x86.sse2.pause", [])
        elif host_target().triple.startswith(("aarch64", "arm64")):
            self.code.call(None, 0, "llvm.aarch64.isb", ["i32 15"])


def _launch(address: int) -> Code:
    code = Code(5)
    shared = _Shared(code, address)
    kernel, arguments, first, chunks, threads = code.parameters
    for word, value in ((_KERNEL, kernel), (_ARGUMENTS, arguments), (_FIRST, first), (_DONE, 0), (_STATUS, 0)):
        shared.words[word] = value
    shared.update("xchg", _CLAIMS, (threads << 2 * _BITS) | (chunks << _BITS))
    with code.loop(1, threads) as slot:
        own = slot * _WORKER_WORDS + _WORKERS
        with code.if_(shared.update("xchg", own + _ASLEEP, 0).equals(1)):
            _call_python(code, "PyThread_release_lock", shared.words[own + _LOCK])
    shared.work(code.constant(0))
    with code.while_(lambda: shared.read(_DONE) < chunks):
        shared.pause()
    code.return_(shared.read(_STATUS))
    return code


def _worker(address: int) -> Code:
    code = Code(1)
    shared, (slot,) = _Shared(code, address), code.parameters
    own = slot * _WORKER_WORDS + _WORKERS
    with code.while_(lambda: code.constant(True, BOOL)):
        idle = code.variable(0)
        with code.while_(lambda: idle.get() < int(SPIN_SECONDS / PAUSE_SECONDS)):
            with code.if_(shared.has_work(shared.read(_CLAIMS), slot)):
                shared.work(slot)
                idle.set(0)
            shared.pause()
            idle.add(1)
        # Say "asleep" and look once more. Whoever clears the flag decides: a launch that does also releases the lock.
        shared.update("xchg", own + _ASLEEP, 1)
        wait = code.variable(code.constant(True, BOOL))
        with code.if_(shared.has_work(shared.read(_CLAIMS), slot)):
            wait.set(shared.update("xchg", own + _ASLEEP, 0).equals(0))
        with code.if_(wait.get()):
            _call_python(code, "PyThread_acquire_lock", shared.words[own + _LOCK], 1)
    return code
