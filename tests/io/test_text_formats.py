import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from einloom.io import read

REAL = "%%MatrixMarket matrix coordinate real general\n"
STAMP = "# einloom shape=2x3 dtype=int8 entries=2\n"


@pytest.fixture
def load(tmp_path):
    def load(suffix, text, **options):
        path = tmp_path / f"x{suffix}"
        path.write_bytes(text.encode(errors="surrogateescape"))
        return read(path, **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "1 1 1.5\n2 3 -2\n",
        "\ufeff1\t1\t1.5\r\n\r\n  2  3  -2  ",
        "1 1 1.5\r2 3 -2\r",
        "# caf\udce9\n% too\n2 3 -2e0 # last\n\n# first\n1 1 +1.5\n",
        "0 0 1.5\n1 2 -2\n",
        "1 1 1\n2 3 -2\n1 1 .5\n",
        "1.000e+00 1.000e+00 1.5\n2.0 3.0 -2\n",
        "\ufeff2\n2 3\n1 1 1.5\n2 3 -2\n",
        "2 2\n2 3\n1 1 1.5\n2 3 -2\n",
        "# pyttb\nsptensor\n2 \n\n2 3 \n2 \n0 0 1.5\n1 2 -2\n",
    ],
)
def test_tns_as_people_save_it(load, text):
    tensor = load(".tns", text)
    assert (tensor.dtype, tensor.to_dense().tolist()) == (np.float64, [[1.5, 0, 0], [0, 0, -2]])


def test_a_header_alone_is_an_empty_tensor(load):
    tensor = load(".tns", "# c\n2\n3 4\n\n")
    assert (tensor.shape, tensor.nnz) == ((3, 4), 0)


def test_base_and_shape_override_the_file(load):
    assert load(".tns", "1 2 5\n", base=0).to_dense().tolist() == [[0, 0, 0], [0, 0, 5]]
    assert load(".tns", "2\n9 9\n1 2 5\n", shape=(2, 2)).to_dense().tolist() == [[0, 5], [0, 0]]
    assert load(".txt", "1 2\n", base=1, shape=[1, 3]).to_dense().tolist() == [[0, 1, 0]]
    for options, message in [({"base": 1}, "line 1"), ({"base": 2}, "0 or 1"), ({"shape": (4,)}, "2 coordinates")]:
        with pytest.raises(ValueError, match=message):
            load(".tns", "0 2 5\n", **options)
    with pytest.raises(ValueError, match="states its own"):
        load(".mtx", REAL + "1 1 0\n", base=0)


@pytest.mark.parametrize("value", [2**53 + 1, -(2**63), 2**64 - 1, 1e18])
def test_tns_is_exact_past_float64(load, value):
    tensor = load(".tns", f"1 3\n{2**53 + 3} {value}\n")
    assert (tensor.coords.tolist(), tensor.values.tolist()) == ([[0, 2**53 + 2]], [3, value])
    assert (tensor.dtype == np.float64) == isinstance(value, float)


def test_a_stamped_type_does_not_spoil_edited_values(load):
    assert load(".tns", STAMP + "1 1 300\n2 3 1\n").values.tolist() == [300, 1]


def test_edge_lists(load):
    assert load(".txt", "0 2\n0 1\n").to_dense().tolist() == [[0, 1, 1], [0, 0, 0], [0, 0, 0]]
    assert load(".txt", "% weighted\n1\t0\t-0.5\r\n").to_dense().tolist() == [[0, 0], [-0.5, 0]]
    assert load(".txt", "# Nodes: 5 Edges: 1\n0 1\n").shape == (5, 5)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + REAL + "1 2 1\n1 2 1.5\n",
        REAL + "1 2 1\n1 2 1.5 ",
        REAL + "1 2 1\r\n1 2 1.5\r",
        REAL.replace("\n", "\r") + "1 2 1\r1 2 +1.5\r",
        REAL.upper().replace(" ", "\xa0") + "1 2 1\n% an entry\n1.0 2.0 1.5 % the last\n",
    ],
)
def test_mtx_as_people_save_it(load, text):
    assert load(".mtx", text).to_dense().tolist() == [[0, 1.5]]


