import numpy as np
import pytest

import einloom as el
from tests.launch import launch

TASTES = {("ann", "tea"): 4, ("ann", "cake"): 2, ("bo", "tea"): 2, ("bo", "cake"): 1}
TABLE = ["events.csv", "--modes", "user,item,month", "--value", "rating"]


@pytest.fixture
def einloom(tmp_path, command):
    rows = [f"{user},{item},{month},{value * month}" for (user, item), value in TASTES.items() for month in (1, 2, 3)]
    (tmp_path / "events.csv").write_text("\n".join(["user,item,month,rating", *rows]))
    el.write(tmp_path / "x.tns", np.ones((2, 3, 4)))
    return command


@pytest.mark.parametrize("words", [["cp", "--rank", "1"], ["tucker", "--ranks", "1,1,1"]])
def test_a_table_becomes_a_model_and_a_report(einloom, tmp_path, words):
    done = einloom(*words, *TABLE, "-o", "model.npz", "--report", "r.html")
    assert done.returncode == 0, done.stderr
    assert "fit 1.000000" in done.stdout and "user: ann (0.89), bo (0.45)" in done.stdout
    assert el.load_model(tmp_path / "model.npz").predict(user="bo", item="tea", month=3) == pytest.approx(6)
    assert "cake" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("words", ["cp", "tucker"])
def test_a_tensors_file_needs_no_columns(einloom, words):
    assert "fit 1.000000" in einloom(words, "x.tns", "--rank", "1").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cp", "events.csv", "--rank", "2"], "--modes"),
        (["cp", "x.tns", "--rank", "2", "--value", "v"], "--value is for tables"),
        (["cp", *TABLE, "--rank", "2", "--report", "events.csv"], "different files"),
        (["cp", *TABLE, "--rank", "2", "-o", "nowhere/m.npz"], "no folder"),
        (["tucker", "x.tns", "--ranks", "3", "-o", "m.npz"], "above its extent"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(einloom, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = einloom(*arguments)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ctrl_c_writes_the_model_so_far(tmp_path):
    el.write(tmp_path / "x.tns", np.random.default_rng(0).random((5, 6, 7)))
    script = """if True:
        import functools, runpy, signal, einloom as el
        press = lambda step: step.iteration == 3 and signal.raise_signal(signal.SIGINT)
        el.cp = functools.partial(el.cp, callback=press)
        runpy.run_module("einloom", run_name="__main__")
    """
    done = launch("-c", script, "cp", "x.tns", "--rank", "2", "-o", "m.npz", cwd=tmp_path)
    assert done.returncode == 130 and "3 (interrupted)" in done.stdout, done.stderr
    assert el.load_model(tmp_path / "m.npz").history == el.cp(el.read(tmp_path / "x.tns"), 2, max_iter=3).history
