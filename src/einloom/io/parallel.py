""".npy files of which each rank reads or writes only its own block. All ranks must see the same file system."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from einloom.api.distributed import DistTensor, agreed_layout
from einloom.distributed.mpi import world
from einloom.graph.spec import checked_dtype
from einloom.io import npy
from einloom.io.naming import reading, writing
from einloom.machine.atomic import flush_to_disk, replacing
from einloom.mapping.placement import Replicated, runs
from einloom.native.buffers import allocate


def read(path: Path) -> DistTensor:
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


def write(path: Path, tensor: DistTensor) -> None:
    """Rank 0 starts a draft, and puts it in place once every rank has written its part."""
    transport, shape = world(), tensor.shape
    layout = agreed_layout(shape, None, tensor.dtype, path.name)  # whose blocks are the longest runs of the file
    local = np.asarray(tensor._moved(layout).local, order="C").reshape(-1)

    def start() -> tuple[str, int]:
        with writing(path):
            file = stack.enter_context(replacing(path))
            header = {"descr": npy_format.dtype_to_descr(tensor.dtype), "fortran_order": False, "shape": shape}
            npy_format.write_array_header_1_0(file, header)
            file.flush()
            return file.name, file.tell()  # type: ignore[attr-defined]

    def write_block() -> None:
        with writing(path), open(draft, "r+b") as file:
            if transport.rank == 0 or layout.placements != (Replicated(),):
                for number, (offset, length) in enumerate(runs(shape, layout.block(shape, transport.rank))):
                    file.seek(data_start + offset * local.itemsize)
                    file.write(local[number * length : (number + 1) * length].data)
            flush_to_disk(file)

    def finish() -> None:
        with writing(path):
            stack.close()

    with ExitStack() as stack:
        draft, data_start = transport.on_root(start)
        transport.together(write_block)
        transport.on_root(finish)
