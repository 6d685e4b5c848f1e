"""Running a kernel on arrays. All decisions are taken beforehand, since small calls count microseconds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import NamedTuple, Protocol

import numpy as np

from einloom.backends.cpu.copies import COPY_RATE, combiner
from einloom.backends.cpu.emitter import generator
from einloom.backends.cpu.frame import scratch_offsets
from einloom.backends.cpu.levels import Checks
from einloom.backends.cpu.packing import packer, row_strides
from einloom.backends.cpu.panels import Form, panel_generator, suspended_bytes
from einloom.machine.host import CACHE_LINE, get_num_threads
from einloom.native.buffers import allocator, workspace
from einloom.native.chunks import repays_sharing, split_work
from einloom.native.compiler import CACHED_KERNELS
from einloom.native.routine import FAILED, UNFINISHED, Routine
from einloom.schedule.expressions import COORDINATE, POSITION, Index
from einloom.schedule.jobs import Tiling
from einloom.schedule.kernels import long_row_kernels
from einloom.schedule.nest import Nest
from einloom.schedule.steps import Kernel
from einloom.storage.levels import Compressed, root_level
from einloom.storage.panels import Panels

SPLIT_FROM = 150e-6  # seconds for one row, from which threads repay the 40 µs that it takes to cut it into pieces

_BYTE = np.dtype(np.uint8)
_NOTHING = np.empty(0, _BYTE)
_ANY_LENGTH = 2**63 - 1


class Launch(Protocol):
    def __call__(self, arrays: Sequence[np.ndarray], output: np.ndarray | None = None, /) -> np.ndarray | None:
        """From the operands, then the pattern's arrays, to the output; or to None if a check failed."""


class Walked(NamedTuple):
    """All that a launch knows of the pattern."""

    formats: tuple[str, ...] = ()
    checks: Checks = Checks.NONE
    entries: int = 0


@lru_cache(CACHED_KERNELS)
def _routine(nest: Nest, formats: tuple[str, ...], checks: Checks, form: Form | None) -> Routine:
    return Routine(panel_generator(nest, formats, form) if form else generator(nest, formats, checks))


def longest_row(kernel: Kernel, walked: Walked) -> int:
    """A matrix's rows with more entries than this are split among threads."""
    threads, entries = get_num_threads(), walked.entries
    if threads == 1 or kernel.nest.levels != 2 or kernel.whole_rows or walked.formats[1] == "d":
        return _ANY_LENGTH
    return min(math.ceil(entries * max(0.5 / threads, SPLIT_FROM / max(kernel.seconds, 1e-9))), _ANY_LENGTH)


