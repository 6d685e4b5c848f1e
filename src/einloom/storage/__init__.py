"""Sparse tensors in memory: levels, patterns and their statistics."""
