"""The search for a slow corner: everyday operations at three sizes, and random einsums, each beside its best peer."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import einloom as el
from benchmarks import corners, random_einsums, timing
from benchmarks.cases import HELD_OUT, TUNING, Selection
from benchmarks.results import SUBJECT, Comparison
from benchmarks.timing import Contender

COUNTED_FROM = 100e-6  # seconds that the best peer takes
SEEDS = {TUNING: range(300), HELD_OUT: range(900, 1200)}  # of the einsums; those between were tuned to as well
SMALL = 10**7  # entries, up to which results are compared as dense arrays


def is_sizeable(row: Comparison) -> bool:
    return row.timings[row.fastest()].seconds > COUNTED_FROM


def _plain(result: Any) -> Any:
    """Any library's result, as a NumPy array or as one of SciPy's."""
    if isinstance(result, el.SparseTensor):
        result = result.to_scipy()
    elif hasattr(result, "fill_value"):
        result = sp.coo_array((result.data, tuple(result.coords)), result.shape) if result.ndim else result.todense()
    if not sp.issparse(result):
        return np.asarray(result)
    return (
        result.toarray()
        if np.prod(result.shape, dtype=float) < SMALL
        else sp.csr_array(result.reshape(result.shape[0], -1))
    )


def _agree(ours: Any, theirs: Any) -> bool:
    a, b = _plain(ours), _plain(theirs)
    tolerance = np.finfo(a.dtype).eps ** 0.5 if a.dtype.kind in "fc" else 0
    a, b = (own.astype(np.result_type(own.dtype, float)) for own in (a, b))
    return a.shape == b.shape and abs(a - b).max() <= tolerance * abs(b).max()


def _compared(label: str, set: str, ours: Callable, peers: dict[str, Contender]) -> Comparison:
    result = ours()
    wrong = tuple(f"{SUBJECT} or {name}" for name, peer in peers.items() if not _agree(result, peer.call()))
    del result
    return Comparison(label, set, timing.alternate({SUBJECT: Contender(ours)} | peers), {}, 0, wrong)


def operations(selection: Selection) -> Iterator[Comparison]:
    warnings.simplefilter("ignore")
    for group in corners.GROUPS:
        for size, entries in corners.SIZES.items():
            for name, ours, peers in group(corners.Inputs(entries)):
                if selection.only in (label := f"{group.__name__}, {size}: {name}"):
                    yield _compared(label, size, ours, {library: Contender(own) for library, own in peers.items()})


def einsums(selection: Selection) -> Iterator[Comparison]:
    for set, seed in ((set, seed) for set, seeds in SEEDS.items() for seed in seeds):
        if selection.set not in (set, "all"):
            continue
        if selection.only not in (label := f"einsum {seed}: {(drawn := random_einsums.draw(seed))}"):
            continue
        peers = {}
        for name, modes in random_einsums.peers(drawn).items():
            with suppress(NotImplementedError, ValueError, TypeError, MemoryError):
                modes[0]()
                peers[name] = timing.fastest(map(Contender, modes))
        if peers:
            yield _compared(label, set, partial(el.einsum, drawn.subscripts, *drawn.operands), peers)
