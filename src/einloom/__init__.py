"""Programs of sparse and dense tensor contractions, on one machine or many."""

from einloom.api.blocks import BlockTensor, blocked
from einloom.api.distributed import DistTensor, bytes_sent, distribute, from_local, gather, process_count, process_rank
from einloom.api.eager import einsum, einsum_plan, topk
from einloom.api.family import Family, load_family
from einloom.api.program import Program, program
from einloom.api.random import random
from einloom.api.tensor import SparseTensor, sparse
from einloom.apps.als import als
from einloom.apps.als_model import ALSModel
from einloom.apps.cp import cp
from einloom.apps.cp_model import CPModel
from einloom.apps.loading import load_model
from einloom.apps.tucker import tucker
from einloom.apps.tucker_model import TuckerModel
from einloom.apps.wmd import wmd
from einloom.graph.spec import spec
from einloom.io import read, read_table, write
from einloom.machine.constants import Machine
from einloom.machine.host import get_num_threads, set_num_threads
from einloom.runtime.plan import Plan

__version__ = "0.1.0"
__all__ = [
    "ALSModel",
    "BlockTensor",
    "CPModel",
    "DistTensor",
    "Family",
    "Machine",
    "Plan",
    "Program",
    "SparseTensor",
    "TuckerModel",
    "als",
    "blocked",
    "bytes_sent",
    "cp",
    "distribute",
    "einsum",
    "einsum_plan",
    "from_local",
    "gather",
    "get_num_threads",
    "load_family",
    "load_model",
    "process_count",
    "process_rank",
    "program",
    "random",
    "read",
    "read_table",
    "set_num_threads",
    "sparse",
    "spec",
    "topk",
    "tucker",
    "wmd",
    "write",
]
