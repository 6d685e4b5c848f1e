import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import einloom as el
from einloom.api.tracing import trace
from einloom.mapping.mapper import Effort, best_mapping
from einloom.mapping.mapping import Mapping, Redistribution
from einloom.mapping.placement import Layout, Replicated, Split, replicated, split
from einloom.mapping.work import splittable
from einloom.optimize.passes import candidates

SMALL_PROGRAMS = {
    "ij,jk": lambda a, b: a @ b,
    "ij,j": lambda a, x: (a @ x) @ a,  # an input with two readers
    "ji,j": lambda a, x: (lambda y: (np.tanh(y) * y).sum())(x @ a),  # an intermediate with two
    "ij,i": lambda a, x: (a.max(axis=1) + x, x),
}


def grids(ranks):
    parts = [n for n in range(2, ranks + 1) if ranks % n == 0]
    return [grid for axes in (1, 2, 3) for grid in itertools.product(parts, repeat=axes) if math.prod(grid) == ranks]


def brute_force(graph, grid, present, machine):
    """The time of every mapping, added up from `Mapping`'s own figures for one node or one move."""
    nodes = [node for node in graph.nodes if node.operands]
    options = [list(itertools.product([*splittable(node), -1], repeat=len(grid))) for node in nodes]

    def mapping(assignments):
        return Mapping(graph, grid, assignments, (), present)

    @functools.cache
    def move(tensor, assignment, target):
        own = mapping({tensor: assignment or (-1,) * len(grid)})
        return own.move_seconds(Redistribution(tensor, own.produced(tensor), target), machine)

    @functools.cache
    def work(node, assignment):
        return mapping({node: assignment}).work_seconds(node, machine)

    @functools.cache
    def needed(indices, assignment):
        return Layout(grid, tuple(Split(indices.index(i)) if i in indices else Replicated() for i in assignment))

    @functools.cache
    def final(tensor, assignment):
        finals = itertools.product([*tensor.output, -1], repeat=len(grid))
        return min(move(tensor, assignment, needed(tensor.output, each)) for each in finals)

    def seconds(choice):
        chosen = dict(zip(nodes, choice))
        reads = {(o, needed(indices, chosen[node])) for node in nodes for o, indices in node.terms}
        total = sum(map(work, nodes, choice)) + sum(move(o, chosen.get(o), target) for o, target in reads)
        unread = [output for output in graph.outputs if not graph.readers[output]]
        return total + sum(final(output, chosen.get(output)) for output in unread)

    return min(map(seconds, itertools.product(*options)))


@settings(max_examples=40)
@given(st.sampled_from(sorted(SMALL_PROGRAMS)), st.sampled_from([2, 5, 6, 8, 9]), st.integers(0, 2**32))
def test_the_mapping_is_the_cheapest_of_all(operands, ranks, seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("ijk", rng.choice([2, 3, 50, 2000, 30_000], 3).tolist()))
    specs = [el.spec([sizes[index] for index in term]) for term in operands.split(",")]
    if operands != "ij,i" and rng.random() < 0.3:
        specs[0] = el.spec(specs[0].shape, nnz=max(specs[0].shape))
    (graph,) = next(candidates(trace(SMALL_PROGRAMS[operands], tuple(specs), {}).graph))
    machine = el.Machine(*10 ** rng.uniform([8, 9, -8, 7], [12, 11, -4, 11]), ranks_per_node=rng.choice([2, 32]))
    two_axes = [Layout(grid, (Split(0), Replicated())) for grid in grids(ranks) if len(grid) == 2]
    layouts = [split(0, ranks), replicated(ranks), *two_axes]
    present = [split(int(rng.integers(2)), ranks), layouts[rng.integers(len(layouts))]]
    mapping = best_mapping([graph], ranks, present, machine)
    assert mapping.exact
    least = min(brute_force(graph, grid, present, machine) for grid in grids(ranks))
    assert mapping.seconds(machine) == pytest.approx(least, rel=1e-8)


def product_plan(m, k, n, **options):
    return el.einsum_plan("ij,jk->ik", el.spec((m, k)), el.spec((k, n)), **options)


@pytest.mark.parametrize("ranks", [8, 13])
def test_a_tall_product_moves_only_its_small_operand(ranks):
    plan = product_plan(10**6, 64, 32, ranks=ranks)
    assert plan.comm_bytes == (ranks - 1) * 64 * 32 * 8
    assert plan.flops == 2 * 10**6 * 64 * 32
    assert "all-gather" in str(plan)


