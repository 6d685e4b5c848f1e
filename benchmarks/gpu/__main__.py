"""The command line of the GPU's tests and benchmarks."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch
import triton

from benchmarks import report
from benchmarks.gpu.suites import SUITES, Input
from benchmarks.gpu.timing import bandwidth

WORKERS = min(os.cpu_count() or 1, 12)


def tests_pass() -> bool:
    """In several processes, since most of their time goes into compiling."""

    def shard(number: int) -> subprocess.CompletedProcess:
        environment = os.environ | {"EINLOOM_TEST_SHARD": f"{number}/{WORKERS}", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--disable-warnings", "tests/gpu"]
        command += ["-o", "addopts=--import-mode=importlib"]  # without the plug-ins that the whole suite uses
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    with ThreadPoolExecutor(WORKERS) as pool:
        runs = list(pool.map(shard, range(WORKERS)))
    for run in runs:
        print(run.stdout + run.stderr if run.returncode else run.stdout.splitlines()[-1], flush=True)
    return not any(run.returncode for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description="Run the tests on a GPU, and time einloom beside cuSPARSE and PyTorch.",
        epilog="The exit status is 1 after a failed test or a wrong answer. A missed target does not change it.",
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of tests, {', '.join(SUITES)} (default: all)")
    parts = parser.parse_args().parts or ["tests", *SUITES]
    if unknown := set(parts) - {"tests", *SUITES}:
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    warnings.filterwarnings("ignore", "Sparse")
    start, suites = time.perf_counter(), {name: SUITES[name] for name in parts if name in SUITES}
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork")) as pool:
        patterns = {case: pool.submit(case.source) for case in {c for own in suites.values() for c in own.inputs}}
        failed = "tests" in parts and not tests_pass()
    versions = f"PyTorch {torch.__version__}, Triton {triton.__version__}"
    summary = [f"{torch.cuda.get_device_name()}, {bandwidth() / 1e12:.2f} TB/s; {versions}"]
    torch.manual_seed(0)
    for name, (target, measure, inputs) in suites.items():
        print(f"\n== {name}", flush=True)
        given = (
            Input(case, torch.from_numpy((own := patterns[case].result())[0]).cuda().long(), own[1]) for case in inputs
        )
        rows = []
        for row in (row for own in given for row in measure(own)) if inputs else measure():
            print(report.line(row), flush=True)
            rows.append(row)
        summary += report.summary(rows, [target])
        failed |= any(row.wrong for row in rows)
    print("", *summary, f"{time.perf_counter() - start:.0f} s in all" + "; FAILED" * failed, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
