"""A product of sparse tensors of any order, with its modes grouped into the rows and columns of matrices."""

from collections.abc import Callable, Sequence

import numpy as np

from einloom.backends.cpu.rows import Rows, is_direct, numbered
from einloom.backends.cpu.spgemm.masked import multiply_masked
from einloom.backends.cpu.spgemm.matrices import multiply
from einloom.graph.nodes import Contract, Node, Tensor
from einloom.machine.memory import require_memory
from einloom.schedule.matrices import matrix_modes
from einloom.storage.levels import Compressed, Dense
from einloom.storage.pattern import Pattern
from einloom.storage.sorting import pointers_of
from einloom.storage.stored import Stored


def sparse_product(node: Node) -> Callable[..., Tensor]:
    assert isinstance(node.operation, Contract)
    modes, dtype = matrix_modes(node), node.operation.accumulator
    kept, shared = tuple(sorted(modes.batch + modes.rows)), modes.batch + modes.inner
    made, turn_back = tuple(node.shape[mode] for mode in modes.output), tuple(map(modes.output.index, node.output))
    indices = [[node.inputs[number][mode] for mode in order] for number, order in modes.operands]
    plain = all(len(own) == 2 for own in indices) and len(kept) == len(shared) == len(modes.columns) == 1

    def by_labels(tensors: list[Stored], values: list[np.ndarray]) -> tuple[list[Rows], int, Callable[[Rows], Pattern]]:
        """Number the tuples that occur in each group of modes, alike in all operands that have it."""

        def number(group: Sequence[int], *among: int) -> tuple:
            having = [n for n in among if n < len(tensors)]
            joined = [np.concatenate([tensors[n].pattern.column(indices[n].index(i)) for n in having]) for i in group]
            ends = np.cumsum([len(values[n]) for n in having])
            numbering = numbered(joined, [node.extents[index] for index in group], int(ends[-1]))
            return numbering, dict(zip(having, np.split(numbering.labels, ends[:-1])))

        (rows, by_row), (inner, by_inner) = number(kept, 0, 2), number(shared, 0, 1)
        columns, by_column = number(modes.columns, 1, 2)
        sides = (by_row, rows, by_inner), (by_inner, inner, by_column), (by_row, rows, by_column)
        matrices = [
            Rows(pointers_of(first[n], numbering.size), second[n], own)
            for n, (own, (first, numbering, second)) in enumerate(zip(values, sides))
        ]

        def pattern_of(product: Rows) -> Pattern:
            nnz = len(product.columns)
            require_memory(8 * (len(made) + 3) * nnz, f"the coordinates of {node.spec}", "multiply slice by slice")
            row_labels = np.repeat(np.arange(rows.size), np.diff(product.pointers))
            listed = [*rows.coordinates(row_labels), *columns.coordinates(product.columns)]
            listed += [np.zeros(nnz, int)] * (len(made) - len(listed))  # new modes of extent 1
            return Pattern.from_sorted(listed, made, nnz)

        return matrices, columns.size, pattern_of

    def as_csr(product: Rows) -> Pattern:
        return Pattern(made, (Dense(made[0]), Compressed(product.pointers, product.columns)))

    def run(*operands: Stored) -> Tensor:
        # A caller's matrix that is given twice, as in A @ A, is checked once.
        keys = [
            (tensor.shape, tensor.pattern.formats, id(tensor.values), *map(id, tensor.pattern.arrays))
            for tensor in operands
        ]
        tensors = [operands[keys.index(keys[number])].checked().transposed(order) for number, order in modes.operands]
        values = [np.require(tensor.values, dtype, ["C", "A"]) for tensor in tensors]
        pattern_of: Callable[[Rows], Pattern]
        if plain and len(made) == 2 and is_direct([max(node.extents)], sum(map(len, values))):
            matrices = [Rows(*tensor.pattern.csr(), own) for tensor, own in zip(tensors, values)]
            width, pattern_of = made[1], as_csr
        else:
            matrices, width, pattern_of = by_labels(tensors, values)
        a, b, *mask = matrices
        product = multiply_masked(a, b, mask[0], width) if mask else multiply(a, b, width)
        results = product.values.astype(node.dtype, copy=False)
        if not made:
            return np.asarray(results.sum(dtype=node.dtype))
        whole_mask = mask and len(results) == len(values[2])
        result = Stored(tensors[2].pattern if whole_mask else pattern_of(product), results)
        return result.transposed(turn_back) if node.sparse else result.to_dense().transpose(turn_back)

    return run
