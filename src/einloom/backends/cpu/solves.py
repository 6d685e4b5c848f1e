"""Batches of tiny linear systems, by elimination with row exchanges. Each lane of a vector has a system of its own."""

import math
from collections.abc import Callable

import numpy as np

from einloom.backends.cpu.dense.strided import transposed
from einloom.graph.nodes import Node
from einloom.native.arrays import Array
from einloom.native.buffers import allocator
from einloom.native.builder import Code, Value
from einloom.native.chunks import split_work
from einloom.native.compiler import host_target
from einloom.native.routine import FAILED, Chunk, generated

STEP_SECONDS = 0.1e-9  # for each multiply-add of one system, on an AMD Zen 5


def batch_solver(node: Node) -> Callable[..., np.ndarray]:
    """For a solve, or an inverse. A batch with a pivot that vanishes or is not finite goes to LAPACK instead."""
    *batch, rows, columns = node.shape
    count, dtype = math.prod(batch), node.dtype
    create, split = (
        allocator(node.shape, dtype),
        split_work(count * (rows + 4) * rows * (rows + columns) * STEP_SECONDS),
    )

    def solve(*operands: np.ndarray) -> np.ndarray:
        turned = tuple(not own.flags.c_contiguous and own.mT.flags.c_contiguous for own in operands)
        arrays = tuple(np.require(own.mT if is_so else own, dtype, ("C", "A")) for own, is_so in zip(operands, turned))
        if _solve(split, arrays, result := create(), count, rows=rows, columns=columns, turned=turned):
            return np.linalg.solve(*operands) if len(operands) > 1 else np.linalg.inv(*operands)
        return result

    return solve


@generated
def _solve(
    code: Code,
    chunk: Chunk,
    operands: tuple[Array, ...],
    result: Array,
    count: Value,
    rows: int,
    columns: int,
    turned: tuple[bool, ...],
) -> None:
    dtype, width = result.dtype, rows + columns
    lanes = host_target().unit.width // dtype.itemsize
    system, flat = (Array.on_stack(code, (rows * width + lanes) * lanes, dtype) for _ in range(2))

    def entry(row: Value | int, column: Value | int) -> Value:
        return system.load((row * width + column) * lanes, lanes, lanes)  # type: ignore[return-value]

    def put(row: Value | int, column: Value | int, vector: Value) -> None:
        system.store((row * width + column) * lanes, vector, lanes, lanes)

    with code.loop(*chunk.evenly((count + lanes - 1) // lanes)) as group:
        numbers = [(group * lanes + lane).least(count - 1) for lane in range(lanes)]  # the last system fills up
        for operand, is_turned, first, own in zip(operands, turned, (0, rows), (rows, columns)):
            with code.loop(0, size := rows * own, lanes) as at:
                lines = [operand.load(number * size + at, lanes, size - at) for number in numbers]
                for lane, vector in enumerate(transposed(lines)):
                    flat.store((at + lane) * lanes, vector, lanes, lanes)
            with code.loop(0, rows) as row, code.loop(0, own) as column:
                place = column * rows + row if is_turned else row * own + column
                put(row, first + column, flat.load(place * lanes, lanes, lanes))  # type: ignore[arg-type]
        if len(operands) == 1:
            with code.loop(0, rows) as row, code.loop(0, rows) as column:
                put(row, rows + column, row.equals(column).to(dtype).splat(lanes))
        with code.loop(0, rows) as pivot:
            with code.loop(pivot + 1, rows) as row:
                is_larger = entry(row, pivot).intrinsic("fabs") > entry(pivot, pivot).intrinsic("fabs")
                with code.if_(is_larger.any()), code.loop(pivot, width) as column:
                    upper, lower = entry(pivot, column), entry(row, column)
                    put(pivot, column, code.select(is_larger, lower, upper))
                    put(row, column, code.select(is_larger, upper, lower))
            magnitude, least = entry(pivot, pivot).intrinsic("fabs"), float(np.finfo(dtype).tiny)
            code.return_if((~((magnitude > least) & (magnitude < 1 / least))).any(), FAILED)
            put(pivot, pivot, scale := 1 / entry(pivot, pivot))
            with code.loop(pivot + 1, rows) as row:
                weight = -(entry(row, pivot) * scale)
                with code.loop(pivot + 1, width) as column:
                    put(row, column, entry(row, column).fused_add(weight * entry(pivot, column)))
        with code.loop(0, rows) as done, code.loop(0, columns) as column:
            row = rows - 1 - done
            total = code.variable(entry(row, rows + column))
            with code.loop(row + 1, rows) as known:
                total.set(total.get().fused_add(-entry(row, known) * entry(known, rows + column)))
            put(row, rows + column, solution := total.get() * entry(row, row))
            flat.store((row * columns + column) * lanes, solution, lanes, lanes)
        with code.loop(0, rows * columns, lanes) as at:
            vectors = [flat.load((at + lane) * lanes, lanes, lanes) for lane in range(lanes)]
            for number, line in zip(numbers, transposed(vectors)):
                result.store(number * (rows * columns) + at, line, lanes, rows * columns - at)
