"""What a plan for several ranks learns from its operands' own patterns."""

from collections.abc import Mapping as Table
from typing import Any

from einloom.api.arguments import flatten
from einloom.api.call import agree_on, blocks_of, followed, with_entries
from einloom.api.signature import Signature
from einloom.api.tracing import Trace
from einloom.distributed.job import world
from einloom.distributed.patterns import shared_profile, whole_pattern
from einloom.graph.spec import sized
from einloom.machine.constants import Machine
from einloom.mapping.counts import Counts, counted
from einloom.mapping.cuts import by_entries
from einloom.mapping.mapping import Mapping
from einloom.mapping.placement import Layout, default_layout, replicated
from einloom.mapping.refine import MOST_RANKS
from einloom.storage.profile import Profile, profile_of, sampled_positions

COUNTED_UP_TO = 1 << 27  # entries of distributed operands, whose patterns rank 0 holds while it counts


class Survey:
    def __init__(self, traced: Trace, arguments: Any, ranks: int, spread: bool) -> None:
        """With `spread`, operands that are not distributed are taken to lie as `el.distribute` would place them."""
        self._signatures, self._ranks, self._spread, data = traced.signatures, ranks, spread, list[Any]()
        flatten((arguments, traced.captured), [], data)
        known = [n for n in with_entries(traced, not spread) if data[n] is not None and 1 < ranks <= MOST_RANKS]
        known = known if traced.device == "cpu" else []
        self._blocks = blocks_of(traced.signatures, data, [n for n in known if traced.signatures[n].layout])
        self._whole = {n: data[n].checked().pattern for n in known if n not in self._blocks}
        if self._blocks:
            agree_on(0, traced.signatures)
        self._every = {n: profile_of(own, sampled_positions(own.nnz, ranks)) for n, own in self._whole.items()}
        self._every |= {n: shared_profile(block, world()) for n, block in self._blocks.items()}
        self.profiles = {n: self._every[n] for n in followed(traced, known)}

    def layouts(self, sizes: Table[str, int]) -> list[Layout]:
        if self._spread:
            return spread_layouts(self._signatures, sizes, self._ranks, self._every)
        return [signature.layout or replicated(self._ranks) for signature in self._signatures]

    def counted(self, mapping: Mapping, machine: Machine) -> Counts | None:
        """From every entry. None if there are no patterns, or too large ones."""
        if not self._every or sum(self._every[n].nnz for n in self._blocks) > COUNTED_UP_TO:
            return None
        patterns = self._whole | {n: whole_pattern(block, world()) for n, block in self._blocks.items()}

        def count() -> Counts:
            return counted(mapping, machine, {n: profile_of(own, slice(None)) for n, own in patterns.items()})

        if not self._blocks:
            return count()
        keys = [move.key for move in mapping.redistributions]
        moves, figures, seconds = world().on_root(
            lambda: ([*(own := count()).moves.values()], own.figures, own.seconds)
        )
        return Counts(dict(zip(keys, moves)), figures, seconds)


def spread_layouts(
    signatures: list[Signature], sizes: Table[str, int], ranks: int, profiles: Table[int, Profile]
) -> list[Layout]:
    def spread(position: int, signature: Signature) -> Layout:
        if signature.layout and signature.layout.ranks == ranks:
            return signature.layout
        layout = default_layout(sized(signature.seen.shape, sizes), ranks)._replace(dealt=signature.blocks is not None)
        layout = layout.lifted(signature.turn) if signature.turn else layout
        return by_entries(layout, profiles[position]) if position in profiles else layout

    return [spread(*own) for own in enumerate(signatures)]
