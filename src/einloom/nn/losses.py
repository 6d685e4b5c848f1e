"""A loss that needs no rank to hold all the scores."""

from typing import Any

import numpy as np
import torch

import einloom as el
from einloom.api.devices import device_of


def cross_entropy(scores: Any, labels: Any, weights: Any = None, *, ignore_index: int = -100) -> Any:
    """The mean over all rows or those where `weights` is true, or, if those are numbers, the sum weighted by them.

    `scores` may be distributed; `labels` and `weights` have an entry for each row on every rank. Rows with the label
    `ignore_index` do not count either, and rows that do not count may have any label and any scores.
    """
    labels = torch.as_tensor(labels, device=device_of(scores))
    weights = torch.ones_like(labels, dtype=bool) if weights is None else torch.as_tensor(weights, device=labels.device)
    if len(scores.shape) != 2 or not tuple(labels.shape) == tuple(weights.shape) == tuple(scores.shape[:1]):
        shapes = ", ".join(str(tuple(own.shape)) for own in (scores, labels, weights))
        raise ValueError(f"there must be a label and a weight for each row of the scores, but the shapes are {shapes}")
    if labels.is_floating_point() or labels.is_complex():
        raise TypeError(f"the labels must be integers, the number of each row's class, not {labels.dtype}")
    labels, classes = labels.long(), scores.shape[1]
    rows = (counted := (labels != ignore_index) & (weights != 0)).nonzero()[:, 0]
    if (wrong := ((own := labels.index_select(0, rows)) < 0) | (own >= classes)).any():
        raise ValueError(f"the label {own[wrong][0]} is none of the classes 0 to {classes - 1}")
    if not isinstance(scores, torch.Tensor):
        return _loss(scores, labels, weights * counted)
    losses = torch.nn.functional.cross_entropy(scores.index_select(0, rows), own, reduction="none")
    return losses.mean() if weights.dtype == torch.bool else (losses * weights.index_select(0, rows)).sum()


@el.program
def _loss(scores: Any, labels: Any, weights: Any) -> Any:
    scores = np.where(weights[:, None] != 0, scores, 0)
    shifted = scores - scores.detach().max(axis=1, keepdims=True)
    own = np.where(labels[:, None] == np.arange(scores.shape[1]), shifted, 0).sum(axis=1)
    total = (weights * (np.log(np.exp(shifted).sum(axis=1)) - own)).sum()
    return total / weights.sum(dtype=total.dtype) if weights.dtype == bool else total
