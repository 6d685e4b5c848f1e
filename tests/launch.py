"""Starting real processes and real ranks."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MPIEXEC = Path(sys.executable).with_name("mpiexec")  # from the mpich wheel


def launch(*arguments, ranks=None, cwd=ROOT, env=None, wrapper=()):
    """`python *arguments`, under mpiexec if `ranks` is given. A job that hangs is ended and fails its test."""
    launcher = [] if ranks is None else [MPIEXEC if MPIEXEC.exists() else "mpiexec", "-n", ranks]
    command = list(map(str, [*launcher, *wrapper, sys.executable, *arguments]))
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            output, errors = job.communicate(timeout=240)
        finally:
            job.terminate()  # which mpiexec passes on to its ranks
    return subprocess.CompletedProcess(command, job.returncode, output, errors)
