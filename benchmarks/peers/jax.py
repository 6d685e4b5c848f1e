"""JAX, compiled by `jit` for sharded inputs, with one process and one device for each rank."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.lockstep import LOOPBACK, WORLD, free_port
from benchmarks.programs import Benchmark, Namespace, as_tuple
from benchmarks.timing import Contender

VERSION = f"{jax.__version__}, one process on each core, gloo"

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
ADDRESS = f"{LOOPBACK}:{free_port()}"
jax.distributed.initialize(
    ADDRESS, WORLD.size, WORLD.rank, cluster_detection_method="deactivate", coordinator_bind_address=ADDRESS
)
BY_ROWS = NamedSharding(Mesh(np.array(jax.devices()), ("ranks",)), PartitionSpec("ranks"))
JAX = Namespace(jnp.einsum, jax.nn.softmax, jax.nn.relu)


def program(benchmark: Benchmark, operands: list[np.ndarray]) -> Iterator[Contender]:
    arrays = [jax.make_array_from_callback(each.shape, BY_ROWS, each.__getitem__) for each in operands]

    def call(compiled: Callable) -> tuple[jax.Array, ...]:
        return as_tuple(jax.block_until_ready(compiled(*arrays)))

    def answer(compiled: Callable) -> list[np.ndarray]:
        return [process_allgather(result, tiled=True) for result in call(compiled)]

    for mode, options in (("its own layouts", {}), ("results by rows", {"out_shardings": BY_ROWS})):
        compiled = jax.jit(partial(benchmark.function, JAX), **options)
        yield Contender(partial(call, compiled), mode, partial(answer, compiled))


def gemm(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    compiled, left, right = jax.jit(jnp.matmul), jnp.asarray(a), jnp.asarray(b)
    return lambda: compiled(left, right).block_until_ready()
