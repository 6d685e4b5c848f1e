"""Plans for imagined ranks, from a real tensor's pattern."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from benchmarks import generators
from einloom.machine.memory import format_bytes
from einloom.mapping.cuts import balanced
from einloom.mapping.occupancy import Occupancy
from einloom.mapping.placement import Touch, split
from einloom.storage.profile import profile_of, sampled_positions

product = el.program(lambda a, b: a @ b)


def matrix_of(pattern):
    coords, shape = pattern
    return sp.csr_array((np.ones(coords.shape[1]), coords), shape)


def test_cuts_lean_from_equal_entries_to_equal_rows():
    coordinates, weights = np.arange(100), np.repeat([9.0, 1.0], [10, 90])
    by_entries, between, by_rows = (balanced(coordinates, weights, 100, 2, lean).stops[0] for lean in (0, 0.5, 1))
    assert 10 == by_entries < between < by_rows == 50


def test_skewed_rows_are_shared_by_their_entries():
    rows = (4000 * np.random.default_rng(0).random(200_000) ** 2).astype(int)
    matrix = matrix_of(generators.distinct(np.array([rows, np.arange(len(rows)) % 9001]), (4000, 9001)))
    plan = product.plan(matrix, el.spec((9001, 32)), ranks=16)
    figures = plan.by_rank
    assert matrix[:250].nnz > 3 * matrix.nnz / 16
    assert figures.flops.max() < 1.2 * figures.flops.mean()
    assert figures.flops.sum() == pytest.approx(plan.flops, rel=0.07)
    assert figures.sent_bytes.sum() == pytest.approx(plan.comm_bytes)
    assert figures.received_bytes.sum() == pytest.approx(plan.comm_bytes)
    assert figures.memory.max() == pytest.approx(plan.peak_bytes + plan.input_bytes)


def test_a_real_band_sends_less_than_a_spec_of_its_size():
    band, block = matrix_of(generators.banded(50_000, 2)), el.spec((50_000, 16))
    real, imagined = (product.plan(a, block, ranks=8) for a in (band, el.spec(band.shape, nnz=band.nnz)))
    assert 0 < real.comm_bytes <= 2 * 7 * 2 * 16 * 8 < imagined.comm_bytes / 100
    assert "fetch of touched rows" in str(real)


@pytest.mark.parametrize("ranks", [2, 16])
@pytest.mark.parametrize(("name", "sizes"), [("banded", (50_000, 6)), ("rmat", (15, 600_000))])
def test_a_sample_tells_how_many_rows_each_rank_touches(name, sizes, ranks):
    pattern = el.sparse(matrix_of(getattr(generators, name)(*sizes)))._data.pattern
    sample, whole = (profile_of(pattern, own) for own in (sampled_positions(pattern.nnz, ranks), slice(None)))
    estimate, exact = (Occupancy(own).touched(Touch(0, split(0, ranks), 1)) for own in (sample, whole))
    assert not sample.is_whole
    assert estimate == pytest.approx(exact, rel=0.12)


def test_short_modes_go_by_collectives_and_long_ones_by_their_touched_rows():
    coords, shape = generators.skewed((8, 40_000, 50_000), 60_000)
    mttkrp = el.program(lambda x, b, c: el.einsum("ijk,jr,kr->ir", x, b, c))
    tensor, factors = el.SparseTensor(coords, np.ones(coords.shape[1]), shape), [el.spec((n, 32)) for n in shape[1:]]
    plan = mttkrp.plan(tensor, *factors, ranks=256)
    by_rows = {
        move.tensor.shape[0] for move in plan.mapping.redistributions if move.source.touched or move.target.touched
    }
    assert by_rows & {40_000, 50_000}
    assert not any(move.source.touched for move in plan.mapping.results)


def test_a_square_of_a_power_law_graph_is_shared_by_its_multiplications():
    graph = matrix_of(generators.rmat(12, 40_000))
    flops, lengths = product.plan(graph, graph, ranks=16).by_rank.flops, np.diff(graph.indptr)
    assert flops.sum() == pytest.approx(2 * lengths[graph.indices].sum())
    assert flops.max() < 1.15 * flops.mean()


def test_the_plan_and_its_page_show_each_rank():
    plan = product.plan(matrix_of(generators.skewed((300, 900), 5000)), el.spec((900, 8)), ranks=4)
    assert all(f"  rank {rank} " in str(plan) for rank in range(4))
    assert f"most {format_bytes(plan.by_rank.received_bytes.max())}" in plan.to_html()
