"""A loss that needs no rank to hold all the scores."""

from typing import Any

import numpy as np
import torch

import einloom as el
from einloom.api.devices import device_of


def cross_entropy(scores: Any, labels: Any, weights: Any) -> Any:
    """The mean over the rows where `weights` is true, or, if those are numbers, the sum weighted by them.

    `scores` may be distributed; `labels` and `weights` have an entry for each row on every rank. Rows that do not count
    may have any label.
    """
    if len(scores.shape) != 2 or not tuple(labels.shape) == tuple(weights.shape) == tuple(scores.shape[:1]):
        shapes = ", ".join(str(tuple(own.shape)) for own in (scores, labels, weights))
        raise ValueError(f"there must be a label and a weight for each row of the scores, but the shapes are {shapes}")
    classes = scores.shape[1]
    labels, weights = (torch.as_tensor(own, device=device_of(scores)) for own in (labels, weights))
    if (wrong := ((labels < 0) | (labels >= classes)) & (weights != 0)).any():
        raise ValueError(f"the label {labels[wrong][0]} is none of the classes 0 to {classes - 1}")
    return _mean_loss(scores, labels, weights)


@el.program
def _mean_loss(scores: Any, labels: Any, weights: Any) -> Any:
    shifted = scores - scores.detach().max(axis=1, keepdims=True)
    own = np.where(labels[:, None] == np.arange(scores.shape[1]), shifted, 0).sum(axis=1)
    total = (weights * (np.log(np.exp(shifted).sum(axis=1)) - own)).sum()
    return total / weights.sum(dtype=total.dtype) if weights.dtype == bool else total
