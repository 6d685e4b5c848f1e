import sys

import pytest

from tests.launch import launch

SCRIPT = """
import os, numpy as np, torch, einloom as el
torch.set_num_threads(2), el.set_num_threads(2)
x = torch.rand(2000, 500, dtype=torch.float64, requires_grad=True)
def check():
    np.testing.assert_allclose(el.einsum("ij,ij->i", x, x).detach(), (x.detach().numpy() ** 2).sum(1))
x.sin()  # which starts PyTorch's threads
before = set(os.listdir("/proc/self/task"))
check()
assert set(os.listdir("/proc/self/task")) == before
if not (child := os.fork()):
    check()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP's threads are borrowed")
def test_a_recorded_call_starts_no_threads_of_its_own_and_works_after_a_fork():
    done = launch("-c", SCRIPT)
    assert done.returncode == 0, done.stderr
