"""Everyday operations on inputs that nothing was tuned to, each as einloom and its peers are given it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from operator import add, matmul, mul
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import einloom as el
from einloom.machine.cache import cached_property

SIZES = {"tiny": 150, "usual": 150_000, "ten times": 1_500_000}  # entries of an operand
ROW_ENTRIES = 7


@dataclass(frozen=True)
class Inputs:
    """Matrices of `m` rows and `n` columns, and tensors with as many entries, all of them whole numbers."""

    entries: int

    @property
    def m(self) -> int:
        return self.entries // ROW_ENTRIES + 3

    @property
    def n(self) -> int:
        return self.m * 4 // 5 + 1

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.entries)

    def dense(self, *shape: int, dtype: str = "f8", order: str = "C") -> np.ndarray:
        numbers = self.rng.integers(0 if dtype == "?" else 1, 5, shape)
        return (numbers + 1j * numbers[::-1] if dtype[0] == "c" else numbers).astype(dtype, order=order)

    def shuffled(self, *shape: int, dtype: str = "f8", index: str = "i4") -> sp.coo_array:
        """In no order, and with any duplicates that were drawn."""
        coords = tuple(self.rng.integers(extent, size=self.entries).astype(index) for extent in shape)
        return sp.coo_array((self.dense(self.entries, dtype=dtype), coords), shape)

    def matrix(self, format: str = "csr", turned: bool = False, **types: str) -> Any:
        shape = (self.n, self.m) if turned else (self.m, self.n)
        if format == "dia":
            return sp.dia_array((self.dense(ROW_ENTRIES, self.n), np.arange(ROW_ENTRIES) * 2 - 6), shape)
        if format == "bsr":
            blocks = Inputs(self.entries // 9).shuffled(self.m // 3, self.n // 3)
            return sp.kron(blocks, self.dense(3, 3), "bsr")
        own = self.shuffled(*shape, **types)
        return own.tocsr().tocoo() if format == "sorted coo" else own.asformat(format)

    def square(self, order: str = "C", dtype: str = "f8") -> np.ndarray:
        side = int((4 * self.entries) ** 0.5)
        return self.dense(side | 1, side | 1, dtype=dtype, order=order)

    def tensor(self) -> sp.coo_array:
        (own := self.shuffled(self.m // 5 + 2, 23, self.n // 9 + 2)).sum_duplicates()
        return own


class Corner(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]


def _einsum(name: str, subscripts: str, peer: Callable, *operands: Any) -> Corner:
    library = "scipy" if any(map(sp.issparse, operands)) else "numpy"
    return Corner(name, lambda: el.einsum(subscripts, *operands), {library: lambda: peer(*operands)})


def _sorted(matrix: Any) -> Any:
    """As einloom's results are."""
    (matrix := matrix.tocsr()).sum_duplicates()
    return matrix


def _sampled(a: Any, u: np.ndarray, v: np.ndarray) -> sp.csr_array:
    rows, columns = (a := a.tocsr()).tocoo().coords
    return sp.csr_array((a.data * np.einsum("ek,ek->e", u[rows], v[columns]), a.indices, a.indptr), a.shape)


