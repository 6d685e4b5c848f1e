"""What one pass over a matrix's pattern tells of the reuse of its columns, for rows taken in a given order."""

from dataclasses import dataclass

import numpy as np

from einloom.machine.cache import cached_property
from einloom.native.arrays import Array
from einloom.native.builder import INT32, Code
from einloom.native.chunks import WHOLE
from einloom.native.routine import Chunk, generated
from einloom.storage.levels import Compressed
from einloom.storage.panels import TALLEST

NEVER = -(1 << 30)  # the row before a column's first entry; it bounds the number of rows
# Gaps are counted in quarters of an octave, which keeps those up to 8 apart.
_GAPS = np.array([(4 + bucket % 4) * 2.0 ** (bucket // 4 - 2) for bucket in range(128)])
_GAPS[12:] *= 1.09  # from the least gap of a bucket to its mean


@dataclass(frozen=True, eq=False)
class Signature:
    """A histogram of the gaps, in rows, from each entry to the one before it in its column."""

    gaps: np.ndarray
    rows: int

    @cached_property
    def entries(self) -> int:
        return int(self.gaps.sum())

    def segments(self, height: float | np.ndarray) -> np.ndarray:
        """The active columns of all panels of `height` rows together, averaged over where the first panel starts.

        An entry is the first of its column in its panel if a boundary falls in its gap.
        """
        return np.minimum(1, _GAPS / np.asarray(height)[..., None]) @ self.gaps

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        heights = np.append(_GAPS[self.rows > _GAPS], self.rows)
        later = self.entries - np.cumsum(self.gaps)[: len(heights)]
        footprints = np.minimum(self.segments(heights) * heights / self.rows, self.columns)
        return np.append(0, footprints), np.append(self.entries, later)

    @cached_property
    def columns(self) -> int:
        """That have an entry."""
        return int(self.gaps[_GAPS >= -NEVER].sum())

    def misses(self, capacity: float | np.ndarray) -> np.ndarray:
        """The entries whose column is not among the last `capacity` distinct ones before them."""
        return np.interp(capacity, *self._curve)


def survey(matrix: Compressed, width: int, order: np.ndarray) -> tuple[Signature, np.ndarray]:
    """Also gives, at [t, h - 1], the active columns of the h rows that end with `order[t]`."""
    gaps, active = np.zeros(len(_GAPS), np.int64), np.empty((len(order), TALLEST), np.int32)
    _survey(WHOLE, matrix.pointers, matrix.coordinates, order, np.full(width, NEVER, np.int32), gaps, active)
    return Signature(gaps, max(len(order), 1)), active


@generated
def _survey(
    code: Code, _: Chunk, pointers: Array, columns: Array, order: Array, last: Array, gaps: Array, active: Array
) -> None:
    window = code.variable(code.vector([0] * TALLEST, INT32))
    with code.loop(0, order.length) as turn:
        row = order.index(turn)
        window.set(window.get().shuffle([TALLEST, *range(TALLEST - 1)]))
        with code.loop(pointers.index(row), pointers.index(row + 1)) as entry:
            gap = turn.to(INT32) - last[column := columns.index(entry)]
            last[column] = turn
            window.add((code.vector(range(TALLEST), INT32) < gap).to(INT32))
            bucket = (gap.to(np.dtype(np.float32)).view(INT32) >> 21) - 4 * 127  # the exponent and two more bits
            gaps.add(bucket, 1)
        active.store(turn * TALLEST, window.get(), TALLEST, TALLEST)
