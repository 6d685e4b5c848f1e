"""The cases on a GPU, fixed before tuning."""

from functools import partial

from benchmarks import generators
from benchmarks.cases import HELD_OUT, TUNING, Case

WIDTHS = (("float32", 32), ("float32", 100), ("float32", 128), ("float32", 512), ("float64", 64), ("float16", 128))
RANKS = (("float32", 16), ("float32", 32), ("float32", 100), ("float64", 32))

MATRICES = (
    Case("elements-50x3", TUNING, partial(generators.finite_elements, 50, 3)),
    Case("rmat-20", TUNING, partial(generators.rmat, 20, 16_000_000)),
    Case("skewed-100k", TUNING, partial(generators.skewed, (100_000, 100_000), 20_000_000)),
    Case("banded-2M-9", TUNING, partial(generators.banded, 2_000_000, 4)),
    Case("elements-90x1", HELD_OUT, partial(generators.finite_elements, 90, 1)),
    Case("rmat-17", HELD_OUT, partial(generators.rmat, 17, 16_000_000)),
    Case("skewed-1Mx60k", HELD_OUT, partial(generators.skewed, (1_000_000, 60_000), 12_000_000)),
    Case("banded-300k-61", HELD_OUT, partial(generators.banded, 300_000, 30)),
)
SQUARED = (
    Case("elements-30x3", TUNING, partial(generators.finite_elements, 30, 3)),
    Case("rmat-16", TUNING, partial(generators.rmat, 16, 600_000)),
    Case("banded-1M-17", HELD_OUT, partial(generators.banded, 1_000_000, 8)),
    Case("skewed-400k", HELD_OUT, partial(generators.skewed, (400_000, 400_000), 3_000_000)),
)
TENSORS = (
    Case("skewed-3", TUNING, partial(generators.skewed, (12_000, 9_000, 29_000), 20_000_000)),
    Case("sessions-4", TUNING, partial(generators.sessions, (500_000, 60_000, 2_000, 24), 10_000_000, 1, 12)),
    Case("skewed-long-3", HELD_OUT, partial(generators.skewed, (2_000_000, 300_000, 700), 15_000_000)),
    Case("heavy-slice-3", HELD_OUT, partial(generators.one_heavy_slice, (3_000, 40_000, 80_000), 15_000_000)),
)

_ORBITALS = dict.fromkeys("ijklmn", 24) | dict.fromkeys("abcdef", 120)
_MODES = {"i": 601, "j": 403, "k": 500, "r": 16, "s": 33, "t": 24}
_TINY = {"b": 2_000_000, "i": 7, "j": 7, "k": 7, "m": 4}
# Every other one is held out.
DENSE = (
    *((own, _ORBITALS) for own in ("abef,ijef->ijab", "imae,mbej->ijab", "jf,mbef->mbej", "imef,maef->ia")),
    *((own, _ORBITALS) for own in ("mf,mafe->ae", "mnaf,mnef->ae", "ie,abej->ijab", "mnef,ie,jf->mnij")),
    *(
        (own, _MODES)
        for own in ("ijk,jr->irk", "ijk,ks->sij", "ijk,ir,js,kt->rst", "ijk,jr,kr->ir", "ijk->j", "ijk,j->ik")
    ),
    *((own, _TINY) for own in ("bij,bjk->bik", "bmj,bjk->bmk", "bij,bj->bi", "bij,bjk,bmk->bim")),
    ("ij,jk->ik", dict.fromkeys("ijk", 4096)),
    ("pqrs,pa,qb,rc,sd->abcd", dict.fromkeys("pqrsabcd", 96)),
)
GRAPHS = (Case("rmat-10M", TUNING, partial(generators.rmat, 18, 5_400_000)),)