def products(x: Inputs) -> Iterator[Corner]:
    for format in ("csr", "csc", "coo", "sorted coo", "bsr", "dia"):
        a = x.matrix(format)
        (m, n), b = a.shape, x.dense(a.shape[1], 13)
        yield _einsum(f"{format} @ vector", "ij,j->i", matmul, a, x.dense(n))
        yield _einsum(f"{format} @ 13 columns", "ij,jk->ik", matmul, a, b)
        yield _einsum(f"5 rows @ {format}", "ki,ij->kj", matmul, x.dense(5, m), a)
        yield _einsum(f"{format} summed by rows", "ij->i", lambda a: a.sum(axis=1), a)
        if format[-1] in "rco":
            yield _einsum(f"{format} sampled", "ij,ik,jk->ij", _sampled, a, x.dense(m, 13), b)
        if format in ("csr", "csc", "coo"):
            c, d = x.matrix(format, turned=True), x.matrix(format)
            yield _einsum(f"{format} @ {format}", "ij,jk->ik", lambda a, c: _sorted(a @ c), a, c)
            yield _einsum(f"{format} * {format}", "ij,ij->ij", lambda a, d: _sorted(a * d), a, d)
            yield _einsum(f"{format} transposed", "ij->ji", lambda a: _sorted(a.T.copy()), a)
    a = x.matrix()
    for width in (1, 2, 3, 47, 131):
        yield _einsum(f"csr @ {width} columns", "ij,jk->ik", matmul, a, x.dense(x.n, width))
    yield _einsum("csr @ Fortran order", "ij,jk->ik", matmul, a, x.dense(x.n, 13, order="F"))
    yield _einsum("csr @ strided", "ij,jk->ik", matmul, a, x.dense(x.n, 26)[:, ::2])
    yield _einsum("csr @ float32", "ij,jk->ik", matmul, a, x.dense(x.n, 13, dtype="f4"))
    yield _einsum("csr @ complex", "ij,jk->ik", matmul, a, x.dense(x.n, 13, dtype="c16"))
    yield _einsum("csr @ csc", "ij,jk->ik", lambda a, c: _sorted(a @ c), a, x.matrix("csc", turned=True))
    yield _einsum(
        "csr @ csr @ vector", "ij,jk,k->i", lambda a, c, v: a @ (c @ v), a, x.matrix(turned=True), x.dense(x.m)
    )
    yield _einsum("trace of csr @ csr", "ij,ji->", lambda a, c: (a * c.T).sum(), a, x.matrix(turned=True))
    yield _einsum("diagonal of csr", "ii->i", lambda a: a.diagonal(), x.shuffled(x.m, x.m).tocsr())
    yield _einsum(
        "csr scaled", "i,ij,j->ij", lambda r, a, c: _sorted(a * r[:, None] * c), x.dense(x.m), a, x.dense(x.n)
    )
    for types in ({"index": "i8"}, *({"dtype": dtype} for dtype in ("f4", "c8", "c16", "i1", "i4", "i8", "?"))):
        a, c, dtype = x.matrix(**types), x.matrix(turned=True, **types), types.get("dtype", "f8")
        name = "int64 indices" if "index" in types else np.dtype(dtype).name
        yield _einsum(f"{name} @ vector", "ij,j->i", matmul, a, x.dense(x.n, dtype=dtype))
        yield _einsum(f"{name} @ 13 columns", "ij,jk->ik", matmul, a, x.dense(x.n, 13, dtype=dtype))
        yield _einsum(f"{name} @ sparse", "ij,jk->ik", lambda a, c: _sorted(a @ c), a, c)
    long = 20 * x.entries
    for name, shape in {"tall": (long, x.n), "wide": (x.m, long), "nearly empty": (long, long)}.items():
        a = x.shuffled(*shape).tocsr()
        yield _einsum(f"{name} @ vector", "ij,j->i", matmul, a, x.dense(shape[1]))
        yield _einsum(f"{name} @ its transpose", "ij,kj->ik", lambda a, c: _sorted(a @ c.T), a, a)


def _both(name: str, function: Callable, *operands: Any, peer: Callable | None = None) -> Corner:
    """The same expression on SparseTensors and on SciPy's arrays."""
    own = [el.sparse(each) if sp.issparse(each) else each for each in operands]
    return Corner(name, lambda: function(*own), {"scipy": lambda: (peer or function)(*operands)})


