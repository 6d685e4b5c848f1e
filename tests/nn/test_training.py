import re

import pytest

from tests.launch import ROOT, launch


@pytest.mark.parametrize(("ranks", "job"), [(4, "MpiJob"), (3, "GlooJob")])
def test_training_on_ranks_equals_training_on_one(ranks, job):
    done = launch("-m", "tests.nn.on_every_rank", ranks=ranks, torchrun=job == "GlooJob")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(f"passed on {job}") == ranks


@pytest.mark.parametrize(
    ("options", "ranks", "torchrun", "least"),
    [("", None, False, 0.79), ("--epochs 60", 2, True, 0.75), ("--sampler walk --epochs 60", 2, False, 0.75)],
)
def test_the_example_learns_cora(data, options, ranks, torchrun, least):
    done = launch(ROOT / "examples/gcn.py", data / "graphs/cora.npz", *options.split(), ranks=ranks, torchrun=torchrun)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"test accuracy (\S+)", done.stdout)[1]) > least
