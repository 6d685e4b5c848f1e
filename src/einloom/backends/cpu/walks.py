"""A step of a sweep: a kernel that walks an arrangement of its tensor, or the upper levels of one."""

from itertools import chain
from typing import Any

import numpy as np

from einloom.backends.cpu.launch import Launch, Walked, launch
from einloom.backends.cpu.runner import CACHED_LAUNCHES
from einloom.graph.nodes import Node
from einloom.machine.cache import BoundedCache
from einloom.machine.host import get_num_threads
from einloom.schedule.partials import Partial
from einloom.schedule.steps import Kernel
from einloom.storage.arranged import Arranged, arranged


class WalkRunner:
    def __init__(self, node: Node, kernel: Kernel) -> None:
        assert kernel.tour is not None
        self.node, self.kernel, self.arrangement = node, kernel, kernel.tour.arrangement
        self._values = [position for position, read in enumerate(kernel.reads[:-1]) if read.sparse]
        self._turn_back = tuple(map(kernel.output_modes.index, node.output))
        self._as_written = self._turn_back == node.output and kernel.formula.target.dtype == node.dtype
        self._launches: BoundedCache[Launch] = BoundedCache(CACHED_LAUNCHES)

    def __call__(self, *tensors: Any) -> np.ndarray:
        *arrays, source = tensors
        layout = arranged(source.pattern, self.arrangement)
        for position in self._values:
            arrays[position] = source.in_layout(layout)
        key = get_num_threads(), layout.formats, layout.sizes, *[(array.dtype, array.strides) for array in arrays]
        if (run := self._launches.get(key)) is None:
            run = self._launches.add(key, self._launch(arrays, layout))
        output = run([*arrays, *chain(*layout.arrays[: self.kernel.nest.levels])])
        assert output is not None
        return output if self._as_written else output.astype(self.node.dtype, copy=False).transpose(self._turn_back)

    def _launch(self, operands: list[np.ndarray], layout: Arranged) -> Launch:
        depth, shape = self.kernel.nest.levels, [self.node.shape[mode] for mode in self.kernel.output_modes]
        if isinstance(self.node.operation, Partial):
            shape[0] = layout.sizes[self.node.operation.level]
        return launch(self.kernel, operands, Walked(layout.formats[:depth], entries=layout.sizes[depth]), tuple(shape))
