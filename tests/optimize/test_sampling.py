"""A dense value with more modes than the sparse matrix that masks it."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import einloom as el
from tests.oracle import dense


def masked_distances(a, x):
    return (a[:, :, None] * (x[:, None] - x) ** 2).sum(axis=2)


def gaussian_kernel(a, x):
    return (a * np.e ** -((x[:, None] - x) ** 2).sum(axis=2)) @ x


def shares_by_head(a, x):
    shares = a[:, :, None] * np.e ** (x[:, None] + x)
    return (shares * x).sum(axis=1) / (1 + shares.sum(axis=1) ** 2)


FUNCTIONS = masked_distances, gaussian_kernel, shares_by_head


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_is_computed_at_the_entries_alone(function):
    a, x = sp.random_array((30, 30), density=0.05, rng=0), np.random.default_rng(0).random((30, 3))
    np.testing.assert_allclose(dense(el.program(function)(a, x)), function(a.toarray(), x))
    plan = el.program(function).plan(el.spec((10**6, 10**6), nnz=10**7), el.spec((10**6, 8)))
    assert plan.peak_bytes < 200 * 8 * 10**7


@pytest.mark.parametrize("function", FUNCTIONS[1:])
def test_its_gradient_is_pytorchs(function):
    a, x = sp.random_array((30, 30), density=0.05, rng=0), torch.rand(30, 3, dtype=torch.float64, requires_grad=True)
    results = (
        el.program(lambda a, x: function(a, x).sum())(el.sparse(a), x),
        function(torch.tensor(a.toarray()), x).sum(),
    )
    torch.testing.assert_close(*(torch.autograd.grad(own, x) for own in results))
