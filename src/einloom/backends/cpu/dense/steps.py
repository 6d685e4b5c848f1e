"""The steps on strided and block-sparse tensors. Each chooses a kernel when it sees how its operands lie in memory."""

from collections.abc import Callable, Sequence

import numpy as np

from einloom.backends.cpu.dense.products import boxed_product
from einloom.backends.cpu.dense.sums import NUMBER, weighted_sum
from einloom.backends.cpu.dense.thin import thin_product
from einloom.backends.cpu.dense.tiny import tiny_product
from einloom.machine.cache import BoundedCache
from einloom.machine.host import get_num_threads
from einloom.native.buffers import allocator
from einloom.native.builtin import describer
from einloom.schedule.boxes import Boxes
from einloom.schedule.steps import Step
from einloom.schedule.strided import Form, Product, Strided, Sum
from einloom.storage.blocks import Views, dense_views

CACHED_WAYS = 16  # for one step: one for each memory layout of its operands

Run = Callable[..., np.ndarray]


class StridedRunner:
    def __init__(self, step: Step) -> None:
        assert isinstance(step.node.operation, Strided)
        self._step, self._operation, self._describe = step, step.node.operation, describer()
        self._ways: BoundedCache[Run] = BoundedCache(CACHED_WAYS)

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        return (self._ways.get((get_num_threads(), self._describe(*arrays))) or self.way(arrays))(*arrays)

    def way(self, arrays: Sequence[np.ndarray]) -> Run:
        """For operands with the types and strides of these."""
        dtype, forms = self._step.node.dtype, self._operation.forms
        if way := self._ways.get(key := (get_num_threads(), self._describe(*arrays))):
            return way
        if not all(ready := [_is_ready(array, form, dtype) for array, form in zip(arrays, forms)]):
            return lambda *given: self(*(own if is_so else np.array(own, dtype) for own, is_so in zip(given, ready)))
        way = _way(self._step, self._operation, arrays)
        return self._ways.add(key, way) if key[1] else way


def _is_ready(array: np.ndarray, form: Form, dtype: np.dtype) -> bool:
    regular = type(array) is np.ndarray and not any(stride % dtype.itemsize for stride in array.strides)
    return regular and array.dtype == dtype and (form.blocks is None or array.flags.c_contiguous)


def _way(step: Step, operation: Strided, arrays: Sequence[np.ndarray]) -> Run:
    node, result_form, order = step.node, operation.forms[-1], step.orders[-1]
    dtype, is_dense = node.dtype, result_form.blocks is None
    views = [
        views_of(array) if form.blocks is None else form.blocks.views(own)
        for array, form, own in zip(arrays, operation.forms, step.orders)
    ]
    shape = tuple(node.shape[mode] for mode in order) if is_dense else node.shape
    result = result_form.structure(operation.extents).views(order)
    boxes = operation.boxes([*views, result])
    if step.in_place and not isinstance(operation, Product):
        boxes = boxes.rows(boxes.offsets[:, NUMBER] > 0)
    is_covered = _written(boxes) == node.size
    allocate = allocator(shape, dtype, None if is_covered else 0, always_aligned=node.size > 1024)
    back = tuple(map(order.index, node.output)) if is_dense and order != node.output else None
    create = allocate if back is None else lambda: allocate().transpose(back)
    in_place, scale = step.in_place, operation.weights[0]
    if not len(boxes.extents):
        return (lambda total, *_: total) if in_place else lambda *_: create()
    if not isinstance(operation, Product):
        add = weighted_sum(boxes, dtype, operation.weights, in_place)

        def summed(*arrays: np.ndarray) -> np.ndarray:
            add(total := arrays[0] if in_place else create(), *arrays)
            return total

        return summed
    boxes, multiply = boxes.merged(), None
    if is_dense and all(form.blocks is None for form in operation.forms):
        multiply = tiny_product(boxes, dtype, scale, in_place)
        is_same = node.operands[0] is node.operands[1]
        if not (multiply or in_place or scale != 1) and (
            thin := thin_product(boxes, dtype, shape, is_same, step.spare)
        ):
            return thin if back is None else lambda a, b: thin(a, b).transpose(back)
    multiply = multiply or boxed_product(boxes, dtype, node.size, scale, in_place, step.scratch_bytes)

    def added(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        multiply(a, b, total)
        return total

    def written(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        multiply(a, b, total := create())
        return total

    return added if in_place else written


def copier(source: Views, target: Views, dtype: np.dtype, adds: bool = False) -> Run:
    """A function of two arrays that writes, or `adds`, the one to the other where both have blocks, and gives that."""
    modes = tuple(range(len(target.blocks.shape)))
    boxes = Sum(target.blocks.shape, (Form(modes),) * 2, (1,)).boxes([source, target])
    add = weighted_sum(boxes, dtype, [1], adds) if len(boxes.extents) else lambda *_: None

    def copy(values: np.ndarray, result: np.ndarray) -> np.ndarray:
        add(result, values)
        return result

    return copy


def views_of(array: np.ndarray) -> Views:
    return dense_views(array.shape, [stride // array.itemsize for stride in array.strides])


def _written(boxes: Boxes) -> int:
    """Entries of the result."""
    own = boxes.rows(np.unique(boxes.offsets[:, -1], return_index=True)[1])
    return int(np.where(own.strides[:, :, -1], own.extents, 1).prod(axis=1).sum())
