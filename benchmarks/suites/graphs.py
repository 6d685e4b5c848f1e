"""Training a GCN: the time and the memory of an epoch beside PyG's, its accuracy, and its bytes on eight ranks."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise, product
from math import inf
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import einloom as el
from benchmarks import generators, limits, peers, timing
from benchmarks.cases import GRAPHS, Selection
from benchmarks.processes import in_fresh_process
from benchmarks.results import SUBJECT, Comparison, Reading, Row
from benchmarks.suites.memory import reset_peak, status_bytes
from einloom.api import distributed
from einloom.distributed.redistribute import mover
from einloom.graph.spec import Spec
from einloom.runtime import executor

RANKS = 8
NETWORKS = {"10 GB/s": 10e9, "1 GB/s": 1e9}  # for each rank: the default within a node, and a share of a network
_COUNT = f"import sys, {__name__} as own; own._count_on_ranks(*sys.argv[1:])"
LEAST_ACCURACY = {"cora": 0.805, "pubmed": 0.78}


def _cases(selection: Selection) -> Iterator[tuple]:
    from benchmarks import training  # which loads PyTorch

    for name, set in GRAPHS.items():
        if selection.only in name and selection.set in (set, "all") and (graph := training.loaded(name)):
            shapes = (own for own in training.SHAPES if own[1] in (selection.widths or own))
            yield from ((f"{name} {layers} x {hidden}", name, set, graph, layers, hidden) for layers, hidden in shapes)


def epochs(selection: Selection) -> Iterator[Row]:
    from benchmarks import training

    for label, _, set, graph, *shape in _cases(selection) if (pyg := peers.load("pyg")) else ():
        contenders = {SUBJECT: training.own_epochs(graph, *shape), "pyg": timing.fastest(pyg.modes(graph, *shape))}
        ours, theirs = (own.result() for own in contenders.values())
        wrong = () if (ours - theirs).norm() < 1e-3 * theirs.norm() else (SUBJECT,)
        contenders[SUBJECT].call()
        least, mode = training.dense_flops(graph, *shape) / limits.peak_flops("float32"), contenders["pyg"].mode
        yield Comparison(label, set, timing.alternate(contenders), {"pyg": mode}, least, wrong, (mode,))


def _peak(name: str, layers: int, hidden: int, is_ours: bool) -> int:
    """Of three epochs and what they prepare, after a small graph has loaded the libraries."""
    from benchmarks import training
    from benchmarks.peers import pyg

    def run(graph: training.Graph) -> None:
        mode = "CSR features, CSR" if isinstance(graph.features, el.SparseTensor) else "dense features, CSR"
        own = training.own_epochs(graph, layers, hidden) if is_ours else next(pyg.modes(graph, layers, hidden, mode))
        for _ in range(3):
            own.call()

    run(training.undirected(*generators.rmat(8, 2000)))
    graph = training.loaded(name)
    before = reset_peak()
    run(graph)
    return status_bytes("VmHWM") - before


def memory(selection: Selection) -> Iterator[Reading]:
    for label, name, _, _, *shape in _cases(selection) if peers.load("pyg") else ():
        ours, theirs = (in_fresh_process(_peak, name, *shape, is_ours) / 2**20 for is_ours in (True, False))
        yield Reading(f"{label}: {ours:.0f} MiB", ours / theirs, 1, "x", kind="peak memory over PyG's")


def accuracy(selection: Selection) -> Iterator[Reading]:
    from benchmarks.training import gcn, path_of

    for name, least in LEAST_ACCURACY.items():
        if selection.only in name and path_of(name).exists():
            data = gcn.load(str(path_of(name)))
            for sampler in (None, "node", "edge", "walk"):
                found = mean(gcn.trained(data, seed, sampler=sampler)[1] for seed in range(5))
                label, floor = f"{name} {sampler or 'full batch'}", -inf if sampler else 100 * least
                yield Reading(label, 100 * found, inf, "%", floor=floor, kind="test accuracy over five seeds")


def fixed_schemes(edge_index: np.ndarray, nodes: int, widths: list[int]) -> dict[str, float]:
    """Bytes in an epoch, each scheme with its best choice of aggregating or transforming first in every layer."""
    sources, targets = edge_index * RANKS // nodes
    touched = len(np.unique((edge_index[0] * RANKS + targets)[sources != targets]))
    narrowest = sum(min(a * (2 if number else 1), 2 * b) for number, (a, b) in enumerate(pairwise(widths)))

    def switched(aggregates_first: tuple[bool, ...]) -> int:
        """The widths at which the layout changes, forward and backward. The features lie where they are wanted."""
        steps = [
            step
            for first, (a, b) in zip(aggregates_first, pairwise(widths))
            for step in ([("columns", a), ("rows", a)] if first else [("rows", a), ("columns", b)])
        ]
        changes = [width for (old, _), (new, width) in pairwise([*steps, ("rows", widths[-1])]) if old != new]
        return 2 * sum(changes) - widths[0] * aggregates_first[0]

    least = min(map(switched, product((False, True), repeat=len(widths) - 1)))
    rows = {
        "broadcast": (RANKS - 1) * nodes * narrowest,
        "touched rows": touched * narrowest,
        "RDM": (RANKS - 1) / RANKS * nodes * least,
    }
    return {name: 4 * count for name, count in rows.items()}


def sent_bytes(selection: Selection) -> Iterator[Reading]:
    """The mapper minimises time, so it spends bytes more freely on a faster network."""
    for name, (network, bandwidth) in product(LEAST_ACCURACY, NETWORKS.items()):
        if selection.only not in name or not (cases := list(_cases(replace(selection, only=name)))):
            continue
        with TemporaryDirectory() as folder:
            el.Machine(bandwidth=bandwidth).save(machine := Path(folder, "machine.toml"))
            command = Path(sys.executable).with_name("mpiexec"), "-n", RANKS, sys.executable, "-c", _COUNT, name
            arguments = [*map(str, command), json.dumps([own[4:] for own in cases])]
            said = subprocess.check_output(arguments, env=os.environ | {"EINLOOM_MACHINE": str(machine)})
        for (label, _, _, graph, *shape), sent in zip(cases, map(int, said.split()), strict=True):
            widths = graph.widths(*shape)
            fixed = fixed_schemes(graph.edge_index.numpy(), len(graph.labels), widths)
            best, kind = min(fixed, key=fixed.__getitem__), f"at {network}, over"
            yield Reading(
                f"{label}: {sent / 2**20:.2f} MiB", sent / fixed["broadcast"], 1 / 3, "x", kind=f"{kind} broadcast"
            )
            yield Reading(f"{label}: {best}", sent / fixed[best], 1, "x", kind=f"{kind} the best fixed scheme")


def _count_on_ranks(name: str, shapes: str) -> None:
    """The moves of tensors that have a row for each node, which leaves out weights and their gradients."""
    from benchmarks import training

    graph, sent = training.loaded(name), []

    def counting(whole: Spec, *arguments: Any) -> Callable:
        move = mover(whole, *arguments)

        def counted(*tensors: Any) -> Any:
            before, moved = el.bytes_sent(), move(*tensors)
            sent.append((el.bytes_sent() - before) * (len(graph.labels) in whole.shape))
            return moved

        return counted

    executor.mover = distributed.mover = counting
    graph = graph._replace(features=el.distribute(graph.features))
    for shape in json.loads(shapes):
        (own := training.own_epochs(graph, *shape)).call()
        sent.clear()
        own.call()
        total = el.from_local(np.array([sum(sent)])).sum().item()
        if el.process_rank() == 0:
            print(total)
