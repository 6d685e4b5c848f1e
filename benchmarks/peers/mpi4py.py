"""Each program as one would write it with mpi4py and NumPy: in the written order, every tensor split by rows.

Products are calls of `matmul` on views, with no transposed copies. Rows divide evenly among the ranks.
"""

from collections.abc import Iterator
from functools import partial

import mpi4py
import numpy as np
from mpi4py import MPI

from benchmarks import programs
from benchmarks.programs import Benchmark, as_tuple, own_rows
from benchmarks.timing import Contender

VERSION = f"{mpi4py.__version__}, {MPI.get_vendor()[0]}, NumPy {np.__version__}"


class RowSplit:
    """The programs, on this rank's rows of their operands."""

    def __init__(self, comm: MPI.Comm) -> None:
        self.comm = comm

    def whole(self, rows: np.ndarray) -> np.ndarray:
        if self.comm.size == 1:
            return rows
        result = np.empty((len(rows) * self.comm.size, *rows.shape[1:]))
        self.comm.Allgather(rows, result)
        return result

    def summed_rows(self, terms: np.ndarray) -> np.ndarray:
        if self.comm.size == 1:
            return terms
        result = np.empty((len(terms) // self.comm.size, *terms.shape[1:]))
        self.comm.Reduce_scatter_block(np.ascontiguousarray(terms), result)
        return result

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ self.whole(b)

    def mttkrps(self, x: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, ...]:
        i, j, k = x.shape
        shared = (x.reshape(-1, k) @ self.whole(c)).reshape(i, j, -1)
        a = np.einsum("ijr,jr->ir", shared, self.whole(b))
        b = self.summed_rows(np.einsum("ijr,ir->jr", shared, a))
        terms = (x.reshape(i, -1).T @ a).reshape(j, k, -1)
        return a, b, self.summed_rows(np.einsum("jkr,jr->kr", terms, self.whole(b)))

    def every_mode(self, x: np.ndarray, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
        """A matrix along each mode. The first sums over the split mode: the smaller of its input and result travels."""
        flat = x.reshape(len(x), -1)
        if first.shape[1] < len(first) * self.comm.size:
            flat = self.summed_rows(first.T @ flat)
        else:
            flat = own_rows(self.whole(first).T, self.comm.rank, self.comm.size) @ self.whole(flat)
        done = [len(flat)]
        for matrix in map(self.whole, others):
            batches = flat.reshape(np.prod(done), len(matrix), -1)
            flat = batches[:, :, 0] @ matrix if batches.shape[2] == 1 else matrix.T @ batches
            done.append(matrix.shape[1])
        return flat.reshape(done)

    def transformer(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        """Each rank takes its own sequences through all the weights."""
        *projections, merge, up, down = map(self.whole, weights)
        (b, s, d), (h, e, _) = x.shape, merge.shape
        tokens = x.reshape(-1, d)
        queries, keys, values = ((tokens @ w.reshape(d, -1)).reshape(b, s, h, e).swapaxes(1, 2) for w in projections)
        scores = queries @ keys.swapaxes(2, 3)
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= scores.sum(axis=-1, keepdims=True)
        heads = np.empty((b, s, h, e))
        np.matmul(scores, values, out=heads.swapaxes(1, 2))
        attended = heads.reshape(b * s, -1) @ merge.reshape(-1, d)
        attended += tokens
        hidden = attended @ up
        attended += np.maximum(hidden, 0, out=hidden) @ down
        return attended.reshape(x.shape)


# The other programs use nothing but `product`, and run as they are written.
REWRITTEN = {
    programs.mttkrps: RowSplit.mttkrps,
    programs.tucker: RowSplit.every_mode,
    programs.four_index: RowSplit.every_mode,
    programs.transformer: RowSplit.transformer,
}


def program(benchmark: Benchmark, operands: list[np.ndarray], comm: MPI.Comm = MPI.COMM_WORLD) -> Iterator[Contender]:
    split, function = RowSplit(comm), REWRITTEN.get(benchmark.function, benchmark.function)
    call = partial(function, split, *(own_rows(each, comm.rank, comm.size) for each in operands))
    yield Contender(call, "by rows", lambda: [split.whole(result) for result in as_tuple(call())])
