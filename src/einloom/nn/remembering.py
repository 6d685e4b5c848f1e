"""Keeping what is built from a graph, or from sparse features, between the calls of a layer."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from einloom.api.signature import Held


class _Known(NamedTuple):
    copy: torch.Tensor | None  # of what may change
    results: dict


_known: Any = WeakIdKeyDictionary()


def remembered(graph: Any, key: Hashable, build: Callable[[], Any]) -> Any:
    """Built once for as long as the graph lives and stays the same. A result must not refer to the graph itself."""
    is_listed = isinstance(graph, torch.Tensor) and graph.layout == torch.strided
    if not is_listed and (not isinstance(graph, Held) or graph._history is not None):
        return build()
    known = _known.get(graph)
    if known is None or (is_listed and not torch.equal(known.copy, graph)):
        known = _known[graph] = _Known(graph.clone() if is_listed else None, {})
    if key not in known.results:
        with torch.inference_mode(False):  # whose tensors could not serve training later
            known.results[key] = build()
    return known.results[key]
