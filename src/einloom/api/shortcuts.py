"""Repeating a call of one kernel without the stages in between, which would take longer than a small kernel does.

A shortcut is keyed by the class, shape, type and strides of every array in the arguments. Where those are equal, each
decision of the first call holds again. A shortcut raises nothing: if a check fails, the call takes the usual path.
"""

from collections.abc import Callable
from itertools import accumulate, count
from operator import is_
from types import FunctionType
from typing import Any

import numpy as np

from einloom.api.bindings import Bindings
from einloom.api.call import Call
from einloom.api.operands import is_compressed_matrix
from einloom.api.signature import Held
from einloom.backends.cpu.adaptive import AdaptiveLaunch
from einloom.backends.cpu.dense.steps import StridedRunner
from einloom.graph.functions import Static
from einloom.machine.cache import BoundedCache
from einloom.machine.host import get_num_threads
from einloom.native.builtin import describer
from einloom.runtime.executor import picker
from einloom.storage.levels import Compressed, Dense
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored

# From the arguments' arrays, and the data of each SparseTensor under the position of its first array.
Shortcut = Callable[[list, dict[int, Stored]], Any]

_STATIC, _DENSE, _MATRIX, _TENSOR, _FLOAT, _OTHER = range(6)
_kinds: dict[type, int] = {np.ndarray: _DENSE, float: _FLOAT}
_kinds |= dict.fromkeys((str, type(None), np.ufunc, FunctionType, Static), _STATIC)


class Shortcuts(BoundedCache[Shortcut | bool]):
    def run(self, arguments: tuple, prepare: Callable[[tuple], tuple[Call, list]]) -> Any:
        """`prepare` is the usual path, from the arguments to their call and its data."""
        key: list = [get_num_threads()]
        arrays: list = []
        tensors = {}
        shortcut: Any = False
        for argument in arguments:
            try:
                kind = _kinds[type(argument)]
            except KeyError:
                kind = _kinds[type(argument)] = _kind_of(argument)
            if kind == _DENSE:
                key.append(kind)
                arrays.append(argument)
            elif kind == _STATIC:
                key.append(argument)
            elif kind == _MATRIX:
                key += type(argument), argument.shape
                arrays += argument.data, argument.indptr, argument.indices
            elif kind == _TENSOR and type(argument._data) is Stored and argument._signature[0] == "einloom":
                tensor = tensors[len(arrays)] = argument._data
                key += tensor.pattern.shape, tensor.pattern.formats
                arrays += tensor.values, *tensor.pattern.arrays
            elif kind == _FLOAT:
                key.append(kind)
                arrays.append(np.array(argument))
            else:
                break
        else:
            key.append(described := describer()(*arrays))
            shortcut = self.get(exact := tuple(key)) if described else False
            if shortcut and (result := shortcut(arrays, tensors)) is not None:
                return result
        call, data = prepare(arguments)
        result = call(data)
        if shortcut is None:
            self.add(exact, _guarded(_shortcut(call, data, arrays), call.bindings))
        return result


def _guarded(shortcut: Shortcut | None, bindings: Bindings) -> Shortcut | bool:
    if shortcut is None or not bindings:
        return shortcut or False
    return lambda arrays, tensors: shortcut(arrays, tensors) if bindings.hold() else None


def _kind_of(argument: Any) -> int:
    if isinstance(argument, Held):
        return _OTHER if argument._distributed else _TENSOR
    return _MATRIX if is_compressed_matrix(argument) else _OTHER


def _shortcut(call: Call, data: list, arrays: list[np.ndarray]) -> Shortcut | None:
    """None unless the call is one kernel that reads the arguments' own arrays."""
    own = [[tensor.values, *tensor.pattern.arrays] if isinstance(tensor, Stored) else [tensor] for tensor in data]
    starts = list(accumulate(map(len, own), initial=0))
    if (single := call.single_kernel()) is None or starts[-1] != len(arrays):
        return None
    runner, reads, wrap = single
    if isinstance(runner, StridedRunner):
        if wrap is not np.asarray or not all(isinstance(read, int) for read in reads):
            return None
        operands_of = picker([starts[read] for read in reads])
        way = runner.way(operands_of(arrays))
        return lambda arrays, _: way(*operands_of(arrays))
    kernel, constants = runner.kernel, [read for read in reads if not isinstance(read, int)]
    later = count(-len(constants))
    picks = [starts[read] if isinstance(read, int) else next(later) for read in reads[: kernel.nest.operands]]
    operands, source = [[*arrays, *constants][n] for n in picks], data[reads[-1]] if kernel.order else None
    if source is not None:
        first, last = starts[reads[-1]], starts[reads[-1] + 1]
        if not runner.walks_as_stored(source) or not all(map(is_, own[reads[-1]], arrays[first:])):
            return None
        picks += range(first + 1, last) if kernel.nest.levels else ()
    launch = runner.launch(operands, source)
    picked = picker(picks)
    direct = runner.writes_its_result and wrap is np.asarray and not constants
    if direct and not isinstance(launch, AdaptiveLaunch):
        return lambda arrays, _: launch(picked(arrays))

    def run(arrays: list, tensors: dict[int, Stored]) -> np.ndarray | None:
        own = picked(arrays + constants if constants else arrays)
        return launch(own, (tensors[first],) * 2) if isinstance(launch, AdaptiveLaunch) else launch(own)

    def dense(arrays: list, tensors: dict[int, Stored]) -> Any:
        output = run(arrays, tensors)
        return None if output is None else wrap(runner.result(output, None))

    if source is None or not kernel.output_depth:
        return run if direct else dense
    if kernel.output_depth < len(source.shape):
        return None  # the size of the result depends on more than the key holds
    shape, borrowed = source.shape, source.borrowed

    def sparse(arrays: list, tensors: dict[int, Stored]) -> Any:
        if borrowed:
            rows = arrays[first + 1 : last] = Compressed(arrays[first + 1].copy(), arrays[first + 2].copy())
        if (output := run(arrays, tensors)) is None:
            return None
        pattern = Pattern(shape, (Dense(shape[0]), rows)) if borrowed else tensors[first].pattern
        return wrap(runner.result(output, pattern))

    return sparse
