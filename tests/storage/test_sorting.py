import numpy as np
import pytest
import scipy.sparse as sp

from einloom.storage.pattern import Pattern
from einloom.storage.stored import from_coordinates


@pytest.mark.parametrize("index", ["i4", "i8", "u2"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (2, 9000), (40, 30), (700, 60_000), (60_000, 3)])
@pytest.mark.parametrize("count", [2, 17, 1000, 6000])
def test_shuffled_entries_make_the_matrix_that_scipy_does(count, shape, index):
    rng = np.random.default_rng(count)
    coords = np.column_stack([rng.integers(extent, size=count) for extent in shape]).astype(index).T
    values = rng.integers(1, 99, count).astype(float)
    expected = sp.csr_array((values, tuple(coords.astype(int))), shape)
    found = from_coordinates(coords, values, shape)
    for own, other in zip((*found.pattern.csr(), found.values), (expected.indptr, expected.indices, expected.data)):
        np.testing.assert_array_equal(own, other)


@pytest.mark.parametrize("row", [-1, 2])
def test_a_row_out_of_range_is_refused(row):
    with pytest.raises(ValueError, match="outside the 2 rows"):
        Pattern.from_sorted([np.array([row]), np.array([0])], (2, 2), 1)
