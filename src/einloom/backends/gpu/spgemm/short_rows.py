"""Rows of a sparse product whose terms fit in a program's registers, where they are listed, sorted and added up.

The rows are binned by their number of terms, and each bin has a kernel for its size.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from einloom.backends.gpu.stored import DeviceStored

SIZES = (32, 64, 128, 256, 512, 1024, 2048)  # the most terms in a row of each bin
BLOCK, THREAD_TERMS = 512, 8  # that a program has at least, and that a thread has
TYPES = (torch.float32, torch.float64, torch.int32, torch.int64)


class Scattered(NamedTuple):
    """Row n has `lengths[n]` entries, from where its terms start."""

    lengths: torch.Tensor
    columns: torch.Tensor
    values: torch.Tensor


def multiply(a: DeviceStored, b: DeviceStored, before: torch.Tensor, bins: list[torch.Tensor], terms: int) -> Scattered:
    """`bins` has rows for each of `SIZES`, and `before` counts the terms before each entry of `a`."""
    columns = b.pattern.column(1)
    result = Scattered(before.new_zeros(a.shape[0]), columns.new_empty(terms), a.values.new_empty(terms))
    left, right = ((own.pattern.pointers(), own.pattern.column(1), own.values.contiguous()) for own in (a, b))
    for rows, size in zip(bins, SIZES):
        if len(rows):
            block, key = max(size, BLOCK), tl.int32 if (b.shape[1] + 1) * size < 2**31 else tl.int64
            arguments = rows, len(rows), *left, before, *right, b.shape[1], *result, block // size, size, key
            _rows[(triton.cdiv(len(rows) * size, block),)](*arguments, num_warps=block // (32 * THREAD_TERMS))
    return result


@triton.jit
def _added_in_runs(total, has_start, term, is_start):  # type: ignore[no-untyped-def]
    return tl.where(is_start, term, total + term), has_start | is_start


@triton.jit(do_not_specialize=["count", "width"], do_not_specialize_on_alignment=["rows", "a_columns", "a_values"])
def _rows(  # type: ignore[no-untyped-def]
    rows, count, a_pointers, a_columns, a_values, before, b_pointers, b_columns, b_values, width, lengths, columns,
    values, ROWS: tl.constexpr, TERMS: tl.constexpr, KEY: tl.constexpr,
):  # fmt: skip
    lane = tl.arange(0, ROWS * TERMS)
    number, term = tl.program_id(0) * ROWS + lane // TERMS, lane % TERMS
    row = tl.load(rows + number, number < count, 0)
    entry, stop = tl.load(a_pointers + row), tl.load(a_pointers + row + 1)
    start = tl.load(before + entry)
    total = tl.where(number < count, tl.load(before + stop) - start, 0)
    used = term < total

    left = tl.max(stop - entry)  # a binary search for each term's entry
    while left > 1:
        probe = entry + left // 2
        inside = used & (probe < stop)
        entry = tl.where(inside & (tl.load(before + probe, inside, 0) <= start + term), probe, entry)
        left -= left // 2
    other = tl.load(b_pointers + tl.load(a_columns + entry, used, 0)) + (start + term - tl.load(before + entry))
    product = tl.load(a_values + entry, used, 0) * tl.load(b_values + other, used, 0)

    keys = tl.where(used, tl.load(b_columns + other, used, 0), width).to(KEY) * TERMS + term
    keys = tl.reshape(tl.sort(tl.reshape(keys, (ROWS, TERMS))), (ROWS * TERMS,))
    column, product = keys // TERMS, tl.gather(product, lane - term + (keys % TERMS).to(tl.int32), 0)
    is_start = (term == 0) | (column != tl.gather(column, tl.maximum(lane - 1, 0), 0))
    is_end = (term == total - 1) | (column != tl.gather(column, tl.minimum(lane + 1, ROWS * TERMS - 1), 0))
    sums, _ = tl.associative_scan((product, is_start), 0, _added_in_runs)
    found = tl.reshape(tl.cumsum(tl.reshape(is_start.to(tl.int32), (ROWS, TERMS)), 1), (ROWS * TERMS,))
    tl.store(columns + start + found - 1, column, used & is_end)
    tl.store(values + start + found - 1, sums, used & is_end)
    tl.store(lengths + row, found, term == total - 1)
