"""Names for a tensor's modes and for their coordinates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class Labels(tuple[np.ndarray, ...]):
    """For each mode, a read-only array of distinct strings or integers. Index it by a mode's number or name.

    >>> Labels({"city": ["Oslo", "Rome"], "year": [2024]})["year"]
    array([2024])
    """

    modes: tuple[str, ...]
    _sorted: dict[tuple, tuple[np.ndarray, np.ndarray]]  # for `find`: labels in order, and their coordinates

    def __new__(cls, labels: "Mapping[str, ArrayLike] | Labels") -> "Labels":
        if isinstance(labels, Labels):
            return labels
        if not isinstance(labels, Mapping) or not all(isinstance(name, str) for name in labels):
            raise TypeError("labels must be a dictionary from each mode's name to the labels of its coordinates")
        self = super().__new__(cls, (_checked(own, name) for name, own in labels.items()))
        self.modes, self._sorted = tuple(map(str, labels)), {}
        return self

    def __getitem__(self, mode: Any) -> Any:
        return super().__getitem__(self.number(mode) if isinstance(mode, str) else mode)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self.modes == other.modes and all(map(np.array_equal, self, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple:
        return Labels, (dict(self.items()),)

    def items(self) -> Iterable[tuple[str, np.ndarray]]:
        return zip(self.modes, self)

    def number(self, mode: str) -> int:
        if mode not in self.modes:
            raise ValueError(f"there is no mode {mode!r}; the modes are {', '.join(map(repr, self.modes))}")
        return self.modes.index(mode)

    def find(self, mode: int | str, wanted: ArrayLike) -> np.ndarray:
        """The coordinate of each label, or -1. An integer and its digits are the same label."""
        own, sought = self[mode], np.asarray(wanted)
        if not len(own):
            return np.full(sought.shape, -1)
        if as_text := own.dtype.kind == "U" or sought.dtype.kind not in "iuf":
            sought = sought.astype(str)
        if (key := (mode, as_text)) not in self._sorted:
            order = np.argsort(own := own.astype(str, copy=False) if as_text else own)
            self._sorted[key] = own[order], order
        own, order = self._sorted[key]
        nearest = np.minimum(np.searchsorted(own, sought.astype(own.dtype) if as_text else sought), len(own) - 1)
        return np.where(own[nearest] == sought, order[nearest], -1)

    def fitting(self, shape: Sequence[int]) -> "Labels":
        if (counts := tuple(map(len, self))) != tuple(shape):
            raise ValueError(f"there are labels for the shape {counts}, not for {tuple(shape)}")
        return self


def _checked(labels: ArrayLike, mode: str) -> np.ndarray:
    array = np.array(labels)
    array = array if array.dtype.kind in "iuU" else array.astype(object if array.dtype.kind == "T" else str).astype(str)
    if array.ndim != 1:
        raise ValueError(f"the labels of {mode!r} must be a list, not an array of shape {array.shape}")
    ordered = np.sort(array)
    if (repeated := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        raise ValueError(f"the label {repeated[0].item()!r} occurs twice in {mode!r}")
    array.flags.writeable = False
    return array
