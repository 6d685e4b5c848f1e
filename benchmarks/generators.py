"""Seeded sparsity patterns, for the sizes that the real files do not reach."""

import numpy as np
import scipy.sparse as sp

Pattern = tuple[np.ndarray, tuple[int, ...]]  # sorted, distinct coordinates of shape (ndim, nnz), and the shape

RMAT_QUADRANTS = (0.57, 0.19, 0.19, 0.05)  # the probabilities of Graph500


def distinct(coords: np.ndarray, shape: tuple[int, ...]) -> Pattern:
    keys = np.sort(np.ravel_multi_index(tuple(coords), shape))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.array(np.unravel_index(keys, shape), np.int32), shape


def band(rows: int, half_width: int) -> sp.dia_array:
    offsets = range(-half_width, half_width + 1)
    return sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(rows, rows))


def banded(rows: int, half_width: int) -> Pattern:
    return distinct(np.array(band(rows, half_width).nonzero()), (rows, rows))


def finite_elements(side: int, unknowns: int) -> Pattern:
    """Trilinear hexahedra on a cube of `side`**3 nodes: a 27-point stencil of dense `unknowns`-square blocks."""
    matrix = sp.coo_array(np.ones((unknowns, unknowns)))
    for _ in range(3):
        matrix = sp.kron(band(side, 1), matrix, format="coo")
    return distinct(np.array(matrix.nonzero()), matrix.shape)


def rmat(scale: int, draws: int) -> Pattern:
    """A power-law graph on 2**`scale` shuffled vertices. Repeated edges are dropped."""
    rng = np.random.default_rng(0)
    coords = np.zeros((2, draws), np.int64)
    for _ in range(scale):
        coords = 2 * coords + np.divmod(rng.choice(4, draws, p=RMAT_QUADRANTS), 2)
    return distinct(rng.permutation(2**scale)[coords], (2**scale, 2**scale))


def one_long_row(rows: int, columns: int) -> Pattern:
    """The middle row is full, and the others hold as many entries again, near the diagonal."""
    every = np.arange(columns)
    coords = np.r_[every * rows // columns, np.full(columns, rows // 2)], np.tile(every, 2)
    return distinct(np.array(coords), (rows, columns))


def skewed(shape: tuple[int, ...], draws: int) -> Pattern:
    """A tensor whose slices have power-law sizes in every mode, in shuffled order. Repeated entries are dropped."""
    rng = np.random.default_rng(0)
    coords = [rng.permutation(extent)[(extent * rng.random(draws) ** 3).astype(int)] for extent in shape]
    return distinct(np.array(coords), shape)


def sessions(shape: tuple[int, ...], draws: int, mode: int, length: int) -> Pattern:
    """As `skewed`, but entries come in fibres along `mode`, whose lengths are geometric with the mean `length`."""
    rng = np.random.default_rng(0)
    lengths = rng.geometric(1 / length, draws // length)

    def drawn(extent: int, count: int) -> np.ndarray:
        return rng.permutation(extent)[(extent * rng.random(count) ** 3).astype(int)]

    coords = [
        drawn(n, lengths.sum()) if m == mode else drawn(n, len(lengths)).repeat(lengths) for m, n in enumerate(shape)
    ]
    return distinct(np.array(coords), shape)


def one_heavy_slice(shape: tuple[int, ...], draws: int) -> Pattern:
    """As `skewed`, but two thirds of the entries are in one slice of the first mode."""
    coords, _ = skewed(shape, draws)
    coords[0, np.random.default_rng(1).random(coords.shape[1]) < 2 / 3] = shape[0] // 2
    return distinct(coords, shape)
