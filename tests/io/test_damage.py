import random
import re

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


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.tns", "sptensor\n2\n3 4\n2\n1 2 0.5\n3 4 7\n"),
        ("x.txt", "# Nodes: 3 Edges: 2\n0 1\n1 2\n"),
        ("x.mtx", "%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n1 1 1 0\n2 1 3 4\n"),
        ("x.mtx", "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n"),
        ("x.rsa", "title\n3 1 1 1\nRSA 2 2 2 0\n(3I2) (2I2) (4D8.1)\n 1 3 3\n 1 2\n-1.0D+00-2.0D+01\n"),
    ],
    ids=lambda own: own[:5],
)
def test_a_changed_word_gives_a_tensor_or_an_error_that_names_the_file(tmp_path, name, text):
    words, refused = ["", "0", "-1", "\n", "#", "nan", "1e400", "\xb2", str(2**31), str(2**63), f"{2**64 - 1}.0"], 0
    for old in re.finditer(r"\d+|\n", text):
        for word in words:
            (tmp_path / name).write_text(text[: old.start()] + word + text[old.end() :], "utf-8")
            try:
                read(tmp_path / name)
            except (ValueError, MemoryError) as error:
                refused += 1
                assert name in str(error)
    assert refused > 50


def test_a_missing_file_and_an_unknown_suffix(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "x.mtx.gz")
    with pytest.raises(ValueError, match=r"x\.gz: .*\.tns"):
        read(tmp_path / "x.gz")
