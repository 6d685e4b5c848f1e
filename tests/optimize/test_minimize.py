from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import einloom as el
from einloom.api.arguments import flatten
from einloom.api.tracing import trace
from einloom.graph.reference import interpret
from einloom.optimize import algebra, factor, passes
from tests.cases import random_equations
from tests.oracle import dense


def as_if_large():
    """Tiny tensors would never repay a further step, or be worth slicing."""
    prices = {"STEP": 0.0, "ENTRY": 0.01}
    return (
        mock.patch.multiple(algebra, **prices),
        mock.patch.multiple(factor, **prices),
        mock.patch.object(passes, "LEAST_CAP", 60),
    )


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9 * (1 + np.abs(expected).max(initial=0)))


@settings(max_examples=settings.default.max_examples // 3)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.7]))
def test_every_candidate_of_random_equations_is_interpreted_alike(seed, block_share):
    function, operands, arrays = random_equations(np.random.default_rng(seed), block_share)
    traced = trace(function, operands, {}).graph
    flatten(operands, [], inputs := [])
    patterns, (first, second, third) = [result.present for result in interpret(traced, inputs)], as_if_large()
    with first, second, third:
        graphs = [group[0] for group, _ in zip(passes.candidates(traced), range(3))]
    for graph in graphs:
        for result, expected, pattern in zip(interpret(graph, inputs), function(*arrays), patterns):
            assert_close(result.values, expected)
            assert np.all(result.present >= pattern)


@settings(max_examples=settings.default.max_examples // 5)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.7]), st.booleans())
def test_random_equations_match_numpy_with_and_without_a_memory_limit(seed, block_share, limited):
    function, operands, arrays = random_equations(np.random.default_rng(seed), block_share)
    first, second, third = as_if_large()
    every = passes.candidates
    chosen = (lambda *given: iter([*zip(every(*given), range(3))][-1][:1])) if limited else every
    with first, second, third, mock.patch("einloom.runtime.planner.candidates", chosen):
        results = el.program(function)(*operands)
    for result, expected in zip(results, function(*arrays)):
        assert_close(dense(result), expected)


N = 200
PRODUCT = 2 * N**3


@pytest.mark.parametrize(
    ("function", "products"),
    [
        (lambda a, b, c, d: a @ b + a @ c, 1),
        (lambda a, b, c, d: a @ b - 3 * (c.T @ a.T).T + a @ d / 7, 1),
        (lambda a, b, c, d: a @ c + a @ d + b @ c + b @ d, 1),
        (lambda a, b, c, d: a @ b @ d + a @ c @ d, 2),
        (lambda a, b, c, d: (a @ b, np.exp(b.T @ a.T / N)), 1),
        (lambda a, b, c, d: (a @ b @ c, d @ (a @ b).T, b @ c @ d), 5),
        (lambda a, b, c, d: (a @ b @ c, b @ c @ d), 3),  # the shared b @ c is in neither's written order
        (lambda a, b, c, d: a @ a @ a @ a, 2),
        (lambda a, b, c, d: ((p := a @ b) @ c[0], p @ d[0]), 0),
    ],
)
def test_products_that_are_left_after_minimising(function, products):
    operands, program = np.random.default_rng(0).random((4, N, N)), el.program(function)
    plan = program.plan(*operands)
    assert round(plan.flops / PRODUCT) == products < round(plan.term_flops / PRODUCT) + (products == 5)
    assert plan.flops <= plan.term_flops <= plan.written_flops
    results, expected = program(*operands), function(*operands)
    for pair in zip(results, expected) if isinstance(expected, tuple) else [(results, expected)]:
        assert_close(*pair)


def test_nothing_is_factored_with_reorder_false():
    spec = el.spec((N, N))
    assert el.program(lambda a, b, c: a @ b + a @ c, reorder=False).plan(spec, spec, spec).flops >= 2 * PRODUCT


def test_the_plan_shows_three_counts_of_flops():
    def function(a, b, c, v):
        return a @ b @ v + a @ c @ v

    plan = el.program(function).plan(*map(el.spec, [(1000, 1000)] * 3 + [(1000, 100)]))
    assert "4.4 Gflop as written, 800 Mflop with the best order for each term, 401 Mflop in this plan" in str(plan)


def test_differences_are_not_multiplied_out_or_regrouped():
    x = 1e12 + np.random.default_rng(0).random((100, 100))
    y, small = x + 1, np.full((100, 100), 1e-9)

    def function(x, y, small):
        return (x - y) @ small + (x - y) @ small.T, small.T + (x - y), 0.3 * (x - y) + small.T

    for result, expected in zip(el.program(function)(x, y, small), function(x, y, small)):
        np.testing.assert_allclose(result, expected, rtol=1e-13)


def test_terms_that_cancel_still_spread_nan():
    a, b = np.ones((2, 60, 60))
    a[0, 0] = np.nan
    result = el.program(lambda a, b: a @ b - (b.T @ a.T).T)(a, b)
    assert np.isnan(result[0]).all() and not result[1:].any()


def test_factors_that_are_left_to_readers_never_overflow():
    def iterate(a, x, y):
        for _ in range(40):
            x = 2.0**-9 * (a @ x + a @ y) + y
        return x

    operands = np.random.default_rng(0).random((3, 80, 80), np.float32)
    np.testing.assert_allclose(el.program(iterate)(*operands), iterate(*operands), rtol=1e-4)


def test_the_gram_matrix_of_a_solution_is_as_exact_as_written():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(32, 32)))[0]
    gram = basis * np.logspace(0, -9, 32) @ basis.T
    products = rng.normal(size=(20_000, 32)) @ gram

    def function(products, gram):
        factor = products @ np.linalg.inv(gram)
        return factor, factor.T @ factor, np.einsum("ir,ir->", products, factor)

    factor, square, _ = el.program(function)(products, gram)
    assert_close(square, factor.T @ factor)
