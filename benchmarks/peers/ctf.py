"""The Cyclops Tensor Framework, through its Python interface. It must be built on the MPI that mpi4py loads."""

import ctypes
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from string import ascii_lowercase

import numpy as np

from benchmarks.lockstep import WORLD
from benchmarks.peers.native import pointer
from benchmarks.programs import Benchmark, Namespace, Tensor, as_tuple
from benchmarks.timing import Contender

PATH_VARIABLE = "CTF_PYTHON_PATH"
if PATH_VARIABLE not in os.environ:
    raise ImportError(f"set {PATH_VARIABLE} to the folder lib_python of a build of CTF")
sys.path.append(os.environ[PATH_VARIABLE])
ctf = importlib.import_module("ctf")

VERSION = f"the build in {PATH_VARIABLE}"


def softmax(x: Tensor) -> Tensor:
    """Without the shift by the greatest entry, which CTF cannot find along a mode and these inputs do not need."""
    weights, modes = ctf.exp(x), ascii_lowercase[: x.ndim]
    totals = ctf.einsum(f"{modes}->{modes[:-1]}", weights)
    return ctf.einsum(f"{modes},{modes[:-1]}->{modes}", weights, 1.0 / totals)


def relu(x: Tensor) -> Tensor:
    result = ctf.abs(x)
    modes = ascii_lowercase[: x.ndim]
    return ctf.einsum(f"{modes}->{modes}", x, out=result, out_scale=1) * 0.5


CTF = Namespace(ctf.einsum, softmax, relu)


def by_rows(array: np.ndarray) -> Tensor:
    """CTF deals rows out in turn; it has no layout in blocks."""
    modes = ascii_lowercase[: array.ndim]
    tensor = ctf.tensor(array.shape, idx=modes, prl=ctf.idx_partition([WORLD.size], modes[0]))
    positions = np.arange(array.size).reshape(array.shape)[WORLD.rank :: WORLD.size].ravel()
    tensor.write(positions, array.ravel()[positions])
    return tensor


def whole(tensor: Tensor) -> np.ndarray:
    """CTF's own `to_nparray` fails under NumPy 2."""
    array, (positions, values) = np.zeros(tensor.shape), tensor.read_local()
    array.flat[positions] = values
    return WORLD.allreduce(array)


def program(benchmark: Benchmark, operands: list[np.ndarray]) -> Iterator[Contender]:
    tensors = [by_rows(each) for each in operands]

    def call() -> tuple[Tensor, ...]:
        return as_tuple(benchmark.function(CTF, *tensors))

    yield Contender(call, "einsum", lambda: list(map(whole, call())))


def gemm(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    """The BLAS that CTF is linked to, on square matrices."""
    dgemm = ctypes.CDLL(sys.modules["ctf.tensor"].__file__).dgemm_
    side, one, zero = map(ctypes.byref, (ctypes.c_int(len(a)), ctypes.c_double(1), ctypes.c_double(0)))
    head = b"N", b"N", side, side, side, one, pointer(b), side, pointer(a), side, zero
    return lambda: dgemm(*head, pointer(np.empty_like(a)), side)
