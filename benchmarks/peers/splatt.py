"""SPLATT's program `splatt`, which SPLATT_PATH names."""

import subprocess
from pathlib import Path

from benchmarks import inputs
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


def cp(path: Path, rank: int, iterations: int, mode: str = "two") -> executable.Run:
    options = ["-r", rank, "-i", iterations, "--tol", 0, "--seed", 1, "-t", process_threads(), "--nowrite"]
    return executable.run(
        [PROGRAM, "cpd", *options, f"--csf={mode}", path],
        r"its =\s+\d+ \((?P<seconds>\S+)s\)\s+fit = (?P<fit>\S+)",
        r"\bCPD\s+(\S+)s",
    )
