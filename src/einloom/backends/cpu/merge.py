"""Two sparse tensors on one pattern, by merging their sorted fibres. Sums and element-wise products start here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom.backends.cpu.rows import Rows, is_direct, merge_sorted
from einloom.machine.memory import require_memory
from einloom.native import arithmetic
from einloom.native.arrays import Array, as_bits
from einloom.native.buffers import allocate
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.routine import Chunk, generated
from einloom.storage.levels import Compressed, Dense, index_type, root_level
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored

STEP_SECONDS = 2e-9  # comparing two columns, on an AMD Zen 5
SPARE = 0.9  # of its room, below which a result's pattern is copied so as not to keep the rest alive
RUN_ENTRIES = 4096  # of a vector, that are merged as one row


def merge(keep: str, first: Stored, second: Stored) -> tuple[Stored, Stored]:
    """Both tensors on the `union` or the `intersection` of their patterns, or on that of the `first`."""
    first, second = tensors = first.checked(), second.checked()
    if first.pattern is second.pattern:
        return first, second
    alike = first.pattern.sizes == second.pattern.sizes and first.pattern.formats == second.pattern.formats
    if alike and all(map(np.array_equal, first.pattern.arrays, second.pattern.arrays)):
        return first, Stored(first.pattern, second.values)
    shape, entries, upper = first.shape, len(first.values) + len(second.values), None
    leaves = [t.pattern.levels[-1].compressed(t.pattern.sizes[-2]) for t in tensors]
    if len(shape) == 1:
        cuts = max(leaves, key=lambda level: len(level.coordinates)).coordinates[RUN_ENTRIES::RUN_ENTRIES]
        pointers = [np.r_[0, np.searchsorted(own, cuts), len(own)] for _, own in leaves]
    elif len(shape) == 2 and is_direct(shape[:1], entries):
        pointers = [tensor.pattern.csr().pointers for tensor in tensors]
    else:  # the levels above are tensors too, whose values are the lengths of the fibres
        lengths = (Stored(t.pattern.prefix(len(shape) - 1), np.diff(own.pointers)) for t, own in zip(tensors, leaves))
        united = merge("union", *lengths)
        upper, pointers = united[0].pattern, [np.r_[0, np.cumsum(side.values, dtype=np.int64)] for side in united]
    sides = tuple(
        Rows(own, level.coordinates, as_bits(tensor.values)) for own, level, tensor in zip(pointers, leaves, tensors)
    )
    split, counts = split_work(entries * STEP_SECONDS), np.zeros(len(pointers[0]), np.int64)
    room = {"union": entries, "first": first.nnz, "intersection": min(first.nnz, second.nnz)}[keep]
    if split.threads > 1:  # each must know where its rows start; one alone finds that out as it goes
        _merge(split, sides, counts, (), keep=keep)
        room = int(np.cumsum(counts, out=counts)[-1])
    types = index_type(max(room, shape[-1])), first.dtype, second.dtype
    require_memory(room * sum(t.itemsize for t in types), f"a sum of up to {room:,} entries", "add slice by slice")
    columns, x, y = (allocate((room,), dtype) for dtype in types)
    _merge(split, sides, starts := counts.astype(types[0]), (columns, as_bits(x), as_bits(y)), keep=keep)
    nnz = int(starts[-1])
    columns, x, y = columns[:nnz].copy() if nnz < SPARE * room else columns[:nnz], x[:nnz], y[:nnz]
    pattern = first.pattern if keep == "first" else _with_leaves(shape, upper, Compressed(starts, columns))
    return Stored(pattern, x), Stored(pattern, y)


def _with_leaves(shape: tuple[int, ...], upper: Pattern | None, leaves: Compressed) -> Pattern:
    if upper is None:
        return Pattern(shape, (Dense(shape[0]), leaves) if shape[1:] else (root_level(leaves.coordinates),))
    if len(occupied := np.flatnonzero(np.diff(leaves.pointers))) < upper.nnz:
        upper = Pattern.from_sorted((column[occupied] for column in upper.columns()), upper.shape, len(occupied))
        leaves = Compressed(np.append(leaves.pointers[occupied], leaves.pointers[-1:]), leaves.coordinates)
    return Pattern(shape, (*upper.levels, leaves))


@generated
def _merge(
    code: Code, chunk: Chunk, sides: Sequence[Rows[Array]], pointers: Array, outputs: Sequence[Array], keep: str
) -> None:
    """Without `outputs` for the columns and each side's values, it counts each row into `pointers`."""

    def put(column: Value, present: Sequence[Any], positions: Sequence[Value]) -> None:
        if outputs:
            outputs[0][written.get()] = column
        for output, side, here, position in zip(outputs[1:], sides, present, positions):
            zero = arithmetic.literal(code, 0, output.dtype)
            value = zero if here is False else side.values[position]
            output[written.get()] = value if isinstance(here, bool) else arithmetic.apply("where", here, value, zero)
        written.add(1)

    def work_before(row: Value) -> Value:
        return sides[0].pointers.index(row) + sides[1].pointers.index(row) + row

    with code.loop(*chunk.by_work(pointers.length - 1, work_before)) as row:
        written = code.variable(pointers.index(row) if outputs else 0)
        merge_sorted(code, keep, [side.columns for side in sides], [side.row(row) for side in sides], put)
        pointers[row + 1] = written.get()
