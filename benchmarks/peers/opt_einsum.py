"""opt_einsum, which orders one product at a time and leaves the steps to NumPy."""

from functools import cache

import numpy as np
import opt_einsum

VERSION = opt_einsum.__version__

_expression = cache(opt_einsum.contract_expression)


def einsum(subscripts: str, *operands: np.ndarray) -> np.ndarray:
    """With a cached path."""
    return _expression(subscripts, *(operand.shape for operand in operands))(*operands)
