import os

import pytest

from tests.launch import launch

PRELUDE = "import sys, numpy as np, einloom as el; from mpi4py import MPI; x = el.distribute(np.ones(9))\n"


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_every_check_passes_on_real_ranks(ranks, tmp_path):
    done = launch("-m", "tests.distributed.on_every_rank", tmp_path, ranks=ranks)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed") == 15


@pytest.mark.parametrize("ranks", [5, 6, 7, 8])
def test_more_ranks_than_extents_and_grids_of_three_axes(ranks):
    checks = "uneven_and_empty_blocks", "dense_programs_send_the_predicted_bytes"
    script = "from tests.distributed import on_every_rank as r\n" + "".join(f"r.check_{name}()\n" for name in checks)
    done = launch("-c", script, ranks=ranks)
    assert done.returncode == 0, done.stderr


def test_ranks_share_the_cores_though_the_launcher_does_not_count_them():
    script = (
        "import os; from mpi4py import MPI; os.environ.pop('MPI_LOCALNRANKS', None)\n"
        f"{PRELUDE}assert el.get_num_threads() <= max(os.cpu_count() // 2, 1)"
    )
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = launch("-c", script, ranks=2, env=env)
    assert done.returncode == 0, done.stderr


def test_gathers_among_the_same_ranks_share_one_communicator():
    script = (
        f"{PRELUDE}for n in range(4, 9): el.gather(el.random(n))\n"
        "from einloom.distributed.job import world; assert len(world()._communicators) == 1"
    )
    done = launch("-c", script, ranks=3)
    assert done.returncode == 0, done.stderr


def test_all_ranks_plan_with_the_machine_file_of_rank_0(tmp_path):
    (tmp_path / "0.toml").write_text("latency = 7.0")
    script = (
        "import os; os.environ['EINLOOM_MACHINE'] = os.environ['PMI_RANK'] + '.toml'\n"
        f"{PRELUDE}assert el.einsum_plan('i->', x).seconds > 7 and float(x.sum()) == 9"
    )
    done = launch("-c", script, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise KeyError('only here')", "only here"),
        ("sys.exit(3)", "another rank has exited"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(fault, message):
    done = launch("-c", f"{PRELUDE}if MPI.COMM_WORLD.rank == 1: {fault}\nprint('sum', float(x.sum()))", ranks=3)
    assert done.returncode != 0
    assert message in done.stderr + done.stdout
    assert "sum 9" not in done.stdout


def test_an_error_before_the_first_distributed_call_ends_the_job():
    script = "import os, einloom as el\nif os.environ['PMI_RANK'] == '0': open('absent.npy')\nel.distribute(None)"
    done = launch("-c", script, ranks=3)
    assert done.returncode != 0
    assert "absent.npy" in done.stderr


def test_a_launcher_from_another_mpi_is_noticed():
    done = launch("-c", PRELUDE, env=os.environ | {"OMPI_COMM_WORLD_SIZE": "4"})
    assert "the launcher started 4 processes" in done.stderr
