"""The operations that are measured: the einloom call, its least work, and a float64 answer made without einloom."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
import scipy.sparse as sp

import einloom as el
from benchmarks import inputs
from benchmarks.cases import Variant

TOLERANCE = 64  # machine epsilons, relative to a bound on the sum of the magnitudes of an output's terms
CHUNK = 2**16  # elements of a temporary in the references and the check, so that it stays in cache
INDEX_BYTES = 4
MODES = "ijklmn"

Reference = tuple[np.ndarray | sp.csr_array, np.ndarray]  # the answer, and that bound for each row or stored entry


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    flops: int
    bytes: int  # compulsory traffic: everything that must be read or written, once
    reference: Callable[[], Reference]

    @property
    def call(self) -> Callable[[], Any]:
        return partial(self.function, *self.operands)


def agrees(result: Any, reference: Reference) -> bool:
    """Whether `result` is the reference up to rounding. A sparse result must have the same sorted pattern."""
    expected, magnitude = reference
    if result.shape != expected.shape:
        return False
    if sp.issparse(expected):
        result = result if sp.issparse(result) else sp.csr_array(result.to_scipy())
        if not (np.array_equal(result.indptr, expected.indptr) and np.array_equal(result.indices, expected.indices)):
            return False
        result, expected = result.data, expected.data
    result, expected = result.reshape(len(magnitude), -1), expected.reshape(len(magnitude), -1)
    precision = np.finfo(result.dtype)
    bound = (TOLERANCE * precision.eps * magnitude + precision.tiny)[:, None]
    return all((np.abs(result[part] - expected[part]) <= bound[part]).all() for part in chunks(*result.shape))


def chunks(rows: int, width: int) -> list[slice]:
    step = max(1, CHUNK // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def stored_bytes(a: sp.csr_array) -> int:
    return a.data.nbytes + a.indices.nbytes + a.indptr.nbytes


def used(indices: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(indices)))


def with_values(a: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, a.indices, a.indptr), shape=a.shape)


def product_reference(a: sp.csr_array, b: np.ndarray) -> Reference:
    a = with_values(a, a.data.astype(float))
    return a @ b.astype(float), abs(a).sum(axis=1)


def sampled_reference(a: sp.csr_array, u: np.ndarray, v: np.ndarray) -> Reference:
    rows, width = a.tocoo().row, u.shape[1]
    dots = [np.einsum("ek,ek->e", u[rows[part]], v[a.indices[part]], dtype=float) for part in chunks(a.nnz, width)]
    return with_values(a, a.data * np.concatenate(dots)), np.abs(a.data, dtype=float) * width


def spmm(variant: Variant) -> Workload:
    """SpMM, or SpMV for a variant without a width."""
    a, width = inputs.matrix(variant), variant.width or 1
    subscripts, shape = ("ij,jk->ik", (a.shape[1], width)) if variant.width else ("ij,j->i", (a.shape[1],))
    (b,) = inputs.dense(a.dtype, shape)
    size = stored_bytes(a) + (used(a.indices) + a.shape[0]) * width * b.itemsize
    return Workload(partial(el.einsum, subscripts), (a, b), 2 * a.nnz * width, size, partial(product_reference, a, b))


def sddmm(variant: Variant) -> Workload:
    a, width = inputs.matrix(variant), variant.width
    u, v = inputs.dense(a.dtype, *((extent, width) for extent in a.shape))
    dense_rows = int(np.count_nonzero(np.diff(a.indptr))) + used(a.indices)
    size = stored_bytes(a) + a.data.nbytes + dense_rows * width * u.itemsize
    reference = partial(sampled_reference, a, u, v)
    return Workload(partial(el.einsum, "ij,ik,jk->ij"), (a, u, v), 2 * a.nnz * width, size, reference)


def sddmm_then_spmm(a: Any, u: Any, v: Any) -> Any:
    return el.einsum("ij,jk->ik", el.einsum("ij,ik,jk->ij", a, u, v), v)


def fused(variant: Variant) -> Workload:
    first = sddmm(variant)
    a, u, v = first.operands

    def reference() -> Reference:
        sampled, magnitude = first.reference()
        return sampled @ v.astype(float), with_values(a, magnitude).sum(axis=1)

    size = first.bytes - a.data.nbytes + u.nbytes
    return Workload(el.program(sddmm_then_spmm), first.operands, 2 * first.flops, size, reference)


def sparse_product(subscripts: str, a: sp.csr_array, b: sp.csr_array, *mask: sp.csr_array) -> Workload:
    """Its pattern is structural: entries that cancel stay."""

    def product(change: Callable[[np.ndarray], np.ndarray]) -> sp.csr_array:
        left, right, *masks = (with_values(m, change(m.data.astype(float))) for m in (a, b, *mask))
        return prod(masks, start=left @ right).sorted_indices()

    pattern = product(np.ones_like)

    def reference() -> Reference:
        values, magnitude = (product(change)[pattern.tocoo().coords] for change in (np.positive, np.abs))
        return with_values(pattern, values), magnitude

    size = stored_bytes(a) + pattern.nnz * (INDEX_BYTES + a.data.itemsize)
    flops = 2 * int(np.diff(b.indptr)[a.indices].sum())
    return Workload(partial(el.einsum, subscripts), (a, b, *mask), flops, size, reference)


def spgemm(variant: Variant) -> Workload:
    """A·A, or Aᵀ·A if A is not square."""
    a = inputs.matrix(variant)
    return sparse_product("ij,jk->ik", a if a.shape[0] == a.shape[1] else a.T.tocsr(), a)


def masked(variant: Variant) -> Workload:
    return sparse_product("ij,jk,ik->ik", *[inputs.matrix(variant)] * 3)


def tensor_workload(x: "el.SparseTensor", width: int, contracted: list[int]) -> Workload:
    """Contract each of the given modes of `x` with a matrix. The matrices share their other index."""
    kept = [mode for mode in range(x.ndim) if mode not in contracted]
    kept_shape = tuple(x.shape[mode] for mode in kept)
    factors = inputs.dense(x.dtype, *((x.shape[mode], width) for mode in contracted))
    terms = [MODES[: x.ndim], *(f"{MODES[mode]}r" for mode in contracted)]
    subscripts = f"{','.join(terms)}->{''.join(MODES[mode] for mode in kept)}r"

    def reference() -> Reference:
        coords, values = x.coords, x.values.astype(float)
        total = partial(np.bincount, np.ravel_multi_index(tuple(coords[kept]), kept_shape), minlength=prod(kept_shape))
        columns = [
            total(prod((factor[:, r][coords[mode]] for mode, factor in zip(contracted, factors)), start=values))
            for r in range(width)
        ]
        return np.stack(columns, axis=1).reshape(*kept_shape, width), total(np.abs(values))

    # A compressed layout needs at least one index, one value and one multiply-add of a row for each entry.
    dense_rows = sum(used(x.coords[mode]) for mode in contracted) + prod(kept_shape)
    size = x.nnz * INDEX_BYTES + (x.nnz + dense_rows * width) * x.values.itemsize
    return Workload(partial(el.einsum, subscripts), (x, *factors), 2 * x.nnz * width, size, reference)


def mttkrp(variant: Variant, mode: int = 0) -> Workload:
    x = inputs.tensor(variant)
    return tensor_workload(x, variant.width, [other for other in range(x.ndim) if other != mode])


def ttm(variant: Variant, mode: int) -> Workload:
    return tensor_workload(inputs.tensor(variant), variant.width, [mode])
