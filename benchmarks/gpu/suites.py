"""What is measured on a GPU. einloom is called as users call it, on a `SparseTensor` and PyTorch's dense tensors."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import cycle
from typing import NamedTuple

import torch

import einloom as el
from benchmarks import peers, training
from benchmarks.cases import SETS, Case
from benchmarks.gpu import cases, cusparse
from benchmarks.gpu.timing import compared, fastest
from benchmarks.results import SUBJECT, Comparison, Target
from benchmarks.timing import Contender

CHUNK = 1 << 20  # entries that the reference takes at a time


class Input(NamedTuple):
    case: Case
    coords: torch.Tensor
    shape: tuple[int, ...]

    def tensor(self, values: torch.Tensor) -> el.SparseTensor:
        return el.sparse(torch.sparse_coo_tensor(self.coords, values, self.shape))

    def label(self, *parts: object) -> str:
        return " ".join(map(str, (self.case.name, *parts)))


def drawn(dtype: str, *shape: int) -> torch.Tensor:
    return (torch.rand(shape, device="cuda") - 0.5).to(getattr(torch, dtype))


def size_of(*arrays: torch.Tensor) -> int:
    return sum(array.nbytes for array in arrays)


def summed(given: Input, values: torch.Tensor, factors: dict[int, torch.Tensor], mode: int) -> torch.Tensor:
    """The reference for SpMM and MTTKRP, in float64."""
    total = values.new_zeros(given.shape[mode], *next(iter(factors.values())).shape[1:], dtype=torch.float64)
    for coords, own in zip(given.coords.split(CHUNK, 1), values.split(CHUNK)):
        rows = (factor[coords[m]].double() for m, factor in factors.items())
        total.index_add_(0, coords[mode], reduce(torch.mul, rows, own.double().view(-1, *[1] * (total.ndim - 1))))
    return total


def dots(given: Input, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.cat([(u[rows].double() * v[columns]).sum(1) for rows, columns in given.coords.split(CHUNK, 1)])


def products(given: Input, widths: tuple = cases.WIDTHS) -> Iterator[Comparison]:
    for dtype, *width in widths:
        values, x = drawn(dtype, given.coords.shape[1]), drawn(dtype, given.shape[1], *width)
        matrix, theirs = given.tensor(values), cusparse.Matrix(given.coords, values, given.shape)
        contenders = {
            SUBJECT: Contender(partial(matrix.__matmul__, x)),
            "cusparse": fastest(cusparse.products(theirs, x)),
        }
        expected = summed(given, values, {1: x}, 0)
        nbytes = size_of(values, theirs.columns, x) + expected.numel() * x.itemsize
        yield compared(given.label(dtype, *width), given.case.set, contenders, expected, nbytes)


@el.program
def _sampled(s: el.SparseTensor, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return s * (u @ v.T)


@el.program
def _fused(s: el.SparseTensor, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return _sampled(s, u, v) @ v


def sampled_products(given: Input, fused: bool) -> Iterator[Comparison]:
    """The values are 1, since cuSPARSE reads the pattern alone."""
    for dtype, width in cases.WIDTHS:
        u, v = (drawn(dtype, extent, width) for extent in given.shape)
        ones = torch.ones(given.coords.shape[1], dtype=u.dtype, device="cuda")
        call, theirs = (
            partial(_fused if fused else _sampled, given.tensor(ones), u, v),
            cusparse.Matrix(given.coords, ones, given.shape),
        )
        peer, expected, nbytes = cusparse.sampled(theirs, u, v), dots(given, u, v), size_of(ones, theirs.columns, u, v)
        if fused:
            first, second = peer, fastest(cusparse.products(theirs, v))
            peer = Contender(lambda first=first, second=second: (first.call(), second.call())[1], second.mode)
            own, expected, nbytes = Contender(call), summed(given, expected, {1: v}, 0), nbytes + u.nbytes
        else:
            own, nbytes = Contender(call, answer=lambda call=call: call().values()), nbytes + ones.nbytes
        yield compared(given.label(dtype, width), given.case.set, {SUBJECT: own, "cusparse": peer}, expected, nbytes)


def _gathered(coords: torch.Tensor, values: torch.Tensor, factors: list[torch.Tensor]) -> list[torch.Tensor]:
    results = []
    for mode, own in enumerate(factors):
        first, *rest = (factor.index_select(0, coords[m]) for m, factor in enumerate(factors) if m != mode)
        rows = reduce(torch.Tensor.mul_, rest, first.mul_(values[:, None]))
        results.append(torch.zeros_like(own).index_add_(0, coords[mode], rows))
    return results


@el.program
def _mttkrps(tensor: el.SparseTensor, factors: list) -> list:
    modes, r = list(range(len(factors))), len(factors)
    others = ([term for m in modes if m != mode for term in (factors[m], [m, r])] for mode in modes)
    return [el.einsum(tensor, modes, *terms, [mode, r]) for mode, terms in enumerate(others)]


def mttkrp(given: Input) -> Iterator[Comparison]:
    """In every mode."""
    for dtype, rank in cases.RANKS:
        values, factors = drawn(dtype, given.coords.shape[1]), [drawn(dtype, extent, rank) for extent in given.shape]
        calls = {
            SUBJECT: partial(_mttkrps, given.tensor(values), factors),
            "pytorch": partial(_gathered, given.coords, values, factors),
        }
        contenders = {name: Contender(call, answer=lambda call=call: torch.cat(call())) for name, call in calls.items()}
        modes = range(len(factors))
        expected = torch.cat(
            [summed(given, values, {m: factors[m] for m in modes if m != mode}, mode) for mode in modes]
        )
        nbytes = len(factors) * (len(values) * 4 * (len(factors) - 1) + size_of(values, *factors))
        yield compared(given.label(dtype, rank), given.case.set, contenders, expected, nbytes)


def spgemm(given: Input) -> Iterator[Comparison]:
    """The square, checked by its product with a vector."""
    for dtype in ("float32", "float64"):
        values, x = drawn(dtype, given.coords.shape[1]), drawn(dtype, given.shape[1])
        own, theirs = given.tensor(values), cusparse.Matrix(given.coords, values, given.shape)
        csr = torch.sparse_csr_tensor(theirs.pointers, theirs.columns, values, given.shape)
        calls = {SUBJECT: partial(own.__matmul__, own), "cusparse": partial(torch.sparse.mm, csr, csr)}
        contenders = {name: Contender(call, answer=lambda call=call, x=x: call() @ x) for name, call in calls.items()}
        expected = summed(given, values, {1: summed(given, values, {1: x}, 0)}, 0)
        nbytes = (2 * own.nnz + (own @ own).nnz) * (4 + values.itemsize)
        yield compared(given.label(dtype), given.case.set, contenders, expected, nbytes)


def dense() -> Iterator[Comparison]:
    for (subscripts, extents), set in zip(cases.DENSE, cycle(SETS)):
        for dtype in ("float32", "float64"):
            operands = [drawn(dtype, *map(extents.get, term)) for term in subscripts.partition("->")[0].split(",")]
            libraries = {SUBJECT: el, "pytorch": torch}
            contenders = {
                name: Contender(partial(own.einsum, subscripts, *operands)) for name, own in libraries.items()
            }
            expected = torch.einsum(subscripts, *(operand.double() for operand in operands))
            nbytes = size_of(*operands) + expected.numel() * operands[0].itemsize
            yield compared(f"{subscripts} {dtype}", set, contenders, expected, nbytes)


def gcn(given: Input) -> Iterator[Comparison]:
    """An epoch, if PyG is installed. The first gradients are checked against each other."""
    graph = training.undirected(given.coords.cpu().numpy(), given.shape).to("cuda")
    for shape in training.SHAPES if (pyg := peers.load("pyg")) else ():
        contenders = {SUBJECT: training.own_epochs(graph, *shape), "pyg": fastest(pyg.modes(graph, *shape))}
        yield compared(given.label(*shape), given.case.set, contenders, contenders["pyg"].result(), 0, 1e-3)


class Suite(NamedTuple):
    target: Target
    rows: Callable[..., Iterator[Comparison]]
    inputs: tuple[Case, ...] = ()  # if `rows` takes one


SUITES = {
    "spmv": Suite(Target("SpMV"), partial(products, widths=(("float32",), ("float64",))), cases.MATRICES),
    "spmm": Suite(Target("SpMM", mean=1.5), products, cases.MATRICES),
    "sddmm": Suite(Target("SDDMM", mean=2), partial(sampled_products, fused=False), cases.MATRICES),
    "fused": Suite(Target("SDDMM and SpMM", mean=3), partial(sampled_products, fused=True), cases.MATRICES),
    "mttkrp": Suite(Target("MTTKRP", mean=5), mttkrp, cases.TENSORS),
    "spgemm": Suite(Target("SpGEMM", mean=1), spgemm, cases.SQUARED),
    "gcn": Suite(Target("An epoch of a GCN", mean=2), gcn, cases.GRAPHS),
    "dense": Suite(Target("Dense einsums", mean=1), dense),
}
