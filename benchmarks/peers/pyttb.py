"""pyttb, the Tensor Toolbox for Python."""

from collections.abc import Callable

import numpy as np
import pyttb

VERSION = pyttb.__version__


def tucker(coords: np.ndarray, values: np.ndarray, shape: tuple[int, ...], start: list[np.ndarray]) -> Callable:
    """A function of a number of iterations, which gives the fit."""
    tensor, ranks = pyttb.sptensor(coords.T.astype(int), values[:, None], shape), [f.shape[1] for f in start]
    return lambda count: pyttb.tucker_als(tensor, ranks, 0, count, init=start, printitn=0)[2]["fit"]
