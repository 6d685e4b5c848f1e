"""A product of sparse matrices.

The rows go in slabs of bounded work, since the scratch space of a product grows with its terms. Rows with few terms go
to a kernel of our own, and the rest to cuSPARSE. For types that it lacks, the terms are listed, sorted and added.
"""

import warnings
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from einloom.backends.gpu.arrays import constant, gathered, index_dtype, repeated, signed
from einloom.backends.gpu.spgemm import short_rows
from einloom.backends.gpu.stored import DevicePattern, DeviceStored, from_coordinates, merge

TERM_BYTES = 128  # of free memory for each term of a slab: sorting takes about 80
MOST_TERMS = 1 << 30  # in a slab, which are counted in 32 bits
# Estimates: the terms from which bins repay their launches, and the share in long rows up to which they repay a copy.
BINNED_FROM, LONG_SHARE = 1 << 20, 0.5


def multiply(a: DeviceStored, b: DeviceStored, mask: DeviceStored | None = None) -> DeviceStored:
    shape, slabs = (a.shape[0], b.shape[1]), []
    for first, last, terms in _slabs(a, b):
        slab = _binned(_rows(a, first, last), b, terms)
        if mask is not None:
            slab, weights = merge("intersection", slab, _rows(mask, first, last))
            slab = DeviceStored(slab.pattern, _times(slab.values, weights.values))
        slabs.append(slab)
    if len(slabs) == 1:
        return slabs[0]
    values, columns = torch.cat([slab.values for slab in slabs]), torch.cat([slab.pattern.column(1) for slab in slabs])
    lengths = torch.cat([slab.pattern.pointers().diff() for slab in slabs])
    pointers = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=index_dtype(len(values)))])
    return DeviceStored(DevicePattern.of_rows(shape, pointers, columns), values)


def _slabs(a: DeviceStored, b: DeviceStored) -> Iterator[tuple[int, int, int]]:
    """Each one's first row, its last, and its number of terms."""
    device, lengths = a.pattern.device, b.pattern.pointers().diff().index_select(0, a.pattern.column(1))
    if (total := int(lengths.sum())) <= MOST_TERMS >> 4:
        yield 0, a.shape[0], total
        return
    spare = (
        torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if device.type == "cuda"
        else TERM_BYTES * MOST_TERMS
    )
    most = max(min(spare // TERM_BYTES, MOST_TERMS // 2), 1)
    before = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])[a.pattern.pointers()]
    cuts = sorted({0, *torch.searchsorted(before, torch.arange(0, total, most, device=device)).tolist(), a.shape[0]})
    for (first, start), (last, stop) in pairwise(zip(cuts, before[cuts].tolist())):
        yield first, last, stop - start


def _rows(matrix: DeviceStored, first: int, last: int) -> DeviceStored:
    if last - first == matrix.shape[0]:
        return matrix
    pointers = matrix.pattern.pointers()[first : last + 1]
    entries = slice(*pointers[[0, -1]].tolist())
    pattern = DevicePattern.of_rows(
        (last - first, matrix.shape[1]), pointers - entries.start, matrix.pattern.column(1)[entries]
    )
    return DeviceStored(pattern, matrix.values[entries])


def _binned(a: DeviceStored, b: DeviceStored, terms: int) -> DeviceStored:
    if a.values.dtype not in short_rows.TYPES or not BINNED_FROM <= terms <= MOST_TERMS:
        return _unbinned(a, b, terms)
    pointers, lengths = a.pattern.pointers(), b.pattern.pointers().diff().index_select(0, a.pattern.column(1))
    before = torch.cat([lengths.new_zeros(1, dtype=torch.int32), lengths.cumsum(0, dtype=torch.int32)])
    starts, sizes = before[pointers], constant(np.array([0, *short_rows.SIZES], np.int32), before.device)
    work, rows = torch.sort(row_terms := starts.diff())
    ends = torch.searchsorted(work, sizes, right=True)
    *ends, long_terms = torch.cat([ends, row_terms.where(row_terms > sizes[-1], 0).sum()[None]]).tolist()
    if long_terms > LONG_SHARE * terms:
        return _unbinned(a, b, terms)
    _, *bins, long = rows.tensor_split(ends)
    short = short_rows.multiply(a, b, before, bins, terms)
    if len(long):
        rest = _unbinned(_chosen(a, long := long.sort()[0]), b, long_terms)
        lengths = short.lengths.index_put((long,), rest.pattern.pointers().diff().int())
        places = _in_runs(starts[long], lengths[long], rest.nnz)
        short.columns[places], short.values[places] = rest.pattern.column(1).to(short.columns.dtype), rest.values
    return _packed((a.shape[0], b.shape[1]), starts[:-1], lengths if len(long) else short.lengths, *short[1:])


def _in_runs(starts: torch.Tensor, lengths: torch.Tensor, total: int) -> torch.Tensor:
    """The positions in runs of `lengths` from `starts`."""
    shifts = (starts - lengths.cumsum(0, dtype=lengths.dtype) + lengths).repeat_interleave(lengths, output_size=total)
    return shifts.add_(torch.arange(total, dtype=shifts.dtype, device=shifts.device))


def _packed(shape: tuple, starts: torch.Tensor, lengths: torch.Tensor, *arrays: torch.Tensor) -> DeviceStored:
    """From rows that lie anywhere in the arrays of columns and values."""
    pointers = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=lengths.dtype)])
    places = _in_runs(starts, lengths, int(pointers[-1]))
    columns, values = (array.index_select(0, places) for array in arrays)
    return DeviceStored(DevicePattern.of_rows(shape, pointers, columns), values)


def _chosen(matrix: DeviceStored, rows: torch.Tensor) -> DeviceStored:
    pointers, arrays = matrix.pattern.pointers(), (matrix.pattern.column(1), matrix.values)
    return _packed((len(rows), matrix.shape[1]), pointers[rows], pointers.diff()[rows], *arrays)


def _unbinned(a: DeviceStored, b: DeviceStored, terms: int) -> DeviceStored:
    is_floating = a.values.is_cuda and (a.values.is_floating_point() or a.values.is_complex())
    fits = max(b.nnz, *b.shape, *a.shape) < 2**31 and 0 < terms <= MOST_TERMS
    return _by_cusparse(a, b) if is_floating and fits else _by_sorting(a, b, terms)


def _by_cusparse(a: DeviceStored, b: DeviceStored) -> DeviceStored:
    with warnings.catch_warnings(action="ignore"):  # that the layout is in beta
        left, right = (
            torch.sparse_csr_tensor(
                m.pattern.pointers().int(), m.pattern.column(1).int(), m.values, m.shape, check_invariants=False
            )
            for m in (a, b)
        )
        product = torch.sparse.mm(left, right)
    pattern = DevicePattern.of_rows((a.shape[0], b.shape[1]), product.crow_indices(), product.col_indices())
    return DeviceStored(pattern, product.values())


def _by_sorting(a: DeviceStored, b: DeviceStored, terms: int) -> DeviceStored:
    pointers, (rows, inner) = b.pattern.pointers(), a.pattern.columns()
    left, places = repeated(pointers.diff()[inner].long(), terms)
    right = pointers[inner][left] + places
    values = _times(gathered(a.values, left), gathered(b.values, right))
    return from_coordinates([rows[left], b.pattern.column(1)[right]], values, (a.shape[0], b.shape[1]))


def _times(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (signed(first) * signed(second)).view(first.dtype)
