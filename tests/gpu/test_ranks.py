import os
import shutil

import pytest

from tests.launch import MPIEXEC, launch


@pytest.mark.parametrize(("ranks", "torchrun"), [(3, False), (2, True)])
def test_tensors_on_the_devices_of_several_ranks(ranks, torchrun):
    if not torchrun and not shutil.which(MPIEXEC) and not shutil.which("mpiexec"):
        pytest.skip("there is no mpiexec")
    seeds = "0:1" if torchrun else "3:8"
    done = launch(
        "-m", "tests.gpu.on_every_rank", ranks=ranks, torchrun=torchrun, env={"EINLOOM_TEST_SEEDS": seeds, **os.environ}
    )
    assert done.stdout.count("passed") == ranks, done.stderr
