"""Tucker decomposition by higher-order orthogonal iteration."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einloom.api.eager import einsum
from einloom.api.program import program
from einloom.apps.data import Data, Start, checked_data, checked_start, require_values
from einloom.apps.iteration import Loop, State, Step
from einloom.apps.least_squares import others
from einloom.apps.model import fit_of, from_data
from einloom.apps.options import whole_number
from einloom.apps.ranks import placed
from einloom.apps.subspace import leading_vectors
from einloom.apps.tucker_model import TuckerModel, unfolded
from einloom.machine.memory import require_memory

EXACT_UP_TO = 128  # on the shorter side of a projection, up to which its Gram matrix is decomposed
STORED_UP_TO = 1 << 22  # numbers in a projection, or the tensor's entries times `STORED_FOR_EACH`; else it is implicit
STORED_FOR_EACH = 4
STORED_STEPS, IMPLICIT_STEPS = 4, 2  # of subspace iteration from the factor so far


def tucker(
    tensor: Any,
    ranks: int | Sequence[int],
    *,
    max_iter: int = 50,
    tol: float = 1e-5,
    seed: int | None = 0,
    init: str | Sequence[np.ndarray] | TuckerModel = "random",
    restarts: int = 1,
    callback: Callable[[Step[TuckerModel]], object] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 60,
) -> TuckerModel:
    """A core of shape `ranks` and orthonormal factors whose product is near a sparse or dense tensor.

    One number is the rank of every mode. The options are as for `cp`.

    >>> tucker(np.ones((2, 3, 4)), ranks=1).core.round(3)
    array([[[4.899]]])
    """
    loop = Loop(max_iter, tol, seed, restarts, callback, progress, checkpoint, checkpoint_seconds)
    data, squares = checked_data(tensor)
    require_values(data, squares)
    wanted = [whole_number(rank, "a rank") for rank in (ranks if np.iterable(ranks) else [ranks] * data.ndim)]
    if len(wanted) != data.ndim:
        raise ValueError(f"the tensor has {data.ndim} modes, so it needs as many ranks, not {len(wanted)}")
    for mode, (rank, extent) in enumerate(zip(wanted, data.shape)):
        if rank > extent:
            raise ValueError(f"the rank {rank} of mode {mode} is above its extent, {extent}; use {extent} at most")
    nbytes = 4 * (math.prod(wanted) + sum(map(math.prod, zip(wanted, data.shape)))) * data.dtype.itemsize
    require_memory(nbytes, f"a model of ranks {tuple(wanted)} for the shape {data.shape}", "use lower ranks")
    return loop.run(_Orthogonal(data, squares, wanted, checked_start(init, data.shape, wanted, data.dtype)))


@program
def sweep(tensor: Any, factors: list, room: int) -> tuple[list, Any]:
    """Each factor in turn, then the core, and its squares. A projection of more than `room` numbers is never stored."""
    order, ranks = tensor.ndim, [factor.shape[1] for factor in factors]
    modes, columns = list(range(order)), list(range(order, 2 * order))

    def terms(chosen: Sequence[int]) -> list:
        return [tensor, modes, *(term for mode in chosen for term in (factors[mode], [mode, columns[mode]]))]

    for mode in modes:
        rest, projection = others(modes, mode), None
        if tensor.shape[mode] * math.prod(others(ranks, mode)) <= room:
            projection = einsum(*terms(rest), [mode, *others(columns, mode)])
            factors[mode] = _leading(projection.reshape(tensor.shape[mode], -1), factors[mode])
            continue
        for _ in range(IMPLICIT_STEPS):
            core = einsum(*terms(modes), columns)
            factors[mode] = np.linalg.qr(einsum(*terms(rest), core, columns, [mode, columns[mode]]))[0]
    if projection is None:
        core = einsum(*terms(modes), columns)
    else:
        core = einsum(projection, [order - 1, *columns[:-1]], factors[-1], [order - 1, columns[-1]], columns)
    return [*factors, core], (core * core).sum()


def _leading(matrix: Any, vectors: Any) -> Any:
    """Orthonormal columns that span the leading left singular vectors, or come nearer to them than `vectors` do."""
    (rows, columns), rank = matrix.shape, vectors.shape[1]
    if rank == rows:
        return vectors
    if columns <= rank:
        return np.linalg.qr(matrix @ np.eye(columns, rank, dtype=matrix.dtype))[0]
    if rows <= min(columns, EXACT_UP_TO):
        return np.linalg.eigh(matrix @ matrix.T)[1][:, -rank:]
    if columns <= EXACT_UP_TO:
        return np.linalg.qr(matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, : -rank - 1 : -1])[0]
    for _ in range(STORED_STEPS):
        vectors = np.linalg.qr(matrix @ (matrix.T @ vectors))[0]
    return vectors


class _Orthogonal:
    """Its state is the factors, and after a sweep the core."""

    kind = TuckerModel

    def __init__(self, data: Data, squares: float, ranks: list[int], init: Start) -> None:
        self.data, self.squares, self.ranks, self.init = data, squares, ranks, init
        self.options: dict[str, Any] = {"ranks": ranks}
        self.room = max(
            STORED_UP_TO, data.size if (nnz := getattr(data, "nnz", None)) is None else STORED_FOR_EACH * nnz
        )

    def start(self, init: Start, rng: np.random.Generator) -> State:
        data = self.data
        if init == "svd":
            init = [leading_vectors(data, mode, rank, rng) for mode, rank in enumerate(self.ranks)]
        elif isinstance(init, str):
            init = [rng.random(shape).astype(data.dtype, copy=False) for shape in zip(data.shape, self.ranks)]
        return [np.ascontiguousarray(np.linalg.qr(factor)[0]) for factor in init]

    def sweep(self, state: State) -> tuple[State, float]:
        self.data, state = placed(sweep, self.data, state[: self.data.ndim], self.room)
        state, kept = sweep(self.data, state, self.room)
        return state, fit_of(self.squares - float(kept), self.squares)

    def model(self, state: State) -> TuckerModel:
        """Each factor is turned so that the core's slices are orthogonal, and its columns have positive sums."""
        *factors, core = state
        for mode, factor in enumerate(factors):
            slices = unfolded(core, mode)
            turn = np.linalg.eigh(slices @ slices.T)[1][:, ::-1]
            turn = np.where(factor.sum(0) @ turn < 0, -turn, turn)
            factors[mode], core = factor @ turn, np.moveaxis(np.tensordot(turn, core, (0, mode)), 0, mode)
        return TuckerModel(core=np.ascontiguousarray(core), factors=factors, **from_data(self.data, self.squares))
