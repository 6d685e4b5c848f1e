"""Checks that every rank of a job runs; test_ranks.py starts the jobs."""

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import einloom as el
from einloom.distributed import mpi
from tests.cases import random_einsum, random_program
from tests.oracle import assert_matches, dense, stored

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def spread(operands, rng):
    """The first operand distributed along any mode, and most of the others."""
    modes = [int(rng.integers(np.ndim(dense(o)))) if np.ndim(dense(o)) else None for o in operands]
    chosen = [n == 0 or rng.random() < 0.7 for n in range(len(operands))]
    return [el.distribute(o, RANKS - 1, mode=mode) if c else o for o, mode, c in zip(operands, modes, chosen)]


def any_mapping(program, operands, rng):
    """The program's plan for a machine so lopsided that, over many cases, every kind of move is chosen."""
    machine = el.Machine(*(10.0 ** rng.uniform(-3, 9, 4)))
    return program.plan(*operands, machine=machine)


def check_random_einsums():
    for seed in range(60):
        rng = np.random.default_rng([RANKS, seed])
        subscripts, operands, arrays = random_einsum(rng)
        program, distributed = el.program(lambda *xs: el.einsum(subscripts, *xs)), spread(operands, rng)  # noqa: B023
        result, alone = el.gather(any_mapping(program, distributed, rng)(*distributed)), program(*operands)
        assert_matches(result, np.einsum(subscripts, *arrays))
        assert type(result) is type(alone)
        if sp.issparse(alone) or isinstance(alone, el.SparseTensor):
            np.testing.assert_array_equal(stored(result), stored(alone))


def check_random_programs():
    for seed in range(60):
        rng = np.random.default_rng([RANKS, seed])
        function, operands, arrays = random_program(rng)
        distributed = spread(operands, rng)
        for result, expected in zip(
            any_mapping(el.program(function), distributed, rng)(*distributed), function(*arrays)
        ):
            np.testing.assert_allclose(dense(result), expected, rtol=1e-9, atol=1e-9)


def check_uneven_and_empty_blocks():
    array = np.arange(50.0).reshape(5, 10)
    spread_out = el.distribute(array if RANK == 0 else None)
    assert_matches(el.gather(spread_out), array)
    assert_matches(spread_out.local, array[spread_out.local_slices])
    assert not spread_out.local.flags.writeable
    assert (el.gather(spread_out, root=RANKS - 1) is None) == (RANK != RANKS - 1)
    assert float(spread_out.map(np.sqrt).max()) == 7

    vector, affine = np.arange(4.0), el.program(lambda a, b, v: a @ b + v)
    assert_matches(affine(*map(el.distribute, (np.ones((12, 0)), np.ones((0, 4)), vector))), np.tile(vector, (12, 1)))
    a, b = np.array([[1 + 2j, 3]]), np.array([[4.0], [5.0]])
    assert_matches(el.distribute(a) @ el.distribute(b), a @ b)
    assert_matches(el.distribute(b) @ el.distribute(el.sparse(a)), b @ a)


def check_opaque_operations():
    def function(a, b):
        return np.linalg.solve(a, b), np.linalg.eigh(a)[0], np.linalg.qr(b)[1], *el.topk(b, 2, axis=1)

    rng = np.random.default_rng(0)
    a, b = rng.random((7, 4, 4)), rng.random((7, 4, 3))
    for _ in range(4):
        distributed = spread([a, b], rng)
        for result, expected in zip(any_mapping(el.program(function), distributed, rng)(*distributed), function(a, b)):
            assert_matches(result, expected)


def check_counted_bytes_equal_the_plans():
    mpi.MESSAGE_BYTES = 1000  # so that long messages go in parts
    rng, transport = np.random.default_rng(0), mpi.world()
    program, total = el.program(lambda a, b, c: np.tanh(a @ b) @ c + (a @ b).sum()), 0
    arrays = [rng.random(shape) for shape in ((41, 30), (30, 23), (23, 7))]
    for _ in range(10):
        operands = spread(arrays, rng)
        plan, before = any_mapping(program, operands, rng), transport.bytes_sent
        plan(*operands)
        assert MPI.COMM_WORLD.allreduce(transport.bytes_sent - before) == plan.comm_bytes
        total += plan.comm_bytes
    assert (total > 0) == (RANKS > 1)


def check_placing_inputs_once():
    program, arrays = el.program(lambda a, b: a @ b), (np.ones((4000, 30)), np.ones((30, 20)))
    placed = program.place(*(el.distribute(array, mode=1) for array in arrays))
    assert program.plan(*placed).comm_bytes == 0
    assert_matches(program(*placed), np.full((4000, 20), 30.0))


def check_every_rank_raises_the_same_error():
    def same(error, message, call):
        with pytest.raises(error, match=message) as raised:
            call()
        assert len(set(MPI.COMM_WORLD.allgather(str(raised.value)))) == 1

    x, last = el.distribute(np.ones((8, 8))), RANK == RANKS - 1
    damaged = sp.csr_array(np.eye(8))
    damaged.indices[-1] += 5 * last
    same(ValueError, "index 12, out of range", lambda: el.einsum("ij,jk->ik", damaged, x))
    same(ValueError, "'j' is 8 in operand 0 but 9", lambda: el.einsum("ij,j->i", x, np.ones(8 + last)))
    same(np.linalg.LinAlgError, "Singular", lambda: np.linalg.solve(x, x))
    same(ValueError, "must pass a tensor", lambda: el.distribute(None))
    same(ValueError, "root must be", lambda: el.gather(x, root=RANKS))
    same(MemoryError, "at least", lambda: el.program(lambda x: x + 1, memory_limit=1)(x))
    if RANKS > 1:
        same(
            ValueError,
            rf"float64\[8, 2\] on rank 0 but float64\[8, 3\] on rank {RANKS - 1}",
            lambda: x @ np.ones((8, 2 + last)),
        )
        same(ValueError, "different calls", lambda: x.sum(axis=int(last)))
        same(ValueError, "has shape", lambda: el.distribute(np.ones(2 + last)))
    assert float(x.sum()) == 64


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
            if RANK == 0:
                print("passed", name, flush=True)
