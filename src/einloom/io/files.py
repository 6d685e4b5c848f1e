"""`read` and `write`: choose the format from the suffix, undo gzip, and name the file in every error."""

import gzip
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np

from einloom.api.devices import moved
from einloom.api.distributed import DistTensor, distribute, gather
from einloom.api.operands import is_sparse
from einloom.api.tensor import SparseTensor, sparse
from einloom.distributed.job import world
from einloom.io import edge_list, frostt, harwell_boeing, matrix_market, npy, npz, parallel
from einloom.io.entries import Entries
from einloom.io.naming import reading, writing
from einloom.machine.atomic import check_replaceable, replacing

# The formats that may leave their base and shape unsaid.
_LIST_READERS = {".tns": frostt.read, ".txt": edge_list.read}
_READERS: dict[str, Callable] = {".mtx": matrix_market.read, ".npy": npy.read, ".npz": npz.read}
_READERS |= dict.fromkeys(harwell_boeing.SUFFIXES, harwell_boeing.read)
_TEXT_FORMATS = ".tns", ".mtx"  # that ranks read and write in parts
_WRITERS: dict[str, Callable] = {
    ".tns": frostt.write,
    ".mtx": matrix_market.write,
    ".npy": npy.write,
    ".npz": npz.write,
}

# The gzip program's default. Python's own, 9, is several times slower on columns of digits.
GZIP_LEVEL = 6


def read(
    path: str | os.PathLike[str],
    *,
    base: int | None = None,
    shape: Sequence[int] | None = None,
    distributed: bool = False,
) -> Any:
    """Return the tensor in a file, as a `SparseTensor` or an array according to how the file stores it.

    The suffix gives the format: .tns, .mtx, .npy, .npz, .txt (an edge list) or Harwell-Boeing's .rua and its kin,
    each with or without .gz. For .tns and .txt, `base` (0 or 1) is the first coordinate and `shape` the extents,
    in place of what the file suggests. A damaged file raises `ValueError`.
    With `distributed`, all ranks call it and get a `DistTensor`: each reads its part of a .tns, .mtx or .npy, and
    rank 0 the rest.

        X = el.read("flights.tns.gz")
    """
    path = Path(path)
    suffix, zipped = _format_of(path, [*_LIST_READERS, *_READERS], "reads")
    if suffix not in _LIST_READERS and (base is not None or shape is not None):
        raise ValueError(f"{path}: base= and shape= are for .tns and .txt; a {suffix} file states its own")
    if base not in (None, 0, 1):
        raise ValueError(f"base must be 0 or 1, not {base!r}")
    if distributed:
        if (suffix, zipped) == (".npy", False):
            return parallel.read_npy(path)
        if suffix in _TEXT_FORMATS and not zipped:
            return parallel.read_entries(
                path, partial(frostt.read, base=base, shape=shape) if suffix == ".tns" else matrix_market.read
            )
        return distribute(world().together(lambda: None if world().rank else read(path, base=base, shape=shape)))
    with reading(path):
        with gzip.open(path) if zipped else path.open("rb") as stream:
            if suffix in _LIST_READERS:
                content: Entries | np.ndarray = _LIST_READERS[suffix](stream, base, shape)
            else:
                content = _READERS[suffix](stream)
            stream.seek(0, os.SEEK_END)  # gzip compares its checksum only on reaching the end
        return SparseTensor(*content) if isinstance(content, Entries) else content


def write(path: str | os.PathLike[str], tensor: Any) -> None:
    """Save a dense or sparse tensor as .tns, .mtx, .npy or .npz, with or without .gz.

    `read` gives back the same shape, type and values; a format that cannot promise so raises `ValueError`.
    The file appears whole or not at all. All ranks call it for a `DistTensor`: each writes its part of a sparse .tns or
    .mtx or a dense .npy, and rank 0 anything else.

        el.write("flights.npz", X)
    """
    path = Path(path)
    if isinstance(tensor, DistTensor):
        world().on_root(lambda: check_writable(path))
        suffix, zipped = world().on_root(lambda: _format_of(path, _WRITERS, "writes"))
        if (suffix, zipped) == (".npy", False) and not is_sparse(tensor):
            return parallel.write_npy(path, tensor)
        if suffix in _TEXT_FORMATS and isinstance(tensor.local, SparseTensor):
            return parallel.write_entries(path, tensor, partial(_write_to, suffix, zipped))
        whole = gather(tensor, root=0)
        return world().on_root(lambda: write(path, whole))
    check_writable(path)
    suffix, zipped = _format_of(path, _WRITERS, "writes")
    content = _content_of(moved(tensor, "cpu"))
    with writing(path), replacing(path) as file:
        _write_to(suffix, zipped, file, content)


def _write_to(suffix: str, zipped: bool, file: BufferedIOBase, *content: Any) -> None:
    """With no name and no time in gzip's header, equal tensors give equal files. Several such streams may be joined."""
    with gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) if zipped else nullcontext(file) as stream:
        _WRITERS[suffix](stream, *content)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now what `write` would raise for this path: `ValueError` for its suffix, `OSError` for its place."""
    _format_of(Path(path), _WRITERS, "writes")
    check_replaceable(Path(path))


def _format_of(path: Path, known: Collection[str], verb: str) -> tuple[str, bool]:
    """Return the suffix that gives the format, and whether .gz follows it."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in known:
        listed = " ".join(own for own in known if own not in harwell_boeing.SUFFIXES[1:])
        hint = "; el.read_table reads tables" * (verb == "reads")
        raise ValueError(f"{path}: the suffix must be one that einloom {verb}: {listed}, with or without .gz{hint}")
    return suffix, name.endswith(".gz")


def _content_of(tensor: Any) -> Entries | np.ndarray:
    if is_sparse(tensor):
        stored = sparse(tensor)
        return Entries(stored.coords, stored._values(), stored.shape, stored.labels)
    if np.ma.is_masked(tensor):
        raise TypeError("no format keeps a masked array's mask; write tensor.filled(value)")
    array = np.asarray(tensor)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"only tensors of numbers can be written, not this {type(tensor).__name__} of {array.dtype}")
    return array
