import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from tests.oracle import assert_matches


@pytest.mark.parametrize("name", ["bcsstk13.mtx", "bayer10.mtx", "dlmc_magnitude_0.9_ffn.mtx", "facebook_combined.txt"])
@pytest.mark.parametrize(("dtype", "width"), [("f4", 33), ("f8", 128), ("f4", 500)])
def test_matrix_kernels_match_scipy(data, name, dtype, width):
    a, rng = el.read(data / "matrices" / f"{name}.gz").to_scipy().astype(dtype), np.random.default_rng(0)
    u, v = (rng.random((extent, width)).astype(dtype) for extent in a.shape)
    rows, columns = a.tocoo().coords
    sampled = sp.csr_array((a.data * np.einsum("nk,nk->n", u[rows], v[columns]), a.indices, a.indptr), a.shape)
    assert_matches(el.einsum("ij,j->i", a, v[:, 0]), a @ v[:, 0])
    assert_matches(el.einsum("ij,jk->ik", a, v), a @ v)
    assert_matches(el.einsum("ij,ik->jk", a, u), a.T @ u)
    assert_matches(el.einsum("ij,ik,jk->ij", a, u, v).data, sampled.data)
    assert_matches(el.einsum("ij,ir,jr,jk->ik", a, u, v, v), sampled @ v)


@pytest.mark.parametrize(("name", "triangles"), [("email-Enron.txt", 727_044), ("bcsstk16.mtx", 1_512_964)])
def test_published_triangle_counts(data, name, triangles):
    read = el.read(data / "matrices" / f"{name}.gz")
    edges = read.coords[:, read.coords[0] > read.coords[1]]
    lower = el.SparseTensor(edges, np.ones(edges.shape[1], int), read.shape)
    assert el.einsum("ij,jk,ik->", lower, lower, lower) == triangles


@pytest.mark.parametrize("name", ["nycflights13", "FB15k-237", "JF17K-4", "movielens-small"])
def test_mttkrp_of_every_mode(data, name):
    x, rng = el.read(data / "tensors" / f"{name}.tns.gz"), np.random.default_rng(0)
    factors, letters = [rng.random((extent, 16)) for extent in x.shape], "abcde"[: x.ndim]
    for mode, letter in enumerate(letters):
        others = [m for m in range(x.ndim) if m != mode]
        expected = np.zeros_like(factors[mode])
        np.add.at(expected, x.coords[mode], x.values[:, None] * np.prod([factors[m][x.coords[m]] for m in others], 0))
        subscripts = ",".join([letters, *(letters[m] + "r" for m in others)]) + f"->{letter}r"
        assert_matches(el.einsum(subscripts, x, *(factors[m] for m in others)), expected)


@pytest.mark.parametrize(
    "subscripts", ["ijk,kr->ijr", "ijk,jr->irk", "ijk,jp,kq->ipq", "ijk,ip,jq,kr->pqr", "ijk,ip,jq,kr,pqr->ijk"]
)
@pytest.mark.parametrize("sparse", [None, True])
def test_tensor_times_matrix_chains(data, subscripts, sparse):
    x, rng = el.read(data / "tensors" / "umls.tns.gz"), np.random.default_rng(0)
    extents = dict(zip("ijkpqr", (*x.shape, 5, 37, 12)))
    others = [rng.random([extents[letter] for letter in term]) for term in subscripts.split("->")[0].split(",")[1:]]
    expected = np.einsum(subscripts, x.to_dense(), *others, optimize=True)
    assert_matches(el.einsum(subscripts, x, *others, sparse=sparse), expected)
