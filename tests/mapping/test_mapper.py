import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import einloom as el
from einloom.api.tracing import trace
from einloom.mapping import solver
from einloom.mapping.costs import move_seconds, work_seconds
from einloom.mapping.mapper import choices, map_graph, needed, produced
from einloom.mapping.placement import Partial, Replicated, Split
from einloom.optimize.passes import candidates


def random_problem(rng):
    domains = rng.integers(1, 4, rng.integers(1, 7)).tolist()
    scopes = [tuple(rng.permutation(len(domains))[: rng.integers(1, 4)].tolist()) for _ in range(rng.integers(9))]
    factors = [solver.Factor(scope, rng.random([domains[v] for v in scope])) for scope in scopes]
    return domains, factors, lambda choice: sum(f.table[tuple(choice[v] for v in f.variables)] for f in factors)


@given(st.integers(0, 2**32))
def test_the_solver_equals_brute_force(seed):
    domains, factors, cost = random_problem(np.random.default_rng(seed))
    solution = solver.minimize(domains, factors)
    assert solution.exact
    assert solution.cost == pytest.approx(cost(solution.choices))
    assert solution.cost == pytest.approx(min(map(cost, itertools.product(*map(range, domains)))))


def test_a_problem_too_wide_gets_a_consistent_answer_that_says_so(monkeypatch):
    monkeypatch.setattr(solver, "MAX_TABLE", 4)
    problems = [random_problem(np.random.default_rng(seed)) for seed in range(50)]
    solutions = [solver.minimize(domains, factors) for domains, factors, _ in problems]
    assert not all(solution.exact for solution in solutions)
    assert [s.cost for s in solutions] == pytest.approx([p[2](s.choices) for p, s in zip(problems, solutions)])


@settings(max_examples=25)
@given(st.lists(st.sampled_from([1, 3, 50, 2000]), min_size=3, max_size=3), st.integers(2, 7), st.booleans())
def test_the_mapping_is_the_cheapest_of_all(sizes, ranks, sparse):
    def function(a, b):
        product = a @ b
        return (product.T @ np.tanh(product)).sum(axis=0)

    m, k, n = sizes
    specs = el.spec((m, k), nnz=max(m, k) if sparse else None), el.spec((k, n))
    graph, grid, machine = next(candidates(trace(function, specs, {}).graph)), (ranks,), el.Machine()
    present = [(Split(0),), (Split(1),)]

    def seconds(assignments, finals):
        moves = {(o, needed(indices, assignments[node])) for node in graph.nodes for o, indices in node.terms}
        total = sum(work_seconds(node, assignments[node], grid, machine) for node in graph.nodes if node.operands)
        for tensor, target in moves | set(zip(graph.outputs, finals)):
            total += move_seconds(tensor.spec, produced(tensor, assignments[tensor]), target, grid, machine)
        return total

    every = itertools.product(*(choices(node, grid, present) for node in graph.nodes), [Split(0), Replicated()])
    least = min(seconds(dict(zip(graph.nodes, choice)), [choice[-1:]]) for choice in every)
    mapping = map_graph(graph, grid, present, machine)
    assert seconds(mapping.assignments, mapping.outputs) == pytest.approx(least)
    assert not isinstance(mapping.outputs[0][0], Partial)


def test_a_tall_product_moves_only_its_small_operand():
    plan = el.einsum_plan("ij,jk->ik", el.spec((10**6, 64)), el.spec((64, 32)), ranks=8)
    assert plan.comm_bytes == 7 * 64 * 32 * 8
    assert plan.flops == 2 * 10**6 * 64 * 32
    assert "all-gather" in str(plan)