def test_a_square_product_moves_near_the_lower_bound_on_a_cube():
    """Each rank of a cube needs a block of both operands and adds to one of the result: 3 n^2 / p^(2/3) entries."""
    n, plan = 2**15, product_plan(2**15, 2**15, 2**15, ranks=512, machine=el.Machine(ranks_per_node=512))
    assert sorted(plan.grid) == [8, 8, 8]
    assert plan.comm_bytes / 8 / 512 == pytest.approx(3 * n**2 / 512 ** (2 / 3), rel=0.1)


def test_a_tensor_with_many_readers_is_moved_once():
    program = el.program(lambda w, *xs: [x @ w for x in xs])
    plan = program.plan(el.spec((64, 64)), *[el.spec((10**5, 64))] * 5, ranks=4)
    assert plan.comm_bytes == 3 * 64 * 64 * 8


def test_a_tensor_streamed_by_rows_and_by_columns_is_sent_twice():
    plan = el.program(lambda a: a @ a).plan(el.spec((6, 6)), ranks=2)
    (a, square), whole = plan.mapping.graph.nodes, (-1,)
    mapping = Mapping(plan.mapping.graph, (2,), {a: whole, square: whole}, (whole,), [split(0, 2)], {square: 3})
    assert el.Plan(mapping, plan.setting).comm_bytes == 2 * 6 * 6 * 8


def test_an_order_with_more_flops_wins_if_it_moves_less():
    program, specs = el.program(lambda a, b, c: a @ b @ c), map(el.spec, [(4100, 4000), (4000, 4000), (4000, 4200)])
    specs = list(specs)
    slow = el.Machine(bandwidth=1e6)
    flops = {program.plan(*specs, ranks=ranks, machine=slow).flops for ranks in (1, 2, 3, 4, 6, 8)}
    assert min(flops) == program.plan(*specs).flops < max(flops)


def test_a_wide_graph_gets_a_bounded_search_and_says_so():
    def all_pairs(*matrices):
        squared = [np.tanh(m @ m) for m in matrices]
        return [a @ b for a, b in itertools.permutations(squared, 2)]

    plan = el.program(all_pairs).plan(*[el.spec((3000, 3000))] * 6, ranks=64)
    assert not plan.exact
    assert "bounded search" in str(plan)
    assert "exact mapping" in str(product_plan(3000, 3000, 3000, ranks=64))
    graph = plan.mapping.graph
    narrow = best_mapping([graph], 64, plan.mapping.present, el.Machine(), effort=Effort(state_nodes=1))
    assert plan.seconds <= narrow.seconds(el.Machine()) * 1.05


def test_a_tight_limit_streams_panels_instead_of_replicating():
    n, ranks = 2**14, 64
    block, free = n * n * 8 // ranks, product_plan(n, n, n, ranks=ranks)
    tight = product_plan(n, n, n, ranks=ranks, memory_limit=4 * block)
    assert tight.peak_bytes <= 4 * block < free.peak_bytes / 2
    assert "panels" in str(tight)
    assert free.seconds < tight.seconds < 2 * free.seconds
    inputs_too = product_plan(n, n, n, ranks=ranks, machine=el.Machine(memory=6 * block))
    assert inputs_too.input_bytes == 2 * block
    assert inputs_too.seconds == tight.seconds and inputs_too.peak_bytes <= 4 * block


@pytest.mark.parametrize("ranks", [3, 16])
def test_an_impossible_limit_is_refused_with_the_least_that_would_do(ranks):
    with pytest.raises(MemoryError, match=r"at least \d+ bytes") as raised:
        product_plan(900, 800, 700, ranks=ranks, memory_limit=1000)
    least = int(str(raised.value).split("at least ")[1].split()[0])
    assert product_plan(900, 800, 700, ranks=ranks, memory_limit=least).peak_bytes == least
    with pytest.raises(MemoryError):
        product_plan(900, 800, 700, ranks=ranks, memory_limit=least - 1)


def test_tensors_of_many_modes_are_mapped_on_fewer_axes():
    plan = el.einsum_plan("abcdefghij,jk->abcdefghik", el.spec((8,) * 10), el.spec((8, 8)), ranks=64)
    assert math.prod(plan.grid) == 64
    assert plan.utilisation > 0.01


@pytest.mark.parametrize("ranks", [0, -1, 2.5, 2**30])
def test_a_bad_number_of_ranks_is_refused(ranks):
    with pytest.raises(ValueError, match="ranks must be"):
        product_plan(9, 9, 9, ranks=ranks)
