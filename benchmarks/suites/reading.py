"""Reading large text files that are in the page cache."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import einloom as el
from benchmarks import inputs, peers, timing
from benchmarks.cases import DECOMPOSED, MATRICES, Case, Selection
from benchmarks.processes import process_threads
from benchmarks.results import SUBJECT, Comparison, Reading, Row
from benchmarks.timing import Contender

CASES = [case for case in (*DECOMPOSED, *MATRICES) if case.name in ("skewed", "five-modes", "rmat")]
ORDERS = "sorted", "shuffled"
STYLES = {"integers": "%d", "17-digits": "%.17g"}
BLOCK = 1 << 16  # lines that are printed at a time


def _values(case: Case, style: str) -> np.ndarray:
    values = inputs.entries(case)[1]
    return np.floor(50 * values) if style == "integers" else values


def _saved(case: Case, name: str, head: str, line: str, columns: list[np.ndarray]) -> Path:
    """A file with a `line` for each entry. Its name says whether they are shuffled."""

    def write(path: Path) -> None:
        order = np.arange(len(columns[0]))
        if "shuffled" in name:
            np.random.default_rng(0).shuffle(order)
        with path.open("w") as file:
            file.write(head)
            for block in np.array_split(order, len(order) // BLOCK + 1):
                file.write("".join(line % row for row in zip(*(column[block].tolist() for column in columns))))

    return inputs.cached(case, f"-{name}", write)


def _compare(case: Case, name: str, path: Path, values: np.ndarray, others: dict[str, Callable]) -> Comparison:
    """A peer gives a CSR matrix, or the shape and the number of entries."""
    coords, tensor = inputs.entries(case)[0], el.read(path)
    wrong = [] if np.array_equal(tensor.coords, coords) and np.array_equal(tensor.values, values) else [SUBJECT]
    for peer, call in others.items():
        found = call()
        is_right = np.array_equal(found.data, values) if sp.issparse(found) else found == (tensor.shape, len(values))
        wrong += [] if is_right else [peer]
    calls = {SUBJECT: partial(el.read, path)} | others
    timings = timing.alternate({own: Contender(call) for own, call in calls.items()})
    return Comparison(f"{case.name} {name}", case.set, timings, {}, 0, tuple(wrong))


def _tensors(case: Case, selection: Selection) -> Iterator[Row]:
    coords, splatt = inputs.entries(case)[0], "splatt" in selection.peers and peers.load("splatt")
    for order, (style, number) in product(ORDERS, STYLES.items()):
        name, values = f"{order}-{style}.tns", _values(case, style)
        path = _saved(case, name, "", "%d " * len(coords) + number + "\n", [*coords + 1, values])
        yield _compare(case, name, path, values, {"splatt": partial(splatt.read, path)} if splatt else {})


def _table(case: Case) -> Reading:
    coords, values, shape = inputs.entries(case)
    modes = [f"mode{mode}" for mode in range(len(shape))]
    line = "user%07d," + "%d," * (len(modes) - 1) + "%.3f\n"
    path = _saved(case, "shuffled.csv", ",".join([*modes, "value\n"]), line, [*coords, values])
    read = partial(el.read_table, path, modes, "value")
    wrong = () if np.allclose(read().values, values, rtol=0, atol=5.1e-4) else (SUBJECT,)
    seconds = timing.alternate({SUBJECT: Contender(read)})[SUBJECT].seconds
    return Reading(
        f"{case.name} shuffled.csv", seconds / len(values) * 1e6, math.inf, "s", wrong, kind="a million rows"
    )


def _matrices(case: Case) -> Iterator[Row]:
    def from_market(path: Path) -> sp.csr_array:
        with threadpool_limits(process_threads()):  # else it takes every core
            return scipy.io.mmread(path, spmatrix=False).tocsr()

    def from_edges(path: Path) -> sp.csr_array:
        edges = np.loadtxt(path, np.int32)
        return sp.csr_array((np.ones(len(edges)), tuple(edges.T)))

    coords, values, (rows, columns) = inputs.entries(case)
    head = f"%%MatrixMarket matrix coordinate real general\n{rows} {columns} {len(values)}\n"
    for order in ORDERS:
        path = _saved(case, name := f"{order}.mtx", head, "%d %d %.17g\n", [*coords + 1, values])
        yield _compare(case, name, path, values, {"scipy": partial(from_market, path)})
        path = _saved(case, name := f"{order}.txt", "", "%d\t%d\n", list(coords))
        yield _compare(case, name, path, np.ones(len(values)), {"scipy": partial(from_edges, path)})


def run(selection: Selection) -> Iterator[Row]:
    for variant in replace(selection, dtypes=("float64",)).variants(CASES, None):
        if (case := variant.case) in MATRICES:
            yield from _matrices(case)
        else:
            yield from _tensors(case, selection)
            yield _table(case)
