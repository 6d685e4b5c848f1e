import threading
import tracemalloc

import equations
import numpy as np
import pytest
from molecule import hamiltonian, hartree_fock

import einloom as el
from benchmarks import stanton_gauss
from einloom.native import buffers


def amplitudes(system, rng):
    """Antisymmetric ones, as the factorisation by hand assumes."""
    t1, t2 = (rng.normal(size=part.shape) / 10 for part in (system.f["ov"], system.g["oovv"]))
    return t1, equations.p_ij(equations.p_ab(t2))


def test_minimised_equations_equal_the_written_ones_and_those_factored_by_hand():
    system = hamiltonian(hartree_fock("water", "6-31g"), "dense")
    t = amplitudes(system, np.random.default_rng(0))
    expected = equations.iteration(*system, *t, lambda *given: np.einsum(*given, optimize=True))
    by_hand = el.program(stanton_gauss.iteration, reorder=False)
    for results in (el.program(equations.iteration)(*system, *t), *(by_hand(*system, *t, x) for x in (False, True))):
        for pair in zip(results, expected):
            np.testing.assert_allclose(*pair, atol=1e-11)


@pytest.mark.parametrize(("occupied", "virtual"), [(10, 38), (18, 146), (60, 400)])
def test_ccsd_takes_at_most_a_tenth_more_flops_than_by_hand(occupied, virtual):
    def part(name):
        return el.spec([{"o": occupied, "v": virtual}[space] for space in name])

    parts = ({name: part(name) for name in names} for names in (equations.FOCK, equations.INTEGRALS))
    specs, what_if = (*parts, (part("o"), part("v")), part("ov"), part("oovv")), {"memory_limit": 2**50}
    by_hand = el.program(lambda *given: stanton_gauss.iteration(*given, False), reorder=False).plan(*specs, **what_if)
    plan = el.program(equations.iteration).plan(*specs, **what_if)
    assert plan.flops < 1.1 * by_hand.flops
    assert plan.flops < plan.term_flops < plan.written_flops


def test_triples_run_in_a_fraction_of_one_tensor_of_six_indices(monkeypatch):
    system = hamiltonian(hartree_fock("water", "6-31g"), "dense")
    operands = system.g, system.levels, *amplitudes(system, np.random.default_rng(0))
    limit = operands[2].size ** 3 * 8 // 20
    program = el.program(equations.triples, memory_limit=limit)
    program(*operands)
    monkeypatch.setattr(buffers, "_recycler", buffers._Recycler())  # blocks that are kept would not be counted
    monkeypatch.setattr(buffers, "_workspaces", threading.local())
    tracemalloc.start()
    result = program(*operands)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= limit
    assert result == pytest.approx(equations.triples(*operands, lambda *given: np.einsum(*given, optimize=True)))
