"""Cases turned into operands. Generated patterns are cached in the user's cache folder."""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import einloom as el
from benchmarks import generators
from benchmarks.cases import Case, Variant


def dense(dtype: np.dtype, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Arrays of values in [-1, 1], aligned however NumPy allocates them."""
    rng = np.random.default_rng(1)
    return [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]


def cached(case: Case, suffix: str, write: Callable[[Path], object]) -> Path:
    """A file that `write` makes from a case, once."""
    recipe = (
        case.source
        if case.path
        else inspect.getsource(generators) + repr((case.source.func.__name__, case.source.args))
    )
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "einloom-benchmarks")
    path = folder / f"{case.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(unfinished := path.with_suffix(f".{os.getpid()}{suffix}"))
        unfinished.replace(path)
    return path


def generated(case: Case) -> generators.Pattern:
    if not case.large:
        return case.source()
    with np.load(
        cached(case, ".npz", lambda path: np.savez(path, **dict(zip(("coords", "shape"), case.source()))))
    ) as arrays:
        return arrays["coords"], tuple(arrays["shape"].tolist())


def text_file(case: Case) -> Path:
    """A .tns file as FROSTT has them, with six digits for each value."""

    def write(path: Path) -> None:
        coords, values, shape = entries(case)
        line = "%d " * len(shape) + "%.6g\n"
        with path.open("w") as file:
            for block in (slice(start, start + 2**16) for start in range(0, len(values), 2**16)):
                file.write("".join(line % row for row in zip(*(coords[:, block] + 1).tolist(), values[block].tolist())))

    return cached(case, ".tns", write)


@lru_cache(maxsize=1)
def entries(case: Case) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """The coordinates, values and shape of a case."""
    values = None
    if case.path:
        stored = el.read(case.path)
        coords, values, shape = stored.coords, None if case.pattern else stored.values, stored.shape
    else:
        coords, shape = generated(case)
    if case.relabel:
        labels, inverse = np.unique(coords, return_inverse=True)
        coords, shape = inverse.reshape(coords.shape), (len(labels),) * len(shape)
    if values is None:
        values = np.random.default_rng(2).uniform(0.5, 1.5, coords.shape[1])
    return coords.astype(np.int32), values, shape


def matrix(variant: Variant) -> sp.csr_array:
    """A plain SciPy matrix with sorted 32-bit indices. Stored zeros stay stored."""
    coords, values, shape = entries(variant.case)
    return sp.csr_array((values.astype(variant.dtype), tuple(coords)), shape=shape)


def tensor(variant: Variant) -> "el.SparseTensor":
    coords, values, shape = entries(variant.case)
    return el.SparseTensor(coords, values.astype(variant.dtype), shape)
