"""Dropout whose mask is computed where it is used, and again for the gradient. It is alike on any number of ranks."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

import einloom as el
from einloom.api.devices import device_of
from einloom.api.operands import is_sparse
from einloom.nn.padding import padded, trimmed
from einloom.nn.ranks import from_first_rank


class Mask(NamedTuple):
    """An entry's number is its row's `factors` times its column's number, plus the row's `offsets`, in 32 bits.

    All three are random and the factors are odd, so the numbers along any row or column are independent and uniform.
    """

    factors: Any
    offsets: Any
    columns: Any
    least: np.int32  # of the numbers that are kept
    scale: float

    def applied(self, matrix: Any) -> Any:
        """In a program."""
        numbers = self.factors[:, None] * self.columns + self.offsets[:, None]
        return np.where(numbers >= self.least, matrix * self.scale, 0)

    def grown(self, rows: int, columns: int) -> "Mask":
        """For a matrix that was padded."""
        if (rows, columns) == (len(self.factors), len(self.columns)):
            return self
        return Mask(
            np.resize(self.factors, rows), np.resize(self.offsets, rows), np.resize(self.columns, columns), *self[3:]
        )


def checked_share(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout must be a probability from 0 to 1, not {p}")
    return float(p)


def drawn_mask(p: float, rows: int, columns: int, beside: Any) -> Mask | None:
    """It follows `torch.manual_seed`."""
    if not p:
        return None
    seed, count = from_first_rank(int(torch.randint(2**62, (), device="cpu")), beside), 2 * rows + columns
    if (device := device_of(beside)) == "cpu":
        words: Any = np.random.PCG64(seed).random_raw(-(-count // 2)).view(np.int32)
    else:
        generator = torch.Generator(device).manual_seed(seed)
        words = torch.randint(-(2**31), 2**31, (count,), generator=generator, dtype=torch.int32, device=device)
    least = np.int32(min(round((p - 0.5) * 2**32), 2**31 - 1))
    return Mask(words[:rows] | 1, words[rows : 2 * rows], words[2 * rows : count], least, 1 / (1 - p) if p < 1 else 0.0)


def dropout(x: Any, p: float = 0.5, training: bool = True) -> Any:
    """Of a dense tensor, or a sparse or distributed matrix. A sparse one keeps its pattern, with stored zeros."""
    if not checked_share(p) or not training:
        return x
    if len(shape := tuple(x.shape)) != 2:
        if is_sparse(x) or isinstance(x, el.DistTensor):
            raise ValueError(f"dropout takes a sparse or distributed tensor only as a matrix, not in the shape {shape}")
        return dropout(x.reshape(math.prod(shape[:-1]), math.prod(shape[-1:])), p).reshape(shape)
    mask, own = drawn_mask(p, shape[0], shape[1], x), x if is_sparse(x) else padded(x)
    return trimmed(_dropped(own, mask and mask.grown(*own.shape)), shape[0])


@el.program
def _dropped(x: Any, mask: Mask) -> Any:
    return mask.applied(x)
