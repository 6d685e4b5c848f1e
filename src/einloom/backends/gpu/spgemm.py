"""A product of sparse tensors on a device, with its modes grouped into the rows and columns of matrices.

The rows go in slabs of bounded work, since the scratch space of a product grows with its terms. cuSPARSE multiplies
floating-point slabs. For other types the terms are listed, sorted and added.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from einloom.backends.gpu.arrays import TORCH_TYPES, gathered, index_dtype, repeated, signed
from einloom.backends.gpu.ordering import numbered
from einloom.backends.gpu.stored import DevicePattern, DeviceStored, from_coordinates, merge
from einloom.graph.nodes import Contract, Node
from einloom.schedule.matrices import matrix_modes
from einloom.storage.pattern import DENSE_ROOT_RATIO

TERM_BYTES = 128  # of free memory for each term of a slab; cuSPARSE was seen to take up to half of that
MOST_TERMS = 1 << 28  # in a slab, as cuSPARSE counts in 32 bits


class Numbering(NamedTuple):
    labels: dict[int, torch.Tensor]  # of the entries of each operand that has the modes
    size: int
    tuples: list[torch.Tensor]


def sparse_product(node: Node) -> Callable[..., Any]:
    assert isinstance(node.operation, Contract)
    modes, dtype = matrix_modes(node), TORCH_TYPES[node.operation.accumulator]
    kept, shared = tuple(sorted(modes.batch + modes.rows)), modes.batch + modes.inner
    made, turn_back = tuple(node.shape[mode] for mode in modes.output), tuple(map(modes.output.index, node.output))
    indices = [[node.inputs[number][mode] for mode in order] for number, order in modes.operands]
    plain = all(len(own) == 2 for own in (*indices, made)) and len(kept) == len(shared) == len(modes.columns) == 1

    def by_labels(tensors: list[DeviceStored]) -> DeviceStored:
        """Number the tuples that occur in each group of modes, alike in all operands that have it."""

        def number(group: Sequence[int], *among: int) -> Numbering:
            having = [n for n in among if n < len(tensors)]
            sizes, device = [tensors[n].nnz for n in having], tensors[0].pattern.device
            if not group:
                return Numbering(
                    {n: torch.zeros(size, dtype=torch.int32, device=device) for n, size in zip(having, sizes)}, 1, []
                )
            joined = [torch.cat([tensors[n].pattern.column(indices[n].index(i)) for n in having]) for i in group]
            labels, tuples = numbered(joined, [node.extents[index] for index in group])
            return Numbering(dict(zip(having, labels.split(sizes))), len(tuples[0]), tuples)

        rows, inner, columns = number(kept, 0, 2), number(shared, 0, 1), number(modes.columns, 1, 2)
        matrices = [
            DeviceStored(DevicePattern.of((down.size, across.size), [down.labels[n], across.labels[n]]), own.values)
            for n, (own, (down, across)) in enumerate(zip(tensors, ((rows, inner), (inner, columns), (rows, columns))))
        ]
        product = multiply(*matrices)
        if not made:
            return product
        listed = [own[product.pattern.column(n)] for n, side in enumerate((rows, columns)) for own in side.tuples]
        listed += [torch.zeros_like(product.pattern.column(0))] * (len(made) - len(listed))  # new modes of extent 1
        return DeviceStored(DevicePattern.of(made, listed), product.values)

    def run(*operands: DeviceStored) -> Any:
        turned = (operands[number].transposed(order) for number, order in modes.operands)
        tensors = [DeviceStored(own.pattern, own.values.to(dtype)) for own in turned]
        direct = plain and max(node.extents) <= DENSE_ROOT_RATIO * sum(own.nnz for own in tensors)
        product = multiply(*tensors) if direct else by_labels(tensors)
        values = product.values.to(TORCH_TYPES[node.dtype])
        if not made:
            return values[0] if len(values) else values.new_zeros(())
        result = DeviceStored(product.pattern, values)
        return result.transposed(turn_back) if node.sparse else result.to_dense().permute(turn_back)

    return run


def multiply(a: DeviceStored, b: DeviceStored, mask: DeviceStored | None = None) -> DeviceStored:
    shape, slabs = (a.shape[0], b.shape[1]), []
    for first, last, terms in _slabs(a, b):
        own = _rows(a, first, last)
        floating = (a.values.is_floating_point() or a.values.is_complex()) and max(b.nnz, *b.shape, *own.shape) < 2**31
        slab = _by_cusparse(own, b) if floating and 0 < terms <= MOST_TERMS else _by_sorting(own, b, terms)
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
