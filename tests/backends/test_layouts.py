"""A matrix gives the same bits in every layout, and those are NumPy's values."""

import gc
import re
import weakref
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.backends.cpu import adaptive
from einloom.machine.host import Caches
from einloom.schedule import layouts
from einloom.storage.panels import ALIGNED, HEIGHT
from tests.oracle import always_threaded, assert_matches, dense, whole_numbers

RNG = np.random.default_rng(0)
SIDE = 160


def mixed_pattern():
    """Blocks of 6, 3 and 2 equal rows, a band, scattered rows, a full row, and empty rows and columns."""
    pattern = RNG.random((SIDE, SIDE)) < 0.15
    pattern[:60] = np.repeat(RNG.random((15, SIDE)) < 0.25, [6, 3, 6, 2, 3] * 3, 0)
    pattern[60:100] = abs(np.arange(60, 100)[:, None] - np.arange(SIDE)) < 14
    pattern[120], pattern[[70, 130, 131, -1]], pattern[:, [0, 77, -1]] = True, False, False
    return pattern


PATTERN = mixed_pattern()


def softmax(s, u, v):
    weights = (
        (s * (u @ v.T) / 400).map(np.exp) if not isinstance(s, np.ndarray) else np.exp(s * (u @ v.T) / 400) * PATTERN
    )
    return weights @ v / (weights.sum(axis=1, keepdims=True) + 1)


JOBS = {
    "spmm": lambda s, u, v: s @ v,
    "transposed": lambda s, u, v: s.T @ u,
    "layer": lambda s, u, v: np.maximum(s @ v - u, 0),
    "scaled": lambda s, u, v: el.einsum("ij,jk,ik->ik", s, v, u),
    "sddmm": lambda s, u, v: s * (u @ v.T),
    "fused": lambda s, u, v: (s * (u @ v.T)) @ v,
    "row totals": lambda s, u, v: (s * (u @ v.T)).sum(axis=1),
    "squares": lambda s, u, v: (s * s) @ v,
    "softmax": softmax,
}


def operands(width, dtype):
    def draw(*shape):
        real = RNG.normal(size=shape) + (1j * RNG.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)
        return real.astype(dtype) if np.dtype(dtype).kind in "fc" else whole_numbers(RNG, shape, dtype)

    coords = np.nonzero(PATTERN)
    return el.SparseTensor(coords, draw(len(coords[0])), PATTERN.shape), draw(SIDE, width), draw(SIDE, width)


def in_each_layout(function, x, *others):
    """The result in each kind of layout, with other choices at random. Small caches bring tiles and prefetching in."""
    kinds, used = {}, []

    def next_kind(job, pattern, threads, longest, known):
        if job not in kinds:
            with mock.patch.object(layouts, "host_caches", lambda: Caches(job.column_bytes * 24 + 9, 1 << 9, 1 << 30)):
                choices = list(layouts.Candidates(job, pattern, threads, longest, every_order=True).built({}))
            shuffled = [(choices[n].tiling.cutting, choices[n]) for n in RNG.permutation(len(choices))]
            kinds[job] = [*{(c.aligned > 1, c.staggered > 1, c.tile > 0): choice for c, choice in shuffled}.values()]
        used.append(kinds[job].pop() if len(kinds[job]) > 1 else kinds[job][0])
        return used[-1]

    for _ in range(6):
        with mock.patch.object(adaptive, "choose", next_kind), mock.patch.object(layouts, "MOST_BYTES", 9):
            x.tune(function, *others, seconds=0)
        yield used[-1], function(x, *others)


def assert_same_bits_in_each_layout(function, x, *others):
    first, panels = dense(function(x, *others)), []
    for choice, result in in_each_layout(function, x, *others):
        assert dense(result).tobytes() == first.tobytes(), choice.tiling
        panels += [choice.panels] * bool(choice.panels)
    assert any((each.tables.kinds & ALIGNED).any() for each in panels)
    return first


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(("width", "dtype"), [(7, "f4"), (70, "f8")])
def test_every_job_keeps_its_bits(name, width, dtype):
    x, u, v = operands(width, dtype)
    result = assert_same_bits_in_each_layout(el.program(JOBS[name]), x, u, v)
    assert_matches(result, JOBS[name](x.to_dense(), u, v))


@pytest.mark.parametrize(
    ("name", "width", "dtype"),
    [
        *(("spmm", 1, dtype) for dtype in ("f4", "c16", "i4")),
        ("spmm", 32, "f4"),
        ("spmm", 300, "f8"),
        ("spmm", 20, "c8"),
        ("spmm", 70, "i1"),
        ("spmm", 9, "?"),
        ("spmm", 9, "f2"),
        ("sddmm", 1, "f8"),
        ("sddmm", 5, "c8"),
        ("row totals", 230, "f8"),
        ("fused", 230, "f8"),
    ],
)
def test_every_type_and_width_keeps_its_bits_on_several_threads(name, width, dtype):
    x, u, v = operands(width, dtype)
    with always_threaded():
        result = assert_same_bits_in_each_layout(el.program(JOBS[name]), x, u, v)
    assert_matches(result, JOBS[name](x.to_dense(), u, v))


