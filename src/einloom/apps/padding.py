"""Rounding sizes up, so that calls on inputs of about one size share a plan. Making one takes 5 to 500 ms."""

from typing import Any

import numpy as np

from einloom.api.tensor import SparseTensor
from einloom.storage.statistics import bucket

BITS = 4  # significant ones of a rounded size: at most 12% over, and 8 plans for each doubling
ENTRY_STEP = 256  # a kernel takes about as long to launch as to walk so many entries


def rounded(count: int, step: int) -> int:
    """Up to a multiple of `step`, a power of two, and to `BITS` bits."""
    return bucket(count + -count % step, BITS)


def power_of_two(count: int, least: int = 1) -> int:
    return max(1 << (count - 1).bit_length(), least)


def padded_rows(matrix: Any, step: int) -> SparseTensor:
    """A CSR matrix of SciPy's, and after its rows some that mean nothing, with what rounds its entries up."""
    (height, width), extra = matrix.shape, -matrix.nnz % ENTRY_STEP * bool(matrix.shape[1])
    rows, columns = np.divmod(np.arange(extra), width)
    own = np.repeat(np.arange(height), np.diff(matrix.indptr))
    return SparseTensor(
        [np.append(own, height + rows), np.append(matrix.indices, columns)],
        np.append(matrix.data, np.ones(extra, matrix.dtype)),
        (rounded(height + -(-ENTRY_STEP // max(width, 1)), step), width),
    )
