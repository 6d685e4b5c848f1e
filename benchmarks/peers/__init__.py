"""The libraries that einloom is compared with.

A peer is a module in this folder, listed in `NAMES`. It has a `VERSION`, and for each operation that it offers a
function of that name, which takes the operands, prepares them, and yields a `Contender` for each of its modes. Every
call allocates a fresh output. A peer whose import fails is missing.
"""

import importlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any

from benchmarks.timing import Contender, fastest

ON_THREADS = ("aocl", "graphblas", "mkl", "numpy", "pytblis", "pytorch", "scipy")
OFFERED_BY = {
    **dict.fromkeys(("spmm", "spmv"), ("aocl", "mkl", "pytorch", "scipy")),
    **dict.fromkeys(("ttm", "mttkrp"), ("scipy",)),
    "contract": ("numpy", "pytblis", "pytorch"),
    "sddmm": ("pytorch",),
    "spgemm": ("graphblas", "mkl", "scipy"),
    "masked": ("graphblas",),
}
ON_RANKS = ("ctf", "dtensor", "jax", "mpi4py")
DECOMPOSING = ("alto", "splatt", "pyttb", "tensorly")  # each with the functions that its suite calls
NAMES = (*ON_THREADS, *ON_RANKS, "z3", *DECOMPOSING)

versions: dict[str, str] = {}  # every peer asked for in this process, for the report


@cache
def load(name: str) -> ModuleType | None:
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except (ImportError, OSError) as error:
        versions[name] = f"missing ({error})"
        return None
    versions[name] = module.VERSION
    return module


def prepare(names: Iterable[str], operation: str, *operands: Any) -> dict[str, Contender]:
    """Each of the named peers that is installed, in its fastest mode for these operands."""
    return {
        name: fastest(replace(mode, pinned=True) for mode in getattr(module, operation)(*operands))
        for name in names
        if name in OFFERED_BY[operation] and (module := load(name))
    }
