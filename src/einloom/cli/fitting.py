"""What the commands that fit a model share: their options, their input, and the care for their files."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import einloom as el
from einloom.api.devices import moved
from einloom.apps.model import Model
from einloom.cli.job import on_root, spread
from einloom.cli.options import Hardware, output_option, require_distinct
from einloom.io import models
from einloom.io.tables import column_names
from einloom.machine.atomic import check_replaceable
from einloom.machine.host import launched_ranks

TABLES = (".csv", ".tsv", ".parquet", ".pq")
INTERRUPTED = 130  # the exit status after Ctrl-C, by the shells' convention

File = Annotated[Path, typer.Argument(help="A table (.csv, .tsv, .parquet) or a tensor, such as a .tns file.")]
Ridge = Annotated[float | None, typer.Option(min=0, help="The weight of the factors' squares.")]
Iterations = Annotated[int, typer.Option(min=1, help="Iterations from each start, at most.")]


@dataclass
class Table:
    """The arguments of `el.read_table`."""

    modes: Annotated[str | None, typer.Option(help="A table's columns of labels, as user,item,month.")] = None
    value: Annotated[str | None, typer.Option(help="Its column of numbers. Without one, rows are counted.")] = None
    duplicates: Annotated[
        str | None, typer.Option(help="Rows with the same labels: sum (default), mean, max or last.")
    ] = None
    names: Annotated[str | None, typer.Option(help="All its columns, if it has no header.")] = None
    decimal: Annotated[str | None, typer.Option(help="Its decimal mark, where the numbers leave that open.")] = None
    encoding: Annotated[str | None, typer.Option(help="Its encoding, such as cp1252, if it is not UTF-8.")] = None

    def read(self, file: Path, by_position: bool = False) -> Any:
        """Or a tensor's file. With `by_position`, a table's columns are two modes and the values by default."""
        options = {name: own for name, own in asdict(self).items() if own is not None}
        suffix = Path(file.name.lower().removesuffix(".gz")).suffix
        if suffix not in TABLES and not (suffix == ".txt" and options):
            if options:
                raise ValueError(
                    f"--{next(iter(options))} is for tables, whose names end in {', '.join(TABLES)} or .txt"
                )
            return el.read(file, distributed=launched_ranks() > 1)
        if self.modes is None and by_position:
            columns = self.names.split(",") if self.names else column_names(file, self.encoding or "utf-8")
            options = {"modes": columns[:2], "value": next(iter(columns[2:]), None)} | options
        if "modes" not in options:
            raise ValueError(f"{file} is a table, so name its columns of labels, as in --modes user,item,month")
        return spread(on_root(lambda: el.read_table(file, **options)))


@dataclass
class Fitting(Hardware):
    output: Annotated[Path | None, output_option("The .npz file to save the model in.")] = None
    tol: Annotated[float, typer.Option(min=0, help="Stop when the fit changes by less.")] = 1e-5
    seed: Annotated[int, typer.Option(min=0, help="Of the random starts.")] = 0
    checkpoint: Annotated[Path | None, typer.Option(help="A .npz file to write each minute, and resume from.")] = None

    def run(
        self,
        fit: Callable[..., Model],
        file: Path,
        read: Callable[[Path], Any],
        finish: Callable[[Any], None],
        written: dict[str, Path | None],
    ) -> None:
        """`finish` gets the model on rank 0, and may write the files in `written`, which are by their options."""

        def check() -> None:
            require_distinct([file], {"--output": self.output, "--checkpoint": self.checkpoint, **written})
            for path in filter(None, (self.output, self.checkpoint)):
                models.check_writable(path)
            for path in filter(None, written.values()):
                check_replaceable(path)

        on_root(check)
        model = fit(moved(read(file), self.device), tol=self.tol, seed=self.seed, checkpoint=self.checkpoint)
        if output := self.output:
            on_root(lambda: model.save(output))
        on_root(lambda: finish(model))
        if model.stopped == "interrupted":
            raise typer.Exit(INTERRUPTED)
