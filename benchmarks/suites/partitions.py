"""Partitions for many ranks, by exact counts of entries and rows. Times are **modelled**, on the default `Machine`.

The medium-grained scheme takes its grid from the lengths of the modes, and cuts each mode at equal entries. A rank
exchanges only the rows that it touches, and the ranks of a layer own its rows in equal shares.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

import einloom as el
from benchmarks import inputs
from benchmarks.cases import DECOMPOSED, SQUARED, Selection, Variant
from benchmarks.results import Reading
from einloom.apps.cp import sweep
from einloom.apps.least_squares import Constants
from einloom.mapping.counts import Counts, counted
from einloom.mapping.cuts import balanced
from einloom.mapping.mapping import Mapping
from einloom.mapping.placement import Layout, Replicated, Split, Touch, replicated
from einloom.mapping.refine import Refinement
from einloom.mapping.schemes import by_lengths
from einloom.storage.profile import profile_of

COUNTS, CP_RANKS = (64, 384, 1536), (32,)
PRODUCT_RANKS, MOST_EXCESS = 64, 1.15


def medium_grained(tensor: el.SparseTensor, ranks: int) -> Layout:
    grid, cuts = by_lengths(tensor.shape, ranks), {}
    for mode, parts in enumerate(grid):
        sizes = np.bincount(tensor.coords[mode])
        cuts[mode] = balanced(np.flatnonzero(sizes), sizes[sizes > 0], tensor.shape[mode], parts, 0.0)
    return Layout(grid, tuple(map(Split, range(tensor.ndim)))).with_cuts(cuts).simplified()


def baseline(mapping: Mapping, scheme: Layout, shape: tuple[int, ...]) -> Mapping:
    """The same graph. The mapper still places what is not a factor."""
    loads, ranks = mapping.loads, mapping.ranks
    refinement = Refinement(mapping, loads, [None] * len(mapping.present))
    shared = [(m, Touch(0, scheme, m)) for m in range(len(shape)) if scheme.parts(Split(m)) < ranks]
    modes = {node: node.operation.position - 1 for node in refinement.free if 0 < node.operation.position <= len(shape)}
    for node in mapping.graph.nodes:
        rows = [(modes[operand], indices[0]) for operand, indices in node.terms if operand in modes]
        if node in loads.sites:
            indices = loads.sites[node].anchor.indices
            layouts, modes[node] = [scheme._replace(touched=tuple(shared)).lifted(indices)], indices.index(0)
        elif node in modes or rows:
            mode, index = rows[0] if rows else (modes[node], 0)
            owners = scheme.projected((mode,)).owners((shape[mode],))
            layouts = [owners.lifted((index,))]
            modes |= {node: mode} if index == 0 and node.ndim else {}
        else:
            layouts = [scheme if node.sparse else replicated(ranks)]
        refinement.options[node] = dict.fromkeys(layout.simplified() for layout in layouts)
    assert all(Replicated() not in own.placements for node in modes for own in refinement.options[node])
    return refinement.solved()[0]


def steady(first: Mapping) -> Mapping:
    """The second iteration, whose factors and Gram matrices lie where the `first` has left them."""
    (tensor,) = (first.produced(node) for node in first.graph.nodes if node.sparse and not node.operands)
    present = [tensor, *first.outputs[:-1], *first.present[len(first.outputs) :]]
    return Refinement(replace(first, present=present), first.loads, present).best()


def _raw(name: str, counts: Counts) -> dict[str, float]:
    figures = counts.figures
    return {
        f"{name}: ms": 1e3 * counts.seconds,
        "most Mflop": figures.flops.max() / 1e6,
        "most KiB received": figures.received_bytes.max() / 1024,
    }


def _cp(variant: Variant) -> Iterator[Reading]:
    tensor, rank, machine = inputs.tensor(variant), variant.width, el.Machine()
    state = [*(el.spec((extent, rank)) for extent in tensor.shape), *[el.spec((rank, rank))] * tensor.ndim]
    whole = {0: profile_of(tensor._data.pattern, slice(None))}
    for ranks in COUNTS:
        fixed = Constants.of(rank, tensor, 0), False, False
        plan = sweep.plan(tensor, state, *fixed, ranks=ranks, machine=machine, placed=True)
        scheme = medium_grained(tensor, ranks)
        mappings = steady(plan.mapping), baseline(plan.mapping, scheme, tensor.shape)
        ours, theirs = (counted(mapping, machine, whole) for mapping in mappings)
        grids = f"{mappings[0].grid} {scheme.grid}"
        parts = {f" {name}" if "most" in name else name: own for name, own in _raw("baseline", theirs).items()}
        yield Reading(
            f"{variant.case.name} on {ranks} {grids}",
            theirs.seconds / ours.seconds,
            inf,
            "x",
            parts=_raw("einloom", ours) | parts,
            floor=1,
            kind=f"CP over medium-grained, {'generated' if variant.case.large else 'real'}",
        )


def run(selection: Selection) -> Iterator[Reading]:
    selection = replace(selection, dtypes=("float64",))
    for variant in selection.variants([case for case in SQUARED if "rmat" in case.name], None):
        matrix = inputs.matrix(variant)
        flops = el.einsum_plan("ij,jk->ik", matrix, matrix, ranks=PRODUCT_RANKS).by_rank.flops
        yield Reading(f"SpGEMM {variant}", flops.max() / flops.mean(), MOST_EXCESS, "x", kind="busiest over the mean")
    for variant in selection.variants(DECOMPOSED, CP_RANKS):
        yield from _cp(variant)
