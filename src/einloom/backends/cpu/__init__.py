"""Generated vector kernels, the thread pool, BLAS and sparse-sparse routines."""
