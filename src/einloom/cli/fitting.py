"""What the commands that fit a model share: their options, their input, and the care for their files."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import einloom as el
from einloom.api.devices import moved
from einloom.apps.model import Model
from einloom.cli.job import on_root, spread, usable
from einloom.io import models
from einloom.io.tables import column_names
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


def fit_file(
    fit: Callable[..., Model],
    given: dict[str, Any],
    page: str,
    finish: Callable[[Any], None],
    by_position: bool = False,
) -> None:
    """`given` has the command's options, of which `page` names a file that `finish` may write.

    With `by_position`, a table's first two columns are the modes by default, and its third has the values.
    """
    el.set_num_threads(given["threads"])
    device, file, output = usable(given["device"]), given["file"], given["output"]

    def check() -> None:
        paths = [path.resolve() for path in (file, output, given[page], given["checkpoint"]) if path]
        if len(set(paths)) < len(paths):
            raise ValueError(f"the input, --output, --{page} and --checkpoint must be different files")
        if output:
            models.check_writable(output)
        if given[page]:
            check_replaceable(given[page])

    on_root(check)
    names = "max_iter", "tol", "seed", "init", "restarts", "checkpoint"
    model = fit(
        moved(_read(file, given, by_position), device), **{name: given[name] for name in names if name in given}
    )
    if output:
        on_root(lambda: model.save(output))
    on_root(lambda: finish(model))
    if model.stopped == "interrupted":
        raise typer.Exit(INTERRUPTED)


def _read(file: Path, given: dict[str, Any], by_position: bool) -> Any:
    options = {name: given[name] for name in ("modes", "value", "duplicates", "names", "decimal", "encoding")}
    options = {name: own for name, own in options.items() if own is not None}
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    if suffix not in TABLES and not (suffix == ".txt" and options):
        if options:
            raise ValueError(f"--{next(iter(options))} is for tables, whose names end in {', '.join(TABLES)} or .txt")
        return el.read(file, distributed=launched_ranks() > 1)
    if "modes" not in options and by_position:
        columns = given["names"].split(",") if given["names"] else column_names(file, options.get("encoding", "utf-8"))
        options = {"modes": columns[:2], "value": next(iter(columns[2:]), None)} | options
    if "modes" not in options:
        raise ValueError(f"{file} is a table, so name its columns of labels, as in --modes user,item,month")
    return spread(on_root(lambda: el.read_table(file, **options)))
