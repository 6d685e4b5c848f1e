"""Two sparse tensors on one pattern, by merging their sorted rows. Sums and element-wise products start here."""

from functools import lru_cache

import numpy as np

from einloom.backends.cpu import arithmetic
from einloom.backends.cpu.arrays import Arguments
from einloom.backends.cpu.builder import WORD, Code, Value
from einloom.backends.cpu.compiler import CACHED_KERNELS
from einloom.backends.cpu.routine import Routine
from einloom.backends.cpu.rows import EmittedRows, Rows, balanced, is_direct, numbered
from einloom.machine.memory import require_memory
from einloom.storage.levels import Compressed, Dense, index_type
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored

STEP_SECONDS = 2e-9  # comparing two columns, on an AMD Zen 5


def merge(keep: str, first: Stored, second: Stored) -> tuple[Stored, Stored]:
    """Both tensors on the `union` or the `intersection` of their patterns, or on that of the `first`."""
    first, second = first.checked(), second.checked()
    if first.pattern is second.pattern:
        return first, second
    shape, (x, y) = first.shape, (np.require(tensor.values, None, ["C", "A"]) for tensor in (first, second))
    numbering = None
    if len(shape) == 2 and is_direct(shape[:1], len(x) + len(y)):
        a, b, width = Rows(*first.pattern.csr(), x), Rows(*second.pattern.csr(), y), shape[1]
    else:  # a single row, with a column for each tuple of coordinates that occurs
        both = [np.concatenate(pair) for pair in zip(first.pattern.columns(), second.pattern.columns())]
        numbering = labels, width, _ = numbered(both, shape, len(x) + len(y))
        a, b = Rows(np.array([0, len(x)]), labels[: len(x)], x), Rows(np.array([0, len(y)]), labels[len(x) :], y)

    split, bounds = balanced(np.add(a.pointers, b.pointers, dtype=np.int64), STEP_SECONDS)
    counts = np.zeros(len(a.pointers), np.int64)
    _merger(keep, a.types, b.types, None).job((), split)(bounds, *a, *b, counts)
    nnz = int(np.cumsum(counts, out=counts)[-1])
    index = index_type(max(nnz, width))
    require_memory(
        nnz * (index.itemsize + x.itemsize + y.itemsize), f"a sum with {nnz:,} entries", "add slice by slice"
    )
    pointers, columns, x, y = counts.astype(index), np.empty(nnz, index), np.empty(nnz, x.dtype), np.empty(nnz, y.dtype)
    _merger(keep, a.types, b.types, index).job((), split)(bounds, *a, *b, pointers, columns, x, y)
    if keep == "first":
        pattern = first.pattern
    elif numbering is None:
        pattern = Pattern(shape, (Dense(shape[0]), Compressed(pointers, columns)))
    else:
        pattern = Pattern.from_sorted(numbering.coordinates(columns), shape, nnz)
    return Stored(pattern, x), Stored(pattern, y)


@lru_cache(CACHED_KERNELS)
def _merger(keep: str, a_types: tuple, b_types: tuple, index: np.dtype | None) -> Routine:
    """Without `index`, the type of the result's pointers and columns, it only counts each row."""

    def generate(code: Code, arguments: Arguments, chunk: Value, _: Value) -> None:
        bounds, sides = arguments.array(WORD), [EmittedRows.read(arguments, types) for types in (a_types, b_types)]
        pointers = arguments.array(WORD if index is None else index)
        outputs = [] if index is None else [arguments.array(dtype) for dtype in (index, a_types[2], b_types[2])]

        def put(column: Value, *values: arithmetic.Number) -> None:
            for output, number in zip(outputs, (column, *values)):
                output[written.get()] = number
            written.add(1)

        zeros = [arithmetic.literal(code, 0, side.values.dtype) for side in sides]
        with code.loop(bounds[chunk], bounds[chunk + 1]) as row:
            written = code.variable(0 if index is None else pointers.index(row))
            starts, stops = zip(*(side.row(row) for side in sides))
            cursors = [code.variable(start) for start in starts]
            with code.while_(lambda: (cursors[0].get() < stops[0]) & (cursors[1].get() < stops[1])):
                i, j = (side.columns.index(cursor.get()) for side, cursor in zip(sides, cursors))
                present = i <= j, j <= i
                with code.if_({"union": i.equals(i), "intersection": i.equals(j), "first": present[0]}[keep]):
                    taken = zip(present, sides, cursors, zeros)
                    put(i.least(j), *(arithmetic.apply("where", p, s.values[c.get()], zero) for p, s, c, zero in taken))
                for cursor, step in zip(cursors, present):
                    cursor.add(step.to(WORD))
            for side in range({"union": 2, "intersection": 0, "first": 1}[keep]):
                with code.loop(cursors[side].get(), stops[side]) as position:
                    values = [sides[side].values[position] if n == side else zeros[n] for n in range(2)]
                    put(sides[side].columns.index(position), *values)
            if index is None:
                pointers[row + 1] = written.get()

    return Routine(generate)
