"""Operands and results on a GPU. Importing a module of this folder loads PyTorch."""
