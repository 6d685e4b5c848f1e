"""An order of a matrix's rows in which those that share columns come close together.

The next row is always one with the largest share of its columns visited already, and among those the one that gained a
column last. Each column is visited once, so the time is linear in the entries.
"""

import numpy as np

from einloom.native.arrays import Array
from einloom.native.builder import Code, Value
from einloom.native.chunks import WHOLE
from einloom.native.routine import Chunk, generated
from einloom.storage.levels import Compressed
from einloom.storage.sorting import transpose

SHARES = 16  # steps from none of a row's columns to all of them
_WHOLE_ROW = SHARES << 26
_BEFORE, _AFTER, _SCORE, _GAIN = range(4)  # a node of the queue; a row that is done has no gain


def similar_rows(matrix: Compressed, width: int) -> np.ndarray:
    """Empty rows come last."""
    lengths = np.diff(matrix.pointers)
    rows, occupied = len(lengths), np.flatnonzero(lengths).astype(np.int32)
    # A circular list for each share, whose head follows the rows. At first all rows are in that of share 0.
    queue = np.zeros((rows + SHARES + 1, 4), np.int32)
    queue[rows:, _BEFORE] = queue[rows:, _AFTER] = np.arange(rows, len(queue))
    ring = np.append(occupied, [rows])
    queue[ring, _BEFORE], queue[ring, _AFTER] = np.roll(ring, 1), np.roll(ring, -1)
    queue[occupied, _GAIN] = -(-_WHOLE_ROW // lengths[occupied])
    by_column = Compressed(*transpose(*matrix, width)[:2])
    _greedy(WHOLE, matrix, by_column, queue, np.zeros(width, bool), occupied)
    return np.concatenate([occupied, np.flatnonzero(lengths == 0).astype(np.int32)])


@generated
def _greedy(code: Code, _: Chunk, matrix: tuple, by_column: tuple, queue: Array, visited: Array, order: Array) -> None:
    (pointers, columns), (column_pointers, rows) = matrix, by_column
    heads, top = pointers.length - 1, code.variable(0)

    def unlink(row: Value) -> None:
        before, after = queue.index(row * 4 + _BEFORE), queue.index(row * 4 + _AFTER)
        queue[before * 4 + _AFTER], queue[after * 4 + _BEFORE] = after, before

    def promote(row: Value, gain: Value) -> None:
        score = queue[row * 4 + _SCORE] = (queue.index(row * 4 + _SCORE) + gain).least(_WHOLE_ROW)
        unlink(row)
        head = heads + (share := score >> 26)
        first = queue.index(head * 4 + _AFTER)
        queue[row * 4 + _BEFORE], queue[row * 4 + _AFTER] = head, first
        queue[head * 4 + _AFTER] = queue[first * 4 + _BEFORE] = row
        top.set(top.get().greatest(share))

    with code.loop(0, order.length) as turn:
        with code.while_(lambda: queue.index((heads + top.get()) * 4 + _AFTER) >= heads):
            top.add(-1)
        row = order[turn] = queue.index((heads + top.get()) * 4 + _AFTER)
        unlink(row)
        queue[row * 4 + _GAIN] = 0
        with code.loop(pointers.index(row), pointers.index(row + 1)) as entry:
            column = columns.index(entry)
            with code.if_(~visited[column]):
                visited[column] = True
                with code.loop(column_pointers.index(column), column_pointers.index(column + 1)) as below:
                    gain = queue.index((other := rows.index(below)) * 4 + _GAIN)
                    with code.if_(gain > 0):
                        promote(other, gain)
