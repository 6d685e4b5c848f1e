"""Generated vector kernels, for sparse and dense tensors."""
