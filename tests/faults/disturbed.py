"""`python -m tests.faults.disturbed FAULT`: the workload meets that fault, in a process that has compiled nothing."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import einloom as el
from tests.faults.workload import check, workload
from tests.seeds import seeds

CALLERS = 3
HANG_SECONDS = 100


def threads(seed):
    """All start each call together, on the same operands."""
    start = threading.Barrier(CALLERS)
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(CALLERS) as callers:
        for name, (call, expected) in workload(seed).items():
            for result in list(callers.map(lambda call: (start.wait(), call())[1], [call] * CALLERS)):
                np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12, err_msg=name)
                np.testing.assert_array_equal(result, call(), err_msg=name)


def forks(seed):
    """Each child repeats the call that another thread of its parent was in the middle of."""
    check(workload(10**6))  # Python cannot fork in the middle of an import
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
    """Each call is interrupted later and later, until it ends. It must then work from another thread too."""
    check(workload(10**6))  # nor may it be able to resume one
    rng = np.random.default_rng(seed)
    for name, (call, expected) in workload(seed).items():
        seconds, result = 1e-4, None
        while result is None:
            seconds *= 1 + rng.random() / 2
            timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
            try:
                timer.start()
                result = call()
                timer.cancel()
                timer.join()
            except KeyboardInterrupt:
                pass
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12, err_msg=name)
    with ThreadPoolExecutor(1) as other:
        other.submit(check, workload(seed + 10**7)).result()


if __name__ == "__main__":
    el.set_num_threads(2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for jobs in the background
    for seed in seeds(1):
        globals()[sys.argv[1]](seed)
