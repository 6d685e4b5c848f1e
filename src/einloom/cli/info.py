"""`einloom info`: what a file holds."""

import io
import math
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import einloom as el
from einloom.cli.job import is_root, say
from einloom.cli.options import output_option
from einloom.machine.atomic import check_replaceable, replacing
from einloom.machine.memory import format_bytes
from einloom.report.layouts import choice_for, describe_layout
from einloom.report.picture import draw_layout
from einloom.schedule.jobs import suits_panels
from einloom.storage.panels import Panels

PICTURES = ("png", "svg", "pdf")


def info(
    file: Annotated[Path, typer.Argument(help="A matrix or a tensor, such as a .mtx, .tns or .npy file.")],
    width: Annotated[int, typer.Option(min=1, help="Of the dense operand that a matrix's layout is picked for.")] = 128,
    plot: Annotated[bool, typer.Option("--plot", help="Draw a matrix's pattern with its blocks.")] = False,
    output: Annotated[Path | None, output_option("The picture: .png, .svg or .pdf.")] = None,
) -> None:
    """Describe the tensor in a file. For a sparse matrix, show the layout that it would get."""
    picture = output or (Path(f"{file.name.partition('.')[0]}.png") if plot else None)
    if picture is not None:
        if (format_ := picture.suffix[1:].lower()) not in PICTURES:
            raise ValueError(f"{picture}: a picture's name must end in .{', .'.join(PICTURES)}")
        check_replaceable(picture)
    tensor = el.read(file)
    is_matrix = isinstance(tensor, el.SparseTensor) and tensor.ndim == 2
    if picture is not None and not is_matrix:
        kind = "sparse" if isinstance(tensor, el.SparseTensor) else "dense"
        raise ValueError(f"{file}: only a sparse matrix can be drawn, and this is {kind}, of shape {tensor.shape}")
    _show_entries(file, tensor)
    if isinstance(tensor, el.SparseTensor) and is_matrix:
        panels = _show_layout(tensor, width)
        if picture is not None and is_root():
            draw_layout(tensor._data.pattern, panels, f"{file.name}, for width {width}", drawn := io.BytesIO(), format_)
            with replacing(picture) as target:
                target.write(drawn.getvalue())
            say(f"  drawn in {picture}")


def _show_entries(file: Path, tensor: el.SparseTensor | np.ndarray) -> None:
    is_sparse = isinstance(tensor, el.SparseTensor)
    values = tensor.values if isinstance(tensor, el.SparseTensor) else tensor
    shape = " x ".join(map(str, tensor.shape)) or "()"
    say(f"{file}: {'sparse' if is_sparse else 'dense'} {tensor.dtype}, shape {shape}")
    density = f", density {values.size / math.prod(tensor.shape):.3g}" if is_sparse and values.size else ""
    zeros = values.size - np.count_nonzero(values)
    say(f"  {values.size:,} entries{density}, {zeros:,} of them zero, {format_bytes(values.nbytes)} of values")
    if values.size and values.dtype.kind != "c":
        missing = np.count_nonzero(np.isnan(values))
        least, most = (extreme.reduce(values, axis=None) for extreme in (np.fmin, np.fmax))
        say(f"  values from {least:g} to {most:g}" + f", and {missing:,} NaN" * bool(missing))
    for mode, column in enumerate(tensor.coords if isinstance(tensor, el.SparseTensor) and tensor.nnz else ()):
        counts = np.unique(column, return_counts=True)[1]
        say(
            f"  mode {mode}: {len(counts):,} of {tensor.shape[mode]:,} slices occupied, "
            f"with {counts.min():,} to {counts.max():,} entries (median {np.median(counts):,.0f})"
        )


def _show_layout(matrix: el.SparseTensor, width: int) -> Panels | None:
    say(f"  times a dense {matrix.dtype} matrix of width {width}:")
    kernel = None
    if suits_panels(matrix.shape, matrix.nnz):
        dense = el.spec((matrix.shape[1], width), matrix.dtype)
        kernel = el.einsum_plan("ij,jk->ik", matrix, dense, ranks=1).schedule(0).steps[-1].kernel
    if kernel is None or kernel.job is None:
        say("    layout: CSR\n    why: it has too few entries to gain from another")
        return None
    chosen = choice_for(kernel, matrix._data.pattern)
    for line in describe_layout(kernel, chosen):
        say(f"    {line}")
    return chosen[0].panels
