import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import einloom as el

RNG = np.random.default_rng(0)
R = sp.random_array((300, 300), density=0.03, rng=0)
A, B = sp.csr_array(R + R.T + sp.diags_array(np.linspace(20, 60, 300))), RNG.random(300)
TALL = sp.random_array((300, 40), density=0.3, rng=1) * 1j + sp.random_array((300, 40), density=0.3, rng=2)


@pytest.mark.parametrize(
    "name", ["cg", "cgs", "bicg", "bicgstab", "gmres", "lgmres", "minres", "qmr", "gcrotmk", "tfqmr"]
)
def test_iterative_solvers(name):
    solution, status = getattr(linalg, name)(el.sparse(A), B, rtol=1e-11)
    assert status == 0
    np.testing.assert_allclose(solution, np.linalg.solve(A.toarray(), B), atol=1e-8)


def test_a_preconditioner_may_be_a_tensor_too():
    solution, _ = linalg.cg(el.sparse(A), B, M=el.sparse(sp.diags_array(1 / A.diagonal())), rtol=1e-11)
    np.testing.assert_allclose(A @ solution, B, atol=1e-8)


@pytest.mark.parametrize("solver", [linalg.lsqr, linalg.lsmr])
def test_least_squares_use_the_conjugate_transpose(solver):
    solution = solver(el.sparse(TALL), B + 0j, atol=1e-13, btol=1e-13)[0]
    np.testing.assert_allclose(solution, np.linalg.lstsq(TALL.toarray(), B)[0], atol=1e-8)


def test_eigenvalues_and_singular_values():
    x, largest = el.sparse(A), np.linalg.eigvalsh(A.toarray())[-3:]
    np.testing.assert_allclose(linalg.eigsh(x, 3)[0], largest)
    np.testing.assert_allclose(np.sort(linalg.eigs(x, 3)[0].real), largest)
    np.testing.assert_allclose(np.sort(linalg.lobpcg(x, RNG.random((300, 3)), maxiter=900, tol=1e-6)[0]), largest)
    expected = np.linalg.svd(TALL.toarray(), compute_uv=False)[:3]
    np.testing.assert_allclose(np.sort(linalg.svds(el.sparse(TALL), 3, rng=0)[1])[::-1], expected)


def test_only_a_matrix_is_an_operator():
    with pytest.raises(ValueError, match="a linear operator is a matrix"):
        el.sparse(np.ones((2, 2, 2))).matvec(np.ones(2))
