"""The `einloom` command."""

import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

import einloom as el
from einloom.api.devices import moved
from einloom.cli import arguments, calibration, decompose, distances, recommend
from einloom.cli.arguments import Device, Threads
from einloom.cli.demo import run_demo
from einloom.cli.info import show_info
from einloom.cli.job import is_root, on_root, say, usable, whole
from einloom.io import check_writable
from einloom.machine.atomic import check_replaceable, write_text
from einloom.machine.host import launched_ranks

app = typer.Typer(
    help="Run, plan and inspect tensor contractions, and fit models. "
    "The commands that compute also work under mpiexec or torchrun.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Subscripts = Annotated[str, typer.Argument(help='An einsum, such as "ij,jk->ik". Quote it.')]
Sparse = Annotated[bool | None, typer.Option("--sparse/--dense", help="Force the kind of the result.")]
Target = Annotated[str, typer.Argument(help="An einsum, a program as FILE.py:FUNCTION, or a family's .json file.")]
Operands = Annotated[
    list[str] | None, typer.Argument(help="Files, or specs such as 500x40:float32, 900x500:nnz=7000 and m,k.")
]
MachineFile = Annotated[Path | None, typer.Option("--machine", help="A .toml file, as `calibrate` writes.")]


@app.command()
def run(
    subscripts: Subscripts,
    files: Annotated[list[Path], typer.Argument(help="One file for each operand.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Without it, the result is printed.")] = None,
    sparse: Sparse = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Compute an einsum of files."""
    el.set_num_threads(threads)
    device = usable(device)
    if output is not None:
        on_root(lambda: check_writable(output))
        if sparse is None and ".npy" in map(str.lower, output.suffixes):  # which holds dense arrays only
            sparse = False
    operands = [moved(el.read(file, distributed=launched_ranks() > 1), device) for file in files]
    result = moved(el.einsum(subscripts, *operands, sparse=sparse), "cpu")
    if output is None:
        result = whole(result)
        say(_listing(result) if isinstance(result, el.SparseTensor) else str(result))
    else:
        el.write(output, result)


app.command()(decompose.cp)
app.command()(decompose.tucker)
app.command()(recommend.als)
app.command()(distances.wmd)


@app.command()
def plan(
    target: Target,
    operands: Operands = None,
    sparse: Sparse = None,
    ranks: Annotated[int | None, typer.Option(min=1, help="Plan for this many MPI ranks.")] = None,
    size: Annotated[list[str] | None, typer.Option(help="A symbolic extent, as m=5000.")] = None,
    machine: MachineFile = None,
    memory_limit: Annotated[int | None, typer.Option(min=0, help="Bytes on each rank.")] = None,
    loops: Annotated[bool, typer.Option("--loops", help="Show each kernel's loops.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a report to this file.")] = None,
    device: Device = "cpu",
) -> None:
    """Show how a program would run, on any number of ranks, without running it."""
    if html is not None:
        check_replaceable(html)
    sizes = {name: arguments.whole_number(value) for name, value in arguments.assignments(size or []).items()}
    if _is_family(target):
        if operands or machine or memory_limit is not None or sparse is not None or device != "cpu" or ranks is None:
            raise ValueError("a family takes --ranks and --size alone: its operands, machine and limit are built in")
        chosen = el.load_family(target).select(ranks, **sizes)
    else:
        program, stand_ins = arguments.program_and_operands(target, operands or [], sparse)
        if device != "cpu":  # which need not be there
            stand_ins = [arguments.imagined_on(device, operand) for operand in stand_ins]
        constants = el.Machine.load(machine) if machine else None
        chosen = program.plan(*stand_ins, ranks=ranks, machine=constants, memory_limit=memory_limit, sizes=sizes)
    say(chosen.explain(loops))
    if html is not None and is_root():
        write_text(html, chosen.to_html())


@app.command()
def family(
    target: Target,
    operands: Operands = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .json file to save it in.")] = None,
    max_classes: Annotated[int, typer.Option(min=1)] = 16,
    ranks: Annotated[str, typer.Option(help="The least and the greatest number to sample.")] = "2:4096",
    size: Annotated[list[str] | None, typer.Option(help="Likewise for an extent, as m=64:65536.")] = None,
    machine: MachineFile = None,
) -> None:
    """Build a program's family of mappings, or show a saved one. `plan` selects from it."""
    if _is_family(target):
        if operands or output or size or machine:
            raise ValueError("a saved family can only be shown here; `einloom plan` selects from it")
        return say(str(el.load_family(target)))
    if output is not None:
        check_replaceable(output)
    program, specs = arguments.program_and_operands(target, operands or [])
    sizes = {name: arguments.bounds(value) for name, value in arguments.assignments(size or []).items()}
    constants = el.Machine.load(machine) if machine else None
    built = program.family(
        *specs, max_classes=max_classes, sizes=sizes, ranks=arguments.bounds(ranks), machine=constants
    )
    if output is not None and is_root():
        built.save(output)
    say(str(built))


@app.command()
def calibrate(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The .toml file to save them in.")] = None,
    threads: Threads = None,
) -> None:
    """Measure the constants of this machine or, under mpiexec, of this job and its links."""
    el.set_num_threads(threads)
    if output is not None:
        on_root(lambda: check_replaceable(output))
    machine, measured = calibration.calibrate()
    if output is not None:
        on_root(lambda: machine.save(output))
    for line in machine.to_toml().splitlines():
        say(f"{line:<40}# measured" if line.partition(" ")[0] in measured else line)


@app.command()
def info(
    file: Path,
    width: Annotated[int, typer.Option(min=1, help="Of the dense operand that a matrix's layout is picked for.")] = 128,
    plot: Annotated[bool, typer.Option("--plot", help="Draw a matrix's pattern with its blocks.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The picture: .png, .svg or .pdf.")] = None,
) -> None:
    """Describe the tensor in a file, and the layout that a sparse matrix would get."""
    show_info(file, width, output or (Path(f"{file.name.partition('.')[0]}.png") if plot else None))


@app.command()
def demo(threads: Threads = None) -> None:
    """Run a program on a year of flights from New York, beside NumPy and SciPy."""
    el.set_num_threads(threads)
    run_demo()


def _is_family(target: str) -> bool:
    return target.lower().endswith(".json")


def _listing(tensor: el.SparseTensor, most: int = 20) -> str:
    entries = [f"{tuple(at.tolist())} {value}" for at, value in zip(tensor.coords.T[:most], tensor.values)]
    return "\n".join([repr(tensor), *entries, *["... (use -o to write them all)"] * (tensor.nnz > most)])


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in any script
    try:
        app()
    except (ValueError, TypeError, MemoryError, OSError, ImportError, RuntimeError) as error:
        if is_root():  # every rank has the same error
            print(f"einloom: error: {error}", file=sys.stderr)
        sys.exit(1)
