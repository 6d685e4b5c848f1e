"""`einloom plan` and `einloom family`: how a program would run."""

from pathlib import Path
from typing import Annotated

import typer

import einloom as el
from einloom.cli import arguments
from einloom.cli.job import is_root, say
from einloom.cli.options import Device, Sparse, output_option, require_distinct
from einloom.machine.atomic import check_replaceable, write_text

Target = Annotated[str, typer.Argument(help="An einsum, a program as FILE.py:FUNCTION, or a family's .json file.")]
Operands = Annotated[
    list[str] | None, typer.Argument(help="Files, or specs such as 500x40:float32, 900x500:nnz=7000 and m,k.")
]
MachineFile = Annotated[Path | None, typer.Option("--machine", help="A .toml file, as `calibrate` writes.")]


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
    """Show how a program would run, on any number of ranks. Nothing is run."""
    require_distinct(_files(target, operands, machine), {"--html": html})
    if html is not None:
        check_replaceable(html)
    sizes = {
        name: arguments.whole_number(value, f"--size {name}")
        for name, value in arguments.assignments(size or []).items()
    }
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


def family(
    target: Target,
    operands: Operands = None,
    output: Annotated[Path | None, output_option("The .json file to save it in.")] = None,
    max_classes: Annotated[int, typer.Option(min=1, help="The most mappings to keep.")] = 16,
    ranks: Annotated[str, typer.Option(help="The least and the greatest number of ranks to sample.")] = "2:4096",
    size: Annotated[list[str] | None, typer.Option(help="Likewise for an extent, as m=64:65536.")] = None,
    machine: MachineFile = None,
) -> None:
    """Build a program's family of mappings, or show a saved one. `plan` selects from it."""
    if _is_family(target):
        if operands or output or size or machine:
            raise ValueError("a saved family can only be shown here; `einloom plan` selects from it")
        return say(str(el.load_family(target)))
    require_distinct(_files(target, operands, machine), {"--output": output})
    if output is not None:
        check_replaceable(output)
    program, specs = arguments.program_and_operands(target, operands or [])
    sizes = {
        name: arguments.bounds(value, f"--size {name}") for name, value in arguments.assignments(size or []).items()
    }
    constants = el.Machine.load(machine) if machine else None
    built = program.family(
        *specs, max_classes=max_classes, sizes=sizes, ranks=arguments.bounds(ranks, "--ranks"), machine=constants
    )
    if output is not None and is_root():
        built.save(output)
    say(str(built))


def _files(target: str, operands: list[str] | None, machine: Path | None) -> list[Path]:
    """All that may name one."""
    return [Path(name) for name in (target, target.rpartition(":")[0], *(operands or ()), machine) if name]


def _is_family(target: str) -> bool:
    return target.lower().endswith(".json")
