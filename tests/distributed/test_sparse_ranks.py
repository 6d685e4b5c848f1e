import numpy as np
import pytest

import einloom as el
from benchmarks import generators
from tests.launch import launch

FIT = "import os, einloom as el; from mpi4py import MPI; x = el.read('x.tns', distributed=True)\n"


@pytest.fixture
def tensor(tmp_path):
    coords, shape = generators.skewed((60, 9, 200), 3000)
    el.write(tmp_path / "x.tns", tensor := el.SparseTensor(coords, np.arange(coords.shape[1]) % 5 + 1.0, shape))
    return tensor


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_check_passes_on_real_ranks(ranks, tmp_path):
    done = launch("-m", "tests.distributed.sparse_on_every_rank", tmp_path, ranks=ranks)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed") == 8


@pytest.mark.parametrize("ranks", [4, 5, 6, 7, 8])
def test_kernels_give_the_one_rank_answer_and_the_predicted_bytes(ranks):
    script = "from tests.distributed import sparse_on_every_rank as r; r.check_kernels_under_any_scheme()"
    done = launch("-c", script, ranks=ranks)
    assert done.returncode == 0, done.stderr


def test_decompositions_on_six_ranks_equal_those_of_one():
    script = "from tests.distributed import sparse_on_every_rank as r; r.check_decompositions_equal_those_of_one_rank()"
    done = launch("-c", script, ranks=6)
    assert done.returncode == 0, done.stderr


def test_a_killed_rank_leaves_a_checkpoint_that_other_numbers_of_ranks_resume(tensor, tmp_path):
    fit = FIT + "el.cp(x, 3, tol=0, checkpoint='run.npz', checkpoint_seconds=0, {})"
    kill = "callback=lambda step: step.iteration == 3 and MPI.COMM_WORLD.rank == 1 and os.kill(os.getpid(), 9)"
    assert launch("-c", fit.format(kill), ranks=3, cwd=tmp_path).returncode != 0
    expected, path = el.cp(tensor, 3, tol=0, max_iter=7), tmp_path / "run.npz"
    saved = el.load_model(path).history
    assert saved == pytest.approx(expected.history[:3])

    done = launch("-c", fit.format("max_iter=5"), ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert el.load_model(path).iterations == 5
    model = el.cp(tensor, 3, tol=0, max_iter=7, checkpoint=path)
    assert model.history[:3] == saved
    np.testing.assert_allclose(model.to_dense(), expected.to_dense(), atol=1e-8)


@pytest.mark.parametrize("command", ["cp", "tucker"])
def test_the_commands_print_once_and_save_the_one_rank_model(command, tensor, tmp_path):
    options = "--rank", 2, "--max-iter", 3, "-o", "m.npz"
    done = launch("-m", "einloom", command, "x.tns", *options, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = getattr(el, command)(tensor, 2, max_iter=3)
    assert done.stdout.count(f"fit {expected.fit:.6f}") == 1
    np.testing.assert_allclose(el.load_model(tmp_path / "m.npz").to_dense(), expected.to_dense(), atol=1e-8)


def test_a_command_reports_a_bad_line_once(tmp_path):
    (tmp_path / "x.tns").write_text("1 1 1\n" * 90 + "2 x 1\n" + "2 2 1\n" * 9)
    done = launch("-m", "einloom", "cp", "x.tns", "--rank", 1, ranks=2, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("x.tns: line 91") == 1
