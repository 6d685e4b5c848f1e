"""Checks that every rank of a job runs; test_ranks.py starts the jobs."""

import os
import sys
import threading
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

import einloom as el
from einloom.distributed import mpi, redistribute
from einloom.native import buffers
from einloom.optimize import passes
from tests.cases import WITH_BLOCKS, random_einsum, random_equations, random_program
from tests.distributed.forced import run_forced, spread
from tests.oracle import assert_matches, dense, stored

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
SEEDS = range(int(os.environ.get("SEEDS", min(40 // RANKS, 8))))  # each rank compiles for itself, on a few cores


def seeded():
    """Generators, with small pieces moved in each of the two ways in turn."""
    usual = redistribute.SMALL_PIECE
    for seed in SEEDS:
        redistribute.SMALL_PIECE = usual * ((seed + RANK * (seed % 3 == 0)) % 2)
        yield np.random.default_rng([RANKS, seed])
    redistribute.SMALL_PIECE = usual


def counted(call):
    before = el.bytes_sent()
    return call(), WORLD.allreduce(el.bytes_sent() - before)


def same_error(error, message, call):
    with pytest.raises(error, match=message) as raised:
        call()
    assert len(set(WORLD.allgather(str(raised.value)))) == 1


def check_random_einsums():
    for rng in seeded():
        subscripts, operands, arrays = random_einsum(rng)
        result = el.gather(run_forced(lambda *xs: el.einsum(subscripts, *xs), spread(operands, rng), rng))  # noqa: B023
        alone = el.einsum(subscripts, *operands)
        assert_matches(result, np.einsum(subscripts, *arrays))
        assert type(result) is type(alone)
        if sp.issparse(alone) or isinstance(alone, el.SparseTensor):
            np.testing.assert_array_equal(stored(result), stored(alone))


def check_random_programs():
    for rng in seeded():
        function, operands, arrays = random_program(rng)
        distributed = spread(operands, rng)
        for results in (run_forced(function, distributed, rng), el.program(function)(*distributed)):
            for result, expected in zip(results, function(*arrays)):
                np.testing.assert_allclose(dense(result), expected, rtol=1e-9, atol=1e-9)


def check_random_work_on_blocks():
    for number, rng in enumerate(seeded()):
        function, operands, arrays = (random_equations(rng, 0.7), random_program(rng, **WITH_BLOCKS))[number % 2]
        with mock.patch.object(passes, "LEAST_CAP", 60):
            results = run_forced(function, spread(operands, rng), rng, sliced=number % 3)
        for result, expected in zip(results, function(*arrays)):
            np.testing.assert_allclose(dense(result), expected, rtol=1e-9, atol=1e-9 * np.abs(expected).max(initial=1))


def check_blocks_are_shared_by_their_work():
    tiles = [(96, *[4] * 24)] * 2  # half of the rows hold nearly all the work
    matrix = el.blocked(np.random.default_rng(0).random((192, 192)), tiles, np.eye(25, dtype=bool))
    a = el.distribute(matrix if RANK == 0 else None)
    square, sent = counted(lambda: a @ a)
    assert sent == el.einsum_plan("ij,jk->ik", a, a).comm_bytes
    assert_matches(square, matrix.to_dense() @ matrix.to_dense())
    assert np.array_equal(a.local.to_dense(), matrix.to_dense()[a.local_slices])
    assert max(WORLD.allgather(a.local.nnz)) < 1.02 * matrix.nnz / RANKS
    whole = el.gather(a, root=0)
    assert whole is None if RANK else whole.blocks.keys() == matrix.blocks.keys()


def check_dense_programs_send_the_predicted_bytes():
    def function(a, b, c):
        return np.tanh(np.einsum("ijk,kl->ijl", a, b)).max(axis=1) @ c + (b @ c).sum()

    for number, rng in enumerate(seeded()):
        mpi.MESSAGE_BYTES = 200 if number % 4 == 0 else 1 << 30  # so that long messages go in parts
        i, j, k, m, n = rng.integers(1, 14, 5)
        arrays = [rng.random(shape) - 0.5 for shape in ((i, j, k), (k, m), (m, n))]
        operands = spread(arrays, rng)
        result = run_forced(function, operands, rng)
        assert len({each.tobytes() for each in WORLD.allgather(el.gather(result))}) == 1  # replicas have equal bits
        np.testing.assert_allclose(el.gather(result), function(*arrays), atol=1e-12)
        plan = el.program(function).plan(*operands, machine=el.Machine(*10.0 ** rng.uniform(-3, 9, 4)))
        assert counted(lambda: plan(*operands))[1] == plan.comm_bytes  # noqa: B023
    mpi.MESSAGE_BYTES = 1 << 30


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
        for result, expected in zip(run_forced(function, spread([a, b], rng), rng), function(a, b)):
            assert_matches(result, expected)


def check_streaming_keeps_within_its_limit():
    a, b = np.random.default_rng(0).random((2, 601, 601))
    operands, limit = [el.distribute(a), el.distribute(b)], 2.9 * b.nbytes / RANKS
    program = el.program(lambda a, b: a @ b, memory_limit=limit)
    plan = program.plan(*operands)
    assert bool(plan.mapping.panels) == (RANKS > 1)
    program(*operands)
    with pytest.MonkeyPatch.context() as patch:  # blocks that are kept from the first call would not be counted
        patch.setattr(buffers, "_recycler", buffers._Recycler())
        patch.setattr(buffers, "_workspaces", threading.local())
        tracemalloc.start()
        result, sent = counted(lambda: program(*operands))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert result.local.nbytes <= peak <= 1.05 * limit
    assert sent == plan.comm_bytes
    assert_matches(result, a @ b)


def check_joining_local_blocks():
    lengths = [3 * rank % 5 for rank in range(1, RANKS + 1)]
    whole = np.arange(2.0 * sum(lengths)).reshape(2, -1) % 3
    own = np.split(whole, np.cumsum(lengths), axis=1)[RANK].copy()
    joined = el.from_local(own, mode=1)
    assert_matches(el.from_local(sp.csr_array(own), mode=-1), whole)
    own[...] = -1
    assert_matches(joined, whole)
    if RANKS > 1:
        same_error(ValueError, "rank 1 has float64.1, 3", lambda: el.from_local(np.ones((1, 2 + RANK))))
        same_error(ValueError, "rank 1 has int", lambda: el.from_local(np.ones(2, int if RANK else float)))


def check_random_tensors_equal_numpys():
    for shape, mode in [((), None), (7, None), ((5, 3), None), ((1, 9, 3), None), ((3, 5, 7), 2), ((0, 3), None)]:
        for dtype in (np.float32, np.float64):
            drawn = el.gather(el.random(shape, dtype, seed=5, mode=mode))
            np.testing.assert_array_equal(drawn, np.random.default_rng(5).random(shape, dtype), strict=True)
    assert len(set(WORLD.allgather(el.random(()).local.item()))) == 1
    assert float(el.random(())) != float(el.random(()))
    same_error(TypeError, "float32 or float64", lambda: el.random(3, int))
    if RANKS > 1:
        same_error(ValueError, "seed 0, but rank 1 has .* seed 1", lambda: el.random(9, seed=RANK))


def check_files_in_parallel():
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    arrays = [rng.random((9, 5)), rng.random((1, 11, 2)) < 0.5, np.array(2 + 1j), np.zeros((0, 3), np.int8)]
    for number, array in enumerate(arrays):
        el.write(folder / f"{number}.npy", spread([array], rng)[0])
        np.testing.assert_array_equal(np.load(folder / f"{number}.npy"), array, strict=True)
        assert_matches(el.read(folder / f"{number}.npy", distributed=True), array)
    el.write(folder / "sparse.mtx", el.distribute(sp.csr_array(np.eye(5))))
    assert_matches(el.read(folder / "sparse.mtx", distributed=True), np.eye(5))
    if RANK == 0:
        np.save(folder / "fortran.npy", np.asfortranarray(arrays[0], ">f8"))
        (folder / "cut.npy").write_bytes((folder / "0.npy").read_bytes()[:-1])
    WORLD.Barrier()
    (read, sent), kept = counted(lambda: el.read(folder / "fortran.npy", distributed=True)), sorted(folder.iterdir())
    assert_matches(read, arrays[0])
    assert sent == 0
    same_error(ValueError, "cut.npy: the file is cut off", lambda: el.read(folder / "cut.npy", distributed=True))
    same_error(FileNotFoundError, "no folder", lambda: el.write(folder / "absent" / "x.npy", read))
    same_error(ValueError, "only dense", lambda: el.write(folder / "0.npy", el.distribute(sp.eye_array(3))))

    def full_disk(descriptor):
        if RANK == RANKS - 1:
            raise OSError(28, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        same_error(OSError, "No space left", lambda: el.write(folder / "0.npy", read + 1))
    WORLD.Barrier()
    assert sorted(folder.iterdir()) == kept
    np.testing.assert_array_equal(np.load(folder / "0.npy"), arrays[0])


def check_a_stored_family_runs():
    family, rng = el.load_family(Path(__file__).parents[1] / "families" / "version-1.json"), np.random.default_rng(1)
    for m, k, n in [(301, 7, 95), (3, 410, 2), (1, 1, 1)]:
        a, b, c = rng.random((m, k)), rng.random((k, n)), rng.random((n, 8))
        plan, operands = family.select(ranks=RANKS, m=m, k=k, n=n), list(map(el.distribute, (a, b, c)))
        result, sent = counted(lambda: plan(*operands))  # noqa: B023
        assert sent == plan.comm_bytes
        for results in (result, plan(*spread([a, b, c], rng))):
            assert_matches(results["chain"], a @ b @ c)
            assert_matches(results["rest"][0], np.maximum(a, 0.5).sum(axis=1))
    same_error(ValueError, "plan is for 97 ranks", lambda: family.select(ranks=97, m=1, k=1, n=1)(*operands))
    same_error(ValueError, "operand 2 is", lambda: plan(*operands[:2], np.ones((1, 8 + (RANK == RANKS - 1)))))


def check_placing_inputs_once():
    program, arrays = el.program(lambda a, b: a @ b), (np.ones((4000, 30)), np.ones((30, 20)))
    placed = program.place(*(el.distribute(array, mode=1) for array in arrays))
    assert program.plan(*placed).comm_bytes == 0
    assert_matches(program(*placed), np.full((4000, 20), 30.0))


def check_every_rank_raises_the_same_error():
    x, last = el.distribute(np.ones((8, 8))), RANK == RANKS - 1
    damaged = sp.csr_array(np.eye(8))
    damaged.indices[-1] += 5 * last
    same_error(ValueError, "index 12, out of range", lambda: el.einsum("ij,jk->ik", damaged, x))
    same_error(ValueError, "'j' is 8 in operand 0 but 9", lambda: el.einsum("ij,j->i", x, np.ones(8 + last)))
    same_error(np.linalg.LinAlgError, "Singular", lambda: np.linalg.solve(x, x))
    same_error(ValueError, "must pass a tensor", lambda: el.distribute(None))
    same_error(ValueError, "root must be", lambda: el.gather(x, root=RANKS))
    same_error(MemoryError, "at least", lambda: el.program(lambda x: x + 1, memory_limit=1)(x))
    if RANKS > 1:
        same_error(
            ValueError,
            rf"float64\[8, 2\] on rank 0 but float64\[8, 3\] on rank {RANKS - 1}",
            lambda: x @ np.ones((8, 2 + last)),
        )
        same_error(ValueError, "different calls", lambda: x.sum(axis=int(last)))
        same_error(ValueError, "different roots", lambda: el.gather(x, root=int(last)))
        same_error(ValueError, "has shape", lambda: el.distribute(np.ones(2 + last)))
    assert float(x.sum()) == 64


def check_each_rank_arranges_its_own_block_for_a_sweep():
    rng = np.random.default_rng(0)
    shape, entries = (60, 200, 90), 60_000
    coords = [(extent * rng.random(entries) ** power).astype(int) for extent, power in zip(shape, (12, 1, 2))]
    x, factors = el.SparseTensor(coords, rng.random(entries), shape), [rng.random((n, 8)) for n in shape]

    def sweep(x, a, b, c):
        a = np.einsum("ijk,jr,kr->ir", x, b, c, optimize=True)
        b = np.einsum("ijk,ir,kr->jr", x, a, c, optimize=True)
        return np.einsum("ijk,ir,jr->kr", x, a, b, optimize=True)

    np.testing.assert_allclose(el.gather(el.program(sweep)(el.distribute(x), *factors)), sweep(x.to_dense(), *factors))


def run_checks(names):
    for name, check in list(names.items()):
        if name.startswith("check_"):
            check()
            if RANK == 0:
                print("passed", name, flush=True)


if __name__ == "__main__":
    run_checks(globals())
