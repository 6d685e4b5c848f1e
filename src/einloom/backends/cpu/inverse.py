"""Inverses of small symmetric positive definite matrices, which take less time than a call of LAPACK does."""

from collections.abc import Callable

import numpy as np

from einloom.graph.nodes import Node
from einloom.native import arithmetic
from einloom.native.arrays import Array
from einloom.native.buffers import allocator, workspace
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import UNFINISHED, Chunk, generated

LARGEST = 256  # rows; beyond that the matrix leaves the L2 cache, and LAPACK's blocks win
STACK_ROWS = 32  # up to here a matrix is worked on in the stack
STEP_SECONDS = 0.1e-9  # for each of rows**3, on an AMD Zen 5


def inverter(node: Node) -> Callable[[np.ndarray], np.ndarray] | None:
    """None if LAPACK should do all. It does the matrices of a batch that turn out not to be of this kind."""
    rows, dtype = node.shape[-1], node.dtype
    if dtype.kind != "f" or not node.size or rows > LARGEST:
        return None
    count, create, like = node.size // rows**2, allocator(node.shape, dtype, always_aligned=True), np.empty(0, dtype)
    split = split_work(count * (rows + 4) ** 3 * STEP_SECONDS if count > 1 else 0)
    job = _invert.job(split, like, like, like, count, rows=rows)
    _, padded, pitch = _sizes(rows, dtype)
    scratch = (split.threads, (padded + 1) * pitch) if rows > STACK_ROWS else None

    def invert(matrices: np.ndarray) -> np.ndarray:
        matrices = np.ascontiguousarray(matrices, dtype)
        if job(matrices, inverses := create(), workspace("scratch", scratch, dtype) if scratch else like):
            left = np.isnan(inverses[..., 0, 0])
            inverses[left] = np.linalg.inv(matrices[left])
        return inverses

    return invert


def _sizes(rows: int, dtype: np.dtype) -> tuple[int, int, int]:
    """Lanes, rows in whole vectors, and an odd number of those as the pitch, to spread a column over a cache."""
    lanes = host_target().unit.width // dtype.itemsize
    return lanes, rows + -rows % lanes, (-(-rows // lanes) | 1) * lanes


@generated
def _invert(
    code: Code, chunk: Chunk, matrices: Array, inverses: Array, scratch: Array, count: Value, rows: int
) -> None:
    """Sweeping every pivot of the lower triangle leaves minus the inverse. A failure leaves NaN in its corner."""
    dtype, status = matrices.dtype, code.variable(0)
    lanes, padded, pitch = _sizes(rows, dtype)
    size = (padded + 1) * pitch
    work = scratch.from_(chunk.slot * size) if rows > STACK_ROWS else Array.on_stack(code, size, dtype)
    line = work.from_(padded * pitch)  # the pivot's row and column
    with code.loop(*chunk.evenly(count)) as number, code.escapable() as next_matrix:
        matrix, inverse = matrices.from_(number * rows**2), inverses.from_(number * rows**2)
        work.from_(rows * pitch).clear((padded - rows) * pitch)

        def give_up_if(condition: Value) -> None:
            with code.if_(condition, rare=True):
                inverse[0] = np.nan
                status.set(UNFINISHED)
                next_matrix()

        with code.loop(0, rows) as row:
            with code.loop(0, row + 1) as column:
                work[row * pitch + column] = entry = matrix[row * rows + column]
                give_up_if(entry.differs(matrix[column * rows + row]))
            with code.loop(row + 1, (row | (lanes - 1)) + 1) as column:  # the rest of the vector, which is not used
                work[row * pitch + column] = 0
        with code.loop(0, rows) as pivot:
            diagonal = work[pivot * pitch + pivot]
            give_up_if(~((diagonal > float(np.finfo(dtype).tiny)) & (diagonal < np.inf)))
            scale, own = 1 / diagonal, work.from_(pivot * pitch)
            with code.loop(0, pivot + 1, lanes) as at:
                line.store(at, own.load(at, lanes, lanes), lanes, lanes)
            with code.loop(pivot + 1, padded) as row:
                line[row] = work[row * pitch + pivot]
            with code.loop(0, rows, lanes) as first:
                weights = [-(line[first + row] * scale) for row in range(lanes)]
                with code.loop(0, first + 1, lanes) as at:
                    vector, block = line.load(at, lanes, lanes), work.from_(first * pitch + at)
                    for lane, weight in enumerate(weights):
                        term = arithmetic.apply("multiply", vector, weight)
                        total = arithmetic.accumulate("add", block.load(lane * pitch, lanes, lanes), term)
                        block.store(lane * pitch, total, lanes, lanes)
            with code.loop(0, pivot, lanes) as at:
                own.store(at, arithmetic.apply("multiply", line.load(at, lanes, lanes), scale), lanes, lanes)
            with code.loop(pivot + 1, rows) as row:
                work[row * pitch + pivot] = line[row] * scale
            own[pivot] = -scale
        with code.loop(0, rows) as row, code.loop(0, row + 1) as column:
            inverse[row * rows + column] = inverse[column * rows + row] = -work[row * pitch + column]
    code.return_(status.get())
