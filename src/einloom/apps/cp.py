"""CP decomposition by alternating least squares."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from einloom.api.eager import einsum
from einloom.api.operands import is_sparse
from einloom.api.program import program
from einloom.api.tensor import SparseTensor
from einloom.apps.completion import Completion, held_out
from einloom.apps.cp_model import CPModel, starting_factors
from einloom.apps.data import Data, Start, checked_data, checked_start, require_values
from einloom.apps.devices import replayed
from einloom.apps.iteration import Loop, State, Step
from einloom.apps.least_squares import Constants, hadamard, mttkrp, others, solved, with_indices
from einloom.apps.model import fit_of, from_data
from einloom.apps.options import not_negative, whole_number
from einloom.apps.ranks import placed, team_of


def cp(
    tensor: Any,
    rank: int,
    *,
    max_iter: int = 50,
    tol: float = 1e-5,
    seed: int | None = 0,
    init: str | Sequence[np.ndarray] | CPModel = "random",
    restarts: int = 1,
    ridge: float | None = None,
    nonnegative: bool = False,
    completion: bool = False,
    holdout: float | SparseTensor | None = None,
    callback: Callable[[Step[CPModel]], object] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 60,
) -> CPModel:
    """A sum of `rank` outer products that is near a sparse or dense tensor, by least squares.

    It stops when the fit changes by less than `tol`. Of `restarts` starts, the first is `init` and the rest are random.
    `ridge` weighs the squares of the factors. With `completion`, absent entries are unknown instead of 0, and `holdout`
    is a share of the entries, or other entries, to measure the error on. `callback` gets each `Step`, and ends the run
    by returning true. A `checkpoint` file is written on the way, and resumed if it is there. Ctrl-C returns the best
    model so far. For a `DistTensor`, all ranks call it, and each gets the whole model.
    A tensor on a GPU is fitted there.

    >>> round(cp(np.ones((2, 3, 4)), rank=1).fit, 4)
    1.0
    """
    loop = Loop(max_iter, tol, seed, restarts, callback, progress, checkpoint, checkpoint_seconds)
    rank, ridge = whole_number(rank, "rank"), None if ridge is None else not_negative(ridge, "ridge")
    data, squares = checked_data(tensor)
    start = checked_start(
        init.balanced() if isinstance(init, CPModel) else init, data.shape, [rank] * data.ndim, data.dtype
    )
    if not completion:
        if holdout is not None:
            raise ValueError("holdout needs completion=True: otherwise the entries that are held out would count as 0")
        method = Alternating(data, squares, rank, start, ridge or 0.0, bool(nonnegative))
        del tensor, data  # on ranks, it may go on with a copy that lies elsewhere
        return loop.run(method)
    if not is_sparse(data):
        raise TypeError("completion needs a sparse tensor, whose stored entries are the known ones")
    known, kept_back = held_out(data, holdout, loop.shared_seed(data))
    if known is not data:
        data, squares = checked_data(known)
    return loop.run(Completion(data, squares, rank, start, ridge, bool(nonnegative), kept_back))


@program
def sweep(tensor: Any, state: list, constants: Constants, nonnegative: bool, dense: bool) -> list:
    """Each factor in turn, and its Gram matrix. Last comes ‖tensor - model‖² less ‖tensor‖²."""
    factors, grams = state[: tensor.ndim], state[tensor.ndim :]
    for modes, products_for in _halves(tensor, factors) if dense else [(range(tensor.ndim), tensor)]:
        for mode in modes:
            gram = hadamard(others(grams, mode))
            products = _dense_mttkrp(products_for, modes, factors, mode) if dense else mttkrp(tensor, factors, mode)
            factors[mode] = solved(products, constants.steadied(gram), factors[mode], nonnegative)
            grams[mode] = factors[mode].T @ factors[mode]
    return [*factors, *grams, einsum("rs,rs->", gram, grams[-1]) - 2 * einsum("ir,ir->", products, factors[-1])]


def _halves(tensor: Any, factors: list) -> Any:
    """Each half of the modes, with the tensor contracted over the other half, once that has its turn."""
    modes, column = list(range(tensor.ndim)), tensor.ndim
    middle = min(modes[1:], key=lambda m: math.prod(tensor.shape[:m]) + math.prod(tensor.shape[m:]))
    for own, rest in ((modes[:middle], modes[middle:]), (modes[middle:], modes[:middle])):
        yield own, einsum(tensor, modes, *with_indices(factors, rest, column), [*own, column])


def _dense_mttkrp(half: Any, modes: Sequence[int], factors: list, mode: int) -> Any:
    column = len(factors)
    return einsum(half, [*modes, column], *with_indices(factors, set(modes) - {mode}, column), [mode, column])


class Alternating:
    kind = CPModel

    def __init__(self, data: Data, squares: float, rank: int, init: Start, ridge: float, nonnegative: bool) -> None:
        require_values(data, squares)
        self.data, self.squares, self.rank, self.init = data, squares, rank, init
        self.options: dict[str, Any] = {"rank": rank, "ridge": ridge, "nonnegative": nonnegative, "completion": False}
        self._fixed = Constants.of(rank, data, ridge), nonnegative, not is_sparse(data)
        self._sweep = replayed(sweep, data)

    def start(self, init: Start, rng: np.random.Generator) -> State:
        factors = starting_factors(self.data, self.rank, init, rng, self.squares, self.options["nonnegative"])
        return [*factors, *(einsum("ir,is->rs", factor, factor) for factor in factors)]

    def sweep(self, state: State) -> tuple[State, float]:
        self.data, state = placed(sweep, self.data, state, *self._fixed)
        *state, excess = self._sweep(self.data, state, *self._fixed)
        return state, fit_of(self.squares + float(excess), self.squares)

    def model(self, state: State) -> CPModel:
        settings = {name: self.options[name] for name in ("ridge", "nonnegative")}
        model = CPModel.normalised(state[: self.data.ndim], in_place=team_of(self.data).ranks > 1)  # gathered copies
        return replace(model, **settings, **from_data(self.data, self.squares))
