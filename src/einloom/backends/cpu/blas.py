"""Dense products, as batched matrix products."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from einloom.backends.cpu.thin import thin_product
from einloom.graph.nodes import Contract, Indices, Node
from einloom.machine.cache import BoundedCache
from einloom.machine.host import get_num_threads
from einloom.native.buffers import address, allocator
from einloom.schedule.products import Product

THREADED_FROM = 1e5  # flops. BLAS runs smaller products on one thread whatever its setting, so that is left alone.
# With AVX-512, OpenBLAS multiplies matrices of up to this many multiply-adds on one thread without packing them.
UNPACKED_UP_TO, UNPACKED_ON = 10**6, ("SkylakeX", "Cooperlake", "SapphireRapids")
CACHED_WAYS = 16  # for one product: one for each memory layout of its operands
PANEL_ROWS = 24, 64  # the least and the most; such panels ran 1.2 to 2.4 times as fast as the whole on an AMD Zen 5


def matrix_product(node: Node, product: Product, spare: Sequence[bool]) -> Callable[..., np.ndarray]:
    """The result may take the place of an operand that is `spare`."""
    assert isinstance(node.operation, Contract)
    dtype, threaded, first = node.operation.accumulator, node.flops >= THREADED_FROM, product.first
    as_left = _as_matrices(node, node.inputs[first], product.loops, product.rows, product.inner)
    as_right = _as_matrices(node, node.inputs[1 - first], product.loops, product.inner, product.columns)
    as_result = _as_matrices(node, product.output, product.loops, product.rows, product.columns)
    create = allocator(shape := tuple(node.shape[mode] for mode in product.output), dtype)
    turn_back = tuple(map(product.output.index, node.output))

    gram = node.operands[0] is node.operands[1] and _is_mirrored(node, product)
    chosen: BoundedCache[Callable[..., np.ndarray]] = BoundedCache(CACHED_WAYS)

    def run(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if (way := chosen.get(key := (get_num_threads(), a.dtype, a.strides, b.dtype, b.strides))) is None:
            way = chosen.add(key, generated(a, b) or by_blas)
        return way(a, b)

    def generated(*operands: np.ndarray) -> Callable[..., np.ndarray] | None:
        """For a thin product of operands that are matrices as they lie."""
        ordered = operands[first], operands[1 - first]
        if product.loops or product.copied_bytes or any(o.dtype != node.dtype or o.dtype != dtype for o in operands):
            return None
        matrices, like = (as_left(ordered[0]), as_right(ordered[1])), as_result(np.empty(shape, dtype))
        if not like.flags.c_contiguous or any(address(m) != address(o) for m, o in zip(matrices, ordered)):
            return None
        if (multiply := thin_product(*matrices, shape, gram, spare[first])) is None or (
            not first and turn_back == node.output
        ):
            return multiply
        return lambda *given: multiply(given[first], given[1 - first]).transpose(turn_back)

    def by_blas(*operands: np.ndarray) -> np.ndarray:
        left, right = _for_blas(as_left(operands[first]), dtype), _for_blas(as_right(operands[1 - first]), dtype)
        result = create()
        with np.errstate(all="ignore"):
            if threaded:
                with blas_threads():
                    _multiply(left, right, as_result(result))
            else:
                np.matmul(left, right, out=as_result(result))
            return result.transpose(turn_back).astype(node.dtype, copy=False)

    return run


def _is_mirrored(node: Node, product: Product) -> bool:
    """Whether the rows are the same modes of the left operand as the columns are of the right one, and so the sums."""
    left, right = node.inputs[product.first], node.inputs[1 - product.first]
    return list(map(left.index, product.rows + product.inner)) == list(
        map(right.index, product.columns + product.inner)
    )


def _as_matrices(node: Node, indices: Indices, loops: Indices, *sides: Indices) -> Callable[[np.ndarray], np.ndarray]:
    """A view where the strides allow one. A tensor is broadcast over the loops that it lacks."""
    listed = [index for index in (*loops, *sides[0], *sides[1], *indices) if index in indices]
    axes = tuple(map(indices.index, dict.fromkeys(listed)))
    shape = [node.extents[index] if index in indices else 1 for index in loops]
    shape += [math.prod(node.extents[index] for index in side) for side in sides]
    return lambda tensor: tensor.transpose(axes).reshape(shape)


def _multiply(left: np.ndarray, right: np.ndarray, result: np.ndarray) -> None:
    """A tall product with a small right side goes in panels of rows, where BLAS has a kernel that packs nothing."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    height = min(UNPACKED_UP_TO // (inner * columns) // 8 * 8, PANEL_ROWS[1])
    is_tall = PANEL_ROWS[0] <= height <= rows // 4 and columns > 1 and result.dtype.kind == "f"
    if is_tall and get_num_threads() == 1 and _has_unpacked_kernel():
        whole, right = rows // height * height, np.ascontiguousarray(right)
        panels = [each[..., :whole, :].reshape(*each.shape[:-2], -1, height, each.shape[-1]) for each in (left, result)]
        np.matmul(panels[0], right[..., None, :, :], out=panels[1])
        left, result = left[..., whole:, :], result[..., whole:, :]
    np.matmul(left, right, out=result)


@cache
def _has_unpacked_kernel() -> bool:
    return all(getattr(library, "architecture", None) in UNPACKED_ON for library in _libraries())


def _for_blas(matrices: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NumPy multiplies by plain loops, a hundred times slower, unless rows or columns are contiguous."""
    unit, leading = sorted(matrices.strides[-2:])
    if matrices.dtype == dtype and (matrices.flags.forc or (unit == dtype.itemsize < leading)):
        return matrices
    return np.ascontiguousarray(matrices, dtype)


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(single: bool = False) -> Iterator[None]:
    """Give BLAS einloom's number of threads, or a `single` one, and its own back afterwards."""
    wanted = 1 if single else get_num_threads()
    changed = [(library, own) for library in _libraries() if (own := library.get_num_threads()) != wanted]
    for library, _ in changed:
        library.set_num_threads(wanted)
    try:
        yield
    finally:
        for library, own in changed:
            library.set_num_threads(own)
