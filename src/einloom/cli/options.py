"""The options that several commands have."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import einloom as el
from einloom.api.devices import present
from einloom.machine.host import launched_ranks

Threads = Annotated[int | None, typer.Option(min=1, help="Threads on each rank.")]
Device = Annotated[str, typer.Option(help="cpu, or a GPU: cuda, cuda:1.")]
Sparse = Annotated[bool | None, typer.Option("--sparse/--dense", help="Force the kind of the result.")]


def output_option(text: str) -> Any:
    return typer.Option("--output", "-o", help=text)


@dataclass
class Hardware:
    """Where a command computes. Making it sets the threads, and checks the device."""

    threads: Threads = None
    device: Device = "cpu"

    def __post_init__(self) -> None:
        el.set_num_threads(self.threads)
        name = present(self.device)
        self.device = name if launched_ranks() == 1 else self.device  # where "cuda" stays for each rank's own GPU


def require_distinct(inputs: list[Path], outputs: dict[str, Path | None]) -> None:
    """`outputs` are by the names of their options."""
    taken = {path.resolve(): "the input" for path in inputs}
    for name, path in outputs.items():
        if path and (other := taken.setdefault(path.resolve(), name)) != name:
            raise ValueError(f"{other} and {name} must be different files, but both are {path}")


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """For Typer, which has no groups of options: a parameter whose type is a dataclass stands for its fields."""
    parameters = inspect.signature(command).parameters
    groups = {name: own.annotation for name, own in parameters.items() if is_dataclass(own.annotation)}
    fields = {name: inspect.signature(kind).parameters for name, kind in groups.items()}  # type: ignore[arg-type]

    @wraps(command, assigned=("__name__", "__doc__"))
    def flat(**given: Any) -> None:
        made = {name: kind(**{field: given.pop(field) for field in fields[name]}) for name, kind in groups.items()}  # type: ignore[operator]
        command(**made, **given)

    every = (each for name, own in parameters.items() for each in (fields[name].values() if name in groups else [own]))
    flat.__signature__ = inspect.Signature([own.replace(kind=own.KEYWORD_ONLY) for own in every])  # type: ignore[attr-defined]
    return flat
