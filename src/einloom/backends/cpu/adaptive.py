"""A kernel that walks CSR until a matrix has been used enough to repay a better layout, and that layout from then on.

Both add each sum's terms in the same order, so no result shows when the change came.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from einloom.backends.cpu.launch import Launch, Walked, launch, long_rows, longest_row
from einloom.backends.cpu.tuning import TUNING, fastest
from einloom.machine.host import get_num_threads
from einloom.machine.memory import require_memory
from einloom.schedule.jobs import Job
from einloom.schedule.kernels import retiled
from einloom.schedule.layouts import Candidates, Choice, choose
from einloom.schedule.steps import Kernel
from einloom.storage.panels import SLOT_SECONDS, Cutting, Panels
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored

# A layout is built once the calls so far have taken as long as that will, which at worst doubles the total time.
BUILD_SECONDS, ENTRY_SECONDS = 2e-3, 20e-9  # for any matrix, and for each entry; on an AMD Zen 5
BUILD_BYTES = 48  # for each entry and each row, at most, while it is built
KEPT_LAYOUTS, KEPT_JOBS, KEPT_LAUNCHES = 4, 64, 16  # for a pattern, for a pattern, and for one of its jobs

Key = tuple[Job, int, int]  # with the number of threads, and the longest row that is not split


@dataclass(eq=False)
class Record:
    """Of one job on one pattern."""

    spent: float = 0.0  # modelled seconds, before there is a choice
    choice: Choice | None = None
    launches: dict["AdaptiveLaunch", Launch] = field(default_factory=dict)


class Usage(dict[Key, Record]):
    """What a pattern keeps, with the latest last."""

    @property
    def layouts(self) -> dict[Cutting, Panels]:
        chosen = (record.choice for record in list(self.values()))
        return {choice.panels.cutting: choice.panels for choice in chosen if choice and choice.panels}

    def put(self, key: Key, record: Record) -> Record:
        self.pop(key, None)
        self[key] = record
        for old in list(self)[:-1]:
            if len(self) > KEPT_JOBS or (len(self.layouts) > KEPT_LAYOUTS and self.get(old, record).choice):
                self.pop(old, None)
        return record


def usage_of(pattern: Pattern) -> Usage:
    if pattern.usage is None:
        pattern.usage = Usage()
    return pattern.usage


def key_of(kernel: Kernel, walked: Walked) -> Key:
    assert kernel.job is not None
    return kernel.job, get_num_threads(), longest_row(kernel, walked)


def building_seconds(entries: int) -> float:
    return BUILD_SECONDS + entries * ENTRY_SECONDS


class AdaptiveLaunch:
    """Called with a launch's arrays, then the sparse operands among them and, last, the walked tensor."""

    def __init__(self, kernel: Kernel, walked: Walked, shape: tuple[int, ...], plain: Launch) -> None:
        self.kernel, self.walked, self.shape, self.plain = kernel, walked, shape, plain
        self.key, self.finish = key_of(kernel, walked), long_rows(kernel, walked)
        self.retiled = lru_cache(KEPT_LAUNCHES)(partial(retiled, kernel))
        self.positions = [number for number, read in enumerate(kernel.reads[: kernel.nest.operands]) if read.sparse]

    def __call__(self, arrays: Sequence[np.ndarray], sparse: Sequence[Stored]) -> np.ndarray | None:
        usage = sparse[-1].pattern.usage or usage_of(sparse[-1].pattern)
        record = usage.get(self.key) or usage.put(self.key, Record())
        if (tuning := TUNING.get()) and tuning.is_new(sparse[-1].pattern, self.key):
            record = usage.put(self.key, Record(choice=self.tuned(arrays, sparse, tuning.seconds)))
        elif record.choice is None:
            record.spent += self.kernel.seconds
            if record.spent < building_seconds(self.walked.entries) + self.kernel.seconds:
                return self.plain(arrays)
            try:
                record = usage.put(self.key, Record(choice=self.chosen(sparse[-1].pattern)))
            except MemoryError:  # CSR will do, until it has taken as long again
                record.spent = 0
                return self.plain(arrays)
        return self.run(record, arrays, sparse, tuning is not None)

    def chosen(self, pattern: Pattern) -> Choice:
        require_memory(BUILD_BYTES * (pattern.nnz + pattern.shape[0]), "another layout", "leave the matrix as it is")
        return choose(self.key[0], pattern, *self.key[1:], usage_of(pattern).layouts)

    def run(
        self, record: Record, arrays: Sequence[np.ndarray], sparse: Sequence[Stored], now: bool
    ) -> np.ndarray | None:
        """Values that are new to the layout are put in its slots `now`, or once that too would have been repaid."""
        choice, own = record.choice, arrays
        assert choice is not None
        if (panels := choice.panels) and panels.cutting.padded:
            own = list(arrays)
            for position, tensor in zip(self.positions, sparse):
                slots = tensor.spread.get(panels, 0.0)
                if type(slots) is float:
                    slots = _spread(tensor, panels, np.inf if now else slots + choice.plain_seconds - choice.seconds)
                    if slots is None:
                        return self.plain(arrays)
                own[position] = slots
        if (known := record.launches.get(self)) is None:
            if len(record.launches) >= KEPT_LAUNCHES:
                record.launches.clear()
            layout = None if panels is None else (panels, choice.tiling)
            known = launch(self.retiled(choice.tiling), own, self.walked, self.shape, layout)
            record.launches[self] = known
        if (output := known(own)) is None:  # NaN, which padding may have made
            return self.plain(arrays)
        return self.finish(arrays, output) if panels and panels.cutting.longest else output

    def tuned(self, arrays: Sequence[np.ndarray], sparse: Sequence[Stored], seconds: float) -> Choice:
        """Time candidates in the order of the model until `seconds` have passed, and then the fastest few in turns."""
        pattern = sparse[-1].pattern
        deadline, modelled = time.perf_counter() + seconds, self.chosen(pattern)
        if not seconds:
            return modelled
        candidates = Candidates(self.key[0], pattern, *self.key[1:], every_order=True)
        known = WeakValueDictionary[Cutting, Panels]()  # those of the finalists so far

        def trial(choice: Choice) -> Callable:
            copies = [Stored(pattern, tensor.values) for tensor in sparse]  # whose slots go when the candidate does
            known.update({choice.panels.cutting: choice.panels} if choice.panels else {})
            return partial(self.run, Record(choice=choice), arrays, copies, True)

        first = modelled._replace(tiling=candidates.plain, panels=None), modelled
        winner, best, plain, count = fastest(first, candidates.built(known), trial, deadline)
        return winner._replace(seconds=best, plain_seconds=plain, candidates=count, measured=True)


def _spread(tensor: Stored, panels: Panels, saved: float) -> np.ndarray | None:
    """None while the seconds that the layout would have `saved` are fewer than it takes to fill its slots."""
    tensor.spread = tensor.spread or WeakKeyDictionary()  # so that slots go with their layout
    if saved < panels.slots * SLOT_SECONDS:
        tensor.spread[panels] = saved
        return None
    slots = tensor.spread[panels] = panels.spread(tensor.values)
    return slots
