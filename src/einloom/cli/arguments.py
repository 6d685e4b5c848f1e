"""Programs, operands and sizes as they are written on the command line."""

import inspect
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import einloom as el
from einloom.graph.spec import Spec, checked_device

_EXTENT = r"(?:\d+|[A-Za-z_]\w*)"
_SHAPE = rf"\d+(?:x\d+)*|{_EXTENT}(?:,{_EXTENT})*,?"
_SPEC = re.compile(rf"(?P<shape>{_SHAPE})(?::(?P<dtype>[a-z]+\d*))?(?::nnz=(?P<nnz>{_EXTENT}))?")


def operand(text: str) -> Any:
    match = _SPEC.fullmatch(text)
    if match is None or Path(text).exists():
        return el.read(text)
    written = re.split(r"x" if re.fullmatch(r"[\dx]+", match["shape"]) and text[0] != "x" else ",", match["shape"])
    shape = [int(extent) if extent.isdecimal() else extent for extent in written if extent]
    nnz = match["nnz"]
    return el.spec(shape, match["dtype"] or "float64", int(nnz) if nnz and nnz.isdecimal() else nnz)


def imagined_on(device: str, tensor: Any) -> Spec:
    own = tensor if isinstance(tensor, Spec) else el.spec(tensor.shape, tensor.dtype, getattr(tensor, "nnz", None))
    return replace(own, device=checked_device(device))


def program_and_operands(target: str, operands: list[str], sparse: bool | None = None) -> tuple[el.Program, list]:
    """`target` is an einsum or FILE.py:FUNCTION. A function whose defaults are specs needs no `operands`."""
    file, colon, name = target.rpartition(":")
    if not colon and not target.endswith(".py"):

        def einsum(*tensors: Any) -> Any:
            return el.einsum(target, *tensors, sparse=sparse)

        einsum.__name__ = target
        return el.program(einsum), list(map(operand, operands))
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"a program is written FILE.py:FUNCTION, not {target!r}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as when Python runs the file
    if not callable(function := runpy.run_path(file).get(name)):
        raise ValueError(f"{file} defines no function {name}")
    program = function if isinstance(function, el.Program) else el.program(function)
    if operands:
        return program, list(map(operand, operands))
    parameters = inspect.signature(function).parameters.values()
    if not (defaults := [each.default for each in parameters if isinstance(each.default, Spec)]):
        raise ValueError(f"{name} needs operands: give files or specs such as 500x40 after it, or el.spec defaults")
    return program, defaults


def assignments(texts: list[str]) -> dict[str, str]:
    """From NAME=VALUE, several of which may be joined by commas."""
    pairs = [pair.strip().partition("=") for text in texts for pair in text.split(",")]
    if bad := [pair for pair in pairs if not all(pair)]:
        raise ValueError(f"a size is written NAME=VALUE, not {''.join(bad[0])!r}")
    return {name: value for name, _, value in pairs}


def whole_number(text: str, option: str) -> int:
    if not re.fullmatch(r"\d+(_\d+)*", text):
        raise ValueError(f"{option} needs a whole number, not {text!r}")
    return int(text)


def bounds(text: str, option: str) -> tuple[int, int]:
    """From LEAST:GREATEST, or one number for both."""
    least, _, greatest = text.partition(":")
    return whole_number(least, option), whole_number(greatest or least, option)
