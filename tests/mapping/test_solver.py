import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from einloom.mapping.solver import Read, Variable, minimize


def random_problem(rng, most_variables=6):
    grids, variables = rng.integers(1, 4), []
    for number in range(rng.integers(1, most_variables + 1)):
        options, layouts = rng.integers(1, 4, 2)
        producers = rng.integers(number, size=rng.integers(4)) if number else []
        reads = [Read(int(p), rng.integers(variables[p].moves.shape[1], size=options)) for p in producers]
        work = np.where(rng.random((grids, options)) < 0.05, math.inf, rng.random((grids, options)))
        variables.append(Variable(work, 3 * rng.random((grids, layouts, options)), reads))
    return variables


def cost(variables, grid, options):
    asked = {(read.producer, read.wanted[option]) for v, option in zip(variables, options) for read in v.reads}
    work = sum(variable.work[grid, option] for variable, option in zip(variables, options))
    return work + sum(variables[tensor].moves[grid, layout, options[tensor]] for tensor, layout in asked)


def brute_force(variables):
    every = list(itertools.product(*(range(variable.work.shape[1]) for variable in variables)))
    return min(cost(variables, grid, options) for grid in range(len(variables[0].work)) for options in every)


@given(st.integers(0, 2**32))
def test_the_solver_equals_brute_force(seed):
    variables = random_problem(np.random.default_rng(seed))
    solution, untried = minimize(variables, math.inf, 10_000)
    assert untried >= (solution.cost if solution else math.inf) * (1 - 1e-8)
    assert (solution.cost if solution else math.inf) == pytest.approx(brute_force(variables))
    if solution:
        assert solution.cost == pytest.approx(cost(variables, solution.grid, solution.options))
        assert minimize(variables, solution.cost, 10_000)[0] is None


def test_a_narrow_search_that_misses_the_optimum_says_that_it_may_have():
    missed = 0
    for seed in range(300):
        variables = random_problem(np.random.default_rng(seed))
        (solution, untried), least = minimize(variables, math.inf, 1), brute_force(variables)
        if solution and solution.cost > least * (1 + 1e-8):
            missed += 1
            assert untried <= least * (1 + 1e-8)
    assert missed
