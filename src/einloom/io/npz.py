"""NumPy's .npz archive, holding our sparse layout, one of SciPy's, or a single dense array.

SciPy's layouts are expanded with NumPy alone: `load_npz` does not check indices, and its conversions follow them.
"""

import errno
import gzip
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from typing import Any

import numpy as np

from einloom.api.labels import Labels
from einloom.io.entries import Entries, expand_pointers
from einloom.io.npy import numeric, read_array

# Of our sparse layout, which docs/files.md describes. It rises when an older reader would misread a newer file.
VERSION = 1


def read(stream: BufferedIOBase) -> Entries | np.ndarray:
    with opened(stream) as archive:
        names = names_in(archive)
        if "einloom_version" in names:
            return _ours(archive)
        if "format" in names and "data" in names:
            return _scipys(archive)
        if len(names) == 1:
            return numeric(member(archive, names[0]))
        way_out = "open a model with el.load_model" if "einloom_model" in names else "pick with np.load"
        raise ValueError(f"expected a sparse tensor or one array, found the arrays {names}; {way_out}")


@contextmanager
def opened(stream: BufferedIOBase) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(stream) as archive:
            yield archive
    except (zipfile.BadZipFile, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the disk's fault, not the file's
            raise
        raise ValueError(f"not a readable .npz archive; it may be cut off or damaged ({error})") from error


def names_in(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist()]


def label_arrays(labels: Labels | None) -> dict[str, Any]:
    if labels is None:
        return {}
    return {"modes": np.array(labels.modes)} | {f"labels_{mode}": own for mode, own in enumerate(labels)}


def stored_labels(archive: zipfile.ZipFile) -> Labels | None:
    if "modes" not in names_in(archive):
        return None
    return Labels({name: member(archive, f"labels_{n}") for n, name in enumerate(member(archive, "modes").tolist())})


def write(stream: BufferedIOBase, content: Entries | np.ndarray) -> None:
    # An archive is written by seeking backwards, which gzip cannot do.
    archive = BytesIO() if isinstance(stream, gzip.GzipFile) else stream
    if isinstance(content, Entries):
        shape = np.array(content.shape, np.int64)
        labels = label_arrays(content.labels)
        np.savez(archive, einloom_version=VERSION, shape=shape, coords=content.coords, values=content.values, **labels)
    else:
        np.savez(archive, content)
    if isinstance(archive, BytesIO) and archive is not stream:
        stream.write(archive.getbuffer())


def _ours(archive: zipfile.ZipFile) -> Entries:
    version = _integers(archive, "einloom_version", 0)
    if version > VERSION:
        raise ValueError(f"its layout has version {version}, and this einloom reads up to {VERSION}; upgrade einloom")
    shape = tuple(_integers(archive, "shape", 1).tolist())
    return Entries(_integers(archive, "coords", 2), numeric(member(archive, "values")), shape, stored_labels(archive))


def _scipys(archive: zipfile.ZipFile) -> Entries:
    layout = member(archive, "format").astype(str).item()
    shape = tuple(_integers(archive, "shape", 1).tolist())
    data = numeric(member(archive, "data"))
    match layout, len(shape), data.ndim:
        case "coo", _, 1 if "coords.npy" in archive.namelist():
            return Entries(_integers(archive, "coords", 2), data, shape)
        case "coo", 2, 1:
            return Entries(np.array([_integers(archive, "row", 1), _integers(archive, "col", 1)]), data, shape)
        case "csr", 1, 1:
            return Entries(_compressed(archive, 1, len(data))[1:], data, shape)
        case "csr", 2, 1:
            return Entries(_compressed(archive, shape[0], len(data)), data, shape)
        case "csc", 2, 1:
            return Entries(_compressed(archive, shape[1], len(data))[::-1], data, shape)
        case "bsr", 2, 3 if all(data.shape[1:]):
            blocks = _compressed(archive, shape[0] // data.shape[1], len(data))
            if not ((blocks[1] >= 0) & (blocks[1] < shape[1] // data.shape[2])).all():  # before scaling can overflow
                raise ValueError(f"a block lies outside the shape {shape}")
            block, *within = np.indices(data.shape).reshape(3, -1)
            return Entries(blocks[:, block] * np.array(data.shape[1:])[:, None] + within, data.ravel(), shape)
        case "dia", 2, 2:
            offsets = _integers(archive, "offsets", 1)
            if len(offsets) != len(data):
                raise ValueError(f"there are {len(offsets)} offsets for {len(data)} diagonals")
            diagonal, column = data[:, : shape[1]].nonzero()  # as in SciPy, a zero on a diagonal is padding
            coords = np.array([column - offsets[diagonal], column])
            inside = (coords[0] >= 0) & (coords[0] < shape[0])
            return Entries(coords[:, inside], data[diagonal, column][inside], shape)
    raise ValueError(f"SciPy has no {layout!r} layout for the shape {shape} and data of shape {data.shape}")


def _compressed(archive: zipfile.ZipFile, extent: int, nnz: int) -> np.ndarray:
    """Return the coordinates in the compressed mode, over those in the other."""
    indices = _integers(archive, "indices", 1)
    if len(indices) != nnz:
        raise ValueError(f"there are {len(indices)} indices for {nnz} values")
    return np.array([expand_pointers(_integers(archive, "indptr", 1), extent, nnz), indices])


def _integers(archive: zipfile.ZipFile, name: str, ndim: int) -> np.ndarray:
    array = member(archive, name)
    if array.dtype.kind not in "iu" or array.ndim != ndim:
        raise ValueError(f"{name!r} must be integers in {ndim} dimensions, not {array.dtype} of shape {array.shape}")
    return array.astype(np.int64, copy=False)


def member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    if f"{name}.npy" not in archive.namelist():
        raise ValueError(f"the archive has no array {name!r}")
    with archive.open(f"{name}.npy") as file:
        array = read_array(file)
        file.read()  # the checksum is compared only on reaching the end
    return array
