"""MP2, CCSD and the (T) correction of a closed-shell molecule. It needs PySCF, for the integrals.

python coupled_cluster.py water cc-pvdz --storage spin --plan
mpiexec -n 3 python coupled_cluster.py "N 0 0 0; N 0 0 1.098" 6-31g --ranks
"""

import argparse
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from equations import FOCK, INTEGRALS, Parts, Tensor, gaps, iteration, triples
from molecule import GEOMETRIES, STORAGE, Hamiltonian, hamiltonian, hartree_fock

import einloom as el

HISTORY = 8  # amplitudes that DIIS extrapolates from


@el.program
def first_order(f: Parts, g: Parts, levels: tuple) -> tuple:
    """The first amplitudes, and the MP2 energy."""
    t1, t2 = f["vo"].T / gaps(*levels, 1), g["vvoo"].transpose(2, 3, 0, 1) / gaps(*levels, 2)
    return t1, t2, 1 / 4 * el.einsum("ijab,ijab->", g["oovv"], t2)


@el.program
def overlap(a: tuple, b: tuple) -> Tensor:
    return el.einsum("ia,ia->", a[0], b[0]) + el.einsum("ijab,ijab->", a[1], b[1])


@el.program
def mixed(weights: list[float], amplitudes: list[tuple]) -> tuple:
    terms = [[weight * t for t in own] for weight, own in zip(weights, amplitudes)]
    return tuple(sum(own[1:], own[0]) for own in zip(*terms))


def solve(step: Callable, system: Hamiltonian, t: tuple, tolerance: float = 1e-9, most: int = 100) -> tuple:
    """Jacobi steps with DIIS, until a step's norm is under `tolerance`. Gives amplitudes, energy and iterations."""
    amplitudes, errors, overlaps = deque[tuple](maxlen=HISTORY), deque[tuple](maxlen=HISTORY), np.zeros((0, 0))
    for count in range(1, most + 1):
        *new, energy = step(*system, *t)
        amplitudes.append(tuple(new))
        errors.append((new[0] - t[0], new[1] - t[1]))
        overlaps = np.pad(overlaps, (0, 1))[-HISTORY:, -HISTORY:]
        overlaps[-1] = overlaps[:, -1] = [float(overlap(error, errors[-1])) for error in errors]
        if overlaps[-1, -1] < tolerance**2:
            return t, float(energy), count
        scale = np.diag(overlaps) ** -0.5
        weights = scale * np.linalg.lstsq(overlaps * np.outer(scale, scale), scale)[0]
        t = mixed((weights / weights.sum()).tolist(), list(amplitudes))
    raise SystemExit(f"CCSD did not converge in {most} iterations")


def spread(system: Hamiltonian | None) -> Hamiltonian:
    """From rank 0 to all ranks."""
    f, g, levels = system or ({}, {}, (None, None))
    parts: Any = [{name: el.distribute(own.get(name)) for name in names} for own, names in ((f, FOCK), (g, INTEGRALS))]
    return Hamiltonian(*parts, tuple(el.gather(el.distribute(own)) for own in levels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "atoms", nargs="?", default="water", help=f"{' or '.join(GEOMETRIES)}, or atoms as PySCF takes them"
    )
    parser.add_argument("basis", nargs="?", default="cc-pvdz")
    parser.add_argument("--storage", choices=STORAGE, default="spin", help="the symmetry that makes blocks absent")
    parser.add_argument("--triples-memory", type=float, default=256, metavar="MIB", help="for (T), on each rank")
    parser.add_argument("--ranks", action="store_true", help="spread the tensors over the ranks of mpiexec")
    parser.add_argument("--plan", action="store_true", help="print the plans of an iteration and of (T)")
    arguments = parser.parse_args()

    is_root = True
    if arguments.ranks:
        from mpi4py import MPI

        is_root = MPI.COMM_WORLD.rank == 0
    say: Callable = print if is_root else lambda *_: None
    system: Any = None
    if is_root:
        field = hartree_fock(arguments.atoms, arguments.basis, arguments.storage == "symmetry")
        system = hamiltonian(field, arguments.storage)
        say(f"Hartree-Fock {field.e_tot:.12f}")
    if arguments.ranks:
        system = spread(system)

    *t, mp2 = first_order(*system)
    say(f"MP2 {float(mp2):.12f}")
    step, correction = el.program(iteration), el.program(triples, memory_limit=int(arguments.triples_memory * 2**20))
    if arguments.ranks:
        *placed, t[0], t[1] = step.place(*system, *t)
        system = Hamiltonian(*placed)
    if arguments.plan:
        say(f"{step.plan(*system, *t)}\n\n{correction.plan(system.g, system.levels, *t)}")
    start = time.perf_counter()
    t, energy, count = solve(step, system, tuple(t))
    say(f"CCSD {energy:.12f} in {count} iterations and {time.perf_counter() - start:.2f} s")
    start = time.perf_counter()
    say(f"(T) {float(correction(system.g, system.levels, *t)):.12f} in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
