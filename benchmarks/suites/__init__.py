"""The suites. To add one, write a function that yields rows for a `Selection`, and list it in `SUITES`."""

import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks import limits, peers, report
from benchmarks.cases import Selection
from benchmarks.results import SUBJECT, WRITTEN_ORDER, Row, Target
from benchmarks.suites import latency, mapping, matrices, memory, ranks, scaling, tensors

NO_SLOWER = 0.95  # "no slower" in every single case allows 5% for the noise of one median


@dataclass(frozen=True)
class Suite:
    title: str
    run: Callable[[Selection], Iterator[Row]]
    targets: tuple[Target, ...] = ()
    threads: tuple[int, ...] = ()  # where the suite fixes them


OVER_FASTEST = Target("over the fastest peer")
OVER_SCIPY = Target("over SciPy", ("scipy",))

SUITES = {
    "spmm": Suite(
        "ij,jk->ik",
        matrices.spmm,
        (
            Target("over the fastest of AOCL-Sparse, MKL and PyTorch", ("aocl", "mkl", "pytorch"), mean=1.5),
            Target("over SciPy", ("scipy",), mean=3.0),
            OVER_FASTEST,
        ),
    ),
    "sddmm": Suite("ij,ik,jk->ij", matrices.sddmm, (Target("over PyTorch", ("pytorch",), mean=1.8),)),
    "spmv": Suite("ij,j->i", matrices.spmv, (Target("over SciPy", ("scipy",), 1.0, NO_SLOWER), OVER_FASTEST)),
    "scaling": Suite(
        "einloom on two threads against one",
        scaling.run,
        (
            Target("over 1 ms and not bound by memory", mean=1.7, covers=scaling.should_scale),
            Target("never slower", worst=NO_SLOWER),
        ),
        threads=(2,),
    ),
    "fused": Suite("SDDMM then SpMM as one program", matrices.fused, (Target("over PyTorch plus the fastest SpMM"),)),
    "tensor": Suite("MTTKRP and TTM", tensors.run, (OVER_SCIPY,)),
    "spgemm": Suite("A·A with sorted indices", matrices.spgemm, (OVER_SCIPY,)),
    "interfaces": Suite("one SpMM through each way of calling it", matrices.interfaces, (OVER_SCIPY,)),
    "latency": Suite("repeated calls, first calls and a cold start", latency.run),
    "memory": Suite("peak resident memory above the inputs", memory.run),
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
