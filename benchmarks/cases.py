"""The list of cases, fixed before tuning. Choose constants on the tuning set and judge them on the held-out set."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import generators

DATA_VARIABLE = "EINLOOM_TEST_DATA"
SETS = TUNING, HELD_OUT = ("tuning", "held-out")
DTYPES = ("float32", "float64")
WIDTHS = (1, 7, 32, 33, 100, 128, 300, 512)
LARGE_WIDTHS = (1, 7, 32, 100, 512)
RANKS = (16, 32)
CP_RANKS, LARGE_CP_RANKS = (8, 16, 32, 100, 128), (8, 32, 128)


@dataclass(frozen=True)
class Case:
    name: str
    set: str
    source: str | Callable[[], generators.Pattern]  # a file under the data folder, or a generator
    widths: tuple[int, ...] = WIDTHS
    pattern: bool = False  # the file holds no values, so they are drawn at random
    relabel: bool = False  # the vertex numbers have gaps
    large: bool = False

    @property
    def path(self) -> Path | None:
        return Path(os.environ.get(DATA_VARIABLE, "data"), self.source) if isinstance(self.source, str) else None


def real_matrix(file: str, set: str, pattern: bool = False, relabel: bool = False) -> Case:
    return Case(file.rsplit(".", 2)[0], set, f"matrices/{file}", pattern=pattern, relabel=relabel)


def real_tensor(name: str, set: str) -> Case:
    return Case(name, set, f"tensors/{name}.tns.gz", RANKS)


TINY_MATRIX = Case("tiny", TUNING, partial(generators.skewed, (32, 32), 160))
TINY_TENSOR = Case("tiny-tensor", TUNING, partial(generators.skewed, (12, 10, 8), 160), RANKS)

# Each family (structural, circuit or process, graph, network weights, generated) is in both sets.
MATRICES = (
    TINY_MATRIX,
    real_matrix("add32.rua.gz", TUNING),
    real_matrix("bayer10.mtx.gz", HELD_OUT),
    real_matrix("bcsstk13.mtx.gz", HELD_OUT),
    real_matrix("bcsstk16.mtx.gz", TUNING),
    real_matrix("s3rmt3m3.mtx.gz", HELD_OUT),
    real_matrix("ca-CondMat.txt.gz", HELD_OUT, pattern=True, relabel=True),
    real_matrix("email-Enron.txt.gz", TUNING, pattern=True),
    real_matrix("facebook_combined.txt.gz", HELD_OUT, pattern=True),
    real_matrix("dlmc_magnitude_0.7_ffn.mtx.gz", TUNING, pattern=True),
    real_matrix("dlmc_magnitude_0.9_ffn.mtx.gz", HELD_OUT, pattern=True),
    real_matrix("dlmc_magnitude_0.95_embedding.mtx.gz", HELD_OUT, pattern=True),
    real_matrix("n1024-l1.mtx.gz", TUNING),
    real_matrix("sparse-images-1024_subset.mtx.gz", TUNING, pattern=True),
    Case("fem-3d", TUNING, partial(generators.finite_elements, 30, 3), LARGE_WIDTHS, large=True),
    Case("banded", HELD_OUT, partial(generators.banded, 200_000, 13), LARGE_WIDTHS, large=True),
    Case("rmat", TUNING, partial(generators.rmat, 18, 6_000_000), LARGE_WIDTHS, large=True),
)

SKEWED = (Case("one-long-row", HELD_OUT, partial(generators.one_long_row, 50_000, 500_000), (1, 32)),)

# The square of the large R-MAT matrix has billions of entries.
SQUARED = (
    *(case for case in MATRICES if case.name not in ("tiny", "rmat")),
    Case("rmat-15", HELD_OUT, partial(generators.rmat, 15, 300_000)),
)

TENSORS = (
    TINY_TENSOR,
    real_tensor("umls", TUNING),
    real_tensor("JF17K-4", HELD_OUT),
    real_tensor("movielens-small", HELD_OUT),
    real_tensor("FB15k-237", HELD_OUT),
    real_tensor("nycflights13", TUNING),
    Case("skewed", TUNING, partial(generators.skewed, (2_000, 400, 100_000), 5_200_000), (32,), large=True),
)


def large_tensor(name: str, set: str, generator: Callable, *arguments: object) -> Case:
    return Case(name, set, partial(generator, *arguments), LARGE_CP_RANKS, large=True)


DECOMPOSED = (
    *(replace(case, widths=CP_RANKS) for case in TENSORS if case.path),
    replace(TENSORS[-1], widths=LARGE_CP_RANKS),
    large_tensor("sessions", TUNING, generators.sessions, (140_000, 27_000, 250), 12_000_000, 1, 12),
    large_tensor("two-long", TUNING, generators.skewed, (600_000, 40, 300_000), 8_000_000),
    large_tensor("four-modes", TUNING, generators.sessions, (60, 200_000, 7, 20_000), 6_000_000, 3, 3),
    large_tensor("short-modes", HELD_OUT, generators.skewed, (180, 24, 1_100, 1_700), 6_000_000),
    large_tensor("heavy-slice", HELD_OUT, generators.one_heavy_slice, (50, 200_000, 5_000), 8_000_000),
    large_tensor("five-modes", HELD_OUT, generators.sessions, (300, 4_000, 12, 50, 150_000), 6_000_000, 1, 5),
    large_tensor("fifty-million", HELD_OUT, generators.sessions, (480_000, 18_000, 2_200), 51_000_000, 1, 4),
)
GRAPHS = {"cora": TUNING, "pubmed": HELD_OUT, "rmat-10M": TUNING}
DENSE_SHAPES = ((200, 200, 200), (512, 3, 3, 512), (2000, 100, 30), (40, 40, 40, 40), (30, 20, 10))


@dataclass(frozen=True)
class Variant:
    """One input in one type, with the width of its dense operands where it has any."""

    case: Case
    dtype: str
    width: int | None

    def __str__(self) -> str:
        return f"{self.case.name} {self.dtype}" + (f" x{self.width}" if self.width else "")


@dataclass(frozen=True)
class Selection:
    """What the command line asked for."""

    only: str
    set: str
    widths: tuple[int, ...]
    dtypes: tuple[str, ...]
    peers: tuple[str, ...]

    def variants(self, cases: Iterable[Case], widths: tuple[int, ...] | None = ()) -> Iterator[Variant]:
        """Cross the selected cases with types and widths: the user's, else the suite's `widths`, else the case's.

        A suite that has no width passes None.
        """
        for case in cases:
            if self.only not in case.name or self.set not in (case.set, "all"):
                continue
            if case.path and not case.path.exists():
                print(f"{case.name}: missing, because {case.path} does not exist; set {DATA_VARIABLE}", flush=True)
                continue
            chosen = (None,) if widths is None else self.widths or widths or case.widths
            for dtype, width in product(self.dtypes, chosen):
                yield Variant(case, dtype, width)
