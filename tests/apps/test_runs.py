"""Callbacks, Ctrl-C, checkpoints, and models in files."""

import shutil
import signal
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import einloom as el
from tests.apps.planted import scattered
from tests.launch import launch

PLAIN = scattered((12, 10, 8), 400)
LABELS = {"user": [f"u{n}" for n in range(11)] + ["<b>\x1b[2J\n"], "<i>": np.arange(10) * 3, "c": list("abcdefgh")}
X = el.SparseTensor(PLAIN.coords, PLAIN.values, PLAIN.shape, LABELS)
FITS = {
    "cp": partial(el.cp, rank=3, tol=0),
    "non-negative": partial(el.cp, rank=3, tol=0, nonnegative=True, ridge=0.1),
    "completion": partial(el.cp, rank=3, tol=0, completion=True, holdout=0.1),
    "tucker": partial(el.tucker, ranks=3, tol=0),
}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


@every_fit
def test_a_callback_sees_each_model_and_can_stop(fit):
    steps = []
    model = fit(X, callback=lambda step: steps.append(step) or step.iteration == 3)
    assert model.stopped == "callback" and model.history == [step.fit for step in steps]
    np.testing.assert_array_equal(steps[1].model.to_dense(), fit(X, max_iter=2).to_dense())


@every_fit
def test_ctrl_c_keeps_the_model_so_far(fit):
    with pytest.warns(UserWarning, match="interrupted"):
        model = fit(X, callback=lambda step: step.iteration == 4 and signal.raise_signal(signal.SIGINT))
    assert model.stopped == "interrupted"
    np.testing.assert_array_equal(model.to_dense(), fit(X, max_iter=4).to_dense())


@every_fit
@pytest.mark.parametrize("stop", [(0, 2), (0, 5), (1, 1), (2, 4)])
def test_a_resumed_run_ends_with_the_same_bits(fit, stop, tmp_path):
    run, later = partial(fit, X, max_iter=5, restarts=3), []
    run(checkpoint=tmp_path / "c.npz", callback=lambda step: (step.restart, step.iteration) == stop)
    resumed, whole = run(checkpoint=tmp_path / "c.npz", callback=later.append), run()
    assert len(later) == 15 - 5 * stop[0] - stop[1]
    assert (resumed.history, resumed.stopped) == (whole.history, whole.stopped)
    np.testing.assert_array_equal(resumed.to_dense(), whole.to_dense())


def test_a_checkpoint_of_another_run_is_neither_used_nor_replaced(tmp_path):
    el.cp(X, 3, checkpoint=(path := tmp_path / "c.npz"))
    saved = path.read_bytes()
    for other, message in (
        (partial(el.cp, X, 4), "rank is 3, not 4"),
        (partial(el.cp, X.with_values(X.values[::-1]), 3), "another tensor"),
        (partial(el.tucker, X, 3), "not a checkpoint of tucker"),
    ):
        with pytest.raises(ValueError, match=message):
            other(checkpoint=path)
    assert path.read_bytes() == saved


def test_a_kill_during_a_checkpoint_leaves_the_previous_one_whole(tmp_path):
    el.write(tmp_path / "x.npz", X)
    script = """
import os, signal, numpy as np, einloom as el
def dying(file, **arrays):
    file.write(b"half"), file.flush(), os.kill(os.getpid(), signal.SIGKILL)
el.cp(el.read("x.npz"), 3, tol=0, checkpoint="c.npz", checkpoint_seconds=0,
      callback=lambda step: step.iteration == 3 and setattr(np, "savez", dying))
"""
    assert launch("-c", script, cwd=tmp_path).returncode == -signal.SIGKILL
    assert el.load_model(tmp_path / "c.npz").iterations == 3
    assert el.cp(X, 3, tol=0, checkpoint=tmp_path / "c.npz").fit == pytest.approx(el.cp(X, 3, tol=0).fit)


def test_progress_shows_only_when_it_is_wanted_or_watched(capsys):
    el.cp(X, 2)
    assert capsys.readouterr() == ("", "")
    model = el.cp(X, 2, progress=True)
    assert f"fit {model.fit:.6f}" in capsys.readouterr().err


@every_fit
def test_a_model_is_saved_whole_and_converts(fit, tmp_path):
    model = fit(X, max_iter=3)
    model.save(tmp_path / "m.npz")
    loaded = el.load_model(tmp_path / "m.npz")
    np.testing.assert_equal(vars(loaded), vars(model))
    assert type(loaded) is type(model) and loaded.labels == X.labels != X.T.labels
    np.testing.assert_allclose(loaded.to_tensorly().to_tensor(), model.to_dense(), atol=1e-12)
    np.testing.assert_allclose(loaded.to_pyttb().full().data, model.to_dense(), atol=1e-12)


def test_files_of_version_1_open(tmp_path):
    folder = Path(__file__).parent
    cp, tucker = (el.load_model(folder / f"{kind}-version-1.npz") for kind in ("cp", "tucker"))
    for model in (cp, tucker):
        np.testing.assert_allclose(model.predict(who=["a", "b"], day=[[1], [2]]), [[1, 2], [3, 6]])
    x = el.SparseTensor([[0, 0, 1, 1], [0, 1, 0, 1]], [1.0, 3.0, 2.0, 6.0], (2, 2))
    resumed = el.cp(x, 1, checkpoint=shutil.copy(folder / "cp-version-1.npz", tmp_path))
    assert resumed.history[:-1] == cp.history and resumed.fit > 0.999


def test_a_damaged_or_foreign_file_is_named(tmp_path):
    el.cp(X, 2).save(path := tmp_path / "m.npz")
    arrays = dict(np.load(path))
    for changes, message in (
        ({"weights": np.ones(5)}, "do not match"),
        ({"einloom_model": np.array('{"version": 99}')}, "version 99"),
        ({"einloom_model": np.array("{}")}, "lacks"),
        ({"labels_0": np.array(["a"])}, "labels for the shape"),
    ):
        np.savez(tmp_path / "bad.npz", **arrays | changes)
        with pytest.raises(ValueError, match=rf"bad\.npz: .*{message}"):
            el.load_model(tmp_path / "bad.npz")
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="cut off"):
        el.load_model(path)


@every_fit
def test_labels_stay_text_in_the_report_and_the_summary(fit):
    model, tags, parser = fit(X, max_iter=3), set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(page := model.to_html(top=12))
    assert "&lt;b&gt;" in page and "polyline" in tags and not tags & {"b", "i", "script"}
    assert r"<b>\x1b[2J\n" in model.summary(top=12)


def test_top_labels_are_the_largest_entries():
    model = el.cp(X, 3)
    column = model.factors[2][:, 1]
    assert model.top("c", 1, 3) == [("abcdefgh"[row], column[row]) for row in np.argsort(-abs(column))[:3]]
    with pytest.raises(ValueError, match="no label 'z' in 'c'"):
        model.predict(**{"user": "u1", "<i>": 3, "c": "z"})
    with pytest.raises(ValueError, match="-1 is out of range for mode 1"):
        model.predict([[0], [-1], [0]])
