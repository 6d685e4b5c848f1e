import os
import signal

import numpy as np
import pytest
import scipy.sparse

from einloom.io import check_writable, read, write

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and limits")
extended = pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="long double is float64 here")


@pytest.mark.parametrize(
    ("name", "tensor", "way_out"),
    [
        ("x.npy", scipy.sparse.eye_array(2), ".npz"),
        ("x.mtx", np.ones((2, 2, 2)), ".npz"),
        ("x.mtx", np.float64(1), ".npz"),
        ("x.tns.gz", np.float64(1), ".npy"),
        ("x.txt", np.eye(2), ".tns"),
        pytest.param("x.tns", np.ones(2, np.longdouble), ".npy", marks=extended),
        pytest.param("x.mtx", np.ones(2, np.longdouble), ".npy", marks=extended),
    ],
)
def test_what_a_format_cannot_hold_names_one_that_can(tmp_path, name, tensor, way_out):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(ValueError, match=rf"{name}: .*\{way_out}"):
        write(tmp_path / name, tensor)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("tensor", [None, np.array(["a"]), np.ma.masked_equal([1, 2], 1)])
def test_only_plain_numbers_are_written(tmp_path, tensor):
    with pytest.raises(TypeError):
        write(tmp_path / "x.npy", tensor)


@posix
@pytest.mark.parametrize("name", ["x.tns", "x.mtx", "x.npy", "x.npz", "x.mtx.gz", "x.npz.gz"])
@pytest.mark.parametrize("missing", [20, 5000])
def test_running_out_of_space_keeps_the_earlier_file(tmp_path, name, missing):
    import resource

    write(tmp_path / name, array := np.random.default_rng(0).random((50, 50)))
    room = (tmp_path / name).stat().st_size - missing
    (tmp_path / name).write_text("earlier")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=name):
            write(tmp_path / name, array)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_an_interrupt_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "x.npy", np.eye(2))
    assert not list(tmp_path.iterdir())


@posix
def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write(tmp_path / "x.npy", np.eye(2))
    assert (tmp_path / "x.npy").stat().st_mode == (tmp_path / "usual").stat().st_mode


@posix
def test_a_link_is_followed_and_its_target_keeps_its_permissions(tmp_path):
    target, link = tmp_path / "target.npy", tmp_path / "link.npy"
    target.touch(0o600)
    link.symlink_to(target)
    write(link, [1, 2])
    assert (link.is_symlink(), target.stat().st_mode & 0o777, read(target).tolist()) == (True, 0o600, [1, 2])


def test_check_writable_finds_a_bad_path_without_writing(tmp_path):
    check_writable(tmp_path / "x.NPZ.gz")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=r"x\.csv: .*\.npz"):
        check_writable(tmp_path / "x.csv")
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        check_writable(tmp_path / "absent" / "x.npy")
    (tmp_path / "folder.npy").mkdir()
    with pytest.raises(OSError, match="regular file"):
        check_writable(tmp_path / "folder.npy")
