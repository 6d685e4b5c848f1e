"""ALTO's program `cpd64`, which ALTO_PATH names. Its build should be specialised for the ranks that are timed."""

from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.cases import Case
from benchmarks.peers import executable

PROGRAM = executable.located("ALTO_PATH")
VERSION = "built from source"
MODES = ("default",)


def prepared(case: Case) -> Path:
    """Its binary format, which it reads sooner than text."""

    def write(path: Path) -> None:
        coords, values, shape = inputs.entries(case)
        with path.open("wb") as file:
            for array in ([len(shape), *shape, len(values)], *coords):
                np.asarray(array, np.uint64).tofile(file)
            values.astype(float).tofile(file)

    return inputs.cached(case, ".alto", write)


def cp(path: Path, rank: int, iterations: int, mode: str = "default") -> executable.Run:
    options = ["-l", "als", "-r", rank, "-m", iterations, "-e", "1e-300", "-x", 0]
    return executable.run(
        [PROGRAM, *options, "-i" if path.suffix == ".tns" else "-b", path],
        r"it: \d+\s+fit: (?P<fit>\S+).*MTTKRP\): (?P<seconds>\S+) s",
        r"Total time \(for MTTKRP\):\s+(\S+) s",
    )
