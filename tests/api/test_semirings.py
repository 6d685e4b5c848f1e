import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import shortest_path

import einloom as el
from tests.seeds import seeds
from tests.semirings import check_random_semiring


@pytest.mark.parametrize("seed", seeds(150))
def test_any_einsum_over_a_semiring_equals_the_extreme_of_its_terms(seed):
    check_random_semiring(seed, lambda operand: operand)


def test_repeated_min_plus_products_give_scipys_shortest_paths():
    lengths = sp.random_array((300, 300), density=0.03, rng=0, format="csr")
    graph, distances = el.sparse(lengths), np.where(np.eye(300, 40), 0, np.inf)
    relaxed = el.program(lambda g, d: np.minimum(d, el.einsum("ij,jk->ik", g, d, semiring="min-plus")))
    for _ in range(40):
        distances = relaxed(graph, distances)
    np.testing.assert_allclose(distances, shortest_path(lengths)[:, :40])


@pytest.mark.parametrize("semiring", ["max-plus", "max-times"])
def test_the_gradient_follows_the_best_path(semiring):
    pattern = el.sparse(sp.random_array((5, 6), density=0.5, rng=0) + sp.eye_array(5, 6))
    torch.manual_seed(0)
    leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (pattern.nnz, (6, 4), (4, 3))]

    def function(values, b, c):
        return el.einsum("ij,jk,kl->il", pattern.with_values(values), b, c, semiring=semiring)

    assert torch.autograd.gradcheck(function, leaves, fast_mode=True)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="max-plus, min-plus, max-times, not 'plus-max'"):
        el.einsum("i->", np.ones(2), semiring="plus-max")
    with pytest.raises(TypeError, match="pass dtype=float"):
        el.einsum("i->", np.arange(2), semiring="max-plus")
    with pytest.raises(ValueError, match="0 is not absent"):
        el.einsum("ij->ji", np.eye(2), semiring="max-plus", sparse=True)
