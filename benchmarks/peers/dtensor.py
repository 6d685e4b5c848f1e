"""PyTorch's DTensor, over gloo on the loopback interface."""

import os
import socket
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh

from benchmarks.lockstep import LOOPBACK, WORLD, free_port
from benchmarks.programs import Benchmark, Namespace, as_tuple, own_rows
from benchmarks.timing import Contender

VERSION = f"{torch.__version__}, gloo"

os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
torch.set_grad_enabled(False)
dist.init_process_group("gloo", f"tcp://{LOOPBACK}:{free_port()}", rank=WORLD.rank, world_size=WORLD.size)
MESH = init_device_mesh("cpu", (WORLD.size,))


class Torch(Namespace):
    def product(self, a: DTensor, b: DTensor) -> DTensor:
        return torch.mm(a, b)


TORCH = Torch(torch.einsum, partial(torch.softmax, dim=-1), torch.relu)


def settled(result: DTensor) -> DTensor:
    """With its partial sums added up, and its collectives, which are asynchronous, ended."""
    if result.placements[0].is_partial():
        result = result.redistribute(placements=[Shard(0)])
    if wait := getattr(result.to_local(), "wait", None):
        wait()
    return result


def program(benchmark: Benchmark, operands: list[np.ndarray]) -> Iterator[Contender]:
    blocks = (torch.from_numpy(own_rows(each, WORLD.rank, WORLD.size)) for each in operands)
    tensors = [DTensor.from_local(block, MESH, [Shard(0)]) for block in blocks]

    def call(replicated: range) -> list[DTensor]:
        moved = (t.redistribute(placements=[Replicate()]) if n in replicated else t for n, t in enumerate(tensors))
        return [settled(result) for result in as_tuple(benchmark.function(TORCH, *moved))]

    def answer(replicated: range) -> list[np.ndarray]:
        return [result.full_tensor().numpy() for result in call(replicated)]

    for mode, replicated in (("its own layouts", range(0)), ("later operands replicated", range(1, len(tensors)))):
        yield Contender(partial(call, replicated), mode, partial(answer, replicated))


def gemm(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    return partial(torch.mm, torch.from_numpy(a), torch.from_numpy(b))
