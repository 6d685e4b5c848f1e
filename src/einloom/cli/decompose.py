"""`einloom cp` and `einloom tucker`: from a table or a tensor's file to a model, its summary and its report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import einloom as el
from einloom.api.devices import moved
from einloom.apps.model import Model
from einloom.cli.arguments import Device, Threads, whole_number
from einloom.cli.job import on_root, say, spread, usable
from einloom.io import models
from einloom.machine.atomic import check_replaceable
from einloom.machine.host import launched_ranks

TABLES = (".csv", ".tsv", ".parquet", ".pq")
INTERRUPTED = 130  # the exit status after Ctrl-C, by the shells' convention

File = Annotated[Path, typer.Argument(help="A table (.csv, .tsv, .parquet) or a tensor, such as a .tns file.")]
Modes = Annotated[str | None, typer.Option(help="A table's columns of labels, as user,item,month.")]
Value = Annotated[str | None, typer.Option(help="Its column of numbers. Without one, rows are counted.")]
Duplicates = Annotated[str | None, typer.Option(help="Rows with the same labels: sum (default), mean, max or last.")]
Names = Annotated[str | None, typer.Option(help="All its columns, if it has no header.")]
Decimal = Annotated[str | None, typer.Option(help="Its decimal mark, where the numbers leave that open.")]
Encoding = Annotated[str | None, typer.Option(help="Its encoding, such as cp1252 or utf-16, if it is not UTF-8.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="The .npz file to save the model in.")]
Report = Annotated[Path | None, typer.Option(help="An HTML page with plots of the convergence and the factors.")]
Top = Annotated[int, typer.Option(min=0, help="Labels to print for each component and mode.")]
Tolerance = Annotated[float, typer.Option(help="Stop when the fit changes by less.")]
Init = Annotated[str, typer.Option(help="random or svd.")]
Restarts = Annotated[int, typer.Option(min=1, help="Starts, of which the best is kept.")]
Checkpoint = Annotated[Path | None, typer.Option(help="A .npz file to write each minute, and to resume from.")]


def cp(
    file: File,
    rank: Annotated[int, typer.Option(min=1, help="The number of components.")],
    modes: Modes = None,
    value: Value = None,
    output: Output = None,
    report: Report = None,
    ridge: Annotated[float | None, typer.Option(help="The weight of the factors' squares.")] = None,
    nonnegative: Annotated[bool, typer.Option("--nonnegative", help="Keep the factors from falling below 0.")] = False,
    completion: Annotated[bool, typer.Option("--completion", help="Absent entries are unknown, not 0.")] = False,
    holdout: Annotated[float | None, typer.Option(help="The share of entries to measure its error on.")] = None,
    max_iter: Annotated[int, typer.Option(min=1)] = 50,
    tol: Tolerance = 1e-5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    init: Init = "random",
    restarts: Restarts = 1,
    checkpoint: Checkpoint = None,
    top: Top = 3,
    duplicates: Duplicates = None,
    names: Names = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Fit a CP model, and print its fit and each component's top labels."""
    _decompose(
        partial(el.cp, rank=rank, ridge=ridge, nonnegative=nonnegative, completion=completion, holdout=holdout),
        **locals(),
    )


def tucker(
    file: File,
    ranks: Annotated[str, typer.Option("--ranks", "--rank", help="The core's shape, as 8,8,4, or one number for all.")],
    modes: Modes = None,
    value: Value = None,
    output: Output = None,
    report: Report = None,
    max_iter: Annotated[int, typer.Option(min=1)] = 50,
    tol: Tolerance = 1e-5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    init: Init = "random",
    restarts: Restarts = 1,
    checkpoint: Checkpoint = None,
    top: Top = 3,
    duplicates: Duplicates = None,
    names: Names = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Fit a Tucker model, and print its fit and each component's top labels."""
    shape = [whole_number(rank.strip()) for rank in ranks.replace("x", ",").split(",")]
    _decompose(partial(el.tucker, ranks=shape if shape[1:] else shape[0]), **locals())


def _decompose(
    fit: Callable[..., Model], file: Path, output: Path | None, report: Path | None, top: int, **given: Any
) -> None:
    """`given` has the command's other options."""
    el.set_num_threads(given["threads"])
    device = usable(given["device"])

    def check() -> None:
        paths = [path.resolve() for path in (file, output, report, given["checkpoint"]) if path]
        if len(set(paths)) < len(paths):
            raise ValueError("the input, --output, --report and --checkpoint must be different files")
        if output:
            models.check_writable(output)
        if report:
            check_replaceable(report)

    def finish() -> None:
        if output:
            model.save(output)
        if report:
            model.report(report)
        say(model.summary(top) + "\nCoordinates count from 0." * (model.labels is None and top > 0))

    on_root(check)
    options = {name: given[name] for name in ("max_iter", "tol", "seed", "init", "restarts", "checkpoint")}
    model = fit(moved(_read(file, given), device), **options)
    on_root(finish)
    if model.stopped == "interrupted":
        raise typer.Exit(INTERRUPTED)


def _read(file: Path, given: dict[str, Any]) -> Any:
    options = {name: given[name] for name in ("modes", "value", "duplicates", "names", "decimal", "encoding")}
    options = {name: own for name, own in options.items() if own is not None}
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    if suffix not in TABLES and not (suffix == ".txt" and options):
        if options:
            raise ValueError(f"--{next(iter(options))} is for tables, whose names end in {', '.join(TABLES)} or .txt")
        return el.read(file, distributed=launched_ranks() > 1)
    if "modes" not in options:
        raise ValueError(f"{file} is a table, so name its columns of labels, as in --modes user,item,month")
    return spread(on_root(lambda: el.read_table(file, **options)))
