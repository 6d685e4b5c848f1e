import re
import tracemalloc

import numpy as np
import opt_einsum
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import einloom as el
from einloom.api.arguments import flatten
from einloom.api.tracing import trace
from einloom.graph.reference import interpret
from einloom.graph.verify import verify
from einloom.optimize.passes import PASSES, candidates
from tests.cases import random_program
from tests.oracle import assert_matches


@given(st.integers(0, 2**32))
def test_every_rewrite_keeps_values_and_patterns(seed):
    function, operands, arrays = random_program(np.random.default_rng(seed))
    recorded = trace(function, operands, {})
    flatten([*operands, *recorded.captured], [], inputs := [])
    graphs = [traced := recorded.graph]
    for rewrite in PASSES:
        graphs.append(verify(rewrite(graphs[-1])))
    patterns = [result.present for result in interpret(traced, inputs)]
    for graph in [*graphs, *(each for group in candidates(traced, orders=6) for each in group)]:
        for result, expected, pattern in zip(interpret(graph, inputs), function(*arrays), patterns):
            np.testing.assert_allclose(result.values, expected, rtol=1e-9, atol=1e-9)
            np.testing.assert_array_equal(result.present, pattern)


SAMPLED = {
    "einsum": lambda s, u, v: el.einsum("ij,ik,jk->ij", s, u, v),
    "dense first": lambda s, u, v: el.einsum("ik,jk,ij->ij", u, v, s),
    "product": lambda s, u, v: s * (u @ v.T),
    "quotient": lambda s, u, v: s / (u @ v.T + 1),
    "function": lambda s, u, v: s * np.tanh(np.exp(u @ v.T) - u[:, :1]),
    "twice": lambda s, u, v: (s * (p := u @ v.T)) + s / p,
    "residual": lambda s, u, v: (((s - u @ v.T) * (s != 0)) ** 2).sum(),
}


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize(("n", "nnz"), [(10**6, 10**6), (1000, 900_000)])
def test_a_sampled_product_is_never_formed(name, n, nnz):
    plan = el.program(SAMPLED[name]).plan(el.spec((n, n), nnz=nnz), el.spec((n, 16)), el.spec((n, 16)))
    assert not re.search(rf": float64\[{n}, {n}\]", str(plan))
    assert plan.flops < 100 * nnz


def test_the_order_knows_which_operand_is_sparse():
    a, x, w = el.spec((10**4, 10**4), nnz=2 * 10**4), el.spec((10**4, 500)), el.spec((500, 510))
    rows = el.spec((100, 10**4), nnz=200)
    assert el.einsum_plan("ij,jk,kl->il", rows, x, w).flops < 2.1 * 100 * 500 * 510
    assert el.einsum_plan("ij,jk,k->i", a, a, el.spec(10**4)).flops < 4.2 * 2 * 10**4


def test_nested_products_are_reordered_unless_that_is_forbidden():
    def function(a, b, v):
        return (a @ b) @ v

    specs = el.spec((100, 100)), el.spec((100, 100)), el.spec(100)
    assert el.program(function).plan(*specs).flops == 4 * 100**2
    assert el.program(function, reorder=False).plan(*specs).flops == 2 * 100**3 + 2 * 100**2


@pytest.mark.parametrize("operands", [5, 8, 12, 60])
def test_dense_orders_cost_about_what_opt_einsums_do(operands):
    from opt_einsum.testing import rand_equation

    subscripts, shapes = rand_equation(operands, 3, seed=operands, d_min=4, d_max=9 if operands < 20 else 4)
    theirs = opt_einsum.contract_path(subscripts, *shapes, shapes=True)[1].opt_cost
    assert el.einsum_plan(subscripts, *map(el.spec, shapes), memory_limit=2**62).flops <= 1.5 * float(theirs)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("output", ["", "i"])
def test_a_memory_limit_is_met_by_slicing_or_refused_with_the_least_that_would_do(kind, output):
    rng = np.random.default_rng(0)
    a, b, c = (rng.random((300, 300)) * (rng.random((300, 300)) < 0.1) for _ in range(3))
    operands, expected = [kind(a), kind(b), c], np.einsum(f"ij,jk,ik->{output}", a, b, c, optimize=True)
    subscripts = f"ij,jk,ik->{output}"
    with pytest.raises(MemoryError, match=r"at least \d+ bytes") as refusal:
        el.einsum_plan(subscripts, *operands, memory_limit=1)
    least = int(re.search(r"\d+", str(refusal.value))[0])
    plan = el.einsum_plan(subscripts, *operands, memory_limit=least)
    assert plan.peak_bytes == least <= el.einsum_plan(subscripts, *operands).peak_bytes
    assert_matches(plan(*operands), expected)


def test_slicing_really_lowers_the_memory_in_use():
    a = np.random.default_rng(0).random((600, 600))
    program = el.program(lambda a: el.einsum("ij,jk,ki->", a, a, a), memory_limit=a.nbytes // 3)
    program(a)
    tracemalloc.start()
    result, peak = program(a), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes // 3
    assert_matches(result, np.trace(a @ a @ a))
