"""Files of which each rank reads or writes only its own part. All ranks must see the same file system."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from einloom.api.distributed import DistTensor, agreed_layout, distribute, from_entries
from einloom.distributed.job import world
from einloom.graph.spec import checked_dtype
from einloom.io import npy
from einloom.io.entries import Entries, Part
from einloom.io.naming import reading, writing
from einloom.machine.atomic import flush_to_disk, replacing
from einloom.mapping.placement import Replicated, runs
from einloom.native.buffers import allocate


def read_npy(path: Path) -> DistTensor:
    transport = world()

    def mapped() -> np.ndarray:
        with reading(path), path.open("rb") as stream:
            shape, is_fortran, dtype = npy.read_header(stream)
            checked_dtype(dtype, "the array")
            if path.stat().st_size < stream.tell() + dtype.itemsize * np.prod(shape, dtype=object):
                raise ValueError(f"the file is cut off: it is too short for {dtype} of shape {shape}")
            return np.memmap(stream, dtype, "r", stream.tell(), shape, "F" if is_fortran else "C")

    def own_block() -> np.ndarray:
        block = layout.block(whole.shape, transport.rank)
        local = allocate(tuple(map(len, block)), checked_dtype(whole.dtype, "the array"))
        local[...] = whole[tuple(slice(span.start, span.stop) for span in block)]
        return local

    whole = transport.together(mapped)
    layout = agreed_layout(whole.shape, None, whole.dtype)
    return DistTensor(transport.together(own_block), whole.shape, layout)


def read_entries(path: Path, reader: Callable[..., Entries | np.ndarray | None]) -> DistTensor:
    """`reader` takes a stream and a team."""

    def portion() -> Entries | np.ndarray | None:
        with path.open("rb") as stream:
            own = reader(stream, team=world())
        return own._replace(coords=np.array(own.coords)) if isinstance(own, Entries) else own

    with reading(path):
        found: list[Any] = [world().together(portion)]  # from which the entries are taken, so that they can be freed
    return from_entries(lambda: found.pop()[:3]) if isinstance(found[0], Entries) else distribute(found[0])


def write_npy(path: Path, tensor: DistTensor) -> None:
    transport, shape = world(), tensor.shape
    layout = agreed_layout(shape, None, tensor.dtype, path.name)  # whose blocks are the longest runs of the file
    local, head = np.asarray(tensor._moved(layout).local, order="C").reshape(-1), BytesIO()
    header = {"descr": npy_format.dtype_to_descr(tensor.dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(head, header)

    def pieces() -> Iterator[tuple[int, Any]]:
        yield from [(0, head.getvalue())] * (transport.rank == 0)
        if transport.rank == 0 or layout.placements != (Replicated(),):
            for number, (offset, length) in enumerate(runs(shape, layout.block(shape, transport.rank))):
                yield head.tell() + offset * local.itemsize, local[number * length : (number + 1) * length].data

    _write(path, pieces())


def write_entries(path: Path, tensor: DistTensor, writer: Callable[[BufferedIOBase, Entries, Part], None]) -> None:
    """The ranks' texts follow each other, with the entries in order."""
    transport, text = world(), BytesIO()
    by_rows = agreed_layout(tensor.shape, 0, tensor.dtype, tensor.nnz, path.name)
    tensor = tensor if tensor.layout._replace(cuts=()) == by_rows else tensor._moved(by_rows)
    starts = [part.start for part in tensor.local_slices]

    def render() -> int:
        with writing(path):
            local: Any = tensor._data
            coords = np.array(local.pattern.columns(), np.int64) + np.array(starts)[:, None]
            writer(text, Entries(coords, local.values, tensor.shape), Part(transport.rank == order[0], tensor.nnz or 0))
        return text.tell()

    order = np.argsort(transport.share(starts[0]), kind="stable").tolist()
    sizes = transport.each(render)
    _write(path, [(sum(sizes[rank] for rank in order[: order.index(transport.rank)]), text.getbuffer())])


def _write(path: Path, pieces: Iterable[tuple[int, Any]]) -> None:
    """Rank 0 starts a draft, and puts it in place once every rank has written its pieces, each at its offset."""
    transport = world()

    def start() -> str:
        with writing(path):
            return stack.enter_context(replacing(path)).name  # type: ignore[attr-defined]

    def write_pieces() -> None:
        with writing(path), open(draft, "r+b") as file:
            for offset, data in pieces:
                file.seek(offset)
                file.write(data)
            flush_to_disk(file)

    def finish() -> None:
        with writing(path):
            stack.close()

    with ExitStack() as stack:
        draft = transport.on_root(start)
        transport.together(write_pieces)
        transport.on_root(finish)
