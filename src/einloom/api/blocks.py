"""Block-sparse tensors."""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from einloom.api.eager import Eager
from einloom.api.operands import is_sparse
from einloom.api.signature import Signature
from einloom.api.tensor import read_only
from einloom.graph.spec import checked_dtype, checked_extent
from einloom.graph.tracer import CAPTURE
from einloom.machine.cache import cached_property
from einloom.native.buffers import allocate
from einloom.storage.blocks import Blocks

Tiles = Sequence[Sequence[int]]


class BlockTensor(Eager):
    """An immutable tensor whose modes are cut into tiles. Each block, one tile of every mode, is dense or absent.

    `tiles` has the lengths of each mode's tiles, and `blocks` a dense array under the tile numbers of each block.
    Empty tiles are dropped, and the rest numbered again. Values are float32, float64 or complex; integers become
    float64.

    >>> BlockTensor({(0, 0): [[1.0]], (1, 1): np.full((2, 2), 2.0)}, [(1, 2), (1, 2)]).to_dense()
    array([[1., 0., 0.],
           [0., 2., 2.],
           [0., 2., 2.]])
    """

    _data: np.ndarray

    def __init__(
        self, blocks: Mapping[tuple[int, ...], ArrayLike], tiles: Tiles, dtype: DTypeLike | None = None
    ) -> None:
        lengths = _checked_tiles(tiles)
        if not isinstance(blocks, Mapping):
            raise TypeError("blocks must map tile numbers to arrays; to cut up a dense array, use el.blocked")
        arrays = {_checked_place(place, lengths): np.asarray(block) for place, block in blocks.items()}
        for place, array in arrays.items():
            if array.shape != (shape := tuple(own[tile] for own, tile in zip(lengths, place))):
                raise ValueError(f"block {place} has shape {array.shape}, but its tiles have the lengths {shape}")
        types = {checked_dtype(array.dtype, f"block {place}") for place, array in arrays.items()}
        dtype = _floating(np.result_type(*types or [float])) if dtype is None else checked_dtype(dtype, "dtype=")
        if dtype.char not in "fdFD" or not all(np.can_cast(own, dtype, "same_kind") for own in types):
            raise TypeError(
                f"blocks of {', '.join(map(str, types))} cannot be held as {dtype}; "
                "use float32, float64 or a complex type"
            )
        places = sorted(place for place, array in arrays.items() if array.size)
        numbers = [np.cumsum(np.array(own, int) > 0) - 1 for own in lengths]  # empty tiles are dropped
        coords = np.array([[own[tile] for own, tile in zip(numbers, place)] for place in places], int)
        bounds = [tuple(accumulate(filter(None, own), initial=0)) for own in lengths]
        structure = Blocks(bounds, coords.reshape(len(places), len(lengths)))
        self._hold(allocate((structure.size,), dtype), structure)
        for place, block in zip(places, structure.split(self._data)):
            block[...] = arrays[place]

    @classmethod
    def _adopt(cls, values: np.ndarray, structure: Blocks) -> "BlockTensor":
        tensor = cls.__new__(cls)
        tensor._hold(values, structure)
        return tensor

    def _hold(self, values: np.ndarray, structure: Blocks) -> None:
        self._data, self._structure = values, structure
        self._signature = Signature("einloom", structure.shape, values.dtype, structure.size, blocks=structure)

    @property
    def tiles(self) -> tuple[tuple[int, ...], ...]:
        """The lengths of each mode's tiles, without empty ones."""
        return tuple(tuple(stop - start for start, stop in pairwise(own)) for own in self._structure.bounds)

    @cached_property
    def _blocks(self) -> dict[tuple[int, ...], np.ndarray]:
        return dict(zip(map(tuple, self._structure.coords.tolist()), self._structure.split(self.values)))

    @property
    def blocks(self) -> dict[tuple[int, ...], np.ndarray]:
        """A read-only view of each block that is present, under its tile numbers."""
        return dict(self._blocks)

    @property
    def values(self) -> np.ndarray:
        """Read-only: the blocks one after the other, in the order of `blocks`, each in C order."""
        return read_only(self._data)

    @property
    def nnz(self) -> int:
        """The number of entries in the blocks that are present."""
        return self._structure.size

    def to_dense(self) -> np.ndarray:
        """A copy, with zeros for absent blocks."""
        dense = allocate(self.shape, self.dtype, 0)
        for box, block in zip(self._structure.boxes(), self._blocks.values()):
            dense[box] = block
        return dense

    def with_values(self, values: ArrayLike) -> "BlockTensor":
        """A tensor with these blocks, and a copy of `values`, which are in the order of this one's."""
        array = np.asarray(values)
        if array.shape != (self.nnz,):
            raise ValueError(f"with_values needs {self.nnz} values, not an array of shape {array.shape}")
        return self._adopt(np.array(array, _floating(checked_dtype(array.dtype, "values"))), self._structure)

    def map(self, function: Callable) -> Any:
        """Apply `function`, which takes and returns an array, to the values of the blocks that are present."""
        return self.with_values(function(self.values)) if CAPTURE.get() is None else super().map(function)

    def __reduce__(self) -> tuple:
        return BlockTensor, (self.blocks, self.tiles, self.dtype)

    def __repr__(self) -> str:
        counts = f"{self.nnz:,} entries in {len(self._structure):,} blocks"
        return f"<BlockTensor of shape {self.shape}, {self.dtype}, {counts}>"


