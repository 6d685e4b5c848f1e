import random

import numpy as np
import pytest
import scipy.sparse

from einloom.io import read, write

NAMES = ["x.tns", "x.mtx", "x.npy", "x.npz", "x.tns.gz", "x.mtx.gz", "x.npy.gz", "x.npz.gz"]
MATRIX = np.array([[0, 1.25, 0], [-3.5e-7, 0, 12.75]])


def saved(path):
    write(path, MATRIX if ".npy" in path.name else scipy.sparse.coo_array(MATRIX))
    return path.read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    whole = saved(tmp_path / name)
    for length in range(len(whole)):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(ValueError, match=name):
            read(tmp_path / name)


@pytest.mark.filterwarnings("ignore")  # NumPy remarks on some damaged headers
@pytest.mark.parametrize("name", NAMES)
def test_a_changed_byte_is_refused_or_escapes_no_checksum(tmp_path, name):
    whole, rng = saved(tmp_path / name), random.Random(0)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice([rng.randrange(256), *b"\0\n -.9("])
        (tmp_path / name).write_bytes(damaged)
        try:
            back = read(tmp_path / name)
        except ValueError as error:
            assert name in str(error)
        else:
            if name.endswith((".gz", ".npz")):
                assert np.array_equal(back if isinstance(back, np.ndarray) else back.to_dense(), MATRIX)


def test_a_missing_file_and_an_unknown_suffix(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "x.mtx.gz")
    with pytest.raises(ValueError, match=r"x\.gz: .*\.tns"):
        read(tmp_path / "x.gz")
