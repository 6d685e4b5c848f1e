"""`einloom als`: from a table of ratings to a recommender, and its recommendations."""

import csv
import io
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import einloom as el
from einloom.cli.arguments import whole_number
from einloom.cli.fitting import File, Fitting, Iterations, Ridge, Table
from einloom.cli.job import say
from einloom.cli.printing import cell, printable
from einloom.machine.atomic import write_text


def als(
    *,
    file: File,
    rank: Annotated[int, typer.Option(min=1, help="The number of factors.")] = 64,
    explicit: Annotated[bool, typer.Option("--explicit", help="Fit the ratings, and not who has which item.")] = False,
    user: Annotated[
        list[str] | None, typer.Option(help="A user to print recommendations for. Repeat it for more.")
    ] = None,
    recommendations: Annotated[Path | None, typer.Option(help="A .csv file for those of all users.")] = None,
    count: Annotated[int, typer.Option(min=1, help="Items for each user.")] = 10,
    ridge: Ridge = None,
    alpha: Annotated[float, typer.Option(min=0, help="From an entry to its weight, for implicit feedback.")] = 1.0,
    max_iter: Iterations = 15,
    table: Table,
    options: Fitting,
) -> None:
    """Fit a recommender, and recommend items that are new to users.

    Without --modes, a table's first three columns are the users, the items and the ratings.
    """

    def finish(model: el.ALSModel) -> None:
        if recommendations:
            write_text(recommendations, _table(model, count))
        if not user:
            say(model.summary(0))
        for name in user or ():
            ranking = model.recommend(name if model.labels else whole_number(name, "--user"), count)
            say("\n".join(f"{printable(name)}\t{printable(item)}\t{score:.4f}" for item, score in zip(*ranking)))

    fit = partial(el.als, rank=rank, implicit=not explicit, ridge=ridge, alpha=alpha, max_iter=max_iter)
    options.run(fit, file, partial(table.read, by_position=True), finish, {"--recommendations": recommendations})


def _table(model: el.ALSModel, count: int) -> str:
    users = np.arange(model.shape[0]) if model.labels is None else model.labels[0]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*map(cell, model.labels.modes if model.labels else ("user", "item")), "score"])
    for name, (items, scores) in zip(users.tolist(), model.recommend(users, count)):
        writer.writerows((cell(name), cell(item), f"{score:.6g}") for item, score in zip(items.tolist(), scores))
    return text.getvalue()
