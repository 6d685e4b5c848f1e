"""Dense products, as batched matrix products."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from einloom.backends.cpu.buffers import allocate
from einloom.graph.nodes import Contract, Node
from einloom.machine.host import get_num_threads
from einloom.schedule.matrices import matrix_modes

THREADED_FROM = 1e5  # flops. BLAS runs smaller products on one thread whatever its setting, so that is left alone.


def matrix_product(node: Node) -> Callable[..., np.ndarray]:
    assert isinstance(node.operation, Contract)
    modes, dtype, threaded = matrix_modes(node), node.operation.accumulator, node.flops >= THREADED_FROM
    batch = tuple(node.extents[index] for index in modes.batch)
    m, k, n = (math.prod(node.extents[index] for index in group) for group in (modes.rows, modes.inner, modes.columns))
    made, turn_back = [node.shape[mode] for mode in modes.output], tuple(map(modes.output.index, node.output))

    def run(*operands: np.ndarray) -> np.ndarray:
        left = _for_blas(operands[modes.first].transpose(modes.left).reshape(*batch, m, k), dtype)
        right = _for_blas(operands[1 - modes.first].transpose(modes.right).reshape(*batch, k, n), dtype)
        result = allocate((*batch, m, n), dtype)
        with np.errstate(all="ignore"):
            if threaded:
                with blas_threads():
                    np.matmul(left, right, out=result)
            else:
                np.matmul(left, right, out=result)
            return result.reshape(made).transpose(turn_back).astype(node.dtype, copy=False)

    return run


def _for_blas(matrices: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NumPy multiplies by plain loops, a hundred times slower, unless rows or columns are contiguous."""
    unit, leading = sorted(matrices.strides[-2:])
    if matrices.dtype == dtype and (matrices.flags.forc or (unit == dtype.itemsize < leading)):
        return matrices
    return np.ascontiguousarray(matrices, dtype)


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads() -> Iterator[None]:
    """Give BLAS einloom's number of threads, and its own back afterwards."""
    wanted = get_num_threads()
    changed = [(library, own) for library in _libraries() if (own := library.get_num_threads()) != wanted]
    for library, _ in changed:
        library.set_num_threads(wanted)
    try:
        yield
    finally:
        for library, own in changed:
            library.set_num_threads(own)
