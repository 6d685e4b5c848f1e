import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from tests.oracle import assert_matches

RNG = np.random.default_rng(0)
MASK = RNG.random((900, 700)) < 0.2
S = np.where(MASK, RNG.random(MASK.shape) + 1, 0)
S[5] = 0

ONE_KERNEL = {
    "spmm": lambda s, u, v: s @ v,
    "layer": lambda s, u, v: np.maximum(s @ v - 60 * u, 0),
    "sddmm": lambda s, u, v: s * (u @ v.T),
    "sddmm then spmm": lambda s, u, v: (s * (u @ v.T)) @ v,
    "sinkhorn": lambda s, u, v: u.T @ (s / (u @ v.T)),
    "two passes": lambda s, u, v: (s * s.sum(axis=1, keepdims=True)) ** 2 @ v,
    "loss": lambda s, u, v: (s * np.log(u @ v.T)).sum(),
    "dense": lambda s, u, v: (np.exp(-u) * u + np.sqrt(u) / 2).sum(axis=0),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
@pytest.mark.parametrize("width", [3, 40, 300])
def test_one_kernel_with_no_intermediate(name, width):
    function, u, v = ONE_KERNEL[name], RNG.random((900, width)), RNG.random((700, width))
    program, operands = el.program(function), (sp.csr_array(S), u, v)
    steps = [step for step in program.plan(*operands).schedule(0).steps if step.inputs]
    assert len(steps) == 1
    assert steps[0].kernel is not None
    assert_matches(program(*operands), function(S, u, v))


@pytest.mark.parametrize("function", [lambda s, u, v: np.maximum(s.T @ u - 60 * v, 0), lambda s, u, v: s.T @ u / v])
def test_a_transposed_product_of_a_tensor_fuses_too(function):
    program, operands = el.program(function), (el.sparse(S), RNG.random((900, 20)), RNG.random((700, 20)))
    assert len([step for step in program.plan(*operands).schedule(0).steps if step.inputs]) == 1
    assert_matches(program(*operands), function(S, *operands[1:]))


@pytest.mark.parametrize(
    "function", [lambda s, u, v: s * ((s @ v) @ v.T), lambda s, u, v: s * np.sqrt(u @ (s.T @ u).T)]
)
def test_scores_of_aggregated_features_are_computed_at_the_entries_only(function):
    program, operands = el.program(function), (sp.csr_array(S), RNG.random((900, 4)), RNG.random((700, 4)))
    assert program.plan(*operands).peak_bytes < S.nbytes
    assert_matches(program(*operands), function(S, *operands[1:]))


@pytest.mark.parametrize(
    "function",
    [
        *ONE_KERNEL.values(),
        lambda s, u, v: (s @ s.T) @ u,
        lambda s, u, v: s @ s.T,
        lambda s, u, v: s.T,
        lambda s, u, v: s + s[::-1],
        lambda s, u, v: np.tanh(u @ v.T) @ v,
        lambda s, u, v: el.einsum("ij,jr->rij", s, v[:, :4], sparse=True),
    ],
)
@pytest.mark.parametrize("kind", [sp.csr_array, el.sparse])
def test_a_call_stays_within_the_memory_that_its_plan_declares(function, kind):
    program, u, v = el.program(function), RNG.random((900, 40)), RNG.random((700, 40))
    program(kind(S), u, v)  # compiles
    s = kind(S)
    tracemalloc.start()
    program(s, u, v)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= program.plan(s, u, v).peak_bytes + 20_000  # Python's own objects
