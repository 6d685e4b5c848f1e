"""NumPy's contractions, which go to OpenBLAS."""

from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Contender

VERSION = np.__version__


def contract(subscripts: str, a: np.ndarray, b: np.ndarray) -> Iterator[Contender]:
    path = np.einsum_path(subscripts, a, b, optimize=True)[0]
    yield Contender(lambda: np.ascontiguousarray(np.einsum(subscripts, a, b, optimize=path)), "einsum")
    left, right, output = subscripts.replace("->", ",").split(",")
    swapped = f"{right},{left}->{output}"
    yield Contender(lambda: np.ascontiguousarray(np.einsum(swapped, b, a, optimize=path)), "operands swapped")
    if set(left) & set(right) & set(output):  # a batch, where plain loops may beat a call of BLAS for each matrix
        yield Contender(lambda: np.einsum(subscripts, a, b, order="C"), "without BLAS")
