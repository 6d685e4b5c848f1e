"""Calls of many kinds on operands that nothing has seen before, so that each plans, compiles or builds a layout."""

import numpy as np
import scipy.sparse as sp

import einloom as el
from tests.oracle import dense


def _sweep(t, u, v, w):
    return np.einsum("ijk,ir,jr->kr", t, u, v).sum(axis=0) + np.einsum("ijk,ir,kr->jr", t, u, w)


def workload(seed):
    """A function for each kind of call, and what NumPy gives for it."""
    rng = np.random.default_rng(seed)
    n, width, dtype = rng.integers(150, 200), rng.integers(20, 70), ["f8", "c16"][seed % 2]
    a = np.kron(rng.random((n // 2, n // 2)) < 0.1, np.ones((4, 4)))
    a, b, d = a * rng.random(a.shape), rng.random((len(a), width)), rng.random((n, n + 9)).astype(dtype)
    t, factors = rng.random((60, 61, 62)), [rng.random((extent, width)) for extent in (60, 61, 62)]
    t[t > 0.2] = 0
    x, tensor, csr, sweep = el.sparse(a), el.sparse(t), sp.csr_array(a), el.program(_sweep)
    system, solve = d[:, :n] + n * np.eye(n), el.program(lambda m, r: np.linalg.solve(m, r))
    sums = np.einsum("ijk,ir,jr->r", t, *factors[:2], optimize=True)
    return {
        "dense": (lambda: el.einsum("ik,jk->ij", d, d), d @ d.T),
        "layout": (lambda: x.tune("ij,jk->ik", b, seconds=0) @ b, a @ b),
        "transpose": (lambda: dense(x.T + x), a.T + a),
        "scipy": (lambda: el.einsum("ij,ik->jk", csr, b), a.T @ b),
        "spgemm": (lambda: dense(x @ x), a @ a),
        "sweep": (lambda: sweep(tensor, *factors), sums + np.einsum("ijk,ir,kr->jr", t, *factors[::2], optimize=True)),
        "solve": (lambda: solve(system, d), np.linalg.solve(system, d)),
    }


def check(calls):
    for name, (call, expected) in calls.items():
        np.testing.assert_allclose(call(), expected, rtol=1e-9, atol=1e-12, err_msg=name)
