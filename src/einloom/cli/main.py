"""The `einloom` command."""

import sys
import warnings
from io import TextIOWrapper
from typing import Annotated

import typer

import einloom as el
from einloom.cli import calibration, decompose, demo, distances, info, planning, recommend, running
from einloom.cli.job import is_root, say
from einloom.cli.options import grouped

app = typer.Typer(
    help="Run, plan and inspect tensor contractions, and fit models. "
    "The commands that compute also work under mpiexec or torchrun.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    running.run, decompose.cp, decompose.tucker, recommend.als, distances.wmd, planning.plan, planning.family,
    calibration.calibrate, info.info, demo.demo,
):  # fmt: skip
    app.command()(grouped(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"einloom {el.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may be in any script
    warnings.formatwarning = lambda message, *_: f"einloom: warning: {message}\n"  # type: ignore[assignment]
    try:
        app()
    except (ValueError, TypeError, MemoryError, OSError, ImportError, RuntimeError) as error:
        if is_root():  # every rank has the same error
            text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
            print(f"einloom: error: {text}", file=sys.stderr)
        sys.exit(1)
