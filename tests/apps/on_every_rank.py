"""Word mover's distance and ALS give on several ranks what they give on one."""

import numpy as np
import scipy.sparse as sp

import einloom as el

rng = np.random.default_rng(0)
counts = sp.random_array((500, 90), density=0.06, rng=0, format="csr")
queries, embeddings, spread = rng.random((2, 90)) < 0.05, rng.standard_normal((90, 6)), el.distribute(counts)
for options in ({}, {"reg": 1e-3}, {"k": 4}, {"tol": 0, "max_iter": 10}):
    np.testing.assert_allclose(*(el.wmd(queries, own, embeddings, **options) for own in (spread, counts)), atol=1e-6)
for implicit in (True, False):
    ours, alone = (el.als(own, 3, implicit=implicit, max_iter=3) for own in (spread, counts))
    np.testing.assert_allclose(ours.to_dense(), alone.to_dense(), atol=1e-7)
    np.testing.assert_array_equal(ours.seen, alone.seen)
print("passed")