def blocked(array: ArrayLike, tiles: Tiles, present: ArrayLike | None = None) -> BlockTensor:
    """A dense array cut into `tiles`. It keeps the blocks that are not all zero.

    With `present`, which has a boolean for every block, it keeps those instead, whatever they and the others hold.
    Give it where a block that symmetry allows may be zero, so that plans are reused.
    """
    lengths = _checked_tiles(tiles)
    dense = None if is_sparse(array) else np.asarray(array)
    if dense is None or dense.shape != tuple(map(sum, lengths)):
        what = type(array).__name__ if dense is None else f"an array of shape {dense.shape}"
        raise ValueError(f"these tiles need a dense array of shape {tuple(map(sum, lengths))}, not {what}")
    grid = tuple(map(len, lengths))
    mask = np.ones(grid, bool) if present is None else np.asarray(present)
    if mask.shape != grid or mask.dtype != bool:
        raise ValueError(
            f"present must be booleans of shape {grid}, one for each block, not {mask.dtype}{list(mask.shape)}"
        )
    spans = [[slice(*ends) for ends in pairwise(accumulate(own, initial=0))] for own in lengths]
    every = {tuple(p): dense[tuple(own[tile] for own, tile in zip(spans, p))] for p in np.argwhere(mask).tolist()}
    kept = {place: block for place, block in every.items() if present is not None or block.any()}
    return BlockTensor(kept, lengths, _floating(checked_dtype(dense.dtype, "the array")))


def _floating(dtype: np.dtype) -> np.dtype:
    return np.result_type(dtype, np.float32 if dtype.kind in "fc" else float)


def _checked_tiles(tiles: Tiles) -> list[tuple[int, ...]]:
    if not np.iterable(tiles) or not len(tiles) or not all(map(np.iterable, tiles)):
        raise TypeError("tiles must list the lengths of the tiles of each mode, as in [(2, 3), (4, 1)]")
    return [tuple(map(checked_extent, own)) for own in tiles]


def _checked_place(place: Any, lengths: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    numbers = tuple(map(operator.index, place if isinstance(place, tuple) else (place,)))
    if len(numbers) != len(lengths) or not all(0 <= tile < len(own) for tile, own in zip(numbers, lengths)):
        raise ValueError(f"there is no block {place}: the modes have {tuple(map(len, lengths))} tiles")
    return numbers
