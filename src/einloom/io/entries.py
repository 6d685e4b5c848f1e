"""A sparse tensor as plain arrays, which is all that the formats know of one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from einloom.api.labels import Labels
from einloom.machine.memory import require_memory

MIRRORS: dict[str, Callable] = {"symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}


class Entries(NamedTuple):
    """Stored entries in any order. `coords` is 0-based: an array of shape (ndim, nnz), or a list of its rows."""

    coords: Any
    values: np.ndarray
    shape: tuple[int, ...]
    labels: Labels | None = None


class Part(NamedTuple):
    """Says that the entries to be written are some of a file's."""

    is_first: bool  # so the header comes before them
    entries: int  # in the whole file


def expand_pointers(pointers: np.ndarray, extent: int, nnz: int) -> np.ndarray:
    """Return each entry's coordinate in a compressed mode, whose slice i starts at entry `pointers[i]`."""
    if extent < 0 or pointers.shape != (extent + 1,):
        raise ValueError(f"there are {pointers.size} pointers for {extent} rows or columns")
    if pointers[0] != 0 or pointers[-1] != nnz or (pointers[1:] < pointers[:-1]).any():
        raise ValueError(f"the pointers do not rise from the first to the last of the {nnz} entries")
    return np.repeat(np.arange(extent), np.diff(pointers))


def mirror_of(values: np.ndarray, symmetry: str) -> np.ndarray:
    """The values across the diagonal."""
    if symmetry == "skew-symmetric" and values.dtype.kind == "u":
        raise ValueError("a skew-symmetric matrix cannot be of unsigned integers")
    return MIRRORS[symmetry](values)


def mirrored(coords: list[np.ndarray], values: np.ndarray, symmetry: str) -> tuple[list[np.ndarray], np.ndarray]:
    """All entries of a matrix of which one triangle is listed, unless it is "general"."""
    if symmetry == "general":
        return coords, values
    apart = coords[0] != coords[1]
    both = [np.concatenate([own, other[apart]]) for own, other in zip(coords, coords[::-1])]
    return both, np.concatenate([values, mirror_of(values[apart], symmetry)])


def require_room(count: int, itemsize: int) -> None:
    """Refuse a header that promises more entries, of `itemsize` bytes each, than memory holds."""
    require_memory(
        count * itemsize, f"reading the {count:,} entries that it declares", "check its header, or use a larger machine"
    )