def operators(x: Inputs) -> Iterator[Corner]:
    a, b, rows = x.matrix(), x.matrix(), x.rng.integers(x.m, size=x.m // 3)
    yield _both("X @ vector", matmul, a, x.dense(x.n))
    yield _both("X.T @ 13 columns", lambda a, b: a.T @ b, a, x.dense(x.m, 13))
    yield _both("X + Y", add, a, b)
    yield _both("X * Y", mul, a, b)
    yield _both("X + dense", add, x.shuffled(*x.square().shape).tocsr(), x.square())
    yield _both("X * 3", lambda a: a * 3, a)
    yield _both("X * row", mul, a, x.dense(x.n))
    yield _both("X > 2", lambda a: a > 2, a)
    yield _both("abs(X)", abs, a)
    yield _both("X ** 2", lambda a: a**2, a)
    yield _both("maximum(X, Y)", np.maximum, a, b, peer=lambda a, b: a.maximum(b))
    yield _both("X.map(log1p)", lambda a: a.map(np.log1p), a, peer=lambda a: a.log1p())
    yield _both("X.astype", lambda a: a.astype("f4"), a)
    for axis in (None, 0, 1):
        yield _both(f"X.sum({axis})", lambda a, axis=axis: a.sum(axis=axis), a)
        yield _both(f"X.max({axis})", lambda a, axis=axis: a.max(axis=axis), a)
    yield _both("X.mean(1)", lambda a: a.mean(axis=1), a)
    yield _both("X[a:b]", lambda a: a[x.m // 4 : x.m // 2], a)
    yield _both("X[:, a:b]", lambda a: a[:, x.n // 4 : x.n // 2], a)
    yield _both("X[::3]", lambda a: a[::3], a)
    yield _both("X[7]", lambda a: a[7], a)
    yield _both("X[rows]", lambda a: a[rows], a)
    yield _both("X[:, columns]", lambda a: a[:, rows % x.n], a, peer=lambda a: _sorted(a[:, rows % x.n]))
    yield _both("X.reshape", lambda a: a.reshape(x.n, x.m), a, peer=lambda a: _sorted(a.reshape(x.n, x.m)))
    yield _both("X.coords", lambda a: a.with_values(a.values).coords, a, peer=lambda a: np.array(a.tocoo().coords))
    yield _both("X.to_scipy()", lambda a: a.to_scipy(), a, peer=lambda a: a.copy())
    small = x.shuffled(*x.square().shape).tocsr()
    yield _both("X.to_dense()", lambda a: a.to_dense(), small, peer=lambda a: a.toarray())
    coo, dense = x.matrix("coo"), small.toarray()
    yield Corner("SparseTensor(...)", lambda: el.SparseTensor(coo.coords, coo.data, coo.shape), {"scipy": coo.tocsr})
    yield Corner("el.sparse(csr)", lambda: el.sparse(a), {"scipy": lambda: _checked_copy(a)})
    yield Corner("el.sparse(csc)", lambda: el.sparse(a.T), {"scipy": lambda: a.T.tocsr()})
    yield Corner("el.sparse(dense)", lambda: el.sparse(dense), {"scipy": lambda: sp.csr_array(dense)})


def _checked_copy(a: sp.csr_array) -> sp.csr_array:
    (own := a.copy()).check_format()
    return _sorted(own)


def tensors(x: Inputs) -> Iterator[Corner]:
    import sparse

    def case(name: str, function: Callable, *operands: Any, einsum: Callable | None = None) -> Corner:
        theirs = [sparse.COO(np.array(o.coords), o.data, o.shape) if sp.issparse(o) else o for o in operands]
        own = [el.sparse(each) if sp.issparse(each) else each for each in operands]
        return Corner(name, lambda: (einsum or function)(*own), {"pydata": lambda: function(*theirs)})

    def contraction(subscripts: str, function: Callable, *operands: Any) -> Corner:
        return case(subscripts, function, *operands, einsum=lambda *own: el.einsum(subscripts, *own))

    t, u = x.tensor(), x.tensor()
    yield case("T + U", add, t, u)
    yield case("T * U", mul, t, u)
    yield case("T[:, 3]", lambda t: t[:, 3], t)
    yield case("T.reshape", lambda t: t.reshape((-1, t.shape[2])), t)
    for axis in range(3):
        yield case(f"T.sum({axis})", lambda t, axis=axis: t.sum(axis=axis), t)
        yield case(f"T.max({axis})", lambda t, axis=axis: t.max(axis=axis), t)
    yield contraction("ijk,k->ij", lambda t, v: (t * v).sum(axis=2), t, x.dense(t.shape[2]))
    yield contraction("ijk,ijk->", lambda t, u: (t * u).sum(), t, u)
    yield contraction("ijk,ljk->il", lambda t, u: sparse.tensordot(t, u, ((1, 2), (1, 2))), t, u)


def dense(x: Inputs) -> Iterator[Corner]:
    for dtype, order in (("f8", "C"), ("f8", "F"), ("f4", "C"), ("c16", "C"), ("i8", "C"), ("f2", "C")):
        a, b, name = x.square(order, dtype), x.square(order, dtype), f"{np.dtype(dtype).name} {order}"
        if dtype == "f2":
            a, b = (a - 2.5) / 8, (b - 2.5) / 8  # so that no sum overflows
        v, thin = a[0].copy(), np.array(b[:, :11], order=order)
        yield _einsum(f"{name} matrix @ vector", "ij,j->i", matmul, a, v)
        yield _einsum(f"{name} vector @ matrix", "i,ij->j", matmul, v, a)
        yield _einsum(f"{name} matrix @ thin", "ij,jk->ik", matmul, a, thin)
        yield _einsum(f"{name} thin @ thin.T", "ik,jk->ij", lambda a, b: a @ b.T, thin, thin + 1)
        yield _einsum(f"{name} product", "ij,ij->ij", mul, a, b)
        yield _einsum(f"{name} rows' dots", "ij,ij->i", lambda a, b: np.einsum("ij,ij->i", a, b), a, b)
        yield _einsum(f"{name} outer", "i,j->ij", np.outer, v, v)
        yield _einsum(f"{name} columns' sums", "ij->j", lambda a: a.sum(0, "f4" if a.dtype == "f2" else None), a)
        yield _einsum(f"{name} sum", "ij->", lambda a: np.einsum("ij->", a), a)
        yield _einsum(f"{name} trace of product", "ij,ji->", lambda a, b: np.einsum("ij,ji->", a, b), a, b)
    long, points = x.dense(4 * x.entries), x.dense(x.entries, 3)
    yield _einsum("dot", "i,i->", np.dot, long, long + 1)
    yield _einsum("5 long rows @ vector", "ij,j->i", matmul, x.dense(5, x.entries), x.dense(x.entries))
    yield _einsum("points @ 3 x 3", "ij,jk->ik", matmul, points, x.dense(3, 3))
    yield _einsum("points' covariance", "ij,ik->jk", lambda a, b: a.T @ b, points, points)
    side = int(x.entries**0.5)
    for dtype in ("f8", "f4", "c8", "c16"):
        a, b = (x.dense(side, side, dtype=dtype) for _ in range(2))
        yield _einsum(f"{np.dtype(dtype).name} matrix @ matrix", "ij,jk->ik", matmul, a, b)


def _softmax(a: Any) -> Any:
    return (own := np.exp(a - a.max(axis=1, keepdims=True))) / own.sum(axis=1, keepdims=True)


def _largest(a: np.ndarray) -> np.ndarray:
    return np.sort(np.partition(a, -5)[:, -5:])[:, ::-1]


def programs(x: Inputs) -> Iterator[Corner]:
    def case(name: str, function: Callable, *operands: Any, peer: Callable | None = None) -> Corner:
        program = el.program(function)
        return Corner(name, lambda: program(*operands), {"numpy": lambda: (peer or function)(*operands)})

    for order in "CF":
        a, b = x.square(order), x.square(order)
        yield case(f"a + b, {order}", add, a, b)
        yield case(f"softmax, {order}", _softmax, a)
        yield case(f"standardise, {order}", lambda a: (a - a.mean(axis=0)) / np.sqrt((a * a).mean(axis=0)), a)
        yield case(f"tanh, {order}", lambda a, b: np.tanh(a) * b, a, b)
        yield case(f"rows' maxima, {order}", lambda a: a.max(axis=1), a)
        yield case(f"stencil, {order}", lambda a: a[1:-1, 2:] + a[1:-1, :-2] + a[2:, 1:-1] + a[:-2, 1:-1], a)
        yield case(f"take, {order}", lambda a, rows: a[rows], a, x.rng.permutation(len(a)))
        yield case(f"top 5, {order}", lambda a: el.topk(a, 5)[0], a + x.rng.random(a.shape), peer=_largest)
    for side in (3, 12, 40):
        a = x.dense(x.entries // side**2 + 1, side, side) + 5 * side * np.eye(side)
        yield case(f"solves of {side}", np.linalg.solve, a, a[:, :, :1].copy())
        yield case(f"inverses of {side}", np.linalg.inv, a)
    a, v = x.matrix(), x.dense(x.n)
    yield case("normal equations", lambda a, v: a.T @ (a @ v) + 0.5 * v, a, v)
    yield case("rows normalised", lambda a: a * (1 / (1 + a.sum(axis=1)))[:, None], a)
    yield case("2 * A + B", lambda a, b: 2 * a + b, a, x.matrix())


def changing(x: Inputs) -> Iterator[Corner]:
    """Each call has one row fewer than the last, as batches of different sizes would."""

    def case(name: str, subscripts: str, peer: Callable, first: Callable[[int], Any], second: np.ndarray) -> Corner:
        ours, theirs = (map(first, cycle(range(x.m, x.m // 2, -1))) for _ in range(2))
        library = "scipy" if sp.issparse(first(1)) else "numpy"
        return Corner(
            name, lambda: el.einsum(subscripts, next(ours), second), {library: lambda: peer(next(theirs), second)}
        )

    def top(rows: int) -> sp.csr_array:
        return sp.csr_array((a.data[: a.indptr[rows]], a.indices[: a.indptr[rows]], a.indptr[: rows + 1]), (rows, x.n))

    a, tall = x.matrix(), x.dense(x.m, 50)
    yield case("new shape, csr @ 13 columns", "ij,jk->ik", matmul, top, x.dense(x.n, 13))
    yield case("new shape, matrix @ thin", "ij,jk->ik", matmul, lambda rows: tall[:rows], x.dense(50, 13))


def pytorch(x: Inputs) -> Iterator[Corner]:
    import torch

    def backward(product: Callable, a: Any, b: Any) -> Any:
        return torch.autograd.grad(product(a, b).square().sum(), b)[0]

    own, b = x.matrix(dtype="f4", index="i8"), torch.from_numpy(x.dense(x.n, 13, dtype="f4"))
    csr = torch.sparse_csr_tensor(*map(torch.from_numpy, (own.indptr, own.indices, own.data)), own.shape)
    square, thin = torch.from_numpy(x.square(dtype="f4")), torch.from_numpy(x.square(dtype="f4")[:, :11].copy())
    cases = {"csr": (csr, b), "coo": (csr.to_sparse_coo(), b), "csc": (csr.to_sparse_csc(), b), "dense": (square, thin)}
    for name, (a, b) in cases.items():
        ours, learned = lambda a, b: el.einsum("ij,jk->ik", a, b), b.clone().requires_grad_()
        yield Corner(f"torch {name} @ thin", lambda a=a, b=b, f=ours: f(a, b), {"pytorch": lambda a=a, b=b: a @ b})
        yield Corner(
            f"torch {name} @ thin, backward",
            lambda a=a, b=learned, f=ours: backward(f, a, b),
            {"pytorch": lambda a=a, b=learned: backward(matmul, a, b)},
        )


GROUPS = (products, operators, tensors, dense, programs, changing, pytorch)
