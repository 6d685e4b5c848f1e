"""Estimates of how many entries a sparse result has, from entry counts and extents alone."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

BUCKET_BITS = 5  # significant bits of nnz that a plan sees: at most 6% over, and 16 plans per doubling


def bucket(nnz: int, bits: int = BUCKET_BITS) -> int:
    """Round up, so that tensors with about as many entries share a plan."""
    dropped = nnz.bit_length() - bits
    return nnz if dropped <= 0 else -(-nnz >> dropped) << dropped


def volume(indices: Iterable[int], extents: Sequence[int]) -> float:
    size = 1.0
    for index in indices:
        size *= extents[index]
    return min(size, 1e300) if size == size else 0.0


class Support(NamedTuple):
    """How many coordinate `tuples` occur over `indices`. A dense tensor has one tuple over no indices."""

    indices: frozenset[int] = frozenset()
    tuples: float = 1.0

    def join(self, other: "Support", extents: Sequence[int]) -> "Support":
        """The tuples of a product. Patterns are taken as independent, but one that covers another as kept whole."""
        if self.indices == other.indices:
            return Support(self.indices, min(self.tuples, other.tuples))
        if self.indices > other.indices or other.indices > self.indices:
            return max(self, other, key=lambda support: len(support.indices))
        shared = max(volume(self.indices & other.indices, extents), 1.0)
        # At most as many shared tuples occur as either side has entries, however long the modes are.
        shared = min(shared, max(self.tuples, other.tuples, 1.0))
        return Support(self.indices | other.indices, self.tuples * other.tuples / shared)

    def project(self, kept: Iterable[int], extents: Sequence[int]) -> "Support":
        """The distinct tuples over the indices `kept`, if entries fall uniformly."""
        indices = self.indices.intersection(kept)
        if indices == self.indices:
            return self
        space = volume(indices, extents)
        return Support(indices, space and -space * math.expm1(-self.tuples / space)) if indices else Support()
