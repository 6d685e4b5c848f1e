"""The `einloom` command."""

import math
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import einloom as el
from einloom.cli.demo import run_demo
from einloom.cli.job import is_root, on_root, say, spread, whole
from einloom.io import check_writable
from einloom.machine.memory import format_bytes

app = typer.Typer(
    help="Run, plan and inspect sparse and dense tensor contractions. `run` and `demo` also work under mpiexec.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Subscripts = Annotated[str, typer.Argument(help='An einsum, such as "ij,jk->ik". Quote it.')]
Sparse = Annotated[bool | None, typer.Option("--sparse/--dense", help="Force the kind of the result.")]
Threads = Annotated[int | None, typer.Option(min=1, help="Threads on each rank.")]

_SPEC = re.compile(r"(?P<shape>\d+(?:x\d+)*)(?::(?P<dtype>[a-z]+\d*))?(?::nnz=(?P<nnz>\d+))?")


@app.command()
def run(
    subscripts: Subscripts,
    files: Annotated[list[Path], typer.Argument(help="One file for each operand.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Without it, the result is printed.")] = None,
    sparse: Sparse = None,
    threads: Threads = None,
) -> None:
    """Compute an einsum of files."""
    el.set_num_threads(threads)
    if output is not None:
        on_root(lambda: check_writable(output))
        if sparse is None and ".npy" in map(str.lower, output.suffixes):  # which holds dense arrays only
            sparse = False
    operands = [spread(on_root(lambda: el.read(file))) for file in files]  # noqa: B023
    result = whole(el.einsum(subscripts, *operands, sparse=sparse))
    if output is None:
        say(_listing(result) if isinstance(result, el.SparseTensor) else str(result))
    else:
        on_root(lambda: el.write(output, np.asarray(result) if isinstance(result, np.generic) else result))


@app.command()
def plan(
    subscripts: Subscripts,
    operands: Annotated[list[str], typer.Argument(help="Files, or specs such as 500x40:float32 and 900x500:nnz=7000.")],
    sparse: Sparse = None,
    ranks: Annotated[int | None, typer.Option(min=1, help="Plan for this many MPI ranks.")] = None,
    memory_limit: Annotated[int | None, typer.Option(min=0, help="Bytes on each rank.")] = None,
    loops: Annotated[bool, typer.Option("--loops", help="Show each kernel's loops.")] = False,
) -> None:
    """Show how an einsum would run, without running it."""
    stand_ins = map(_operand, operands)
    say(el.einsum_plan(subscripts, *stand_ins, sparse=sparse, ranks=ranks, memory_limit=memory_limit).explain(loops))


@app.command()
def info(file: Path) -> None:
    """Describe the tensor in a file."""
    tensor = el.read(file)
    is_sparse = isinstance(tensor, el.SparseTensor)
    values = tensor.values if isinstance(tensor, el.SparseTensor) else tensor
    shape = " x ".join(map(str, tensor.shape)) or "()"
    say(f"{file}: {'sparse' if is_sparse else 'dense'} {tensor.dtype}, shape {shape}")
    density = f", density {values.size / math.prod(tensor.shape):.3g}" if is_sparse and values.size else ""
    zeros = values.size - np.count_nonzero(values)
    say(f"  {values.size:,} entries{density}, {zeros:,} of them zero, {format_bytes(values.nbytes)} of values")
    if values.size and values.dtype.kind != "c":
        say(f"  values from {values.min():g} to {values.max():g}")
    for mode, column in enumerate(tensor.coords if isinstance(tensor, el.SparseTensor) and tensor.nnz else ()):
        counts = np.unique(column, return_counts=True)[1]
        say(
            f"  mode {mode}: {len(counts):,} of {tensor.shape[mode]:,} slices occupied, "
            f"with {counts.min():,} to {counts.max():,} entries (median {np.median(counts):,.0f})"
        )


@app.command()
def demo(threads: Threads = None) -> None:
    """Run a program on a year of flights from New York, beside NumPy and SciPy."""
    el.set_num_threads(threads)
    run_demo()


def _operand(text: str) -> Any:
    match = _SPEC.fullmatch(text)
    if match is None or Path(text).exists():
        return el.read(text)
    nnz = None if match["nnz"] is None else int(match["nnz"])
    return el.spec(map(int, match["shape"].split("x")), match["dtype"] or "float64", nnz)


def _listing(tensor: el.SparseTensor, most: int = 20) -> str:
    entries = [f"{tuple(at.tolist())} {value}" for at, value in zip(tensor.coords.T[:most], tensor.values)]
    return "\n".join([repr(tensor), *entries, *["... (use -o to write them all)"] * (tensor.nnz > most)])


def main() -> None:
    try:
        app()
    except (ValueError, TypeError, MemoryError, OSError, ImportError, RuntimeError) as error:
        if is_root():  # every rank has the same error
            print(f"einloom: error: {error}", file=sys.stderr)
        sys.exit(1)
