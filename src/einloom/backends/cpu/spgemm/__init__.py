"""Sparse times sparse, of any order, as one row-by-row matrix product with sorted output."""
