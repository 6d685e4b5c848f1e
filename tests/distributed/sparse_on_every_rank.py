"""Checks of partitions that follow the data, which every rank of a job runs; test_sparse_ranks.py starts the jobs."""

import contextlib
import gzip
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import einloom as el
from benchmarks import generators
from einloom.mapping import refine, schemes
from einloom.storage import profile
from tests.cases import random_einsum, random_program
from tests.distributed.on_every_rank import RANK, RANKS, WORLD, counted, run_checks, same_error
from tests.oracle import assert_matches, dense, stored

SEEDS = int(os.environ.get("SEEDS", min(24 // RANKS, 5)))


def skewed(shape, draws, dtype=float):
    coords, _ = generators.skewed(shape, draws) if draws else (np.zeros((len(shape), 0), int), shape)
    return el.SparseTensor(coords, np.random.default_rng(0).integers(1, 5, coords.shape[1]).astype(dtype), shape)


@contextlib.contextmanager
def any_option(rng):
    """Tiny tensors get schemes too, some from samples, and the choice among all options is left to chance."""
    with contextlib.ExitStack() as stack:
        for module in ("einloom.mapping.cuts", "einloom.api.call"):
            stack.enter_context(mock.patch(f"{module}.LEAST_ENTRIES", 1))
        stack.enter_context(mock.patch.object(profile, "MOST", int(rng.choice([40, 10**6]))))
        stack.enter_context(mock.patch.object(schemes.Schemes, "_pays", lambda *_: True))
        stack.enter_context(mock.patch("einloom.mapping.loads.Loads.least_move_seconds", lambda *_: 0))
        stack.enter_context(mock.patch("einloom.mapping.halo.HALO_SHARE", rng.choice([0, 1e9, 1e9])))
        stack.enter_context(mock.patch.object(refine.Refinement, "_is_small", lambda *_: rng.random() < 0.1))
        luck = lambda _, node, layout: rng.random() * (0.3 if layout.touched else 1)  # noqa: E731
        stack.enter_context(mock.patch.object(refine.Refinement, "_work", luck))
        yield


def run_by_chance(function, operands, seed):
    """The results, after checking the bytes of a first and a second call where the plan can know them."""
    with any_option(np.random.default_rng(seed)):
        spread = [el.distribute(operand) for operand in operands]
        spread = el.program(function).place(*spread) if seed[-1] % 2 else spread
    with any_option(np.random.default_rng(seed)):
        plan = el.program(function).plan(*spread)
    with any_option(np.random.default_rng(seed)):
        calls = [counted(lambda: plan(*spread)) for _ in range(2)]
    moved = [move.tensor for move in plan.mapping.redistributions if move.tensor.sparse]
    is_known = plan.mapping.loads and all(tensor in plan.mapping.loads.sites.origins for tensor in moved)
    assert calls[0][1] == calls[1][1]
    assert calls[0][1] == plan.comm_bytes or not is_known, f"{calls[0][1]} bytes were sent for\n{plan}"
    return calls[1][0]


def sweep(x, a, b, c):
    a = el.einsum("ijk,jr,kr->ir", x, b, c)
    return a, el.einsum("ijk,ir,kr->jr", x, a, c), el.einsum("ijk,ir,jr->kr", x, a, b)


KERNELS = [
    (lambda a, b: (a @ b,), [(60, 50), 150], [(50, 5)]),
    (lambda a, b: (a @ (a @ b), a.T @ b), [(70, 70), 200], [(70, 3)]),
    (lambda a, u, v: (a * (u @ v.T), (a / (1 + u @ v.T)) @ v), [(40, 90), 160], [(40, 4), (90, 4)]),
    (
        lambda c, k, u: (el.einsum("qw,wd->qd", k, c * el.einsum("qw,qd->wd", k, u)),),
        [(80, 30), 99],
        [(3, 80), (3, 30)],
    ),
    (lambda a: (a @ a, a * (a @ a), a.T @ a), [(64, 64), 200], []),
    (lambda x, c: (el.einsum("ijk,kr->ijr", x, c),), [(9, 30, 50), 120], [(50, 2)]),
    (lambda x, a, b, d: (el.einsum("ijkl,ir,js,l->krs", x, a, b, d),), [(30, 8, 40, 9), 150], [(30, 2), (8, 3), (9,)]),
    (sweep, [(50, 7, 40), 170], [(50, 4), (7, 4), (40, 4)]),
]


def check_kernels_under_any_scheme():
    for number, (function, (shape, draws), shapes) in enumerate(KERNELS):
        for seed in range(number + RANKS, number + RANKS + max(SEEDS // 3, 1)):
            rng, dtype = np.random.default_rng(seed), ["f8", "f4", "c16"][seed % 3]
            tensor = skewed(shape, [draws, draws, 3, draws, 0][(seed + number) % 5], dtype)
            operands = tensor, *(rng.integers(0, 4, own).astype(dtype) for own in shapes)
            results = run_by_chance(function, operands, [RANKS, number, seed])
            for result, expected in zip(results, el.program(function)(*operands)):
                np.testing.assert_allclose(dense(result), dense(expected), rtol=1e-5)
                if isinstance(expected, el.SparseTensor):
                    np.testing.assert_array_equal(el.gather(result).coords, expected.coords)


def check_random_work_under_any_scheme():
    for seed in range(SEEDS):
        subscripts, operands, arrays = random_einsum(rng := np.random.default_rng([RANKS, seed]))
        result = el.gather(run_by_chance(lambda *xs: el.einsum(subscripts, *xs), operands, [RANKS, seed]))  # noqa: B023
        assert_matches(result, np.einsum(subscripts, *arrays))
        if sp.issparse(result) or isinstance(result, el.SparseTensor):
            np.testing.assert_array_equal(stored(result), stored(el.einsum(subscripts, *operands)))
        function, operands, arrays = random_program(rng)
        for result, expected in zip(run_by_chance(function, operands, [RANKS, seed]), function(*arrays)):
            np.testing.assert_allclose(dense(result), expected, rtol=1e-9, atol=1e-9)


def check_a_band_exchanges_its_edges_alone():
    coords, shape = generators.banded(40_000, 3)
    matrix, block = (
        sp.csr_array((np.ones(coords.shape[1]), coords), shape),
        np.random.default_rng(0).random((40_000, 8)),
    )
    a, b = el.program(lambda a, b: a @ b).place(el.distribute(matrix), el.distribute(block))
    result, sent = counted(lambda: a @ b)
    assert sent == el.einsum_plan("ij,jk->ik", a, b).comm_bytes <= 2 * (RANKS - 1) * 3 * 8 * 8
    assert_matches(result, matrix @ block)
    square, sent = counted(lambda: a @ a)
    assert sent == el.einsum_plan("ij,jk->ik", a, a).comm_bytes < matrix.data.nbytes / 10
    assert abs(el.gather(square) - matrix @ matrix).max() == 0


def check_a_plan_from_the_whole_tensor_predicts_each_ranks_bytes():
    tensor, block = skewed((3000, 50_000), 40_000), np.ones((50_000, 16))
    a, b, product = el.distribute(tensor), el.distribute(block), el.program(lambda a, b: a @ b)
    assert max(WORLD.allgather(a.local.nnz)) < 1.15 * tensor.nnz / RANKS
    machine = el.Machine(ranks_per_node=RANKS)
    plan, before = product.plan(tensor, block, ranks=RANKS, machine=machine), el.bytes_sent()
    product(a, b)
    assert WORLD.allgather(el.bytes_sent() - before) == plan.by_rank.sent_bytes.tolist()
    assert plan.by_rank.flops.sum() == pytest.approx(2 * 16 * tensor.nnz, rel=0.07)


def check_each_pattern_gets_its_own_rows():
    block, product = np.random.default_rng(0).random((9000, 4)), el.program(lambda a, b: a @ b)
    b, first = el.distribute(block), skewed((2000, 9000), 3000)
    second = el.SparseTensor([first.coords[0], 8999 - first.coords[1]], first.values, first.shape)
    spread = list(map(el.distribute, (first, second)))
    for tensor, a in [*zip((first, second), spread), (first * 2, spread[0] * 2)] * 2:
        assert_matches(product(a, b), tensor @ block)


def check_text_files_in_parallel():
    folder, matrix = Path(sys.argv[1]), skewed((300, 700), 3000)
    tensors = [
        skewed((40, 300, 9), 3000, "f4"),
        matrix,
        skewed((5, 4), 0),
        skewed((1, 50), 3, "c16"),
        skewed((7,), 2, "?"),
    ]
    for number, tensor in enumerate(tensors):
        for suffix in (".tns", ".tns.gz", ".mtx")[: 2 + (tensor.ndim < 3)]:
            el.write(path := folder / f"{number}{suffix}", el.distribute(tensor, mode=tensor.ndim - 1))
            for read in (el.read(path), el.gather(el.read(path, distributed=True))):
                assert (read.shape, read.dtype) == (tensor.shape, tensor.dtype)
                assert np.array_equal(read.coords, tensor.coords) and np.array_equal(read.values, tensor.values)
    lines = [f"{i} {j} {value}" for i, j, value in np.random.default_rng(0).integers(1, 9, (400, 3))]
    banner = "%%MatrixMarket matrix coordinate real general\n% a comment\n8 8 400\n"
    texts = {
        "windows.tns": "\ufeff# made by hand\r\n\r\n" + "\r\n\r\n".join(lines),
        "zero.tns": "\n".join([*lines, "0 1 9007199254740993"]),
        "parti.tns": "2\n8 9\n" + "\n".join(lines),
        "blanks.mtx": banner + "\n \n".join(lines),
        "symmetric.mtx": banner.replace("general", "symmetric") + "\n".join(lines),
        "dense.mtx": "%%MatrixMarket matrix array real general\n2 1\n3\n4\n",
    }
    bad = {"word.tns": "7 x 1", "below.tns": "7 -1 1", "word.mtx": "7 1,5 1", "outside.mtx": "7 9 1"}
    for name, line in bad.items():
        texts[name] = (banner if "mtx" in name else "#\n\n\n") + "\n".join([*lines[:333], line, *lines[334:]])
    texts["short.mtx"] = banner + "\n".join(lines[1:])
    if RANK == 0:
        assert gzip.decompress((folder / "0.tns.gz").read_bytes()) == (folder / "0.tns").read_bytes()
        assert np.array_equal(scipy.io.mmread(folder / "1.mtx").toarray(), matrix.to_dense())
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode())
    WORLD.Barrier()
    for name in texts:
        if name in (*bad, "short.mtx"):
            message = f"{name}: line 337" if name in bad else "400 entries but 399"
            same_error(ValueError, message, lambda: el.read(folder / name, distributed=True))  # noqa: B023
        else:
            assert_matches(el.read(folder / name, distributed=True), dense(el.read(folder / name)))
    same_error(
        FileNotFoundError, "absent", lambda: el.read(folder / f"{'absent' if RANK else 0}.tns", distributed=True)
    )


def assert_same_model(model, expected):
    np.testing.assert_allclose(model.history, expected.history, atol=1e-7)
    np.testing.assert_allclose(model.to_dense(), expected.to_dense(), atol=1e-5)
    assert model.labels == expected.labels


def check_decompositions_equal_those_of_one_rank():
    tensor = skewed((90, 12, 400), 9000)
    labelled = el.SparseTensor([[0, 1], [1, 1]], [2, 3], (2, 2), {"user": ["a", "b"], "item": [7, 8]})
    cases = [
        (el.cp, tensor, 4, {}),
        (el.tucker, tensor, (3, 2, 4), {"init": "svd"}),
        (el.cp, labelled, 1, {"restarts": 2}),
        (el.cp, tensor, 3, {"completion": True, "holdout": 0.1}),
        (el.cp, tensor.to_dense()[:9, :, :20], 2, {"init": "svd", "nonnegative": True}),
    ]
    for fit, data, rank, options in cases[: 5 if RANKS <= 3 else 3]:
        model, expected = (fit(own, rank, max_iter=3, tol=0, **options) for own in (el.distribute(data), data))
        assert_same_model(model, expected)
        assert getattr(model, "holdout_error", 0) == pytest.approx(getattr(expected, "holdout_error", 0))
        assert model.score(el.distribute(data)) == pytest.approx(expected.score(data), abs=1e-7)


def check_ranks_stop_together():
    tensor, last, seen = el.distribute(skewed((20, 30, 10), 500)), RANK == RANKS - 1, []

    def look(step):
        seen.append(step.model.fit)
        return step.iteration == 3

    model = el.cp(tensor, 2, seed=None, tol=0, callback=look if last else None)
    assert (model.stopped, seen) == ("callback", model.history * last)
    assert len({own.tobytes() for own in WORLD.allgather(model.factors[0])}) == 1
    with pytest.warns(UserWarning, match="interrupted") if RANK == 0 else contextlib.nullcontext():
        model = el.cp(tensor, 2, tol=0, callback=lambda _: last and signal.raise_signal(signal.SIGINT))
    assert (model.stopped, model.iterations) == ("interrupted", 2)
    same_error(ZeroDivisionError, "division", lambda: el.cp(tensor, 2, callback=lambda _: 1 / (not last) < 0))
    same_error(ValueError, "different options", lambda: el.cp(tensor, 2 + last))
    broken = el.distribute(el.SparseTensor([[0, 8], [1, 2]], [1, np.nan], (9, 3)))
    same_error(ValueError, r"has nan at \(8, 2\)", lambda: el.cp(broken, 1))


if __name__ == "__main__":
    run_checks(globals())
