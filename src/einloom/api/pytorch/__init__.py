"""PyTorch's autograd and bfloat16 around a program. Importing a module of this folder loads PyTorch."""
