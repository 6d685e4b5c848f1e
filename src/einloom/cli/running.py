"""`einloom run`: an einsum of files."""

from pathlib import Path
from typing import Annotated

import typer

import einloom as el
from einloom.api.devices import moved
from einloom.cli.job import on_root, say, whole
from einloom.cli.options import Hardware, Sparse, output_option
from einloom.io import check_writable
from einloom.machine.host import launched_ranks


def run(
    *,
    subscripts: Annotated[str, typer.Argument(help='An einsum, such as "ij,jk->ik". Quote it.')],
    files: Annotated[list[Path], typer.Argument(help="One file for each operand.")],
    output: Annotated[Path | None, output_option("Without it, the result is printed.")] = None,
    sparse: Sparse = None,
    hardware: Hardware,
) -> None:
    """Compute an einsum of files."""
    if output is not None:
        on_root(lambda: check_writable(output))
        if sparse is None and ".npy" in map(str.lower, output.suffixes):  # which holds dense arrays only
            sparse = False
    operands = [moved(el.read(file, distributed=launched_ranks() > 1), hardware.device) for file in files]
    result = moved(el.einsum(subscripts, *operands, sparse=sparse), "cpu")
    if output is None:
        result = whole(result)
        say(_listing(result) if isinstance(result, el.SparseTensor) else str(result))
    else:
        el.write(output, result)


def _listing(tensor: el.SparseTensor, most: int = 20) -> str:
    entries = [f"{tuple(at.tolist())} {value}" for at, value in zip(tensor.coords.T[:most], tensor.values)]
    return "\n".join([repr(tensor), *entries, *["... (use -o to write them all)"] * (tensor.nnz > most)])
