"""Models and checkpoints as .npz archives, whose layout docs/decompositions.md describes."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from einloom.io import npz
from einloom.io.naming import reading, writing
from einloom.machine.atomic import check_replaceable, replacing

VERSION = 1
_HEADER = "einloom_model"


def check_writable(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise ValueError(f"{path}: the name of a model's file must end in .npz")
    check_replaceable(path)


def write(path: Path, kind: str, contents: dict[str, Any]) -> None:
    """`contents` has arrays, lists of arrays, the `labels`, and values that JSON holds."""
    check_writable(path)
    arrays, lists, values = npz.label_arrays(contents["labels"]), {}, {}
    for name, value in contents.items():
        if isinstance(value, np.ndarray):
            arrays[name] = value
        elif isinstance(value, list):
            lists[name] = len(value)
            arrays |= {f"{name}_{number}": array for number, array in enumerate(value)}
        elif name != "labels":
            values[name] = value
    arrays[_HEADER] = np.array(json.dumps({"version": VERSION, "kind": kind, "lists": lists, "values": values}))
    with writing(path), replacing(path) as file:
        np.savez(file, **arrays)


def read(path: Path) -> tuple[str, dict[str, Any]]:
    """The kind and the contents."""
    with reading(path), path.open("rb") as stream, npz.opened(stream) as archive:
        names = npz.names_in(archive)
        if _HEADER not in names:
            raise ValueError("this is not one of einloom's models")
        header = json.loads(npz.member(archive, _HEADER).item())
        try:
            if header["version"] > VERSION:
                raise ValueError(f"it has version {header['version']}, and this einloom reads up to {VERSION}; upgrade")
            contents = {name: npz.member(archive, name) for name in names}
            lists = {name: [contents[f"{name}_{n}"] for n in range(count)] for name, count in header["lists"].items()}
            return header["kind"], contents | lists | header["values"] | {"labels": npz.stored_labels(archive)}
        except KeyError as missing:
            raise ValueError(f"the model lacks {missing}") from None
