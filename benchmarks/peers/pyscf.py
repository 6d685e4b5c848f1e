"""PySCF's iterations of CCSD. Each contender gives new amplitudes, and its answer is their energy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.timing import Contender

peers.load("pytblis")  # which sets it up: PySCF's einsum calls it where it is installed
import pyscf  # noqa: E402
from pyscf import cc, lib  # noqa: E402
from pyscf.cc import gccsd, gintermediates  # noqa: E402

VERSION = pyscf.__version__


def _iteration(solver: Any, t1: np.ndarray, t2: np.ndarray, integrals: Any, **more: Any) -> Contender:
    def call() -> tuple:
        return solver.update_amps(t1, t2, integrals), solver.energy(t1, t2, integrals)

    return Contender(call, answer=lambda: solver.energy(*call()[0], integrals), **more)


def spin_orbital(field: Any, f: dict, g: dict, levels: tuple, t1: np.ndarray, t2: np.ndarray) -> Iterator[Contender]:
    """GCCSD on these dense parts, with each einsum that it can be given."""
    integrals = gccsd._PhysicistsERIs()
    vars(integrals).update(g, ovov=-np.ascontiguousarray(g["ovvo"].swapaxes(2, 3)), mo_energy=np.concatenate(levels))
    integrals.fock = np.block([[f["oo"], f["ov"]], [f["vo"], f["vv"]]])

    def use(einsum: Callable) -> None:
        gccsd.einsum = gintermediates.einsum = einsum

    for mode, einsum in ("its own einsum", lib.einsum), ("NumPy's einsum", partial(np.einsum, optimize=True)):
        yield _iteration(cc.GCCSD(field.to_ghf()), t1, t2, integrals, mode=mode, before=partial(use, einsum))


def spin_adapted(field: Any) -> Contender:
    solver = cc.RCCSD(field)
    integrals = solver.ao2mo()
    return _iteration(solver, *solver.init_amps(integrals)[1:], integrals)
