"""What this machine can do at best: measured GEMM peak and bandwidth."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from benchmarks.processes import process_threads
from benchmarks.timing import pause, time_call

GEMM_SIDE = 1536  # large enough for BLAS to reach its peak, small enough to take under 0.1 s
SMALLEST_SET, LARGEST_SET = 2**16, 2**28  # bytes: from the first cache level to well beyond the last
STREAM_BYTES = 2**28  # moved in one sample, by repeated passes over the working set
SAMPLES = 3

measured: dict[str, str] = {}  # every constant taken in this process, for the report


@cache
def peak_flops(dtype: str) -> float:
    """Flops a second in NumPy's matrix product, on all of this process's threads."""
    a, b, c = np.ones((3, GEMM_SIDE, GEMM_SIDE), dtype)
    pause()
    peak = 2 * GEMM_SIDE**3 / min(time_call(partial(np.matmul, a, b, out=c)) for _ in range(SAMPLES))
    measured[f"GEMM peak, {dtype}"] = f"{peak / 1e9:.0f} GFLOP/s"
    return peak


@cache
def bandwidth(working_set: int, threads: int) -> float:
    """Bytes a second over `working_set` bytes: the better of reading, and of copying with both directions counted."""
    passes = STREAM_BYTES // working_set
    # A stride of zero repeats the pass inside one NumPy call, so that the threads do not contend for the GIL.
    data = np.ones((threads, working_set // (16 * threads) * 2))
    wholes = as_strided(data, (threads, passes, data.shape[1]), (data.strides[0], 0, data.itemsize))
    sources, targets = np.split(wholes, 2, axis=2)
    pause()
    with ThreadPoolExecutor(threads) as pool:
        jobs = (lambda: list(pool.map(np.max, wholes)), lambda: list(pool.map(np.copyto, targets, sources)))
        rate = STREAM_BYTES / min(time_call(job) for job in jobs for _ in range(SAMPLES))
    measured[f"bandwidth, {threads} thread(s), {working_set // 1024:6} KiB"] = f"{rate / 1e9:.0f} GB/s"
    return rate


def memory_seconds(size: int, threads: int) -> float:
    """The time to move `size` bytes once, at the bandwidth of the cache level or memory that holds so many."""
    working_set = min(max(1 << (size.bit_length() - 1), SMALLEST_SET), LARGEST_SET)
    return size / bandwidth(working_set, threads)


def least_seconds(flops: int, size: int, dtype: str) -> float:
    return max(flops / peak_flops(dtype), memory_seconds(size, process_threads()))
