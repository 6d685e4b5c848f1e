"""Running steps on a GPU: generated Triton kernels, and PyTorch for memory, cuBLAS, cuSOLVER and cuSPARSE."""
