import os

import pytest

from tests.launch import launch

PRELUDE = "import sys, numpy as np, einloom as el; from mpi4py import MPI; x = el.distribute(np.ones(9))\n"


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_every_check_passes_on_real_ranks(ranks):
    done = launch("-m", "tests.distributed.on_every_rank", ranks=ranks)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed") == 7


def test_more_ranks_than_any_extent():
    script = "from tests.distributed import on_every_rank as r; r.check_uneven_and_empty_blocks()"
    done = launch("-c", script, ranks=5)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("fault", "message"), [("raise KeyError('only here')", "only here"), ("sys.exit(3)", "another rank has exited")]
)
def test_a_fault_on_one_rank_ends_the_job(fault, message):
    done = launch("-c", f"{PRELUDE}if MPI.COMM_WORLD.rank == 1: {fault}\nprint('sum', float(x.sum()))", ranks=3)
    assert done.returncode != 0
    assert message in done.stderr
    assert "sum 9" not in done.stdout


def test_a_launcher_from_another_mpi_is_noticed():
    done = launch("-c", PRELUDE, env=os.environ | {"OMPI_COMM_WORLD_SIZE": "4"})
    assert "the launcher started 4 processes" in done.stderr
