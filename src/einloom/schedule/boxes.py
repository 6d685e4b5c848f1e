"""Dense work as a list of boxes, in each of which every tensor is plainly strided.

A dense contraction starts as one box, and a block-sparse one as a box for each meeting of blocks. Indices that are
neighbours in all tensors merge into one *digit*. Cutting the boxes further then serves caches and threads alike.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from einloom.storage.blocks import Overlaps, Views, spread
from einloom.storage.keys import run_starts


class Boxes(NamedTuple):
    """The last tensor is the result. All figures are in entries."""

    offsets: np.ndarray  # by box and tensor
    extents: np.ndarray  # by box and digit
    strides: np.ndarray  # by box, digit and tensor

    @property
    def volumes(self) -> np.ndarray:
        return self.extents.prod(axis=1, dtype=float)

    def rows(self, chosen: np.ndarray) -> "Boxes":
        return Boxes(*(each[chosen] for each in self))

    def digits(self, chosen: Sequence[int]) -> "Boxes":
        return Boxes(self.offsets, self.extents[:, list(chosen)], self.strides[:, list(chosen)])

    def largest(self) -> tuple[list[int], list[list[int]]]:
        """The extents and strides of the box that choices are made for."""
        row = self.volumes.argmax()
        return self.extents[row].tolist(), self.strides[row].tolist()

    def merged(self) -> "Boxes":
        """With the fewest digits, and then one more that has extent 1."""
        kept = np.flatnonzero((self.extents > 1).any(axis=0)).tolist()
        extents, strides = self.extents.copy(), self.strides
        follows = ((strides * extents[:, :, None])[:, None] == strides[:, :, None]).all(axis=(0, 3))
        inner: dict[int, int] = {}
        for outer, other in permutations(kept, 2):
            end = other
            while end in inner:
                end = inner[end]
            if follows[outer, other] and outer not in inner and other not in inner.values() and end != outer:
                inner[outer] = other
        for outer in inner:
            last = outer
            while last in inner:
                last = inner[last]
            extents[:, last] *= self.extents[:, outer]
        own = Boxes(self.offsets, extents, strides).digits([digit for digit in kept if digit not in inner])
        one = np.ones((len(extents), 1), np.int64), np.zeros((len(extents), 1, strides.shape[2]), np.int64)
        return Boxes(own.offsets, np.hstack([own.extents, one[0]]), np.hstack([own.strides, one[1]]))

    def cut(self, lengths: np.ndarray) -> tuple["Boxes", np.ndarray]:
        """No digit of a box is longer than `lengths` says. Also gives the box that each came from."""
        boxes, sources = self, np.arange(len(lengths))
        for digit in np.flatnonzero((lengths < self.extents).any(axis=0))[::-1]:
            rows, parts = spread(-(-boxes.extents[:, digit] // lengths[sources, digit]))
            boxes, sources = boxes.rows(rows), sources[rows]
            length = lengths[sources, digit]
            boxes.offsets[:] += (parts * length)[:, None] * boxes.strides[:, digit]
            boxes.extents[:, digit] = np.minimum(length, boxes.extents[:, digit] - parts * length)
        return boxes, sources


def boxes_of(met: Overlaps, tensors: Sequence[tuple[Views, Sequence[int]]]) -> Boxes:
    offsets, strides = zip(*(met.located(number, *tensor) for number, tensor in enumerate(tensors)))
    return Boxes(np.stack(offsets, axis=1), met.boxes.extents, np.stack(strides, axis=2))


def joined(parts: Sequence[Boxes]) -> Boxes:
    """Boxes of an operand and a result, with a tensor between those whose offset tells which part they are of."""
    offsets, extents, strides = map(np.concatenate, zip(*parts))
    numbers = np.repeat(range(len(parts)), [len(part.offsets) for part in parts])
    return Boxes(np.insert(offsets, 1, numbers, axis=1), extents, np.insert(strides, 1, 0, axis=2))


def even_lengths(extents: np.ndarray, most: np.ndarray | int, multiple: int = 1) -> np.ndarray:
    """For the fewest parts of about `most`, of about equal length. All but the last are a `multiple` long."""
    parts = -(-extents // np.maximum(most, 1))
    return np.minimum(-(-extents // (parts * multiple)) * multiple, extents)


def in_jobs(boxes: Boxes, costs: np.ndarray, chunks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order in which the boxes that write to one place follow each other, as a *job*.

    Also gives, in that order, which box is the first of its job, and where each chunk of whole jobs starts.
    """
    order = np.argsort(boxes.offsets[:, -1], kind="stable")
    firsts = run_starts(boxes.offsets[order, -1])
    starts = np.append(np.flatnonzero(firsts), len(order))
    before = np.append(0, np.cumsum(costs[order]))[starts]
    wanted = before[-1] * np.arange(chunks + 1) / chunks
    return order, firsts, starts[np.searchsorted((before[1:] + before[:-1]) / 2, wanted)]
