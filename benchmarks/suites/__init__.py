"""The suites. To add one, write a function that yields rows for a `Selection`, and list it in `SUITES`."""

import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks import limits, peers, report
from benchmarks.cases import Selection
from benchmarks.results import BORROWED, SUBJECT, WRITTEN_ORDER, Comparison, Row, Target
from benchmarks.suites import (
    chemistry,
    corners,
    decompositions,
    dense,
    graphs,
    latency,
    layouts,
    mapping,
    matrices,
    memory,
    orders,
    partitions,
    peaks,
    ranks,
    reading,
    recommenders,
    scaling,
    sparse_ranks,
    tensors,
    transport,
)

NO_SLOWER = 0.95  # "no slower" in every single case allows 5% for the noise of one median


@dataclass(frozen=True)
class Suite:
    title: str
    run: Callable[[Selection], Iterator[Row]]
    targets: tuple[Target, ...] = ()
    threads: tuple[int, ...] = ()  # where the suite fixes them


OVER_SCIPY = Target("over SciPy", ("scipy",))
NO_SLOW_CORNER = (
    Target("where the best peer takes over 100 µs", worst=NO_SLOWER, covers=corners.is_sizeable),
    Target("the rest", covers=lambda row: not corners.is_sizeable(row)),
)


def is_sizeable(row: Comparison) -> bool:
    """On the tiny matrix, all that is timed is the call."""
    return " tiny " not in row.label


def on_matrices(peer: str, mean: float) -> tuple[Target, ...]:
    return (
        Target(f"over {peer}", mean=mean, worst=NO_SLOWER, covers=is_sizeable),
        Target("without width 7", covers=lambda row: is_sizeable(row) and not row.label.endswith(" x7")),
        Target(f"{BORROWED}, over {peer}", covers=is_sizeable, subject=BORROWED),
        Target("on the tiny matrix", covers=lambda row: not is_sizeable(row)),
    )


