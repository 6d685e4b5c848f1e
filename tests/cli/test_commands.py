import gzip
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import typer

import einloom as el
from einloom.cli.main import app

A = sp.random_array((30, 20), density=0.2, rng=0)
B = np.random.default_rng(0).random((20, 4))


@pytest.fixture
def einloom(tmp_path, command):
    scipy.io.mmwrite(tmp_path / "A.mtx", A)
    np.save(tmp_path / "B.npy", B)
    return command


def test_every_option_is_explained(command):
    assert command("--version").stdout == f"einloom {el.__version__}\n"
    assert "..." not in command("--help").stdout.partition("Commands")[2]
    for name, own in typer.main.get_command(app).commands.items():
        assert [each.name for each in own.params if not each.help] == []
        assert own.help.splitlines()[0] in " ".join(command(name, "-h").stdout.split())


@pytest.mark.parametrize("ranks", [None, 2])
def test_run_writes_the_product(einloom, tmp_path, ranks):
    assert einloom("run", "ij,jk->ik", "A.mtx", "B.npy", "-o", "C.npy", ranks=ranks).returncode == 0
    np.testing.assert_allclose(np.load(tmp_path / "C.npy"), A @ B)
    assert einloom("run", "ij,kj->ik", "A.mtx", "A.mtx", "-o", "G.mtx.gz", ranks=ranks).returncode == 0
    np.testing.assert_allclose(scipy.io.mmread(tmp_path / "G.mtx.gz").toarray(), (A @ A.T).toarray())
    assert float(einloom("run", "ij->", "A.mtx", ranks=ranks).stdout) == pytest.approx(A.sum())


def test_plan_takes_files_and_specs(einloom):
    assert "for p1, i1 in level 1" in einloom("plan", "ij,jk->ik", "A.mtx", "20x64:float32", "--loops").stdout
    assert "Plan on 8 ranks" in einloom("plan", "ij,jk->ik", "9000x500:nnz=70000", "500x40", "--ranks", "8").stdout


def test_info(einloom, tmp_path):
    np.save(tmp_path / "gaps.npy", [2, np.nan, -1])
    assert "values from -1 to 2, and 1 NaN" in einloom("info", "gaps.npy").stdout
    assert re.search(r"sparse float64, shape 30 x 20\n  120 entries, density 0.2,", einloom("info", "A.mtx").stdout)
    assert "dense float64, shape 20 x 4" in einloom("info", "B.npy").stdout


def test_info_names_the_layout_and_draws_it(einloom, tmp_path):
    scipy.io.mmwrite(tmp_path / "$a^$.mtx", sp.kron(sp.random_array((60, 60), density=0.1, rng=0), np.ones((6, 6))))
    said = einloom("info", "$a^$.mtx", "--plot").stdout
    assert re.search(r"width 128:\n +layout.*: 100% of entries in aligned panels.*\n +tiles: .*\n +why: ", said)
    assert (tmp_path / "$a^$.png").read_bytes().startswith(b"\x89PNG")
    assert "too few entries" in einloom("info", "A.mtx", "-o", "A.svg").stdout
    assert "<svg" in (tmp_path / "A.svg").read_text()
    assert "only a sparse matrix can be drawn" in einloom("info", "B.npy", "--plot").stderr
    assert "must end in .png" in einloom("info", "A.mtx", "-o", "A.mtx").stderr


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_demo_keeps_the_number_of_flights(einloom, ranks):
    done = einloom("demo", ranks=ranks)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Its sum is 336776.000000") == 1  # the update keeps the total, which is published
    assert done.stdout.count("fit 0.213705") == 1  # as pyttb and GenTen reach from the same start


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ij,jk->i?", "A.mtx", "B.npy"], "unexpected '?'"),
        (["ij,jk->ik", "A.mtx", "A.mtx"], "'j' is 20 in operand 0 but 30"),
        (["ij->i", "far.mtx"], "far.mtx"),
        (["ij->i", "cut.mtx.gz"], "cut.mtx.gz"),
        (["ij->i", "missing.mtx"], "missing.mtx"),
        (["ij,kl,mn,op,qr,st->ijklmnopqrst", *["A.mtx"] * 6], "needs at least"),
    ],
)
def test_bad_input_gets_one_line_and_keeps_the_old_output(einloom, tmp_path, arguments, message, ranks):
    (tmp_path / "far.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1.0\n")
    (tmp_path / "cut.mtx.gz").write_bytes(gzip.compress((tmp_path / "A.mtx").read_bytes())[:-200])
    (tmp_path / "C.npy").write_text("precious")
    before = set(tmp_path.iterdir())
    done = einloom("run", *arguments, "-o", "C.npy", ranks=ranks)
    assert done.returncode != 0
    assert re.fullmatch(rf"einloom: error: .*{re.escape(message)}.*\n", done.stderr)
    assert ((tmp_path / "C.npy").read_text(), set(tmp_path.iterdir())) == ("precious", before)
