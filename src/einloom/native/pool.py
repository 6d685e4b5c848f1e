"""The thread pool, itself generated code: workers spin briefly and then sleep, and the caller takes chunks too.

A kernel is a function of (words, arrays, chunk, slot) that returns 0 or an error status. A slot numbers the thread,
for scratch space only: results depend on the chunks, never on who ran them.

All threads claim chunks from one word, `[for borrowed threads: 1 bit][threads: 11][end: 26][next: 26]`. Even slots take
from the front and odd ones from the back, so two threads keep the same halves of the data in their caches from call to
call. A thread reads the job only after a claim, and the job cannot end before that chunk is done, so a late worker
never sees a stale one.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from einloom.machine.cache import once
from einloom.machine.host import MAX_THREADS
from einloom.native.arrays import Array
from einloom.native.builder import BOOL, INT32, WORD, Code, Value
from einloom.native.builtin import builtin, call_python, keep_forever
from einloom.native.compiler import Function, host_target

SPIN_SECONDS = 2e-4  # a worker stays awake over the Python between two steps of a program, or two calls in a loop
WAKE_EVERY = 16  # launches too short to repay waking the workers: a loop of them gains, and a lone one loses nothing
PAUSE_SECONDS = 25e-9  # one pause instruction on an AMD Zen 5; Intel's take 5 to 50 ns
# A team of OpenMP waits for all its threads, which takes a time slice if one has no core. After a wait that long, the
# team is left alone for so many times as long.
STALL_SECONDS, SHUNNED_STALLS = 1e-3, 100

_FORKED = 0x40  # among Linux's flags of a process: it has not called exec since
_MONOTONIC = 1  # its clock
_BITS = 26
_FIELD, _THREADS = (1 << _BITS) - 1, (1 << 11) - 1
# Offsets in the shared state, in words. What different threads write lies on different cache lines.
_CLAIMS, _DONE, _STATUS = 0, 16, 17
_KERNEL, _WORDS, _ARRAYS, _FIRST = 32, 33, 34, 35
_BUSY, _STARTED, _LAUNCHES, _WORKERS = 48, 49, 50, 64
_TEAM, _TEAM_SIZE, _MEMBER, _CLOCK = 51, 52, 53, 54  # functions, once OpenMP's threads are borrowed
_WORKED, _SHUNNED_UNTIL, _TIME = 55, 56, 57  # nanoseconds, and two words for the clock's answer
_ASLEEP, _LOCK, _WORKER_WORDS = 0, 1, 16


@once
def launcher() -> Callable[..., int]:
    """`launch(owner, job, *arrays)`, which runs chunks without the GIL and gives 0 or an error status.

    The job is a string of words: the kernel's address, the first chunk, the number of chunks and of threads, whether to
    wake workers, and then the kernel's own. The owner is whatever keeps the kernel's code alive. The workers are
    CPython's portable native threads, but have no Python state and never take the GIL.
    """
    worker, member = Function(_worker(_state())), Function(_member(_state()))
    return builtin(b"launch", partial(_launch, _state(), worker.address, member.address))


@once
def _state() -> int:
    """Its address."""
    keep_forever(state := (ctypes.c_int64 * (_WORKERS + _WORKER_WORDS * MAX_THREADS + 16))())
    if hasattr(os, "register_at_fork"):  # a child has no workers, and starts its own
        os.register_at_fork(after_in_child=partial(ctypes.memset, state, 0, ctypes.sizeof(state)))
    return ctypes.addressof(state) + -ctypes.addressof(state) % 128


def borrow_threads(library: str) -> None:
    """From now on, run chunks on the OpenMP threads of a loaded library, where there are enough of them.

    Those spin for milliseconds after each of its own loops, and would take half the cores from our workers. GNU OpenMP
    hangs in a forked process, which therefore keeps to our workers.
    """
    if sys.platform != "linux" or int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6]) & _FORKED:
        return
    functions = {
        _CLOCK: "clock_gettime",
        _MEMBER: "omp_get_thread_num",
        _TEAM_SIZE: "omp_get_max_threads",
        _TEAM: "GOMP_parallel",
    }
    if all(hasattr(loaded := ctypes.CDLL(library), name) for name in functions.values()):
        for word, name in functions.items():
            ctypes.c_void_p.from_address(_state() + 8 * word).value = ctypes.cast(loaded[name], ctypes.c_void_p).value


class _Shared:
    """The pool's state, with sequentially consistent access."""

    def __init__(self, code: Code, address: int, borrowed: bool = False) -> None:
        self.code, self.words, self.borrowed = code, Array.at(code.constant(address), WORD), borrowed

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
        is_wanted = (slot < (claims >> 2 * _BITS) & _THREADS) & ((claims < 0) if self.borrowed else (claims >= 0))
        return is_wanted & (claims & _FIELD < (claims >> _BITS) & _FIELD)

    def work(self, slot: Value) -> None:
        code, claims = self.code, self.code.variable(self.read(_CLAIMS))
        with code.while_(lambda: self.has_work(claims.get(), slot)):
            seen, odd = claims.get(), (slot & 1).equals(1)
            with code.if_(self.replace(_CLAIMS, seen, code.select(odd, seen - (1 << _BITS), seen + 1))):
                chunk = code.select(odd, (seen >> _BITS) - 1, seen) & _FIELD
                kernel, words, arrays, first = (self.words[word] for word in (_KERNEL, _WORDS, _ARRAYS, _FIRST))
                status = code.call_address(kernel, words, arrays, first + chunk, slot)
                with code.if_(status.differs(0), rare=True):
                    self.update("max", _STATUS, status)
                self.update("add", _DONE, 1)
            claims.set(self.read(_CLAIMS))

    def now(self) -> Value:
        self.code.call_address(self.words[_CLOCK], _MONOTONIC, self.words.from_(_TIME).location())
        return self.words[_TIME] * 10**9 + self.words[_TIME + 1]

    def wait(self, chunks: Value) -> None:
        with self.code.while_(lambda: self.read(_DONE) < chunks):
            self.pause()

    def pause(self) -> None:
        if host_target().triple.startswith("x86_64"):
            self.code.call(None, 0, "llvm.x86.sse2.pause", [])
        else:
            self.code.call(None, 0, "llvm.aarch64.isb", ["i32 15"])