def test_mtx_integers_may_have_a_point(load):
    tensor = load(".mtx", REAL.replace("real", "integer") + "1 2 1\n1 2 -7.0\n")
    assert (tensor.dtype, tensor.to_dense().tolist()) == (np.int64, [[0, -7]])


def boeing(kind, values, value_format="(4D8.1)"):
    """A 2 x 2 lower triangle, in fields that touch."""
    return f"title\n3 1 1 {int(bool(values))}\n{kind} 2 2 2 0\n(3I1) (2I1) {value_format}\n133\n12\n{values}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (boeing("RUA", "-1.0D+00-2.0D+01"), [[-1, 0], [-20, 0]]),
        (boeing("rsa", "-1.0D+00-2.0D+01", "(1P,4D8.1)"), [[-1, -20], [-20, 0]]),
        (boeing("IZA", " 0 3", "(2I2)"), [[0, -3], [3, 0]]),
        (boeing("CHA", " 1.0E+00 0.0E+00 2.0E+00 3.0E+00"), [[1, 2 - 3j], [2 + 3j, 0]]),
        (boeing("RUA", " 0.1E 01-2.0-100"), [[1, 0], [-2e-100, 0]]),
        (boeing("RUA", "1 2").replace("\n", "\r"), [[1, 0], [2, 0]]),
        (boeing("PSA", "", ""), [[1, 1], [1, 0]]),
    ],
)
def test_harwell_boeing_kinds(load, text, expected):
    assert load(".hb", text).to_dense().tolist() == expected


def test_harwell_boeing_from_scipy(tmp_path):
    matrix = scipy.sparse.random_array((30, 20), density=0.2, format="csc", rng=0)
    scipy.io.hb_write(tmp_path / "x.rua", matrix)
    assert np.array_equal(read(tmp_path / "x.rua").to_dense(), matrix.toarray())
    (tmp_path / "x.rua").write_bytes((tmp_path / "x.rua").read_bytes().rstrip())
    assert np.array_equal(read(tmp_path / "x.rua").to_dense(), matrix.toarray())


