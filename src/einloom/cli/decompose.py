"""`einloom cp` and `einloom tucker`: from a table or a tensor's file to a model, its summary and its report."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

import einloom as el
from einloom.apps.model import Model
from einloom.cli.arguments import Device, Threads, whole_number
from einloom.cli.fitting import (
    Checkpoint,
    Decimal,
    Duplicates,
    Encoding,
    File,
    Init,
    Modes,
    Names,
    Output,
    Report,
    Restarts,
    Tolerance,
    Top,
    Value,
    fit_file,
)
from einloom.cli.job import say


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


def _decompose(fit: Callable[..., Model], **given: Any) -> None:
    def finish(model: Model) -> None:
        if given["report"]:
            model.report(given["report"])
        say(model.summary(given["top"]) + "\nCoordinates count from 0." * (model.labels is None and given["top"] > 0))

    fit_file(fit, given, "report", finish)
