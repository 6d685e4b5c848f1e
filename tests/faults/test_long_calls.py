import os

import pytest

from tests.launch import launch

SCRIPT = """
import signal, numpy as np, einloom as el
x = np.ones(10**7)
rows = el.program(lambda y, x: np.exp(y[:, None, None] + x[:, None] - x).sum(axis=(1, 2)))
signal.signal(signal.SIGVTALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
try:
    rows(x[:2], x[:10**6])
except KeyboardInterrupt:
    print("stopped", el.einsum("i,i->", x, x))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a timer's signal")
def test_ctrl_c_does_not_wait_for_a_row_that_would_take_an_hour():
    done = launch("-c", SCRIPT)
    assert (done.returncode, done.stdout) == (0, "stopped 10000000.0\n"), done.stderr
