"""The benchmarks of the GPU back end. They generate their inputs, and need no peer but PyTorch and its cuSPARSE."""
