import csv
import gzip
import pickle
from collections import Counter

import duckdb
import numpy as np
import pytest

import einloom as el

CLEAN = 'user,item,month,rating\nann,"tea, green",10,4.5\nbø,007,2,1200\nann,7,2,-0.25\n'
ENTRIES = {("ann", "tea, green", 10): 4.5, ("bø", "007", 2): 1200, ("ann", "7", 2): -0.25}


def entries(tensor):
    labels = zip(*(own[column].tolist() for own, column in zip(tensor.labels, tensor.coords)))
    return dict(zip(labels, tensor.values.tolist()))


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", modes=("user", "item", "month"), value="rating", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return el.read_table(tmp_path / name, modes, value, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",10,", ",10.0,").replace("7,2,-", "7,2.00,-").replace("a, g", "a,\xa0g"),
        "Ratings, by user\n\n" + CLEAN + ",,,\n\n",
        CLEAN.replace("user,item", " User , ITEM").replace("\nbø", "\n\n  \n bø "),
        "user;item;month;rating\nann;tea, green;10;4,5\nbø;007;2;1.200\nann;7;2;-0,25\n",
        "rating\tx\tmonth\titem\tuser\n4.5\t\t10\ttea, green\tann\n1,200\t\t2\t007\tbø\n-.25\t\t2\t7\tann\n",
        CLEAN.replace(",", ", ").replace("tea,  green", "tea, green"),
        CLEAN.replace("1200\n", "1200\r\n"),
        "user;item;month;rating\nann\0;tea, green;10;4,5\nbø;007;2;1\u202f200\nann;7;2;\u22120,25\n;; ;",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    tensor = read(text)
    assert entries(tensor) == ENTRIES
    assert tensor.labels.modes == ("user", "item", "month") and tensor.labels["month"].tolist() == [2, 10]


def test_gzip_other_encodings_odd_names_and_no_header(read):
    assert entries(read(gzip.compress(CLEAN.encode()), "t.csv.gz")) == ENTRIES
    for encoding in ("latin-1", "utf-16", "cp1252"):
        assert entries(read(CLEAN.encode(encoding), encoding=encoding)) == ENTRIES
    read(CLEAN.replace("ann", "other"), "ab.csv")
    assert entries(read(CLEAN, "a[b]*.csv")) == ENTRIES
    assert entries(read(CLEAN.partition("\n")[2], names=["user", "item", "month", "rating"])) == ENTRIES


def test_parquet_keeps_its_numbers_exactly(tmp_path):
    rows = "(7, DATE '2024-03-01', 0.1::DOUBLE + 0.2::DOUBLE), (12, DATE '2023-12-31', 1e-300)"
    duckdb.sql(f"COPY (FROM (VALUES {rows}) t(id, day, x)) TO '{tmp_path}/t.parquet'")
    tensor = el.read_table(tmp_path / "t.parquet", ["id", "day"], "x")
    assert entries(tensor) == {(7, "2024-03-01"): 0.1 + 0.2, (12, "2023-12-31"): 1e-300}


@pytest.mark.parametrize(("way", "expected"), [("sum", 9), ("mean", 3), ("max", 6), ("last", 2)])
def test_rows_with_the_same_labels(read, way, expected):
    assert read("a,v\nx,1\nx,6\nx,2\n", modes=["a"], value="v", duplicates=way).values.tolist() == [expected]


def test_the_last_row_counts_in_a_table_that_threads_share(tmp_path):
    rows = "SELECT range % 1009 AS a, range AS v FROM range(300000)"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/t.parquet' (ROW_GROUP_SIZE 20000)")
    last = {number % 1009: number for number in range(298_000, 300_000)}
    assert entries(el.read_table(tmp_path / "t.parquet", "a", "v", duplicates="last")) == {(a,): last[a] for a in last}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("user,item,month,rating\n", "no rows"),
        (CLEAN.replace("month", "day"), "no column 'month' among 'user', 'item', 'day'"),
        (CLEAN.replace("1200", "n/a"), "data row 2 has no finite number in the column 'rating'"),
        (CLEAN.replace("1200", "NaN"), "data row 2 has no finite number"),
        (CLEAN.replace("007", ""), "data row 2 has nothing in the column 'item'"),
        (CLEAN + "a,b,3,4,5\n", "(?i)line:? 5"),
        (CLEAN + "a,b\n", "(?i)data row 4|line:? 5"),
        (CLEAN + CLEAN, "data row 4 repeats the header"),
        ("user;item;month;rating\na;b;1;1,234\n", "decimal or group thousands"),
        ("user;item;month;rating\na;b;1;1,5\na;b;2;2.5\n", "data row 2 has no finite number"),
        (CLEAN.encode("latin-1"), "not utf-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(text)
    assert "t.csv" in str(caught.value)


def test_the_decimal_mark_can_be_given(read):
    text = "user;item;month;rating\na;b;1;1,234\n"
    assert [read(text, decimal=mark).values[0] for mark in ",."] == [1.234, 1234]


def test_real_tables_match_the_csv_module(data):
    path = data / "tensors/umls-triples.tsv.gz"
    with gzip.open(path, "rt") as file:
        expected = Counter(map(tuple, csv.reader(file, delimiter="\t")))
    assert entries(el.read_table(path, "head,relation,tail", names="head,relation,tail")) == expected
    with gzip.open(path := data / "ratings/ml-latest-small-ratings.csv.gz", "rt") as file:
        expected = {(int(row["userId"]), int(row["movieId"])): float(row["rating"]) for row in csv.DictReader(file)}
    assert entries(el.read_table(path, ["userId", "movieId"], "rating")) == expected


def test_labels_stay_with_their_tensor(read, tmp_path):
    tensor = read(CLEAN)
    el.write(tmp_path / "t.npz", tensor)
    for same in (el.read(tmp_path / "t.npz"), pickle.loads(pickle.dumps(tensor)), tensor.T.T, tensor.map(np.positive)):
        assert entries(same) == ENTRIES
    assert tensor.T.labels.modes == ("month", "item", "user")
    with pytest.raises(ValueError, match="'a' occurs twice"):
        el.SparseTensor([[0]], [1.0], (2,), {"x": ["a", "a"]})
