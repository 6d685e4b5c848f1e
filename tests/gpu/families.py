"""The families of generated kernels. Run as a module, it compiles each for sm_90, which needs no GPU."""

from itertools import cycle
from unittest import mock

import numpy as np

import einloom as el


def _einsum(subscripts):
    return lambda *operands: np.einsum(subscripts, *operands, optimize=True), subscripts.partition("->")[0]


def _sampled(s, u, v):
    return s * np.einsum("ir,jr->ij", u, v, optimize=True)


# A function, and the indices of its operands. The first operand is sparse, unless it has the index r.
FAMILIES = {
    "spmv": _einsum("ij,j->i"),
    "spmm": _einsum("ij,jr->ir"),
    "transposed": _einsum("ij,ir->jr"),
    "sddmm": (_sampled, "ij,ir,jr"),
    "fused": (lambda s, u, v: _sampled(s, u, v) @ v, "ij,ir,jr"),
    "mttkrp": _einsum("ijk,ir,kr->jr"),
    "ttm": _einsum("ijk,jr->ikr"),
    "elementwise": (lambda x, y: np.exp(-x * x) / (2 + y.T * y.T), "ir,ri"),
    "reduction": (lambda x: (x * x).sum(axis=0), "ir"),
}


def operands_of(terms, sizes, dtype, rng):
    """And the plain arrays that they stand for."""
    arrays = [(rng.random([sizes[index] for index in term]) - 0.4).astype(dtype) for term in terms.split(",")]
    if "r" in terms.split(",")[0]:
        return arrays, arrays
    rows, columns, *rest = arrays[0].shape
    chance = np.add.outer(*(rng.choice([-1, 0.002, 0.02, 1], n, p=[0.1, 0.7, 0.15, 0.05]) for n in (rows, columns)))
    arrays[0] *= rng.random(arrays[0].shape) < chance.reshape(rows, columns, *[1] * len(rest))
    return [el.sparse(arrays[0]), *arrays[1:]], arrays


def _compile_all():
    from triton.backends.compiler import GPUTarget

    from einloom.api.operands import DEVICE_TYPES
    from einloom.backends.gpu import compiler, runner
    from tests.gpu.device import put

    def compile_only(text, kinds, warps, _):
        print(name, len(compiler.compiled(text, kinds, warps, GPUTarget("cuda", 90, 32)).asm["cubin"]))
        return lambda *_: None

    DEVICE_TYPES.add("cpu")
    for dtype in ("f2", "f4"):
        with mock.patch.object(runner, "launcher", compile_only):
            name = "panels"
            put(el.sparse(np.ones((32, 32), dtype))) @ put(np.ones((32, 128), dtype))
    for (name, (function, terms)), dtype in zip(FAMILIES.items(), cycle(["f4", "f2", "f8"])):  # noqa: B007
        operands, _ = operands_of(terms, {"i": 200, "j": 300, "k": 9, "r": 48}, dtype, np.random.default_rng(0))
        with mock.patch.object(runner, "launcher", compile_only):
            el.program(function)(*map(put, operands))


if __name__ == "__main__":
    _compile_all()
