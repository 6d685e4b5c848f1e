"""Starting real processes and real ranks."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MPIEXEC = Path(sys.executable).with_name("mpiexec")  # from the mpich wheel


def launch(*arguments, ranks=None, cwd=ROOT, env=None, wrapper=(), torchrun=False):
    """`python *arguments`, under a launcher if `ranks` is given. A job that hangs is ended and fails its test."""
    launcher = [] if ranks is None else [MPIEXEC if MPIEXEC.exists() else "mpiexec", "-n", ranks]
    if torchrun:
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        launcher += ["--nproc-per-node", ranks, "--no-python"]
    command = list(map(str, [*launcher, *wrapper, sys.executable, *arguments]))
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            output, errors = job.communicate(timeout=240)
        finally:
            job.terminate()  # which mpiexec passes on to its ranks
    return subprocess.CompletedProcess(command, job.returncode, output, errors)
