"""The steps on strided and block-sparse tensors. Each chooses a kernel when it sees how its operands lie in memory."""

from collections.abc import Callable

import numpy as np

from einloom.backends.cpu.dense.packed import packed_product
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


def strided_step(step: Step) -> Run:
    ways: BoundedCache[Run] = BoundedCache(CACHED_WAYS)
    describe, dtype = describer(), step.node.dtype
    operation = step.node.operation
    assert isinstance(operation, Strided)

    def run(*arrays: np.ndarray) -> np.ndarray:
        if (way := ways.get(key := (get_num_threads(), describe(*arrays)))) is None:
            if not all(map(is_ready, arrays, operation.forms)):
                forms = zip(arrays, operation.forms)
                return run(*(array if is_ready(array, form) else np.array(array, dtype) for array, form in forms))
            way = _way(step, operation, arrays)
            if key[1]:
                ways.add(key, way)
        return way(*arrays)

    def is_ready(array: np.ndarray, form: tuple) -> bool:
        regular = type(array) is np.ndarray and not any(stride % dtype.itemsize for stride in array.strides)
        return regular and array.dtype == dtype and (form[1] is None or array.flags.c_contiguous)

    return run


def _way(step: Step, operation: Strided, arrays: tuple[np.ndarray, ...]) -> Run:
    node, result_form, order = step.node, operation.forms[-1], step.orders[-1]
    dtype, is_dense = node.dtype, result_form.blocks is None
    views = [
        _views(array) if form.blocks is None else form.blocks.views(own)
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
    multiply = multiply or packed_product(boxes, dtype, node.size, scale, in_place, step.scratch_bytes)

    def added(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        multiply(a, b, total)
        return total

    return added if in_place else lambda a, b: added(create(), a, b)


def copier(source: Views, target: Views, dtype: np.dtype, adds: bool = False) -> Run:
    """A function of two arrays that writes, or `adds`, the one to the other wherever both have blocks, and gives that."""
    modes = tuple(range(len(target.blocks.shape)))
    boxes = Sum(target.blocks.shape, (Form(modes),) * 2, (1,)).boxes([source, target])
    add = weighted_sum(boxes, dtype, [1], adds) if len(boxes.extents) else lambda *_: None

    def copy(values: np.ndarray, result: np.ndarray) -> np.ndarray:
        add(result, values)
        return result

    return copy


def _views(array: np.ndarray) -> Views:
    return dense_views(array.shape, [stride // array.itemsize for stride in array.strides])


def _written(boxes: Boxes) -> int:
    """Entries of the result."""
    own = boxes.rows(np.unique(boxes.offsets[:, -1], return_index=True)[1])
    return int(np.where(own.strides[:, :, -1], own.extents, 1).prod(axis=1).sum())
