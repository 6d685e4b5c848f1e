"""NumPy's .npy: one dense array."""

import math
from io import BufferedIOBase
from tokenize import TokenError
from types import SimpleNamespace
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from einloom.io.entries import Entries, require_room


def read(stream: BufferedIOBase) -> np.ndarray:
    return numeric(read_array(stream))


def write(stream: BufferedIOBase, content: Entries | np.ndarray) -> None:
    if isinstance(content, Entries):
        raise ValueError(".npy holds only dense arrays; write a sparse tensor as .npz or .tns, or make it dense first")
    # Given a real file, NumPy writes through C's buffer, and ignores a failure to flush the last of that.
    npy_format.write_array(SimpleNamespace(write=stream.write), content, allow_pickle=False)


def read_header(stream: BufferedIOBase | IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the type."""
    major, _ = npy_format.read_magic(stream)
    read_rest = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read_rest(stream)
    except (SyntaxError, TokenError, ValueError) as error:
        raise ValueError(f"the array's header is damaged or cut off ({str(error)[:200]})") from error
    if dtype.hasobject:
        raise ValueError("the array holds pickled objects, which could run code when loaded; save it as numbers")
    return shape, is_fortran, dtype


def read_array(stream: BufferedIOBase | IO[bytes]) -> np.ndarray:
    """Return the array in this machine's byte order, having checked from its header that it is safe to load."""
    shape, _, dtype = read_header(stream)
    require_room(math.prod(shape), dtype.itemsize)
    stream.seek(0)
    return npy_format.read_array(stream, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)


def numeric(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biufc":
        raise ValueError(f"the array holds {array.dtype}, not numbers")
    return array
