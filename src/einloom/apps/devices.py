"""What lets a decomposition take a tensor on a GPU. Its state stays there between sweeps, and its model is NumPy's."""

import sys
from typing import Any

import numpy as np

from einloom.api.devices import device_of, moved
from einloom.api.eager import Eager
from einloom.api.operands import read_operand
from einloom.api.program import Program


class DeviceArray(Eager):
    """A dense array on a GPU, with a shape and a type as NumPy has them."""

    labels = None

    def __init__(self, array: Any) -> None:
        signature, self._data = read_operand(array, "the tensor")
        self._signature = signature._replace(library="torch")


def on_host(tensor: Any) -> Any:
    return moved(tensor, "cpu")


def beside(data: Any, array: Any) -> Any:
    return moved(array, device_of(data))


def replayed(sweep: Program, data: Any) -> Program:
    """On a GPU it is a new program, so that the memory of its CUDA graph goes when the run does."""
    return sweep if device_of(data) == "cpu" else Program(sweep.__wrapped__, replay=True)  # type: ignore[attr-defined]


def concatenated(arrays: tuple) -> Any:
    return (np if isinstance(arrays[0], np.ndarray) else sys.modules["torch"]).concatenate(arrays)
