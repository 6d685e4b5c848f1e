"""Cutting the entries below the nodes of a root into segments of bounded length, so that programs have even work."""

from typing import NamedTuple

import torch

from einloom.backends.gpu.arrays import index_dtype, repeated
from einloom.schedule.gpu.nests import Stride

WINDOW = 4096  # neighbouring nodes, among which those of equal length are put together; more would lose their locality


class Segments(NamedTuple):
    """The first `pieces` are parts of long nodes, and the rest are whole nodes."""

    starts: torch.Tensor
    stops: torch.Tensor
    nodes: torch.Tensor  # positions in the root
    slots: torch.Tensor  # where each piece leaves its sums: those of one node are neighbours, in order
    pieces: int
    long: "Fibres | None"  # the long nodes, with the slots as their entries


class Fibres:
    """Node `nodes[n]` of a root has the entries from `starts[n]` to `stops[n]`."""

    def __init__(self, starts: torch.Tensor, stops: torch.Tensor, nodes: torch.Tensor | None = None) -> None:
        self.starts, self.stops = starts, stops
        self.nodes = (
            torch.arange(len(starts), dtype=index_dtype(len(starts)), device=starts.device) if nodes is None else nodes
        )
        self._cut: dict[Stride, Segments] = {}

    def segments(self, stride: Stride, lasting: bool) -> Segments:
        """For a `lasting` pattern they are also ordered for speed, which changes no sum."""
        if stride not in self._cut:
            self._cut[stride] = self._segments(stride, lasting)
        return self._cut[stride]

    def _segments(self, stride: Stride, lasting: bool) -> Segments:
        starts, stops, nodes, longest = self.starts, self.stops, self.nodes, stride.longest
        lengths = stops - starts
        if lasting and stride.segments > 1:
            turns = (lengths.clamp(max=longest + 1) - 1) // (stride.entries * stride.repeats)
            order = torch.argsort(
                torch.arange(len(nodes), device=nodes.device) // WINDOW * 2 * longest - turns, stable=True
            )
            starts, stops, nodes, lengths = starts[order], stops[order], nodes[order], lengths[order]
        is_long = lengths > longest
        if not len(long := is_long.nonzero()[:, 0]):
            return Segments(starts, stops, nodes, nodes, 0, None)
        counts = (lengths[long] - 1) // longest + 1
        pointers = torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=counts.dtype)])
        owners, places = repeated(counts, pieces := int(pointers[-1]))
        # Pieces from the same share of their nodes run together, since they tend to read the same rows.
        slots = (
            torch.argsort(places / counts[owners], stable=True)
            if lasting
            else torch.arange(pieces, device=nodes.device)
        )
        owners, places = owners[slots], places[slots]
        size, first, count = lengths[long][owners].long(), starts[long][owners], counts[owners]
        cut = first + size * places // count, first + size * (places + 1) // count, nodes[long][owners]
        short = is_long.logical_not_().nonzero_static(size=len(nodes) - len(long))[:, 0]
        joined = (torch.cat([own.to(whole.dtype), whole[short]]) for own, whole in zip(cut, (starts, stops, nodes)))
        return Segments(*joined, slots.to(nodes.dtype), pieces, Fibres(pointers[:-1], pointers[1:], nodes[long]))  # type: ignore[call-arg]
