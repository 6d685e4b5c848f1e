"""The comment in which our text files keep what their formats leave out: `einloom shape=4x5x6 dtype=int8 entries=7`."""

import re
from typing import NamedTuple

import numpy as np

from einloom.distributed.transport import ALONE, Transport

# The type in which each kind of number is printed and parsed. It holds every narrower one exactly.
_WIDE = {"b": "int64", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}
_PATTERN = re.compile(
    r"einloom\s+shape=(\d+(?:x\d+)*)\s+dtype=(bool|u?int(?:8|16|32|64)|float(?:16|32|64)|complex(?:64|128))"
    r"\s+entries=(\d+)"
)


class Stamp(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    entries: int

    def __str__(self) -> str:
        return f"einloom shape={'x'.join(map(str, self.shape))} dtype={self.dtype.name} entries={self.entries}"


def find_stamp(comments: str) -> Stamp | None:
    found = _PATTERN.search(comments)
    return Stamp(tuple(map(int, found[1].split("x"))), np.dtype(found[2]), int(found[3])) if found else None


def wide_type(dtype: np.dtype) -> np.dtype:
    """Return the type in which values of `dtype` pass through text."""
    wide = np.dtype("uint64" if dtype.name == "uint64" else _WIDE[dtype.kind])
    if dtype.itemsize > wide.itemsize:
        raise ValueError(f"a text format would round {dtype} to {wide}; write .npy")
    return wide


def with_signed_nans(text: bytes, values: np.ndarray) -> bytes:
    """`text` lists `values`. Python and SciPy print no sign before a NaN, though arithmetic gives most NaNs one."""
    if not np.isnan(values).any():
        return text
    parts = np.ascontiguousarray(values).view(float)
    signs = iter(np.signbit(parts[np.isnan(parts)]).tolist())
    return re.sub(rb"(?i)-?(\+?nan)", lambda found: b"-nan" if next(signs) else found[1], text)


def narrow(values: np.ndarray, dtype: np.dtype, team: Transport = ALONE) -> np.ndarray:
    """Return `values` in the stamped type, unless the file has since been given values that this would change."""
    with np.errstate(all="ignore"):
        narrowed = (values if dtype.kind == "c" else values.real).astype(dtype, copy=False)
        return (
            narrowed
            if all(team.share(narrowed is values or np.array_equal(narrowed, values, equal_nan=True)))
            else values
        )
