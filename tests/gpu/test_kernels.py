"""The families of kernels, on patterns that have empty, short and very long rows."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from tests.gpu.device import REAL, assert_matches, fetched, put, pytestmark  # noqa: F401
from tests.gpu.families import FAMILIES, operands_of

SIZES = {"i": 3001, "j": 5003, "k": 37} if REAL else {"i": 19, "j": 90, "k": 3}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "width"), [("f4", 32), ("f8", 7), ("f2", 100), *[("f4", 300), ("c8", 16)] * REAL])
def test_each_family_equals_numpy_and_repeats_bit_for_bit(family, dtype, width):
    function, terms = FAMILIES[family]
    sizes = SIZES | {"r": width} | ({"i": 301, "j": 503} if REAL and "ijk" in terms else {})
    operands, arrays = operands_of(terms, sizes, dtype, np.random.default_rng(0))
    program, operands = el.program(function), [*map(put, operands)]
    result = fetched(program(*operands))
    with np.errstate(all="ignore"):
        expected = function(*(array.astype(np.result_type(dtype, "f8")) for array in arrays))
    tolerance = 30 * float(np.finfo(dtype).eps) if dtype != "f2" else 3e-3
    np.testing.assert_allclose(result, expected.astype(dtype), tolerance, tolerance * abs(expected).max(), strict=True)
    assert fetched(program(*operands)).tobytes() == result.tobytes()


@pytest.mark.parametrize(("dtype", "width"), [("f2", 64), ("f4", 40), ("f4", 130)])
def test_clustered_rows_go_in_panels_whose_padding_never_shows(dtype, width):
    rng, (rows, columns) = np.random.default_rng(0), np.ogrid[:70, :150]
    mask = np.where((rows < 16) | (rows >= 32), abs(rows - columns) < 25, rng.random((70, 150)) < 0.02)
    a, x, bias = (rng.integers(-2, 3, shape).astype(dtype) for shape in (mask.shape, (150, width), width))
    tensor, program = put(el.sparse(mask).with_values(a[mask])), el.program(lambda a, x, bias: a @ x + bias)
    assert_matches(program(tensor, put(x), put(bias)), (a * mask) @ x + bias)
    (panels,) = (own for key, own in tensor._data.pattern._derived.items() if key[0] == "panels")
    assert panels.rows.nodes.tolist() == [*range(16), *range(32, 64)]
    expected, x[36, 1] = (a * mask) @ x + bias, np.inf
    expected[mask[:, 36], 1] = a[mask[:, 36], 36] * np.inf
    np.testing.assert_array_equal(fetched(program(tensor, put(x), put(bias))), expected)


@pytest.mark.parametrize("is_scattered", [True, False])
def test_sddmm_goes_by_bands_where_that_saves_misses(is_scattered):
    rng, (rows, columns) = np.random.default_rng(0), np.ogrid[:40, :64]
    mask = rng.random((40, 64)) < 0.5 if is_scattered else abs(rows - columns) < 4
    u, v, tensor = rng.random((40, 8)), rng.random((64, 8)), put(el.sparse(mask))
    with mock.patch("einloom.schedule.gpu.kernels.CACHE_BYTES", 16 * v[0].nbytes):
        assert_matches(el.program(lambda s, u, v: s * (u @ v.T))(tensor, put(u), put(v)), mask * (u @ v.T))
    assert (tensor._data.pattern._derived["bands", 16] is not None) == is_scattered


def test_a_row_with_more_pieces_than_one_program_adds_is_summed_in_stages():
    count = 3_000_000 if REAL else 40_000
    matrix = sp.csr_array((np.ones(count + 1, "i8"), np.append(np.arange(count), 7), [0, count, count, count + 1]))
    x = np.arange(count)
    assert_matches(put(matrix) @ put(x), matrix @ x)


@pytest.mark.parametrize("subscripts", ["ij->", "ij->j", "ij->i", "ij,ij->j", "ij->ji"])
@pytest.mark.parametrize("shape", [(70_001, 3), (3, 70_001)])
def test_a_long_dense_sum_is_shared_among_programs(subscripts, shape):
    arrays = [np.random.default_rng(0).integers(9, size=shape)] * (subscripts.count(",") + 1)
    assert_matches(el.einsum(subscripts, *map(put, arrays)), np.einsum(subscripts, *arrays))


@pytest.mark.parametrize(("dtype", "limits"), [("f4", {}), ("i8", {"MOST_TERMS": 3000}), ("c16", {"MOST_TERMS": 3000})])
def test_a_sparse_product_in_bins_and_slabs_equals_scipys(dtype, limits):
    from einloom.backends.gpu.spgemm import matrices

    rng = np.random.default_rng(0)
    lengths = [0, 1, 2, 3, 5, 9, 14, 80] * (40 if REAL else 1)
    a = sp.csr_array(
        (rng.random((len(lengths), 90)) * 90 < np.array(lengths)[:, None]) * rng.integers(1, 4, 90)
    ).astype(dtype)
    b = sp.csr_array((rng.random((90, 150)) < rng.choice([0, 0.05, 0.6], (90, 1))) * rng.integers(1, 4, 150)).astype(
        dtype
    )
    with mock.patch.multiple(matrices, BINNED_FROM=1, LONG_SHARE=1, **limits):
        result = put(a) @ put(b)
    assert_matches(result, (a @ b).toarray())
    assert result.coords.tolist() == el.sparse(a @ b).coords.tolist()


def test_coordinates_may_pass_32_bits():
    far = 2**40
    tensor = put(el.SparseTensor([[0, far, far], [far, 3, far], [1, 0, 1]], [1.0, 2, 3], (far + 1, far + 1, 2)))
    result = el.sparse(el.einsum("ijk,k->ji", tensor, put(np.array([10.0, 100]))))
    assert (result.coords.tolist(), result.values.tolist()) == ([[3, far, far], [far, 0, far]], [20, 100, 300])
    square = el.einsum("ijk,jlk->il", tensor, tensor)
    assert (square.coords.tolist(), square.values.tolist()) == ([[0, far], [far, far]], [3, 9])


def test_every_family_compiles_for_sm_90(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-m", "tests.gpu.families"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {line.split()[0] for line in done.stdout.splitlines()} == {*FAMILIES, "panels"}
