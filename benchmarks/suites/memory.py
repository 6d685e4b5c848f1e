"""Peak resident memory of a first call on a large input, against what einloom promises. Needs Linux and glibc."""

import ctypes
import gc
import platform
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import scipy.sparse as sp

import einloom as el
from benchmarks import generators, workloads
from benchmarks.cases import MATRICES, SQUARED, TENSORS, TUNING, Case, Selection, Variant
from benchmarks.processes import in_fresh_process
from benchmarks.results import SUBJECT, Reading

WIDTHS = (32,)
PRODUCTS = ("bcsstk16", "ca-CondMat", "email-Enron", "banded")
MIB = 2**20

# Large enough to load the compilers and start the threads, whose memory belongs to the interpreter.
WARM_MATRIX = Case("warm-up", TUNING, partial(generators.skewed, (3_000, 3_000), 100_000))
WARM_TENSOR = Case("warm-up", TUNING, partial(generators.skewed, (300, 100, 3_000), 100_000))

OPERATIONS = (
    (workloads.spmm, MATRICES, WARM_MATRIX),
    (workloads.sddmm, MATRICES, WARM_MATRIX),
    (workloads.fused, MATRICES, WARM_MATRIX),
    (workloads.mttkrp, TENSORS, WARM_TENSOR),
)


def status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def reset_peak() -> int:
    """Return free heap to the system, lest the call reuse it unseen, and restart the peak. Return the resident size."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return status_bytes("VmRSS")


def measure(build: Callable[[Variant], workloads.Workload], variant: Variant, warm_up: Case) -> Reading:
    build(replace(variant, case=warm_up)).call()
    workload = build(variant)
    before = reset_peak()
    result = workload.call()
    peak = status_bytes("VmHWM") - before

    function, sparse = workload.function, workload.operands[0]
    program = function if hasattr(function, "plan") else el.program(lambda *operands: function(*operands))
    layout = workloads.stored_bytes(sparse) if sp.issparse(sparse) else sparse.coords.nbytes + sparse.values.nbytes
    parts = {"layout": layout / MIB, "plan": program.plan(*workload.operands).peak_bytes / MIB}
    wrong = () if workloads.agrees(result, workload.reference()) else (SUBJECT,)
    return Reading(f"{build.__name__} {variant}", peak / MIB, sum(parts.values()), "MiB", wrong, parts)


def measure_product(variant: Variant) -> Reading:
    workloads.spgemm(replace(variant, case=WARM_MATRIX)).call()
    workload = workloads.spgemm(variant)
    before = reset_peak()
    result = workload.call()
    peak = status_bytes("VmHWM") - before
    parts = {"1.3 outputs": 1.3 * workloads.stored_bytes(result) / MIB}
    parts["inputs"] = sum(map(workloads.stored_bytes, workload.operands)) / MIB
    wrong = () if workloads.agrees(result, workload.reference()) else (SUBJECT,)
    return Reading(f"spgemm {variant}", peak / MIB, sum(parts.values()), "MiB", wrong, parts, kind="SpGEMM")


def run(selection: Selection) -> Iterator[Reading]:
    if platform.libc_ver()[0] != "glibc":
        print("not measured: resetting the peak needs Linux and glibc", flush=True)
        return
    for build, cases, warm_up in OPERATIONS:
        for variant in selection.variants([case for case in cases if case.large], WIDTHS):
            yield in_fresh_process(measure, build, variant, warm_up)
    for variant in selection.variants([case for case in SQUARED if case.name in PRODUCTS], None):
        yield in_fresh_process(measure_product, variant)
