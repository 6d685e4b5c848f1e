"""The layouts and tiles that are worth considering for a job."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from einloom.machine.host import Caches
from einloom.schedule.jobs import Job, Tiling
from einloom.storage.panels import Cutting

SHORT_BAND, SORTED_BANDS, TILED_BAND = 64, (256, 2048), 512  # rows; the more are sorted together, the less is padded
SWEEPS = (8, 1 << 20)  # bands: some hundred rows, and all of a chunk
BANDS_PER_THREAD = 4  # at least, so that threads end together
LEAST_SEGMENT = 8  # entries of a row in a tile of the columns, on average; with fewer, suspending sums costs more
BLOCK_SHARES = 0.93, 0.62  # of the registers for a block of dot products, narrow and wide; more made LLVM spill
NARROW, SHORT_TILE = 2, 8  # vectors


@lru_cache(256)
def tilings(job: Job, rows: int, columns: int, entries: int, caches: Caches, threads: int) -> tuple[Tiling, ...]:
    """The first walks CSR as it is."""
    most = 1 << max(rows // (BANDS_PER_THREAD * threads) if threads > 1 else 2 * rows, 16).bit_length() - 1
    found = []
    for cutting, vectors in _cuttings(job, columns, entries / rows, caches):
        cutting = cutting._replace(band=min(cutting.band, most), padded=job.linear and not job.by_entry)
        block = int(job.registers * BLOCK_SHARES[job.vectors > NARROW]) if job.dots and cutting.aligned > 1 else 0
        sweeps: tuple[int, ...] = (0,)
        if job.tileable and (cutting.tile or vectors < job.vectors):
            sweeps = (1,) if cutting.tile else (0, SWEEPS[-1]) if cutting.is_plain else (0, *SWEEPS)
        dense = columns * job.column_bytes if job.vectors else 0
        copies = (False, True)[: 1 + (0 < dense <= caches.last // 2)]  # a larger copy would push its source out
        prefetches = (False, True)[: 1 + (dense > caches.second // 2 and not cutting.tile)]
        found += [Tiling(cutting, vectors, *choice, block) for choice in product(sweeps, copies, prefetches)]
    return tuple(dict.fromkeys(found))


def _cuttings(job: Job, columns: int, length: float, caches: Caches) -> Iterator[tuple[Cutting, int]]:
    """Each with the vectors in a tile of the width, for which the rows of a panel share the registers."""
    width, narrow = max(job.vectors, 1), job.vectors * max(job.sums + job.dots, 1) <= NARROW

    def tile(most: int) -> int:
        return -(-width // -(-width // max(most, 1)))

    whole = tile(job.registers if width <= job.registers or not job.dots else SHORT_TILE)
    for reordered in (False, True):
        yield Cutting(reordered, band=SHORT_BAND), whole
        yield Cutting(reordered, band=SHORT_BAND), tile(SHORT_TILE)
        for height, band in product((8, 4) if narrow else (4, 2) if job.tileable else (), SORTED_BANDS[: 1 + narrow]):
            yield Cutting(reordered, staggered=height, band=band), tile(job.registers // height)
        for height in (3, 4) if job.dots else (8,) if narrow else (3, 6, 8):
            vectors = (width if width <= SHORT_TILE else NARROW) if job.dots else tile(job.registers // height)
            rest = min(8 if narrow else min(height, 4) if job.tileable else 1, job.registers // vectors)
            yield Cutting(reordered, height, max(rest, 1), SORTED_BANDS[0] if narrow else SHORT_BAND), vectors
    # A row's sums can wait for its next tile of columns only if it is walked once, and not for each tile of the width.
    if job.passes > 1 or (job.sums and not job.dots and not job.tileable) or not job.column_bytes:
        return
    for height in (8, 4, 2) if job.tileable else (1,) if job.vectors else (8,):
        vectors = tile(min(job.registers, 2 * SHORT_TILE) // height if job.tileable else SHORT_TILE)
        nbytes = job.column_bytes * vectors / width if job.tileable else job.column_bytes
        for cache in (caches.first * 2 // 3, caches.first * 4 // 3, caches.second // 2):
            tiles = -(-columns * nbytes // cache)
            if 1 < tiles <= length / LEAST_SEGMENT:
                yield Cutting(staggered=height, band=TILED_BAND, tile=int(-(-columns // tiles))), vectors
