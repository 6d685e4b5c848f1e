"""A kernel's step: from tensors to the arrays that it reads, and from the array that it writes to a tensor."""

from typing import Any

import numpy as np

from einloom.backends.cpu.adaptive import AdaptiveLaunch
from einloom.backends.cpu.launch import Launch, Walked, launch
from einloom.backends.cpu.levels import Checks
from einloom.graph.nodes import Node, Tensor
from einloom.machine.cache import BoundedCache
from einloom.machine.host import get_num_threads
from einloom.native.builtin import describer
from einloom.schedule.jobs import suits_panels
from einloom.schedule.steps import Kernel
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Borrowed, Stored, Turned

CACHED_LAUNCHES = 16  # for one step: one for each memory layout and exact number of entries that it has seen


class KernelRunner:
    def __init__(self, node: Node, kernel: Kernel) -> None:
        self.node, self.kernel = node, kernel
        self._shape = tuple(node.shape[mode] for mode in kernel.output_modes)
        self._tail = self._shape[kernel.output_depth :]
        self._turn_back = _unless_identity(tuple(map(kernel.output_modes.index, node.output)))
        self._turns = [_unless_identity(axes) for axes in (*(p.axes for p in kernel.packings), kernel.order or ())]
        computed, sparse = kernel.nest.buffers[kernel.nest.operands].dtype, {r for r in kernel.reads if r.sparse}
        # Duplicate integers must add up in their own type, before any cast.
        cast = any(read.dtype.kind not in "fc" and read.dtype != computed for read in sparse)
        self._checks = Checks.CANONICAL if kernel.needs_canonical or cast else Checks.BOUNDS
        # A borrowed pattern is checked as it is walked, unless other values rely on the order of its entries.
        self._checks_inside = len(sparse) == 1 and kernel.nest.levels > 0 and kernel.dense_root is not False
        self._launches: BoundedCache[Launch | AdaptiveLaunch] = BoundedCache(CACHED_LAUNCHES)

    def __call__(self, *tensors: Tensor, check_first: bool = False) -> Tensor:
        check_first, arrays, source, sparse = check_first or not self._checks_inside, [], None, []
        for tensor, turn in zip(tensors, self._turns):
            if isinstance(tensor, Stored):
                source = tensor.transposed(turn) if turn else tensor.checked() if check_first else tensor
                arrays.append(source.values)
                sparse.append(source)
            else:
                arrays.append(tensor)
        del arrays[self.kernel.nest.operands :]
        pattern = None if source is None else self.walked(source)
        run = self.launch(arrays, source)
        arrays += pattern.arrays if pattern and self.kernel.nest.levels else ()
        output = run(arrays, sparse) if isinstance(run, AdaptiveLaunch) else run(arrays)
        if output is None:
            return self(*tensors, check_first=True)  # which raises for a bad index, or sorts and adds up duplicates
        if isinstance(source, Borrowed) and pattern and self.kernel.output_depth:
            source.vouch_for(pattern)
        return self.result(output, pattern)

    def walked(self, source: Stored) -> Pattern:
        if source.borrowed:  # a sparse result needs a pattern of its own, and that copy is the one to check
            return source.pattern.copy() if self.kernel.output_depth else source.pattern
        return source.pattern if self.kernel.dense_root is None else source.pattern.with_root(self.kernel.dense_root)

    def walks_as_stored(self, source: Stored) -> bool:
        """Whether the kernel reads the very arrays of `source`, and no other sparse tensor."""
        alone = len({read for read in self.kernel.reads if read.sparse}) == 1 and self._turns[-1] is None
        return alone and (self._checks_inside if source.borrowed else self.walked(source) is source.pattern)

    def launch(self, operands: list[np.ndarray], source: Stored | None) -> Launch | AdaptiveLaunch:
        formats: tuple[str, ...] = ()
        checks, entries, shape, depth = Checks.NONE, 0, self._shape, self.kernel.output_depth
        if source is not None:
            pattern, entries = source.pattern if source.borrowed else self.walked(source), len(source.values)
            formats = pattern.formats if self.kernel.nest.levels else ()
            checks = self._checks if source.borrowed else checks
            if depth:
                shape = (entries if depth == len(pattern.shape) else pattern.sizes[depth], *self._tail)
        key = get_num_threads(), formats, checks, entries, shape, *[(array.dtype, array.strides) for array in operands]
        known = self._launches.get(key)
        if known is None:
            walked = Walked(formats, checks, entries)
            known = plain = launch(self.kernel, operands, walked, shape)
            # On ranks, a plan knows only an estimate of its block's entries.
            if self.kernel.job and source and not source.borrowed and suits_panels(source.shape, 2 * entries):
                known = AdaptiveLaunch(self.kernel, walked, shape, plain)
            self._launches.add(key, known)
        return known

    @property
    def writes_its_result(self) -> bool:
        """Whether `result` gives the output back as it is."""
        computed = self.kernel.nest.buffers[self.kernel.nest.operands].dtype
        return not self.kernel.output_depth and not self._turn_back and computed == self.node.dtype

    def result(self, output: np.ndarray, pattern: Pattern | None) -> Tensor:
        if output.dtype is not self.node.dtype:
            output = output.astype(self.node.dtype, copy=False)
        if pattern is None or not self.kernel.output_depth:
            return output.transpose(self._turn_back) if self._turn_back else output
        result = Stored(
            pattern.prefix(self.kernel.output_depth, self._tail), output.reshape(-1) if self._tail else output
        )
        if not self._turn_back:
            return result
        return Turned(result, self._turn_back) if self._tail else result.transposed(self._turn_back)


class ListRunner(KernelRunner):
    """For a kernel that walks a caller's list of entries, and checks each as it goes."""

    def __call__(self, *tensors: Any, check_first: bool = False) -> Tensor:
        source, count = tensors[-1], self.kernel.nest.operands
        arrays, entries = [source.given if own is source else own for own in tensors[:count]], len(source.given)
        formats = ("c8" + "".join(str(column.itemsize) for column in source.coordinates),)
        key = get_num_threads(), formats, entries, *[(array.dtype, array.strides) for array in arrays]
        run: Any = self._launches.get(key)
        if run is None:
            run = self._launches.add(
                key, launch(self.kernel, arrays, Walked(formats, Checks.BOUNDS, entries), self._shape)
            )
        output = run([*arrays, np.array([0, entries], np.int64), *source.coordinates])
        if output is None:
            source.checked()  # which names the entry
            raise ValueError(f"{source.name} was changed during the call")
        return self.result(output, None)


class DenseRunner(KernelRunner):
    """For a kernel that walks nothing. A program of small tensors spends most of its time on the way to these."""

    def __init__(self, node: Node, kernel: Kernel) -> None:
        super().__init__(node, kernel)
        self._described: dict[tuple, Any] = {}
        self._describe, self._as_written = describer(), self.writes_its_result

    def __call__(self, *arrays: Any, check_first: bool = False) -> Tensor:
        key = get_num_threads(), self._describe(*arrays)
        run: Any = self._described.get(key)
        if run is None:
            run = self.launch(list(arrays), None)
            if key[1] and len(self._described) < CACHED_LAUNCHES:
                self._described[key] = run
        return run(arrays) if self._as_written else self.result(run(arrays), None)


def _unless_identity(axes: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if axes == tuple(range(len(axes))) else axes