@pytest.mark.parametrize("name", ["spmm", "fused", "sddmm"])
@pytest.mark.parametrize("width", [1, 20])
def test_padding_leaks_neither_nan_nor_infinity(name, width):
    x, u, v = operands(width, "f8")
    v[[0, 66, 77], 0] = np.nan, np.inf, -np.inf  # column 66 pads some rows of the band, and the other two are empty
    function = el.program(JOBS[name], reorder=False)
    result = assert_same_bits_in_each_layout(function, x, u, v)
    assert np.array_equal(~np.isfinite(result).all(axis=1), PATTERN[:, 66])


def test_a_sum_that_underflows_keeps_its_sign_under_padding():
    x, u, v = operands(40, "f4")
    tiny = x.with_values(np.full(x.nnz, -1e-30, "f4"))
    assert not assert_same_bits_in_each_layout(el.program(JOBS["spmm"]), tiny, u, abs(v) * 1e-30).any()


def finite_elements(nodes=12):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(nodes, nodes))
    matrix = sp.csr_array(sp.kron(sp.kron(line, line), np.ones((6, 6))))
    matrix.data = RNG.normal(size=matrix.nnz)
    return matrix


def layout_of(x, b, subscripts="ij,jk->ik"):
    return re.search(r"layout.*", str(el.einsum_plan(subscripts, x, b)))[0]


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ji,jk->ik"])
def test_reuse_builds_a_layout_when_the_plan_says_and_new_values_keep_it(subscripts):
    matrix = finite_elements()
    x, b = el.sparse(matrix), RNG.normal(size=(matrix.shape[1], 64))
    calls = int(re.match(r"layout after (\d+) more calls: .*aligned panels", layout_of(x, b, subscripts))[1])
    results = {el.einsum(subscripts, x, b).tobytes() for _ in range(calls - 1)}
    assert layout_of(x, b, subscripts).startswith("layout after 1 more call:")
    results |= {el.einsum(subscripts, x, b).tobytes() for _ in range(9)}
    assert len(results) == 1
    assert re.match(r"layout: .*aligned panels", layout_of(x, b, subscripts))
    with mock.patch.object(layouts, "cut", side_effect=AssertionError):
        matrix.data = RNG.normal(size=matrix.nnz)
        other = x.with_values(matrix.data)
        for _ in range(9):
            assert_matches(el.einsum(subscripts, other, b), np.einsum(subscripts, matrix.toarray(), b, optimize=True))
    assert layout_of(other, b, subscripts) == layout_of(x, b, subscripts)


def test_two_matrices_of_one_size_do_not_share_a_layout():
    first = finite_elements()
    second, b = first[::-1], RNG.normal(size=(first.shape[1], 16))
    tensors = [el.sparse(matrix).tune("ij,jk->ik", b, seconds=0) for matrix in (first, second)]
    for tensor, matrix in [*zip(tensors, (first, second))] * 2:
        assert_matches(tensor @ b, matrix @ b)


def test_dense_parts_get_aligned_panels_and_the_scattered_rest_does_not():
    blocks = finite_elements()
    scattered = sp.random_array((400, blocks.shape[1]), density=0.01, rng=0)
    x, b = el.sparse(sp.vstack([blocks, scattered])), np.ones((blocks.shape[1], 64))
    (panels,) = x.tune("ij,jk->ik", b, seconds=0)._data.pattern.usage.layouts.values()
    kinds = panels.tables.kinds
    members = np.repeat(kinds & ALIGNED > 0, kinds & HEIGHT)
    aligned = panels.tables.rows[: len(members)][members]
    assert set(range(blocks.shape[0])) <= set(aligned)
    assert np.count_nonzero(aligned >= blocks.shape[0]) < 40
    assert panels.nbytes(8) <= 1.5 * (12 * x.nnz + 4 * x.shape[0])


def test_tune_measures_and_says_so():
    matrix = finite_elements()
    x, b = el.sparse(matrix), RNG.normal(size=(matrix.shape[1], 24))
    assert "modelled" in str(el.einsum_plan("ij,jk->ik", x, b)).splitlines()[-1]
    assert x.tune("ik,ji->jk", b, x, seconds=0.3) is x
    assert re.search(r"why: .* measured .* the best of \d+ candidates", str(el.einsum_plan("ij,jk->ik", x, b)))
    assert_matches(x @ b, matrix @ b)
    with pytest.raises(ValueError, match="seconds must be"):
        x.tune("ij,jk->ik", b, seconds=-1)
    with pytest.raises(TypeError, match="subscripts or a function"):
        x.tune(b)


def test_a_pattern_keeps_few_layouts_and_takes_them_with_it():
    x, references = el.sparse(finite_elements()), []
    with mock.patch.object(adaptive, "KEPT_LAYOUTS", 1):
        for job, width in (("spmm", 1), ("sddmm", 200)):
            x.tune(el.program(JOBS[job]), *[np.ones((x.shape[0], width))] * 2, seconds=0)
            references += map(weakref.ref, x._data.pattern.usage.layouts.values())
    gc.collect()
    assert [reference() is None for reference in references] == [True, False]
    del x
    gc.collect()
    assert references[-1]() is None


def test_no_layout_is_built_under_a_memory_limit_or_without_the_memory():
    matrix = finite_elements()
    x, b = el.sparse(matrix), np.ones((matrix.shape[1], 64))
    limited = el.program(lambda x, b: x @ b, memory_limit=10**7)
    with mock.patch.object(adaptive, "require_memory", side_effect=MemoryError):
        for _ in range(200):
            result = x @ b
    for _ in range(200):
        limited(x, b)
    assert not x._data.pattern.usage.layouts
    assert_matches(result, matrix @ b)
