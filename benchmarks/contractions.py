"""The dense contractions, fixed before tuning. Every other one is held out."""

from dataclasses import dataclass
from itertools import cycle
from math import prod
from typing import NamedTuple

import numpy as np

from benchmarks.cases import SETS


@dataclass(frozen=True)
class Contraction:
    source: str
    subscripts: str
    extents: dict[str, int]
    set: str

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the operands, and then of the result."""
        return [tuple(self.extents[index] for index in term) for term in self.subscripts.replace("->", ",").split(",")]

    @property
    def name(self) -> str:
        return f"{self.source} {self.subscripts}"

    @property
    def flops(self) -> int:
        return 2 * prod(self.extents[index] for index in set(self.subscripts) - set(",->"))

    def operands(self, dtype: str) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [rng.random(shape, dtype) for shape in self.shapes[:-1]]


def orbitals(occupied: int, virtual: int) -> dict[str, int]:
    return dict.fromkeys("ijklmn", occupied) | dict.fromkeys("abcdef", virtual)


def listed(*groups: tuple[str, dict[str, int], str]) -> tuple[Contraction, ...]:
    every = [(source, each, extents) for source, extents, subscripts in groups for each in subscripts.split()]
    return tuple(Contraction(*case, set) for case, set in zip(every, cycle(SETS)))


CONTRACTIONS = listed(
    (
        "ccsd-16-72",
        orbitals(16, 72),
        "abef,ijef->ijab mnij,mnab->ijab imae,mbej->ijab mnef,jnfb->mbej ijef,mnef->mnij ijae,be->ijab "
        "imab,mj->ijab ie,abej->ijab ma,mbij->ijab jf,mbef->mbej imef,maef->ia mnaf,mnef->ae inef,mnef->mi "
        "mf,mafe->ae ijef,maef->ijma imae,me->ia",
    ),
    ("ccsd-10-38", orbitals(10, 38), "abef,ijef->ijab imae,mbej->ijab jf,mbef->mbej mnae,nmei->ia"),
    ("triples-7-30", orbitals(7, 30), "jkae,eibc->ijkabc imbc,majk->ijkabc ijkabc,jkbc->ia ijkabc,dkbc->ijad"),
    (
        "transform-64",
        dict.fromkeys("pqrsa", 64) | {"i": 12},
        "pqrs,pa->aqrs pqrs,qa->pars pqrs,ra->pqas pqrs,sa->pqra pqrs,si->ipqr pqrs,qi->risp",
    ),
    ("fitted-90", {"L": 360, "p": 90, "q": 90, "i": 15, "j": 15, "a": 75, "b": 75}, "Lpq,pi->Liq Lia,Ljb->ijab"),
    (
        "ttm-3",
        {"i": 301, "j": 203, "k": 250, "r": 16, "s": 33},
        "ijk,ir->rjk ijk,jr->irk ijk,kr->ijr ijk,js->isk ijk,ks->sij ijk,is->jks",
    ),
    ("ttm-5", {"i": 24, "j": 31, "k": 20, "l": 27, "m": 25, "r": 8}, "ijklm,kr->ijrlm ijklm,lr->ijkrm"),
)

# Matrices of a Kalman filter, with 7 state variables and 4 measured ones, and a few other small sizes.
TINY_EXTENTS = {"i": 7, "j": 7, "k": 7, "m": 4, "n": 4, "x": 3, "y": 3, "z": 3, "u": 12, "v": 12, "w": 12}
TINY_PRODUCTS = "bij,bjk->bik bij,bkj->bik bmj,bjk->bmk bij,bmj->bim bim,bmn->bin bij,bj->bi bxy,byz->bxz buv,bvw->buw"
TINY = listed(*((f"batch-{count}", TINY_EXTENTS | {"b": count}, TINY_PRODUCTS) for count in (500, 5000, 200_000)))


class Molecule(NamedTuple):
    atoms: str  # as examples/chemistry names them
    basis: str
    set: str

    @property
    def name(self) -> str:
        return f"{self.atoms} {self.basis}"


MOLECULES = Molecule("water", "cc-pvdz", SETS[0]), Molecule("methanol", "aug-cc-pvdz", SETS[1])  # 24 and 82 orbitals


def random_network(rng: np.random.Generator, count: int, extents: tuple[int, int]) -> tuple[list, list, list]:
    """A ring of `count` tensors with chords and two open indices: each one's indices, the result's, and the shapes."""
    pairs = rng.permutation(count)[: count // 2 * 2].reshape(-1, 2).tolist()
    edges = [*([n, (n + 1) % count] for n in range(count)), *pairs, *rng.integers(count, size=(2, 1)).tolist()]
    lengths = rng.integers(*extents, len(edges), endpoint=True).tolist()
    terms = [rng.permutation([i for i, edge in enumerate(edges) if n in edge]).tolist() for n in range(count)]
    return terms, [len(edges) - 2, len(edges) - 1], [tuple(lengths[index] for index in term) for term in terms]
