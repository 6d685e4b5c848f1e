"""`python -m tests.faults.disturbed FAULT...`: the workload meets each fault, in a fresh process."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl  # noqa: F401  (now, since Python cannot fork in the middle of an import)
from llvmlite import binding  # noqa: F401

import einloom as el
from einloom.native.routine import Routine
from tests.faults.workload import check, workload
from tests.seeds import seeds

CALLERS = 3
HANG_SECONDS = 100


def threads(seed):
    """All start each call together, on the same operands."""
    start = threading.Barrier(CALLERS)
    with ThreadPoolExecutor(CALLERS) as callers:
        for name, (call, expected) in workload(seed).items():
            for result in list(callers.map(lambda call: (start.wait(), call())[1], [call] * CALLERS)):
                np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12, err_msg=name)
                np.testing.assert_array_equal(result, call(), err_msg=name)


def forks(seed):
    """Each child repeats the call that another thread of its parent was in the middle of."""
    rng = np.random.default_rng(seed)
    for name, own in workload(seed).items():
        with ThreadPoolExecutor(1) as other:
            running = other.submit(check, {name: own})
            threading.Event().wait(rng.random() * 0.01)
            if (child := os.fork()) == 0:
                signal.alarm(HANG_SECONDS)
                check({name: own})
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0, name
            running.result()


def interrupts(seed):
    """Each call is interrupted later and later, until it ends. Another thread must then be able to compile."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for jobs in the background
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    rng = np.random.default_rng(seed)
    for name, (call, expected) in workload(seed).items():
        seconds, result = 1e-4, None
        while result is None:
            seconds *= 1.2 + rng.random()
            try:
                signal.setitimer(signal.ITIMER_REAL, seconds)
                result = call()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12, err_msg=name)
    with ThreadPoolExecutor(1) as other:
        other.submit(Routine, lambda *_: None).result()


if __name__ == "__main__":
    el.set_num_threads(2)
    sys.setswitchinterval(1e-4)
    for number, fault in enumerate(sys.argv[1:]):
        for seed in seeds(1):
            globals()[fault](seed + 1000 * number)
