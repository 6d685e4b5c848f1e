"""TensorLy, on NumPy."""

from collections.abc import Callable

import numpy as np
import tensorly
from tensorly.decomposition import parafac

VERSION = tensorly.__version__


def cp(tensor: np.ndarray, start: list[np.ndarray]) -> Callable:
    """A function of a number of iterations, which gives the fit."""

    def fitted(count: int) -> float:
        init = np.ones(rank := start[0].shape[1]), [factor.copy() for factor in start]
        return 1 - parafac(tensor, rank, count, init=init, tol=1e-300, return_errors=True)[1][-1]

    return fitted
