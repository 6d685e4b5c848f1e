"""Repeating a call of one kernel without the stages in between, which would take longer than a small kernel does.

A shortcut is keyed by the class, shape, type and strides of every array in the arguments. Where those are equal, each
decision of the first call holds again. A shortcut raises nothing: if a check fails, the call takes the usual path.
"""

from collections.abc import Callable
from itertools import accumulate, count
from operator import attrgetter, is_
from typing import Any

import numpy as np

from einloom.api.call import Call
from einloom.api.operands import Held, is_compressed_matrix
from einloom.machine.host import get_num_threads
from einloom.runtime.cache import PlanCache
from einloom.storage.levels import Compressed, Dense
from einloom.storage.pattern import Pattern
from einloom.storage.stored import Stored

Shortcut = Callable[[list[np.ndarray], tuple], Any]

_STATIC, _DENSE, _MATRIX, _TENSOR, _FLOAT, _OTHER = range(6)
_kinds: dict[type, int] = {np.ndarray: _DENSE, float: _FLOAT, **dict.fromkeys((str, type(None), np.ufunc), _STATIC)}
_metadata = attrgetter("__class__", "shape", "dtype", "strides")


class Shortcuts(PlanCache[Shortcut | bool]):
    def run(self, arguments: tuple, prepare: Callable[[tuple], tuple[Call, list]]) -> Any:
        """`prepare` is the usual path, from the arguments to their call and its data."""
        key: list = [get_num_threads()]
        arrays: list = []
        shortcut: Any = False
        for argument in arguments:
            kind = _kinds.get(type(argument))
            if kind is None:
                kind = _kinds[type(argument)] = _kind_of(argument)
            if kind == _DENSE:
                key += argument.shape, argument.dtype, argument.strides
                arrays.append(argument)
            elif kind == _STATIC:
                key.append(argument)
            elif kind == _MATRIX:
                arrays += (parts := (argument.data, argument.indptr, argument.indices))
                key += type(argument), argument.shape, *map(_metadata, parts)
            elif kind == _TENSOR:
                stored = argument._data
                key += stored.pattern.shape, stored.pattern.formats, _metadata(stored.values)
                arrays += stored.values, *stored.pattern.arrays
            elif kind == _FLOAT:
                key.append(float)
                arrays.append(np.array(argument))
            else:
                break
        else:
            shortcut = self.get(exact := tuple(key))
            if shortcut and (result := shortcut(arrays, arguments)) is not None:
                return result
        call, data = prepare(arguments)
        result = call(data)
        if shortcut is None:
            self.add(exact, _shortcut(call, data, arrays, arguments) or False)
        return result


def _kind_of(argument: Any) -> int:
    if isinstance(argument, Held):
        return _OTHER if argument._distributed else _TENSOR
    return _MATRIX if is_compressed_matrix(argument) else _OTHER


def _shortcut(call: Call, data: list, arrays: list[np.ndarray], arguments: tuple) -> Shortcut | None:
    """None unless the call is one kernel that reads the arguments' own arrays."""
    if (single := call.single_kernel()) is None:
        return None
    runner, reads, wrap = single
    own = [[tensor.values, *tensor.pattern.arrays] if isinstance(tensor, Stored) else [tensor] for tensor in data]
    starts = list(accumulate(map(len, own), initial=0))
    constants = [read for read in reads if not isinstance(read, int)]
    later = count(len(arrays))
    picks = [starts[read] if isinstance(read, int) else next(later) for read in reads[: runner.kernel.nest.operands]]
    source = data[reads[-1]] if runner.kernel.order else None
    if source is not None:
        first, last = starts[reads[-1]], starts[reads[-1] + 1]
        if (
            starts[-1] != len(arrays)
            or not runner.walks_as_stored(source)
            or not all(map(is_, own[reads[-1]], arrays[first:]))
        ):
            return None
        picks += range(first + 1, last) if runner.kernel.nest.levels else ()
    elif starts[-1] != len(arrays):
        return None
    launch = runner.launch([[*arrays, *constants][n] for n in picks[: runner.kernel.nest.operands]], source)
    if source is None or not runner.kernel.output_depth:

        def dense(arrays: list[np.ndarray], _: tuple) -> Any:
            arrays += constants
            output = launch([arrays[n] for n in picks])
            return None if output is None else wrap(runner.result(output, None))

        return dense
    if runner.kernel.output_depth < len(source.shape):
        return None  # the size of the result depends on more than the key holds
    shape, borrowed = source.shape, source.borrowed
    holder = [n for n, argument in enumerate(arguments) if _kinds[type(argument)] != _STATIC][reads[-1]]

    def sparse(arrays: list[np.ndarray], arguments: tuple) -> Any:
        arrays += constants
        if borrowed:
            rows = arrays[first + 1 : last] = Compressed(arrays[first + 1].copy(), arrays[first + 2].copy())
        output = launch([arrays[n] for n in picks])
        if output is None:
            return None
        pattern = Pattern(shape, (Dense(shape[0]), rows)) if borrowed else arguments[holder]._data.pattern
        return wrap(runner.result(output, pattern))

    return sparse