SUITES = {
    "spmm": Suite("ij,jk->ik", matrices.spmm, (*on_matrices("the fastest peer", 2.5), OVER_SCIPY)),
    "sddmm": Suite("ij,ik,jk->ij", matrices.sddmm, on_matrices("PyTorch", 3.0)),
    "spmv": Suite("ij,j->i", matrices.spmv, (*on_matrices("the fastest peer", 1.3), OVER_SCIPY)),
    "scaling": Suite(
        "einloom on two threads against one",
        scaling.run,
        (
            Target("over 1 ms and not bound by memory", mean=1.7, covers=scaling.should_scale),
            Target("never slower", worst=NO_SLOWER),
        ),
        threads=(2,),
    ),
    "fused": Suite("SDDMM then SpMM as one program", matrices.fused, on_matrices("the fastest unfused pair", 4.0)),
    "tensor": Suite("MTTKRP and TTM", tensors.run, (OVER_SCIPY,)),
    "spgemm": Suite(
        "ij,jk->ik, sorted", matrices.spgemm, (Target("over the fastest peer", (), 2.0, NO_SLOWER), OVER_SCIPY)
    ),
    "masked": Suite("ij,jk,ik->ik", matrices.masked, (Target("over GraphBLAS", (), 2.0, NO_SLOWER),)),
    "model": Suite("SpMM in the model's layout, over the best of all candidates", layouts.model, threads=(1,)),
    "layouts": Suite("the time and the bytes that a layout takes", layouts.costs, threads=(1,)),
    "skew": Suite(
        "two threads against one, where one row holds half the entries", scaling.skew, (Target("gain"),), (2,)
    ),
    "interfaces": Suite("one SpMM through each way of calling it", matrices.interfaces, (OVER_SCIPY,)),
    "corners": Suite("everyday operations on odd inputs", corners.operations, NO_SLOW_CORNER),
    "einsums": Suite("random einsums", corners.einsums, NO_SLOW_CORNER),
    "latency": Suite("repeated calls, first calls and a cold start", latency.run),
    "memory": Suite("peak resident memory above the inputs", memory.run),
    "reading": Suite(
        "from a text file to a sorted tensor",
        reading.run,
        (Target(".tns, over SPLATT's reader", ("splatt",), worst=1.0), Target("matrices, over SciPy", ("scipy",))),
    ),
    "cp": Suite(
        "an iteration of CP-ALS",
        decompositions.cp,
        (
            Target("over the faster of ALTO and SPLATT", decompositions.PROGRAMS, 2.0, NO_SLOWER),
            Target("over ALTO", ("alto",)),
            Target("over SPLATT", ("splatt",)),
        ),
    ),
    "cp-files": Suite("from a .tns file to a CP model: time and peak memory", decompositions.files),
    "tours": Suite("CP on the model's tour, over the best that a search finds", decompositions.tours, threads=(1,)),
    "tucker": Suite("an iteration of HOOI", decompositions.tucker, (Target("over pyttb", ("pyttb",), 50.0),)),
    "dense-cp": Suite("CP of dense tensors", decompositions.dense, (Target("over TensorLy", ("tensorly",), 2.0),)),
    "stream": Suite("a streaming update of a CP model, beside a refit", decompositions.stream),
    "dense": Suite(
        "dense contractions, into C order", dense.contractions, (Target("over the fastest peer", (), 1.5, NO_SLOWER),)
    ),
    "tiny": Suite("batches of tiny matrices", dense.tiny, (Target("over the fastest peer", (), 4.0, NO_SLOWER),)),
    "ccsd": Suite(
        "an iteration of CCSD",
        chemistry.run,
        (
            Target("dense, over opt_einsum", ("opt_einsum",), worst=2.0),
            Target("spin blocks, over GCCSD", ("pyscf",), worst=2.0),
            Target("blocks, over spin-adapted CCSD", (chemistry.SPIN_ADAPTED,)),
        ),
    ),
    "orders": Suite("orders of single dense expressions", orders.run, threads=(1,)),
    "peaks": Suite("peak resident memory of dense programs, over their plans'", peaks.run, threads=(2,)),
    "gcn": Suite(
        "an epoch of a GCN; the limit is that of its dense products", graphs.epochs, (Target("over PyG", (), 3.0),)
    ),
    "gcn-memory": Suite("peak resident memory of training a GCN", graphs.memory, threads=(2,)),
    "gcn-accuracy": Suite("examples/gcn.py", graphs.accuracy, threads=(1,)),
    "gcn-bytes": Suite("bytes in an epoch on eight ranks, weight gradients aside", graphs.sent_bytes, threads=(1,)),
    "wmd": Suite(
        "15 of Sinkhorn's iterations for each query",
        transport.speed,
        (Target("over batched SciPy", ("scipy",), worst=5.0), Target("over POT", ("pot",))),
    ),
    "wmd-answers": Suite("converged distances on TREC, and their nearest neighbours", transport.answers, threads=(2,)),
    "als": Suite(
        "an iteration of implicit ALS with 64 factors", recommenders.run, (Target("over implicit", (), worst=2.0),)
    ),
    "sparse-ranks": Suite(
        "sparse programs on two MPI ranks", sparse_ranks.run, (Target("over SPLATT", ("splatt",), 2.0),), (1,)
    ),
    "rank-memory": Suite("CP's peak memory on each of four ranks, over one rank's", sparse_ranks.memory, threads=(1,)),
    "partitions": Suite("partitions for 64 to 1,536 ranks, by exact counts", partitions.run, threads=(1,)),
    "solves": Suite("the exact solver, and Z3 on the same model", mapping.solves, threads=(1,)),
    "families": Suite("families against the optimum, on unseen draws", mapping.families, threads=(1,)),
    "ranks": Suite(
        "dense programs on two MPI ranks",
        ranks.run,
        tuple(
            target
            for note, subject in (("", SUBJECT), (f", with {WRITTEN_ORDER}", WRITTEN_ORDER))
            for target in (
                Target(f"over DTensor{note}", ("dtensor",), 3.0, NO_SLOWER, subject=subject),
                Target(f"over the faster of JAX and CTF{note}", ("jax", "ctf"), 2.0, NO_SLOWER, subject=subject),
                Target(f"over mpi4py by hand{note}", ("mpi4py",), worst=NO_SLOWER, subject=subject),
            )
        ),
        threads=(1,),
    ),
}


def run_suite(name: str, selection: Selection, threads: int) -> tuple[list[Row], dict[str, str]]:
    """Print a suite's rows as they come. Return them, with a description of the machine and the peers."""
    rows = []
    for row in SUITES[name].run(selection):
        print(report.line(row), flush=True)
        rows.append(row)
    host = f"{platform.machine()}, {threads} of {os.cpu_count()} CPUs, Python {platform.python_version()}"
    return rows, {"host": host} | peers.versions | dict(sorted(limits.measured.items()))
