"""An iteration of CCSD from the unfactored equations of examples/chemistry."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from pathlib import Path

import einloom as el
from benchmarks import limits, peers, timing
from benchmarks.cases import Selection
from benchmarks.contractions import MOLECULES, Molecule
from benchmarks.results import SUBJECT, Comparison, Reading, Row
from benchmarks.timing import Contender

sys.path.append(str(Path(__file__).parents[2] / "examples" / "chemistry"))

SPIN_ADAPTED = "pyscf-rccsd"


def run(selection: Selection) -> Iterator[Row]:
    if pyscf := peers.load("pyscf"):
        for case in MOLECULES:
            if selection.only in case.name and selection.set in (case.set, "all"):
                yield from _rows(case, pyscf.spin_orbital, pyscf.spin_adapted)


def _rows(case: Molecule, spin_orbital: Callable, spin_adapted: Callable) -> Iterator[Row]:
    from coupled_cluster import first_order
    from equations import energy, iteration
    from molecule import hamiltonian, hartree_fock

    from benchmarks import stanton_gauss

    def operands(storage: str) -> tuple:
        system = hamiltonian(symmetric if storage == "symmetry" else field, storage)
        return *system, *first_order(*system)[:2]

    def stepping(step: Callable, given: tuple) -> Contender:
        return Contender(partial(step, *given), answer=lambda: float(energy(*given[:2], *step(*given)[:2])))

    field, symmetric = (hartree_fock(case.atoms, case.basis, symmetry) for symmetry in (False, True))
    dense, adapted = operands("dense"), spin_adapted(field)
    expected, by_hand = adapted.result(), el.program(stanton_gauss.iteration, reorder=False)
    for storage in ("dense", "spin", "symmetry"):
        label, given, step = (
            f"{case.name} {storage}",
            dense if storage == "dense" else operands(storage),
            el.program(iteration),
        )
        start = time.perf_counter()
        flops = step.plan(*given).flops
        yield Reading(label, time.perf_counter() - start, 10, "s", kind="planning")
        for folded, bound, kind in (
            (False, 1.1, "flops over Stanton and Gauss's"),
            (True, inf, "over their folded form"),
        ):
            yield Reading(label, flops / by_hand.plan(*given, folded, memory_limit=2**50).flops, bound, "x", kind=kind)
        if storage == "dense":
            others = {"opt_einsum": stepping(partial(iteration, e=peers.load("opt_einsum").einsum), given)}
        else:
            others = {SPIN_ADAPTED: adapted}
        if storage == "spin":
            others["pyscf"] = timing.fastest(spin_orbital(field, *dense))
        contenders = {SUBJECT: stepping(step, given)} | others
        wrong = tuple(name for name, each in contenders.items() if not abs(each.result() - expected) < 1e-8)
        modes, least = {name: each.mode for name, each in contenders.items()}, flops / limits.peak_flops("float64")
        yield Comparison(label, case.set, timing.alternate(contenders), modes, least, wrong)
