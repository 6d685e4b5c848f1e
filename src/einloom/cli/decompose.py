"""`einloom cp` and `einloom tucker`: from a table or a tensor's file to a model, its summary and its report."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import einloom as el
from einloom.apps.model import Model
from einloom.cli.arguments import whole_number
from einloom.cli.fitting import File, Fitting, Iterations, Ridge, Table
from einloom.cli.job import say


@dataclass
class Decomposing(Fitting):
    max_iter: Iterations = 50
    init: Annotated[str, typer.Option(help="The first start: random or svd.")] = "random"
    restarts: Annotated[int, typer.Option(min=1, help="Starts, of which the best is kept.")] = 1
    report: Annotated[Path | None, typer.Option(help="An HTML page with plots of the convergence and factors.")] = None
    top: Annotated[int, typer.Option(min=0, help="Labels to print for each component and mode.")] = 3

    def decompose(self, fit: Callable[..., Model], file: Path, table: Table) -> None:
        fit = partial(fit, max_iter=self.max_iter, init=self.init, restarts=self.restarts)
        self.run(fit, file, table.read, self._show, {"--report": self.report})

    def _show(self, model: Model) -> None:
        if self.report:
            model.report(self.report)
        say(model.summary(self.top) + "\nCoordinates count from 0." * (model.labels is None and self.top > 0))


def cp(
    *,
    file: File,
    rank: Annotated[int, typer.Option(min=1, help="The number of components.")],
    ridge: Ridge = None,
    nonnegative: Annotated[bool, typer.Option("--nonnegative", help="Keep the factors from falling below 0.")] = False,
    completion: Annotated[bool, typer.Option("--completion", help="Absent entries are unknown, not 0.")] = False,
    holdout: Annotated[float | None, typer.Option(help="The share of entries to measure completion on.")] = None,
    table: Table,
    options: Decomposing,
) -> None:
    """Fit a CP model, and print each component's top labels."""
    fit = partial(el.cp, rank=rank, ridge=ridge, nonnegative=nonnegative, completion=completion, holdout=holdout)
    options.decompose(fit, file, table)


def tucker(
    file: File,
    ranks: Annotated[str, typer.Option("--ranks", "--rank", help="The core's shape, as 8,8,4, or one number for all.")],
    table: Table,
    options: Decomposing,
) -> None:
    """Fit a Tucker model, and print each component's top labels."""
    shape = [whole_number(rank.strip(), "--ranks") for rank in ranks.replace("x", ",").split(",")]
    options.decompose(partial(el.tucker, ranks=shape if shape[1:] else shape[0]), file, table)
