"""The figures of a finished mapping: the bytes of each move, and what falls to each rank."""

from collections.abc import Mapping as Table
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from einloom.machine.constants import Machine
from einloom.mapping.dealing import deal
from einloom.mapping.loads import Loads
from einloom.mapping.mapping import Mapping, Redistribution
from einloom.mapping.routes import hops
from einloom.mapping.work import entry_bytes
from einloom.optimize.cost import is_fused
from einloom.storage.profile import Profile


class RankFigures(NamedTuple):
    """Each has an entry for every rank."""

    flops: np.ndarray
    seconds: np.ndarray  # modelled, for its work without the moves
    memory: np.ndarray  # bytes at its peak, with its inputs
    sent_bytes: np.ndarray
    received_bytes: np.ndarray


@dataclass
class Counts:
    moves: dict[Redistribution, float]  # bytes from all ranks, by `Redistribution.key`
    figures: RankFigures  # whose memory is only in proportion
    seconds: float  # modelled

    def by_rank(self, memory: float) -> RankFigures:
        """`memory` is that of the rank with the most."""
        held = self.figures.memory
        return self.figures._replace(memory=held * memory / max(held.max(), 1))


def counted(mapping: Mapping, machine: Machine, profiles: Table[int, Profile] | None = None) -> Counts:
    """With whole `profiles`, the bytes of every tensor that has the pattern of an input are exact."""
    loads = mapping.loads if profiles is None else None
    loads = loads or Loads(mapping.graph, mapping.ranks, machine, profiles or {})
    moves, (flops, seconds, sent, received), total = {}, np.zeros((4, mapping.ranks)), 0.0
    for node in (node for node in mapping.graph.nodes if node.operands):
        flops += loads.flops(node, mapping.running(node))
        seconds += (own := loads.seconds(node, mapping.running(node)))
        total += own.max()
    for move in mapping.redistributions:
        spec, origin, before = move.tensor.spec, loads.sites.origins.get(move.tensor), sent.sum()
        if way := deal(spec, move.source, move.target):
            moves[move.key] = float(way.moved_bytes())
            sent, received = (side + moves[move.key] / mapping.ranks for side in (sent, received))
            continue
        for hop in hops(spec, move.source, move.target):
            if traffic := loads.traffic(spec, origin, *hop, exactly=True):
                width = spec.dtype.itemsize if mapping.has_one_pattern(move.tensor) else entry_bytes(spec)
                sent, received = sent + width * traffic.sent, received + width * traffic.received
        moves[move.key], total = round(sent.sum() - before), total + loads.move_seconds(*move[:3])
    return Counts(moves, RankFigures(flops, seconds, held_bytes(mapping, loads), sent, received), total)


def held_bytes(mapping: Mapping, loads: Loads) -> np.ndarray:
    """Of all the blocks that each rank makes or receives."""
    graph, held = mapping.graph, np.zeros(mapping.ranks)
    for node in graph.nodes:
        if node in loads.sites and loads.sites[node].partner:  # its entries follow the work that makes them
            held += node.spec.nbytes * loads.share(node, mapping.running(node), node.output, node)
        elif not is_fused(node, graph):
            held += loads.nbytes(node, mapping.produced(node))
    return sum((loads.nbytes(move.tensor, move.target) for move in mapping.redistributions), held)
