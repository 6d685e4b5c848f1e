"""Project a random matrix onto a subspace, and save the result. No rank ever holds the whole matrix.

mpiexec -n 4 python project.py 2000 projected.npy
"""

import sys
from typing import Any

import einloom as el


@el.program
def project(matrix: Any, basis: Any) -> Any:
    return basis.T @ matrix @ basis


if __name__ == "__main__":
    side, path = int(sys.argv[1]), sys.argv[2]
    matrix, basis = el.random((side, side), seed=0), el.random((side, side // 8), seed=1)
    el.write(path, project(matrix, basis))
