"""Sparse times sparse, of any order, as one row-by-row matrix product with sorted output.

A first pass counts each row, so the result is allocated once and refused if it is too large. The second adds products
into a dense row. Its columns come out in order from a tree of bit sets, 64 wide, so nothing is sorted.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from einloom.backends.cpu import arithmetic
from einloom.backends.cpu.arrays import Arguments, Array
from einloom.backends.cpu.buffers import allocate
from einloom.backends.cpu.builder import WORD, Code, Value
from einloom.backends.cpu.compiler import CACHED_KERNELS
from einloom.backends.cpu.routine import Routine
from einloom.backends.cpu.rows import EmittedRows, Rows, balanced, is_direct, numbered, pointers_of
from einloom.graph.nodes import Contract, Node, Tensor
from einloom.machine.memory import require_memory
from einloom.schedule.matrices import matrix_modes
from einloom.storage.levels import Compressed, Dense, index_type
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored

PRODUCT_SECONDS = 1e-9  # one multiply-add in either pass, on an AMD Zen 5
TOP_WORDS = 8  # at most, in the top level of the tree of bit sets; each row reads them all
_BITS = np.dtype(np.uint64)


def sparse_product(node: Node) -> Callable[..., Tensor]:
    assert isinstance(node.operation, Contract)
    modes, dtype = matrix_modes(node), node.operation.accumulator
    kept, shared = sorted(modes.batch + modes.rows), modes.batch + modes.inner
    made = tuple(node.shape[mode] for mode in modes.output)
    left_indices = [node.inputs[modes.first][mode] for mode in modes.left]

    def extents(indices: list[int] | tuple[int, ...]) -> list[int]:
        return [node.extents[index] for index in indices]

    def run(*operands: Stored) -> Tensor:
        a, b = (
            operands[modes.first].checked().transposed(modes.left),
            operands[1 - modes.first].checked().transposed(modes.right),
        )
        a_values, b_values = (np.require(tensor.values, dtype, ["C", "A"]) for tensor in (a, b))
        m, n = len(a_values), len(b_values)
        rows = None
        if (
            len(a.shape) == len(b.shape) == 2
            and not modes.batch
            and is_direct(extents(kept), m)
            and is_direct(extents(shared), m + n)
        ):
            (a_pointers, inner), b_pointers = a.pattern.csr(), b.pattern.csr().pointers
        else:
            rows = numbered([a.pattern.column(mode) for mode in range(len(kept))], extents(kept), m)
            both = [
                np.concatenate([a.pattern.column(left_indices.index(i)), b.pattern.column(mode)])
                for mode, i in enumerate(shared)
            ]
            links = numbered(both, extents(shared), m + n)
            a_pointers, inner = pointers_of(rows.labels, rows.size), links.labels[:m]
            b_pointers = pointers_of(links.labels[m:], links.size)
        free = [b.pattern.column(len(shared) + mode) for mode in range(len(modes.columns))]
        columns = numbered(free, extents(modes.columns), n)
        product = multiply(Rows(a_pointers, inner, a_values), Rows(b_pointers, columns.labels, b_values), columns.size)
        values = product.values.astype(node.dtype, copy=False)
        if not made:
            return np.asarray(values.sum(dtype=node.dtype))
        if len(made) == 2 and columns.tuples is None and (rows is None or rows.tuples is None):
            pattern = Pattern(made, (Dense(made[0]), Compressed(product.pointers, product.columns)))
        else:
            require_memory(
                8 * (len(made) + 3) * len(values), f"the coordinates of {node.spec}", "multiply slice by slice"
            )
            row_labels = np.repeat(np.arange(len(a_pointers) - 1), np.diff(product.pointers))
            listed = [
                *([row_labels] if rows is None else rows.coordinates(row_labels)),
                *columns.coordinates(product.columns),
            ]
            listed += [np.zeros(len(values), int)] * (len(made) - len(listed))  # new modes of extent 1
            pattern = Pattern.from_sorted(listed, made, len(values))
        result, turn_back = Stored(pattern, values), tuple(map(modes.output.index, node.output))
        return result.transposed(turn_back) if node.sparse else result.to_dense().transpose(turn_back)

    return run


def multiply(a: Rows, b: Rows, width: int) -> Rows:
    """The product of two matrices, of which the second has `width` columns."""
    work = np.concatenate([[0], np.cumsum(np.diff(b.pointers)[a.columns] + 1, dtype=np.int64)])[a.pointers]
    split, bounds = balanced(work, PRODUCT_SECONDS)
    threads = split.threads
    span, depth, stamp = width + 64 - width % 64 + 64, 1, index_type(max(len(a.pointers), width))
    while width > TOP_WORDS * 64**depth:
        depth += 1
    counts, stamps = np.zeros(len(a.pointers), np.int64), allocate((threads, span), stamp, -1)
    _counter(a.types, b.types, stamp).job((span,), split)(bounds, *a, *b, stamps, counts)
    nnz = int(np.cumsum(counts, out=counts)[-1])
    index, dtype = index_type(max(nnz, width)), a.values.dtype
    what = f"a sparse product with {nnz:,} entries"
    require_memory(nnz * (index.itemsize + dtype.itemsize), what, "mask it, sum it, or multiply slice by slice")
    product = Rows(counts.astype(index), np.empty(nnz, index), np.empty(nnz, dtype))
    stamps.fill(-1)
    scratch = (
        allocate((threads, span), dtype, 0),
        allocate((threads, span), stamp),
        allocate((threads, depth, span // 64 + 8), _BITS, 0),
    )
    filler = _filler(a.types, b.types, stamp, product.types, depth)
    filler.job((span,), split)(bounds, *a, *b, stamps, *product, *scratch)
    return product


class _Product:
    """What both passes start with."""

    def __init__(
        self, code: Code, arguments: Arguments, chunk: Value, slot: Value, a: tuple, b: tuple, stamp: np.dtype
    ) -> None:
        self.code, self.span, bounds = code, arguments.word(), arguments.array(WORD)
        self.rows = bounds[chunk], bounds[chunk + 1]
        self.a, self.b = EmittedRows.read(arguments, a), EmittedRows.read(arguments, b)
        self.stamps = arguments.array(stamp).from_(slot * self.span)

    def visit(self, row: Value, term: Callable[[arithmetic.Number, Value, Value, Value], None]) -> Value:
        """Call `term(value in a, position in b, column, distinct columns so far)` for each product, and count."""
        distinct = self.code.variable(0)
        with self.code.loop(*self.a.row(row)) as left:
            value = self.a.values[left]
            with self.code.loop(*self.b.row(self.a.columns.index(left))) as right:
                column = self.b.columns.index(right)
                new = self.stamps.index(column).differs(row)
                self.stamps[column] = row
                term(value, right, column, distinct.get())
                distinct.add(new.to(WORD))
        return distinct.get()


@lru_cache(CACHED_KERNELS)
def _counter(a: tuple, b: tuple, stamp: np.dtype) -> Routine:
    def generate(code: Code, arguments: Arguments, chunk: Value, slot: Value) -> None:
        product, counts = _Product(code, arguments, chunk, slot, a, b, stamp), arguments.array(WORD)
        with code.loop(*product.rows) as row:
            counts[row + 1] = product.visit(row, lambda *_: None)

    return Routine(generate)


@lru_cache(CACHED_KERNELS)
def _filler(a: tuple, b: tuple, stamp: np.dtype, result: tuple, depth: int) -> Routine:
    def generate(code: Code, arguments: Arguments, chunk: Value, slot: Value) -> None:
        product, out = _Product(code, arguments, chunk, slot, a, b, stamp), EmittedRows.read(arguments, result)
        sums, listed = (arguments.array(dtype).from_(slot * product.span) for dtype in (result[2], stamp))
        bits, words = arguments.array(_BITS), (product.span >> 6) + 8
        tree: list[Array] = [bits.from_((slot * depth + level) * words) for level in range(depth)]

        def add(value: arithmetic.Number, right: Value, column: Value, distinct: Value) -> None:
            term = arithmetic.apply("multiply", value, product.b.values[right])
            sums[column] = arithmetic.accumulate("add", sums[column], term)
            listed[distinct] = column  # overwritten by the next one unless it is new, which saves a branch

        def drain(level: int, word: Value) -> None:
            """Write out and clear everything below one word of the tree."""
            pending = code.variable(tree[level][word].to(WORD))
            tree[level][word] = 0
            with code.while_(lambda: pending.get().differs(0)):
                child = (word << 6) + pending.get().intrinsic("cttz", flag=True)
                pending.set(pending.get() & (pending.get() - 1))
                if level:
                    drain(level - 1, child)
                else:
                    out.columns[written.get()], out.values[written.get()] = child, sums[child]
                    sums[child] = 0
                    written.add(1)

        with code.loop(*product.rows) as row:
            written, distinct = code.variable(out.pointers.index(row)), product.visit(row, add)
            with code.loop(0, distinct) as position:
                node = listed.index(position)
                for level in tree:
                    level[node >> 6] = level[node >> 6] | (1 << (node & 63))
                    node = node >> 6
            with code.if_(distinct > 0), code.loop(0, ((product.span - 1) >> 6 * depth) + 1) as word:
                drain(depth - 1, word)

    return Routine(generate)
