"""Layers for PyTorch, written as programs."""

from einloom.nn.attention import GATConv
from einloom.nn.convolution import GCN, GCNConv
from einloom.nn.dropout import dropout
from einloom.nn.graphs import normalized_adjacency
from einloom.nn.linear import SparseLinear
from einloom.nn.losses import cross_entropy
from einloom.nn.saint import SaintSampler, Subgraph

__all__ = [
    "GCN",
    "GATConv",
    "GCNConv",
    "SaintSampler",
    "SparseLinear",
    "Subgraph",
    "cross_entropy",
    "dropout",
    "normalized_adjacency",
]