def launch(
    kernel: Kernel,
    like: Sequence[np.ndarray],
    walked: Walked,
    shape: tuple[int, ...],
    layout: tuple[Panels, Tiling] | None = None,
) -> Launch:
    """For operands with the shapes, types and strides of `like`, and for the present number of threads.

    Long rows that the panels of a `layout` leave out are the caller's to do.
    """
    nest, (formats, checks, entries) = kernel.nest, walked
    views = {n: row_strides(like[n], own) for n, own in enumerate(kernel.packings) if nest.buffers[n].strided}
    packers = [
        (n, pack)
        for n, packing in enumerate(kernel.packings)
        if not (n in views and views[n].in_place) and (pack := packer(like[n], packing, n, kernel.tour is not None))
    ]
    dtype, size = nest.buffers[nest.operands].dtype, math.prod(shape)
    width, row = kernel.padding
    padded, cleared = width != row, bool(kernel.tour and kernel.combine)  # by the first chunk that adds to it
    copy_size = size // (width or 1) * (row or 1)
    create = allocator(shape, dtype, None if cleared or padded else kernel.fill, always_aligned=width > 0)
    alone = kernel.tour and not repays_sharing(kernel.seconds, sum(array.nbytes for array in like))
    split = split_work(
        0 if alone else kernel.seconds, 3 * size * dtype.itemsize / COPY_RATE if kernel.combine else None
    )
    copies, scratch_bytes = split.threads if kernel.combine else 1, split.threads * scratch_offsets(nest)[None]
    pitch = copy_size + -copy_size % CACHE_LINE + CACHE_LINE  # so that no two copies of the output share a cache line
    apart = allocator((copies - 1 + padded, pitch), dtype, None if cleared else kernel.fill, True, brief=True)
    add_up = None
    if copies > 1 or padded:
        add_up = combiner(kernel.combine or "add", dtype, size, copies - 1, pitch, kernel.padding)
    extents = (entries,) if kernel.order and not nest.levels else kernel.extents
    words = [
        split.chunks,
        copies,
        pitch * dtype.itemsize,
        copy_size * cleared,
        entries,
        longest_row(kernel, walked),
        *extents,
        *(stride for view in views.values() for stride in view.strides),
    ]
    tables: Sequence[np.ndarray] = ()
    form, suspended = None, 0
    if layout:
        panels, tiling = layout
        form, tables, band = Form.of(panels, tiling), (_NOTHING, *panels.tables), panels.cutting.band
        words += tiling.sweep or len(panels.tables.bands), band, panels.tables.bands.size
        suspended = split.threads * band * suspended_bytes(nest) if form.tiled else 0
    job = _routine(nest, formats, checks, form).job(words, split)
    plain_job, finish = partial(job, _NOTHING, _NOTHING), long_rows(kernel, walked)

    def plain(arrays: Sequence[np.ndarray], output: np.ndarray | None = None) -> np.ndarray | None:
        status = plain_job(output := create() if output is None else output, *arrays, *tables)
        return output if not status else finish(arrays, output) if status == UNFINISHED else None

    def general(given: Sequence[np.ndarray], output: np.ndarray | None = None) -> np.ndarray | None:
        arrays = list(given)
        for position, pack in packers:
            arrays[position] = pack(arrays[position])
        arrays += (workspace("suspended", (suspended,), _BYTE), *tables[1:]) if suspended else tables
        scratch = workspace("scratch", (scratch_bytes,), _BYTE) if scratch_bytes else _NOTHING
        output, further = create() if output is None else output, apart() if add_up else _NOTHING
        first, further = (further[0], further[1:]) if padded else (output, further)
        if (status := job(further, scratch, first, *arrays)) >= FAILED:
            return None
        if add_up:
            add_up(output, first, further)
        return finish(given, output) if status else output

    return general if packers or scratch_bytes or add_up or suspended else plain


def long_rows(kernel: Kernel, walked: Walked) -> Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray | None]:
    """What does the rows that a launch left out. Their pieces depend on the number of threads and entries alone."""
    count, entries, longest = kernel.nest.operands, walked.entries, longest_row(kernel, walked)
    seconds = kernel.seconds * longest / max(entries, 1)  # of such a row, at least
    phases, launches = cache(partial(long_row_kernels, kernel)), dict[int, Launch]()

    def finish(arrays: Sequence[np.ndarray], output: np.ndarray) -> np.ndarray | None:
        *root, pointers, columns = arrays[count:]
        pieces = max(split_work(seconds).chunks, 2 * get_num_threads())
        # A row that is longer than the distance between these entries holds one of them.
        found = np.searchsorted(pointers, np.arange(0, entries, longest, dtype=pointers.dtype), "right") - 1
        for position in dict.fromkeys(found.clip(0, len(pointers) - 2).tolist()):
            start, stop = pointers[position : position + 2].tolist()
            if stop - start <= longest:
                continue
            if not 0 <= start < stop <= entries:
                return None
            bounds = start + np.arange(pieces + 1) * (stop - start) // pieces
            if walked.checks is Checks.CANONICAL and np.any(columns[bounds[1:-1]] <= columns[bounds[1:-1] - 1]):
                return None
            operands, row = list(arrays[:count]), root[1][position] if root else position
            for number, (own, phase) in enumerate(phases()):
                cuts = (
                    bounds if phase.reduce or Index(COORDINATE, 1) in phase.formula.loops else bounds[::pieces].copy()
                )
                levels = root_level(np.full(len(cuts) - 1, row, np.int64)), Compressed(cuts, columns)
                reads = [operands[n] for n in phase.reads]
                if number not in launches:
                    shape = (pieces, *phase.shape) if phase.reduce else output.shape
                    formats = tuple(level.format for level in levels)
                    own = replace(own, seconds=seconds if len(cuts) > 2 else 0)
                    launches[number] = launch(own, reads, walked._replace(formats=formats), shape)
                by_root = Index(POSITION, 0) in phase.formula.target.indices
                target = None if phase.reduce else output[position:] if by_root else output
                if (result := launches[number]([*reads, *levels[0], *levels[1]], target)) is None:
                    return None
                if phase.reduce:
                    with np.errstate(all="ignore"):
                        operands.append(np.asarray(getattr(np, phase.reduce).reduce(result, 0, result.dtype)))
        return output

    return finish