def _launch(address: int, worker: int, member: int, code: Code, objects: Array, _: Value) -> Value:
    shared, job = _Shared(code, address), call_python(code, "PyBytes_AsString", objects[1])
    kernel, first, chunks, threads, wakes = (Array.at(job, WORD)[word] for word in range(5))
    words, arrays = job + 5 * WORD.itemsize, objects.from_(2).location()
    status, alone = code.variable(0), code.variable(threads.equals(1))
    with code.if_(threads > 1):
        alone.set(shared.update("xchg", _BUSY, 1).equals(1))  # if another caller has the workers
    borrows = code.variable(code.constant(False, BOOL))
    with code.if_(~alone.get() & shared.words[_TEAM].differs(0)):
        is_enough = code.call_address(shared.words[_TEAM_SIZE]).to(INT32).to(WORD) >= threads
        borrows.set(is_enough & (shared.now() > shared.words[_SHUNNED_UNTIL]))
    with code.if_(~alone.get() & ~borrows.get()), code.loop(shared.words[_STARTED] + 1, threads) as slot:
        lock = shared.words[slot * _WORKER_WORDS + (_WORKERS + _LOCK)] = call_python(code, "PyThread_allocate_lock")
        call_python(code, "PyThread_acquire_lock", lock, 1)
        call_python(code, "PyThread_start_new_thread", worker, slot)  # if that fails, the others take its chunks
        shared.words[_STARTED] = slot
    python_state = call_python(code, "PyEval_SaveThread")
    with code.if_(alone.get()), code.loop(first, first + chunks) as chunk:
        status.set(status.get() | code.call_address(kernel, words, arrays, chunk, 0))
    with code.if_(~alone.get()):
        posted = {_KERNEL: kernel, _WORDS: words, _ARRAYS: arrays, _FIRST: first, _DONE: 0, _STATUS: 0}
        for word, value in posted.items():
            shared.words[word] = value
        shared.update("xchg", _CLAIMS, (borrows.get().to(WORD) << 63) | (threads << 2 * _BITS) | (chunks << _BITS))
        launches = shared.words[_LAUNCHES] = shared.words[_LAUNCHES] + 1
        with code.if_(borrows.get()):
            start = shared.now()
            code.call_address(shared.words[_TEAM], member, chunks, 0, 0)
            stall = (end := shared.now()) - start - shared.words[_WORKED]
            with code.if_(stall > int(1e9 * STALL_SECONDS)):
                shared.words[_SHUNNED_UNTIL] = end + SHUNNED_STALLS * stall
        is_due = wakes.equals(1) | (launches % WAKE_EVERY).equals(0)
        with code.if_(is_due & ~borrows.get()), code.loop(1, threads) as slot:
            own = slot * _WORKER_WORDS + _WORKERS
            with code.if_(shared.update("xchg", own + _ASLEEP, 0).equals(1)):
                call_python(code, "PyThread_release_lock", shared.words[own + _LOCK])
        shared.work(code.constant(0))
        shared.wait(chunks)
        status.set(shared.read(_STATUS))
        shared.update("xchg", _BUSY, 0)
    call_python(code, "PyEval_RestoreThread", python_state)
    return call_python(code, "PyLong_FromLongLong", status.get())


def _member(address: int) -> Code:
    shared = _Shared(code := Code(1), address, borrowed=True)
    slot, start = code.call_address(shared.words[_MEMBER]).to(INT32).to(WORD), code.variable(0)
    with code.if_(slot.equals(0)):
        start.set(shared.now())
    shared.work(slot)
    with code.if_(slot.equals(0)):
        shared.wait(*code.parameters)
        shared.words[_WORKED] = shared.now() - start.get()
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
            call_python(code, "PyThread_acquire_lock", shared.words[own + _LOCK], 1)
    return code
