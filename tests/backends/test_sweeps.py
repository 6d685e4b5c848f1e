"""Every tour through a tensor gives NumPy's answer."""

import itertools

import numpy as np
import pytest

import einloom as el
from einloom.runtime.touring import Tours
from einloom.schedule.partials import Partial
from einloom.schedule.tours import Candidate, Link
from einloom.storage.census import Census

SHAPES = {3: (40, 300, 23), 4: (9, 70, 5, 31), 5: (4, 12, 3, 30, 7), 8: (3, 4, 2, 5, 3, 2, 6, 4)}


def tensor(shape, dtype=float, entries=6000, seed=0):
    """Skewed, with an empty slice at each end of the first mode."""
    rng = np.random.default_rng(seed)
    coords = [(extent * rng.random(entries) ** 1.5).astype(int) for extent in shape]
    coords[0] = coords[0] + 1
    return el.SparseTensor(coords, numbers(rng, entries, dtype), (shape[0] + 2, *shape[1:]))


def numbers(rng, shape, dtype):
    values = rng.integers(1, 4, shape) if np.dtype(dtype).kind == "i" else rng.uniform(0.5, 1.5, shape)
    return (values * (1 + 1j * values) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def others(factors, mode, column):
    return [term for m, factor in enumerate(factors) if m != mode for term in (factor, [m, column(m)])]


def mttkrps(einsum, x, factors):
    """Each changes the factor that the next ones read, as in ALS."""
    factors, modes = list(factors), list(range(x.ndim))
    for mode in modes:
        product = einsum(x, modes, *others(factors, mode, lambda _: 20), [mode, 20])
        factors[mode] = product % 5 if x.dtype.kind == "i" else product / (1 + abs(product).max())
    return factors


def ttm_chains(einsum, x, factors):
    modes = list(range(x.ndim))
    narrow = [factor[:, : 1 + mode % 3] for mode, factor in enumerate(factors)]
    kept = [[mode, *(20 + m for m in modes if m != mode)] for mode in modes]
    return [einsum(x, modes, *others(narrow, mode, lambda m: 20 + m), kept[mode]) for mode in modes]


def mixed(einsum, x, factors):
    """Vectors, two kept modes, no kept mode, and a quotient that is fused into a walk."""
    modes, vectors = list(range(x.ndim)), [factor[:, 0] for factor in factors]
    every = others(factors, None, lambda _: 20)
    return [
        einsum(x, modes, vectors[0], [0], vectors[-1], [modes[-1]], [1]),
        einsum(x, modes, *every[4:], [1, 0, 20]),
        einsum(x, modes, *every, [20]),
        einsum(x, modes, *every, []),
        einsum(x * einsum(*every, modes), modes, *every[2:], [0, 20]),
    ]


def by_numpy(*arguments):
    return np.einsum(*arguments, optimize="greedy")


def force(monkeypatch, candidate):
    monkeypatch.setattr(Tours, "choice", lambda self, *place: self.search(*place)._rate(candidate))


@pytest.mark.parametrize("seed", range(48))
def test_any_tour_gives_numpys_answer(seed, monkeypatch, threads):
    rng = np.random.default_rng(seed)
    order, work = (3, 4, 5, 3, 4, 8)[seed // 3 % 6], (mttkrps, ttm_chains, mixed)[seed % 3]
    dtype, width = rng.choice(["f8", "f8", "f4", "c16", "i8"]), rng.choice([1, 3, 8, 13, 32, 230])
    x = tensor(SHAPES[order], dtype, seed=seed)
    factors = [numbers(rng, (extent, width), dtype) for extent in x.shape]
    links = tuple(Link(link) for link in rng.choice([0, 1, 2, 3, 3], order - 1))
    force(monkeypatch, Candidate(tuple(rng.permutation(order).tolist()), links, int(rng.choice([0, 0, 2, 4]))))
    threads(int(rng.integers(1, 4)))
    results = el.program(lambda x, factors: work(el.einsum, x, factors))(x, factors)
    assert x._data.pattern.arranged
    for result, expected in zip(results, work(by_numpy, x.to_dense(), factors), strict=True):
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(result, expected, rtol=2e-4 if dtype == "f4" else 1e-11)


@pytest.mark.parametrize(
    ("order", "links"), list(itertools.product([(0, 1, 2), (1, 0, 2)], itertools.product(Link, repeat=2)))
)
def test_an_empty_slice_keeps_nan_out_in_every_layout(order, links, monkeypatch):
    x = tensor(SHAPES[3])
    a, b, c = (np.ones((extent, 8)) for extent in x.shape)
    a[[0, -1]] = np.nan
    force(monkeypatch, Candidate(order, links))

    @el.program
    def walks(x, a, b, c):
        return [el.einsum(f"ijk,ir,jr,kr->{kept}r", x, a, b, c) for kept in ("i", "j", "k", "")]

    for result, axes in zip(walks(x, a, b, c), [(1, 2), (0, 2), (0, 1), None]):
        np.testing.assert_allclose(result[..., 0], x.to_dense().sum(axes))


def long_fibres():
    """Along the first mode, 200 entries in each."""
    rng = np.random.default_rng(0)
    rest = np.repeat(rng.integers(0, 30, (3, 900)), 200, axis=1)
    x = el.SparseTensor([np.tile(np.arange(200), 900), *rest], rng.random(180_000), (200, 30, 30, 30))
    return x, [rng.random((extent, 16)) for extent in x.shape]


def partials(plan):
    return [step for step in plan.schedule(0).steps if isinstance(step.node.operation, Partial)]


def test_a_sweep_walks_long_fibres_twice_and_not_once_for_each_mode():
    x, factors = long_fibres()
    plan = el.program(lambda x, factors: mttkrps(el.einsum, x, factors)).plan(x, factors)
    walks = [step.kernel for step in plan.schedule(0).steps if step.kernel and step.kernel.tour]
    assert partials(plan) and "partial(" in str(plan) and "compressed fibres" in str(plan)
    assert sum(kernel.nest.levels == len(kernel.tour.nodes) for kernel in walks) == 2


def test_a_memory_limit_leaves_out_the_layout_and_the_partial_results():
    x, factors = long_fibres()
    limited = el.program(lambda x, factors: mttkrps(el.einsum, x, factors), memory_limit=150_000)
    plan = limited.plan(x, factors)
    assert plan.peak_bytes <= 150_000 and "as stored" in str(plan) and not partials(plan)
    for result, expected in zip(limited(x, factors), mttkrps(by_numpy, x.to_dense(), factors)):
        np.testing.assert_allclose(result, expected)
    assert all(not layout.bits for layout in x._data.pattern.arranged.values())


def test_scattered_entries_are_linearised():
    rng = np.random.default_rng(0)
    x = el.SparseTensor(rng.integers(0, 20_000, (4, 50_000)), np.ones(50_000), (20_000,) * 4)
    factors = [np.ones((20_000, 8))] * 4
    assert "linearised" in str(el.program(lambda x, factors: mttkrps(el.einsum, x, factors)).plan(x, factors))


def test_threads_share_a_slice_that_has_most_entries(threads):
    rng = np.random.default_rng(0)
    coords = [rng.random(200_000) < 0.05, rng.integers(0, 600, 200_000), rng.integers(0, 500, 200_000)]
    x, b, c = el.SparseTensor(np.array(coords), rng.random(200_000), (2, 600, 500)), *rng.random((2, 600, 32))
    threads(3)
    plan = el.einsum_plan("ijk,jr,kr->ir", x, b, c[:500])
    levels, _, _, pieces = plan.schedule(0).steps[-1].kernel.tour.arrangement
    assert pieces > 1 or levels[0] != (0,)
    np.testing.assert_allclose(plan(x, b, c[:500]), by_numpy("ijk,jr,kr->ir", x.to_dense(), b, c[:500]))
    fibres = el.einsum_plan("ijk,kr->ijr", x, c[:500], sparse=True)
    assert fibres.schedule(0).steps[-1].kernel.nest.root.number == 1
    np.testing.assert_allclose(fibres(x, c[:500]).to_dense(), x.to_dense() @ c[:500])


def test_bits_do_not_depend_on_what_ran_before():
    (x, factors), (y, _) = long_fibres(), long_fibres()
    sweep = el.program(lambda x, factors: mttkrps(el.einsum, x, factors))
    first = sweep(x, factors)
    for mode in range(4):
        el.einsum(y, [0, 1, 2, 3], *others(factors, mode, lambda _: 4), [mode, 4])
    for _ in range(3):
        assert [own.tobytes() for own in sweep(y, factors)] == [own.tobytes() for own in first]


@pytest.mark.parametrize("kept_below", [0, 10**9])
def test_new_values_use_the_same_layout(kept_below, monkeypatch):
    monkeypatch.setattr("einloom.storage.arranged.SOURCE_KEPT_BELOW", kept_below)
    x, factors = long_fibres()
    for power in (1, 2, 3):
        y = x.with_values(x.values**power)
        terms = [0, 1, 2, 3], *others(factors, 1, lambda _: 4), [1, 4]
        np.testing.assert_allclose(el.einsum(y, *terms), by_numpy(y.to_dense(), *terms))
    (layout,) = x._data.pattern.arranged.values()
    assert layout.bits


def test_tune_measures_once_and_its_choice_is_kept():
    x, factors = long_fibres()
    sweep = el.program(lambda x, factors: mttkrps(el.einsum, x, factors))
    expected = sweep(x, factors)
    x.tune(lambda x: [sweep(x, factors) for _ in range(1000)], seconds=0.3)
    assert "measured" in str(sweep.plan(x.with_values(x.values), factors))
    for result, before in zip(sweep(x, factors), expected):
        np.testing.assert_allclose(result, before)


def test_the_census_counts_fibres_within_a_tenth():
    x = tensor((30, 700, 90, 2**40), entries=60_000)
    census = Census(x.shape, x.nnz, x._data.pattern)
    for count in (1, 2, 3):
        for modes in itertools.combinations(range(4), count):
            exact = np.unique(x.coords[list(modes)], axis=1).shape[1]
            assert census.tuples(frozenset(modes)) == pytest.approx(exact, rel=0.1)


def test_eight_modes_whose_key_is_longer_than_a_word():
    rng = np.random.default_rng(0)
    shape = (2500, 75_000, 9000, 40_000, 3000, 60_000, 5000, 20_000)
    x = el.SparseTensor([rng.integers(0, extent, 75_000) for extent in shape], rng.random(75_000), shape)
    factors = [rng.random((extent, 4)) for extent in shape]
    expected = np.zeros_like(factors[3])
    rows = [factor[column] for mode, (factor, column) in enumerate(zip(factors, x.coords)) if mode != 3]
    np.add.at(expected, x.coords[3], x.values[:, None] * np.prod(rows, 0))
    np.testing.assert_allclose(el.einsum(x, range(8), *others(factors, 3, lambda _: 8), [3, 8]), expected)


@pytest.mark.parametrize("output", ["rjk", "irk", "ijr"])
def test_ttm_keeps_dense_fibres_without_a_coordinate_for_each_value(output):
    x = tensor(SHAPES[3])
    summed = next(index for index in "ijk" if index not in output)
    u = np.random.default_rng(1).random((x.shape["ijk".index(summed)], 16))
    y, expected = (
        el.einsum(f"ijk,{summed}r->{output}", x, u, sparse=True),
        by_numpy(f"ijk,{summed}r->{output}", x.to_dense(), u),
    )
    np.testing.assert_allclose(y.to_dense(), expected)
    np.testing.assert_allclose(el.einsum("abc,c->ab", y, np.ones(y.shape[2]), sparse=False), expected.sum(2))
    held = getattr(y._data, "base", y._data)
    assert sum(array.size for array in held.pattern.arrays) < y.nnz / 4
    assert np.array_equal(y.coords, np.nonzero(expected))
    np.testing.assert_allclose(y.values, expected[expected != 0])


def test_a_chain_of_ttms_is_one_walk():
    x = tensor(SHAPES[4])
    u, v, w = (np.random.default_rng(1).random((extent, 4)) for extent in x.shape[1:])

    @el.program
    def chain(x, u, v, w):
        y = el.einsum("ijkl,lc->ijkc", x, w, sparse=True)
        return el.einsum("ijbc,ja->iabc", el.einsum("ijkc,kb->ijbc", y, v, sparse=True), u, sparse=False)

    assert len([step for step in chain.plan(x, u, v, w).schedule(0).steps if step.inputs]) == 1
    np.testing.assert_allclose(chain(x, u, v, w), by_numpy("ijkl,ja,kb,lc->iabc", x.to_dense(), u, v, w))
