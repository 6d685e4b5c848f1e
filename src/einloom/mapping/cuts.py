"""Cutting a mode into runs: by its entries, by its coordinates, or anywhere between the two."""

from collections.abc import Mapping

import numpy as np

from einloom.mapping.occupancy import Occupancy
from einloom.mapping.placement import Cuts, Layout, Split, part_at
from einloom.storage.profile import Profile

LEAST_ENTRIES = 1024  # of a tensor whose pattern a mapping follows
DEFAULT_LEAN = 0.1  # towards equal coordinates, for a tensor whose use is not known yet
ROUNDS = 2  # of moving each mode's cuts, given the others'


def balanced(coordinates: np.ndarray, weights: np.ndarray, extent: int, parts: int, lean: float) -> Cuts:
    """The sorted `coordinates` have `weights`. With a `lean` of 0 parts weigh the same, and with 1 are equally long."""
    for _ in range(3):  # a slice that outweighs a part gets one, and the other parts share the rest
        weights = np.minimum(weights, weights.sum() / parts)
    before = np.append(0, np.cumsum(weights)) / max(weights.sum(), 1e-300)
    knots = np.concatenate([[0], np.stack([coordinates, coordinates + 1], 1, dtype=float).ravel(), [extent]])
    reached = (1 - lean) * before.repeat(2) + (lean + 1e-9) * knots / max(extent, 1)
    inner = np.rint(np.interp(np.arange(1, parts) / parts, reached, knots)).tolist()
    ends = (0, *(min(int(end), extent) for end in inner), extent)
    return Cuts(ends[:-1], ends[1:])


def by_entries(layout: Layout, profile: Profile) -> Layout:
    """`layout`, which splits one mode, with about as many entries on each rank."""
    (placement,) = layout.placements
    if profile.nnz < LEAST_ENTRIES or not isinstance(placement, Split):
        return layout
    coordinates, counts = np.unique(profile.columns[placement.mode], return_counts=True)
    cuts = balanced(coordinates, counts, profile.shape[placement.mode], layout.ranks, DEFAULT_LEAN)
    return layout.with_cuts({placement.mode: cuts})


def block_cuts(
    pattern: Occupancy, weights: np.ndarray, parts: Mapping[int, int], leans: Mapping[int, float]
) -> dict[int, Cuts]:
    """For several modes, so that the heaviest block is light. Each entry has one of the `weights`."""

    def cut(mode: int, own: np.ndarray) -> Cuts:
        return balanced(pattern.distinct(mode)[0], own, pattern.shape[mode], parts[mode], leans[mode])

    def loads() -> np.ndarray:
        numbers = np.ravel_multi_index(tuple(placed.values()), shape := tuple(parts.values()))
        return np.bincount(numbers, weights, np.prod(shape)).reshape(shape)

    slices = {mode: np.bincount(pattern.distinct(mode)[1], weights) for mode in parts}
    cuts = {mode: cut(mode, slices[mode]) for mode in parts}
    if len(parts) < 2:
        return cuts
    placed = {mode: pattern.parts(mode, cuts[mode]) for mode in parts}
    blocks = loads()
    for axis, mode in list(enumerate(parts)) * ROUNDS:  # a layer counts as if all its blocks were like its heaviest
        layers = np.moveaxis(blocks, axis, 0).reshape(parts[mode], -1)
        excess = layers.max(axis=1) / np.maximum(layers.mean(axis=1), 1e-300)
        new, old = cut(mode, slices[mode] * excess[part_at(cuts[mode], pattern.distinct(mode)[0])]), placed[mode]
        placed[mode] = pattern.parts(mode, new)
        if (moved := loads()).max() < blocks.max():
            cuts[mode], blocks = new, moved
        else:
            placed[mode] = old
    return cuts
