"""Files that are long enough for the generated scanner."""

import random
from decimal import Decimal

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from einloom.io import portions, read
from einloom.io.rows import Form, parse_lines, split_lines
from einloom.io.scanning import scan


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(portions, "BLOCK", 1 << 17)


def scanned(text, form):
    pieces = scan(text, form)
    return pieces and (np.hstack([own for own, _ in pieces]), np.vstack([own for _, own in pieces]))


def test_every_value_is_rounded_as_python_rounds_it():
    rng = np.random.default_rng(0)
    numbers = rng.integers(0, 0x7FE << 52, 3000).view(float).tolist() + (1 / rng.normal(size=3000)).tolist()
    styles = ["%r", "%.6g", "%+.15E", "%.17g", "%.18e", "%.0f.", "%.25f", "%d", "%.3f"]
    texts = [style % number for style in styles for number in numbers]
    halves = [(Decimal(number) + Decimal(np.nextafter(number, 0))) / 2 for number in numbers]
    texts += [f"{half:.{digits}e}" for half in halves for digits in (16, 18, 19)]
    texts += ["-0", ".5", "0e999", "1e400", "-1e-400", str(2**53 + 1), str(2**64), f"{2**64}.5", "0." + "0" * 30 + "1"]
    _, values = scanned("".join(f"1 1 {text}\n" for text in texts).encode(), Form(2))
    assert values.tobytes() == np.array(list(map(float, texts))).tobytes()


@pytest.mark.parametrize("form", [Form(2), Form(2, numbers=0), Form(2, np.dtype(np.int64))], ids=str)
def test_the_scanner_agrees_with_python_or_gives_up(form):
    rng, agreed = random.Random(0), 0
    bits = [*"00129 \t\r\n.eE+-#%,_N\0\xa0", "12345678", "0" * 9, "9" * 18, ".000e+01", " #N/A", "nan"]
    for _ in range(3000):
        parts = [*(" ".join(["12", "3", "45"][: 2 + form.numbers]) + "\n") * 2]
        for _ in range(rng.randint(1, 3)):
            parts.insert(rng.randrange(len(parts)), rng.choice(bits))
        if found := scanned(text := "".join(parts).encode(), form):
            assert [own.tobytes() for own in found] == [
                own.tobytes() for own in parse_lines(split_lines(text), form, int)
            ]
            agreed += 1
    assert agreed > 300


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_fault_far_down_is_named_with_its_line(tmp_path, end):
    lines = [f" {n + 1}\t{n % 9 + 1}  {n / 7} " if n % 100 else "# a note" for n in range(16_000)]
    (path := tmp_path / "long.tns").write_bytes(end.join([*lines, f"{2**40} 1 2"]).encode())
    expected = np.loadtxt([*lines, f"{2**40} 1 2"])
    assert np.array_equal(np.c_[read(path).coords.T + 1, read(path).values], expected)
    for fault in ("7 7", "7 7 1 1", "7 7 1e", "7 7 1,5", "7 10 1"):
        path.write_bytes(end.join([*lines[:14_050], fault, *lines[14_050:]]).encode())
        with pytest.raises(ValueError, match="line 14051"):
            read(path, shape=(16_000, 9))


def test_what_numpy_and_scipy_write(tmp_path):
    matrix = scipy.sparse.random_array((300, 300), density=0.1, dtype=complex, rng=0)
    np.savetxt(tmp_path / "x.tns", np.c_[matrix.row + 1, matrix.col + 1, matrix.data.real])
    assert np.array_equal(read(tmp_path / "x.tns").to_dense(), matrix.real.toarray())
    scipy.io.mmwrite(tmp_path / "x.mtx", hermitian := matrix + matrix.conj().T, symmetry="hermitian")
    assert np.array_equal(read(tmp_path / "x.mtx").to_dense(), hermitian.toarray())
    scipy.io.mmwrite(tmp_path / "x.mtx", dense := np.random.default_rng(0).normal(size=(150, 170)))
    assert np.array_equal(read(tmp_path / "x.mtx"), dense)


def test_a_file_without_a_header_that_outgrows_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("einloom.machine.memory.CHECKED_FROM", 0)
    monkeypatch.setattr("einloom.machine.memory.free_memory", lambda: 1 << 20)
    (tmp_path / "x.tns").write_text("1 1 1\n" * 200_000)
    with pytest.raises(MemoryError, match=r"x\.tns: reading on after .* entries"):
        read(tmp_path / "x.tns")
