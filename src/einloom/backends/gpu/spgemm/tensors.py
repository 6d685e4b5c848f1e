"""A product of sparse tensors, with its modes grouped into the rows and columns of matrices."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from einloom.backends.gpu.arrays import TORCH_TYPES
from einloom.backends.gpu.ordering import numbered
from einloom.backends.gpu.spgemm.matrices import multiply
from einloom.backends.gpu.stored import DevicePattern, DeviceStored
from einloom.graph.nodes import Contract, Node
from einloom.schedule.matrices import matrix_modes
from einloom.storage.pattern import DENSE_ROOT_RATIO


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