BAD = [
    (".tns", f"1\n2\n1 {2**64 - 1}.0\n3 1\n", "line 4: a coordinate lies outside"),
    (".mtx", f"{REAL}2 2 {'9' * 5000}\n", "line 2: expected the matrix's sizes"),
    (".rua", boeing("RUA", "1 2").replace("3 1 1", f"3 {2**64} 1"), "line 2: expected the number of lines"),
    (".rua", boeing("RUA", "1 2").replace("\n12\n", "\n13\n"), "row index 3 is not from 1 to 2"),
    (".rua", boeing("RSA", "1 2").replace("2 2 2", "3 2 2"), "must be square"),
    (".txt", "0 1\n#N/A 2\n", "line 2: the coordinate '#N/A'"),
    (".txt", "0 1\n1_2 3\n", "line 2: the coordinate '1_2'"),
    (".txt", "0,1\n", "el.read_table"),
    (".tns", "1 1 1_0\n", "line 1: the value '1_0'"),
    (".tns", "1 1 1\n".encode("utf-16").decode(errors="surrogateescape"), "may be UTF-16"),
    (".tns", "2 3\n2 2\n1 1 1\n", "declares 3 entries but 1 follow"),
    (".mtx", REAL.replace("general", "upper") + "1 1 0\n", "symmetry must be general or symmetric"),
    (".mtx", "%%MatrixMarket matrix array pattern general\n1 1\n", "cannot be a pattern"),
    (".mtx", "%%MatrixMarket matrix array unsigned-integer skew-symmetric\n2 2\n1\n", "unsigned"),
    (".rua", boeing("RUA", "1 2_0"), "stray character"),
    (".tns", "# only this\n", "no entries"),
    (".tns", "1 1 1\n\n2 2\n", "line 3: expected 3 numbers"),
    (".tns", "1 1 1\n2 2 2 2\n", "line 2: expected 3 numbers"),
    (".tns", "i j value\n1 1 1\n", "line 1: the coordinate 'i'"),
    (".tns", "1,1,1\n", "line 1: expected coordinates and a value"),
    (".tns", "1 1 1,5\n", "line 1: the value '1,5'"),
    (".tns", "1 1 1.#INF\n", "line 1: the value '1.#INF'"),
    (".tns", "1 1.5 1\n", "line 1: the coordinate '1.5'"),
    (".tns", "1 nan 1\n", "line 1: the coordinate 'nan'"),
    (".tns", "1 1e99999999 1\n", "line 1: the coordinate"),
    (".tns", f"1 {2**63} 1\n", "line 1: the coordinate"),
    (".tns", "# c\n1 1 1\n1 -1 1\n", "line 3: a coordinate is below"),
    (".tns", "2\n2 2\n1 1 1\n# c\n1 3 1\n", "line 5: a coordinate lies outside the shape (2, 2)"),
    (".tns", "3\n2 2\n1 1 1\n", "line 2: expected 3 extents"),
    (".tns", "sptensor\n2\n", "line 2: the file ends inside its header"),
    (".tns", "sptensor\n2\n2 2\n2\n1 1 1\n", "the header declares 2 entries but 1 follow"),
    (".tns", STAMP + "1 1 1\n", "the header declares 2 entries but 1 follow"),
    (".tns", STAMP + "1 1 1\n2 2 1", "may be cut off"),
    (".tns", STAMP + "1 1 1\n0 2 1\n", "line 3: a coordinate is below"),
    (".tns", "1 1 1\n" * 50_000 + "1 1 x\n", "line 50001: the value 'x'"),
    (".txt", "0 1 2 3\n", "line 1: expected an edge"),
    (".txt", "0 1\nann bob\n", "line 2: the coordinate 'ann'"),
    (".txt", "# Nodes: 3 Edges: 2\n0 1\n", "declares 2 edges but 1 follow"),
    (".mtx", "2 2 1\n1 1 1\n", "line 1: expected the banner"),
    (".mtx", REAL + "% c\n", "line 2: the file ends"),
    (".mtx", REAL + "2 -2 1\n", "line 2: expected the matrix's sizes"),
    (".mtx", REAL + "2 2 2\n1 1 1\n", "2 entries but 1 follow"),
    (".mtx", REAL + "2 2 1\n3 1 1\n", "line 3"),
    *[(".mtx", f"{REAL}2 2 1\n{line}", "line 3") for line in ("1 1 1,5", "1 1 1D2", "1 1.5 2", "1 1 1 2", "1 1 1\0")],
    (".mtx", REAL.replace("real", "integer") + "2 2 1\n1 1 1.5\n", "line 3"),
    (".mtx", REAL.replace("real", "integer") + f"2 2 1\n1 1 {2**70}\n", "line 3"),
    (".mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "3 entries but 2 follow"),
    (".mtx", "%%MatrixMarket matrix array real symmetric\n1 2\n1\n", "must be square"),
    (".rua", boeing("RUE", "1 2"), "line 3: expected an assembled"),
    (".rua", boeing("RUA", "-1.0D+00"), "expected 2 numbers, found 1"),
    (".rua", boeing("RUA", "-1.0D+00-2.0D+01")[:-3], "end inside a number"),
    (".rua", boeing("RUA", "1 x"), "lines 7 to 7"),
    (".rua", boeing("RUA", "1 2").replace("133", "193"), "pointers"),
]


@pytest.mark.parametrize(("suffix", "text", "message"), BAD, ids=[f"{suffix} {message}" for suffix, _, message in BAD])
def test_bad_text_names_the_file_and_the_fault(load, suffix, text, message):
    with pytest.raises(ValueError, match=rf"x\{suffix}: .*{re.escape(message)}"):
        load(suffix, text)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".tns", f"sptensor\n2\n2 2\n{10**15}\n1 1 1\n"),
        (".tns", f"2 {10**15}\n2 2\n1 1 1\n"),
        (".tns", STAMP.replace("entries=2", f"entries={10**15}")),
        (".txt", f"# Nodes: 2 Edges: {10**15}\n0 1\n"),
        (".mtx", f"{REAL}2 2 {10**15}\n1 1 1\n"),
        (".mtx", f"%%MatrixMarket matrix array real general\n{2**32} {2**32}\n1\n"),
        (".rua", boeing("RUA", "1 2").replace("2 2 2", f"2 2 {10**15}")),
    ],
)
def test_a_header_that_promises_too_much_is_refused(load, suffix, text):
    with pytest.raises(MemoryError, match=rf"x\{suffix}: .* entries that it declares"):
        load(suffix, text)
