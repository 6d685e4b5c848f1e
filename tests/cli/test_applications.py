import csv

import numpy as np
import pytest

import einloom as el

VECTORS = "cat 0 0\ndog 1 0\n. . . 9 9\ncar 3 4\nParis 6 8\n"


@pytest.fixture
def einloom(command):
    def run(*arguments, ranks):
        done = command(*arguments, ranks=ranks)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.parametrize(("header", "ranks", "options"), [("", None, []), ("5 2\n", 3, ["-o", "all.npy"])])
def test_wmd_prints_the_nearest_lines_and_counts_unknown_words(einloom, tmp_path, header, ranks, options):
    (tmp_path / "vectors.txt").write_text(header + VECTORS)
    (tmp_path / "queries.txt").write_bytes("\ufeffThe Cat!\r\nzebra\r\n".encode())
    (tmp_path / "corpus.txt").write_text("Paris\n\ncar, dog\x1b[2J\nunheard of\n")
    done = einloom("wmd", "queries.txt", "corpus.txt", "vectors.txt", *options, ranks=ranks)
    assert done.stdout == "1\t3\t3.000000\tcar, dog [2J\n1\t1\t10.000000\tParis\n"
    assert (
        "queries.txt: dropped 2 of 3 words" in done.stderr and "corpus.txt: 2 lines have no known word" in done.stderr
    )
    if options:
        np.testing.assert_allclose(np.load(tmp_path / "all.npy"), [[10, np.inf, 3, np.inf], [np.inf] * 4])


def test_wmd_refuses_an_empty_file(command, tmp_path):
    (tmp_path / "vectors.txt").write_text(VECTORS)
    (tmp_path / "empty.txt").touch()
    assert "empty.txt is empty" in command("wmd", "vectors.txt", "empty.txt", "vectors.txt").stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("6 2\n" + VECTORS, "5 vectors, but declares 6"),
        (VECTORS + "cow 1\n", "line 6"),
        (VECTORS + "cow 1 2 3\n", "line 6"),
        ("cow 1,5 2\n", "line 1"),
        ("", "0 vectors"),
    ],
)
def test_damaged_vectors_are_named(tmp_path, text, message):
    from einloom.io.words import read_vectors

    (path := tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_vectors(path, {"cow"})


@pytest.mark.parametrize("ranks", [None, 2])
def test_als_takes_the_first_columns_and_keeps_the_labels(einloom, tmp_path, ranks):
    rows = [(user, item, 3) for user in ("ann", "bo", "=cy") for item in ("tea", "jam")]
    rows[-1] = "di", "oil", 1
    (tmp_path / "ratings.csv").write_text(
        "Shop\nwho;what;stars;when\n" + "".join("{};{};{};0\n".format(*row) for row in rows)
    )
    options = "--rank", 1, "--user", "=cy", "--count", 1, "--recommendations", "best.csv", "-o", "model.npz"
    assert einloom("als", "ratings.csv", *options, ranks=ranks).stdout.startswith("=cy\tjam\t")
    with (tmp_path / "best.csv").open() as file:
        assert [row[:2] for row in csv.reader(file)][:2] == [["who", "what"], ["'=cy", "jam"]]
    assert el.load_model(tmp_path / "model.npz").labels.modes == ("who", "what")
