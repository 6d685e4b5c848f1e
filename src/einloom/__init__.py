"""Programs of sparse and dense tensor contractions, on one machine or many."""

from einloom.api.distributed import DistTensor, bytes_sent, distribute, from_local, gather
from einloom.api.eager import einsum, einsum_plan, topk
from einloom.api.family import Family, load_family
from einloom.api.program import Program, program
from einloom.api.random import random
from einloom.api.tensor import SparseTensor, sparse
from einloom.graph.spec import spec
from einloom.io import read, write
from einloom.machine.constants import Machine
from einloom.machine.host import get_num_threads, set_num_threads
from einloom.runtime.plan import Plan

__version__ = "0.1.0"
__all__ = [
    "DistTensor",
    "Family",
    "Machine",
    "Plan",
    "Program",
    "SparseTensor",
    "bytes_sent",
    "distribute",
    "einsum",
    "einsum_plan",
    "from_local",
    "gather",
    "get_num_threads",
    "load_family",
    "program",
    "random",
    "read",
    "set_num_threads",
    "sparse",
    "spec",
    "topk",
    "write",
]
