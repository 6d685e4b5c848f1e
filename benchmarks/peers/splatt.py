"""SPLATT's program `splatt`, which SPLATT_PATH names."""

import os
import re
import subprocess
from pathlib import Path

from benchmarks import inputs, jobs
from benchmarks.cases import Case
from benchmarks.peers import executable
from benchmarks.processes import process_threads

PROGRAM = executable.located("SPLATT_PATH")
VERSION = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True).stdout.strip()
MODES = ("two", "all")  # compressed-fibre copies; the first is its default


def prepared(case: Case) -> Path:
    """Its binary format, which it reads sooner than text."""
    convert = [PROGRAM, "convert", "-t", "bin", inputs.text_file(case)]
    return inputs.cached(case, ".bin", lambda path: subprocess.run([*convert, path], check=True, capture_output=True))


def read(path: Path) -> tuple[tuple[int, ...], int]:
    """The shape and the number of entries. `stats` only reads the file, on one thread, and sorts nothing."""
    said = subprocess.run([PROGRAM, "stats", path], check=True, capture_output=True, text=True).stdout
    extents, entries = re.search(r"DIMS=(\S+) NNZ=(\d+)", said).groups()
    return tuple(map(int, extents.split("x"))), int(entries)


def cp_on_ranks(path: Path, rank: int, iterations: int, ranks: int) -> executable.Run | None:
    """Its MPI build, which SPLATT_MPI_PATH names. That has no choice of copies."""
    if not (program := os.environ.get("SPLATT_MPI_PATH")):
        print("SPLATT's MPI build is missing: SPLATT_MPI_PATH is not set", flush=True)
        return None
    return _cp((jobs.launcher(), "-n", ranks, program), path, rank, iterations)


def cp(path: Path, rank: int, iterations: int, mode: str = "two") -> executable.Run:
    return _cp((PROGRAM,), path, rank, iterations, f"--csf={mode}")


def _cp(start: tuple, path: Path, rank: int, iterations: int, *further: str) -> executable.Run:
    options = ["-r", rank, "-i", iterations, "--tol", 0, "--seed", 1, "-t", process_threads(), "--nowrite"]
    return executable.run(
        [*start, "cpd", *options, *further, path],
        r"its =\s+\d+ \((?P<seconds>\S+)s\)\s+fit = (?P<fit>\S+)",
        r"\bCPD\s+(\S+)s",
    )
