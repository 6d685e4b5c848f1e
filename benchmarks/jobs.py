"""Starting an MPI job under a time limit, and bringing back what its first rank measures."""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

MARK = "benchmark item: "  # starts the lines of output that carry an item, and not text for the user


def launcher() -> str | None:
    """The mpiexec beside this interpreter, which belongs to the MPI wheel there, or else the one on the path."""
    return shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")


def output(ranks: int, seconds: float, *arguments: str) -> Iterator[str]:
    """The lines that `python *arguments` prints on `ranks` ranks."""
    command = [launcher(), "-n", str(ranks), sys.executable, *arguments]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, cwd=root) as job:
        timer = threading.Timer(seconds, job.terminate)  # the launcher passes the signal on to the ranks
        timer.start()
        try:
            yield from job.stdout
            job.wait()
            late = timer.finished.is_set()
        finally:
            timer.cancel()
            job.terminate()
    if late:
        raise TimeoutError(f"the job on {ranks} ranks was stopped after {seconds:.0f} s")
    if job.returncode:
        raise RuntimeError(f"the job on {ranks} ranks ended with status {job.returncode}")


def on_ranks(ranks: int, seconds: float, function: Callable[..., Iterable], *arguments: object) -> Iterator[Any]:
    """Run `function` on every rank of a new job. Yield what it yields on rank 0, as it comes."""
    for line in output(ranks, seconds, "-m", "mpi4py", "-m", __name__, pickle.dumps((function, arguments)).hex()):
        if line.startswith(MARK):
            yield pickle.loads(bytes.fromhex(line.removeprefix(MARK)))
        else:
            print(line, end="", flush=True)


def keep_to_one_core(process_rank: int) -> None:
    """Bind every thread of this rank, for XLA and gloo take no number of threads. Later threads inherit it."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        for task in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(task.name), {cores[process_rank % len(cores)]})


def main() -> None:
    from mpi4py import MPI

    keep_to_one_core(MPI.COMM_WORLD.rank)
    function, arguments = pickle.loads(bytes.fromhex(sys.argv[1]))
    for item in function(*arguments):
        if MPI.COMM_WORLD.rank == 0:
            print(f"{MARK}{pickle.dumps(item).hex()}", flush=True)


if __name__ == "__main__":
    main()
