"""Each step as a function of its inputs, on the CPU."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np

from einloom.backends.cpu.dense.steps import StridedRunner
from einloom.backends.cpu.inverse import inverter
from einloom.backends.cpu.lapack import THREADED_FROM, blas_threads
from einloom.backends.cpu.largest import ranker
from einloom.backends.cpu.merge import merge
from einloom.backends.cpu.runner import DenseRunner, KernelRunner, ListRunner
from einloom.backends.cpu.solves import batch_solver
from einloom.backends.cpu.spgemm.tensors import sparse_product
from einloom.backends.cpu.walks import WalkRunner
from einloom.graph.linalg import Inverse
from einloom.graph.nodes import Contract, Indices, Map, Node, Opaque, Tensor
from einloom.graph.topk import TopK
from einloom.machine.memory import require_memory
from einloom.schedule.patterns import Merge
from einloom.schedule.steps import Step
from einloom.schedule.strided import Strided
from einloom.schedule.tiny import is_tiny_system
from einloom.storage.stored import Stored

LAPACK_THREADS_FROM = 1e8  # flops. Below that they gain little, and then spin beside the kernels that follow.
_WAY_OUT = "work on slices, or distribute it over more machines"


def bind(step: Step) -> Callable:
    node, operation = step.node, step.node.operation
    if (kernel := step.kernel) is not None:
        walking = WalkRunner if kernel.tour else ListRunner if kernel.formula.space.listed else KernelRunner
        return (walking if kernel.order else DenseRunner)(node, kernel)
    if is_tiny_system(node):
        return batch_solver(node)
    if isinstance(operation, Inverse) and (invert := inverter(node)):
        return invert
    if isinstance(operation, TopK) and (ranked := ranker(node, operation)):
        return ranked
    if isinstance(operation, Contract):
        return sparse_product(node)
    if isinstance(operation, Strided):
        return StridedRunner(step)
    if isinstance(operation, Map):
        return partial(_call_ufunc, node, operation)
    if isinstance(operation, Merge):
        return partial(merge, operation.keep)
    assert isinstance(operation, Opaque)
    return partial(_call_opaque, node, operation)


def _call_opaque(node: Node, operation: Opaque, *operands: Tensor) -> Tensor:
    if not node.sparse and not operation.view:
        require_memory(node.spec.nbytes, f"the result of {operation}, {node.spec},", _WAY_OUT)
    with blas_threads(node.flops < LAPACK_THREADS_FROM) if node.flops >= THREADED_FROM else nullcontext():
        result = operation.run([o.checked() if isinstance(o, Stored) else o for o in operands], node.shape)
    is_swapped = isinstance(result, np.ndarray) and not result.dtype.isnative  # `np.take` keeps its operand's order
    return np.asarray(result, node.dtype) if is_swapped and not operation.view else result


def _call_ufunc(node: Node, operation: Map, *operands: Tensor) -> Tensor:
    """A function that the generator lacks, by NumPy: on whole arrays, or on the values of a sparse result."""
    pattern = next((operand.checked().pattern for operand in operands if isinstance(operand, Stored)), None)
    if pattern is None:
        require_memory(node.spec.nbytes, f"the result of {operation.function.__name__}, {node.spec},", _WAY_OUT)

    def argument(tensor: Tensor, indices: Indices) -> np.ndarray:
        if isinstance(tensor, Stored):
            return tensor.checked().values
        if pattern is not None:
            return np.asarray(tensor[tuple(pattern.column(index) if index < node.ndim else 0 for index in indices)])
        shape = [extent if index in indices else 1 for index, extent in enumerate(node.shape)]
        return tensor.transpose(np.argsort(indices)).reshape(shape)

    arguments = [argument(*term) for term in list(zip(operands, node.inputs))[operation.masked :]]
    viewing = not isinstance(operation.function, np.ufunc)  # np.real and the like may return their argument
    with np.errstate(all="ignore"):
        result = operation.function(
            *(array.astype(dtype, copy=viewing) for array, dtype in zip(arguments, operation.types))
        )
    shape = node.shape if pattern is None else (pattern.nnz,)
    result = np.asarray(result) if np.shape(result) == shape else np.broadcast_to(result, shape).copy()
    return result if pattern is None else Stored(pattern, result)
