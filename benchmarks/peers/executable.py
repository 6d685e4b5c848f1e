"""Peers that are programs, which are built outside the project, found through a variable and driven through files."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

PRINTED_SECONDS = 0.05  # an iteration that is shorter is timed by the program's total, which has more digits for it
POLL_SECONDS = 0.005


class Run(NamedTuple):
    iteration_seconds: float
    fit: float
    seconds: float  # from start to end
    peak_bytes: int


def located(variable: str) -> str:
    if not (path := shutil.which(os.environ.get(variable, ""))):
        raise ImportError(f"{variable} does not name the program")
    return path


def run(command: list, iteration: str, total: str) -> Run:
    """`iteration` finds the `seconds` and the `fit` of each in the output, and `total` the seconds of all."""
    start, peak = time.perf_counter(), 0
    output = Path(command[-1]).with_suffix(f".{os.getpid()}.log")
    with (
        output.open("w") as file,
        psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT) as process,
    ):
        # The peak that wait() reports would start from this process's own size.
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status")
            found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
            peak = max(peak, 1024 * int(found[1])) if found else peak
            time.sleep(max(POLL_SECONDS, (time.perf_counter() - start) / 200))
    seconds, text = time.perf_counter() - start, output.read_text()
    output.unlink()
    if process.returncode or not (found_each := list(re.finditer(iteration, text))):
        raise RuntimeError(f"{command[0]} failed: {text[-500:]}")
    each = median(float(match["seconds"]) for match in found_each[1:] or found_each)
    each = each if each >= PRINTED_SECONDS else float(re.search(total, text)[1]) / len(found_each)
    return Run(each, float(found_each[-1]["fit"]), seconds, peak)
