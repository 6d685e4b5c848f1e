import numpy as np
from scipy.optimize import linear_sum_assignment

import einloom as el


def dense_of(factors):
    return np.einsum(
        *(term for mode, factor in enumerate(factors) for term in (factor, [mode, 20])), range(len(factors))
    )


def sparse_factors(shape, rank, density=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.5, 1.5, (extent, rank)) * (rng.random((extent, rank)) < density) for extent in shape]


def scattered(shape, entries, seed=0):
    rng = np.random.default_rng(seed)
    return el.SparseTensor([rng.integers(0, extent, entries) for extent in shape], rng.random(entries), shape)


def match(found, planted):
    """The worst component's product of cosines, under the best pairing."""
    cosines = [(a / np.linalg.norm(a, axis=0)).T @ (b / np.linalg.norm(b, axis=0)) for a, b in zip(found, planted)]
    scores = np.prod(cosines, axis=0)
    return scores[linear_sum_assignment(-scores)].min()


def true_fit(model, dense):
    return 1 - np.linalg.norm(dense - model.to_dense()) / np.linalg.norm(dense)
