"""The dense programs that are run on ranks and mapped for many sizes. The cases were fixed before any was timed.

Each is written once, as pairwise einsums in the order of its formula, against a `Namespace` that any library can fill.
None reshapes or computes with an extent, so all of them trace with symbolic extents.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

import einloom as el

Tensor = Any  # of whichever library runs the program
Shapes = tuple[tuple[str, ...], ...]

SHAPES = ("square", "tall", "wide", "long-inner")
MATRIX_RANGE = (64, 65_536)


def as_tuple(results: Any) -> tuple:
    return results if isinstance(results, tuple) else (results,)


def own_rows(array: np.ndarray, process_rank: int, ranks: int) -> np.ndarray:
    return np.array_split(array, ranks)[process_rank].copy()


def softmax(x: Tensor) -> Tensor:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def relu(x: Tensor) -> Tensor:
    return np.maximum(x, 0.0)


@dataclass(frozen=True)
class Namespace:
    """What a program needs from a library, beside `+`."""

    einsum: Callable[[str, Tensor, Tensor], Tensor]
    softmax: Callable[[Tensor], Tensor] = softmax  # over the last mode
    relu: Callable[[Tensor], Tensor] = relu

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        return self.einsum("ij,jk->ik", a, b)


EINLOOM = Namespace(el.einsum)
NUMPY = Namespace(partial(np.einsum, optimize=True))


@dataclass(frozen=True)
class Benchmark:
    name: str
    function: Callable[..., Any]  # of a namespace and the operands; gives a tensor or a tuple of them
    shapes: Shapes  # the symbolic extents of each operand
    sizes: Mapping[str, Mapping[str, int]]  # the extents for each of SHAPES: 5 to 150 ms in NumPy on one core
    ranges: Mapping[str, tuple[int, int]]  # the least and the greatest value of each extent in modelled studies

    def program(self, reorder: bool = True) -> Any:
        def traced(*operands: Tensor) -> Any:
            return self.function(EINLOOM, *operands)

        traced.__name__ = traced.__qualname__ = self.name
        return el.program(traced, reorder=reorder)

    def specs(self) -> list[Any]:
        """Stand-ins for the operands, with symbolic extents."""
        return [el.spec(shape) for shape in self.shapes]

    def extents(self, shape: str) -> list[tuple[int, ...]]:
        """The shapes of the operands in one of SHAPES."""
        return [tuple(self.sizes[shape][symbol] for symbol in symbols) for symbols in self.shapes]


def chain(xp: Namespace, *matrices: Tensor) -> Tensor:
    return reduce(xp.product, matrices)


def right_first(xp: Namespace, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return xp.product(c, xp.product(a, b))


def tree(xp: Namespace, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return xp.product(xp.product(a, b), xp.product(c, d))


def tree_chain(xp: Namespace, a: Tensor, b: Tensor, c: Tensor, d: Tensor, e: Tensor) -> Tensor:
    return xp.product(tree(xp, a, b, c, d), e)


def mttkrps(xp: Namespace, x: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A sweep of CP-ALS without its solves. The first two share a product, as they do in a dimension tree."""
    shared = xp.einsum("ijk,kr->ijr", x, c)
    a = xp.einsum("ijr,jr->ir", shared, b)
    b = xp.einsum("ijr,ir->jr", shared, a)
    c = xp.einsum("jkr,jr->kr", xp.einsum("ijk,ir->jkr", x, a), b)
    return a, b, c


def tucker(xp: Namespace, x: Tensor, u: Tensor, v: Tensor, w: Tensor) -> Tensor:
    x = xp.einsum("ijk,ia->ajk", x, u)
    x = xp.einsum("ajk,jb->abk", x, v)
    return xp.einsum("abk,kc->abc", x, w)


def four_index(xp: Namespace, x: Tensor, c1: Tensor, c2: Tensor, c3: Tensor, c4: Tensor) -> Tensor:
    x = xp.einsum("pqrs,pa->aqrs", x, c1)
    x = xp.einsum("aqrs,qb->abrs", x, c2)
    x = xp.einsum("abrs,rc->abcs", x, c3)
    return xp.einsum("abcs,sd->abcd", x, c4)


def transformer(xp: Namespace, x: Tensor, *weights: Tensor) -> Tensor:
    """Batch b, positions s and t, width d, heads h of width e, hidden width f. The queries' weights hold the scale."""
    *projections, merge, up, down = weights
    queries, keys, values = (xp.einsum("bsd,dhe->bshe", x, projection) for projection in projections)
    attention = xp.softmax(xp.einsum("bshe,bthe->bhst", queries, keys))
    heads = xp.einsum("bhst,bthe->bshe", attention, values)
    x = x + xp.einsum("bshe,hed->bsd", heads, merge)
    return x + xp.einsum("bsf,fd->bsd", xp.relu(xp.einsum("bsd,df->bsf", x, up)), down)


def benchmark(
    name: str, function: Callable, operands: str, ranges: dict[str, tuple[int, int]], *extents: tuple[int, ...]
) -> Benchmark:
    """`operands` is written as in einsum. The keys of `ranges` are groups of symbols, in the order of `extents`."""
    bounds = {symbol: bound for group, bound in ranges.items() for symbol in group}
    sizes = {shape: dict(zip(bounds, values, strict=True)) for shape, values in zip(SHAPES, extents, strict=True)}
    return Benchmark(name, function, tuple(map(tuple, operands.split(","))), sizes, bounds)


def matrices(name: str, function: Callable, symbols: str, side: int, inner: int = 2048) -> Benchmark:
    """A product of matrices. Tall has many rows in its result, wide many columns, long-inner every other extent."""
    operands = ",".join(symbols[at : at + 2] for at in range(len(symbols) - 1))
    square, tall = (side,) * len(symbols), (12_288,) + (256,) * (len(symbols) - 1)
    long_inner = (192, *(inner,) * (len(symbols) - 2), 192)
    return benchmark(name, function, operands, {symbols: MATRIX_RANGE}, square, tall, tall[::-1], long_inner)


PROGRAMS = (
    matrices("chain-2", chain, "mkln", 1200),
    matrices("chain-3", chain, "mklpn", 1040),
    matrices("chain-4", chain, "mklpqn", 960),
    matrices("right-first", right_first, "mkln", 1200),
    matrices("tree", tree, "mklpn", 1040),
    matrices("tree-chain", tree_chain, "mklpqn", 960, inner=1280),
    benchmark(
        "mttkrp",
        mttkrps,
        "ijk,jr,kr",
        {"ijk": (64, 4096), "r": (8, 512)},
        (200, 200, 200, 100),
        (4096, 64, 64, 32),
        (100, 100, 100, 512),
        (64, 64, 4096, 32),
    ),
    benchmark(
        "tucker",
        tucker,
        "ijk,ia,jb,kc",
        {"ijk": (64, 4096), "abc": (8, 512)},
        (160, 160, 160, 160, 160, 160),
        (4096, 64, 64, 32, 32, 32),
        (48, 48, 48, 200, 200, 200),
        (256, 256, 256, 16, 16, 16),
    ),
    benchmark(
        "four-index",
        four_index,
        "pqrs,pa,qb,rc,sd",
        {"pqrs": (32, 1024), "abcd": (16, 512)},
        (48, 48, 48, 48, 48, 48, 48, 48),
        (512, 24, 24, 24, 24, 24, 24, 24),
        (24, 24, 24, 24, 56, 56, 56, 56),
        (64, 64, 64, 64, 16, 16, 16, 16),
    ),
    benchmark(
        "transformer",
        transformer,
        "bsd,dhe,dhe,dhe,hed,df,fd",
        {"b": (1, 512), "s": (128, 16_384), "d": (256, 16_384), "h": (4, 128), "e": (32, 256), "f": (1024, 65_536)},
        (2, 512, 512, 8, 64, 512),
        (32, 128, 128, 4, 32, 512),  # many short sequences
        (2, 64, 1024, 16, 64, 4096),  # a large model on few tokens
        (2, 1024, 128, 4, 32, 512),  # long sequences
    ),
)


def residual_layers(xp: Namespace, x: Tensor, *weights: Tensor) -> Tensor:
    """Two layers that each read their input twice, and two products."""
    for up, down in (weights[:2], weights[2:4]):
        x = x + xp.product(xp.relu(xp.product(x, up)), down)
    return chain(xp, x, *weights[4:])


# For timing the solver alone.
TEN_OPERATIONS = (
    matrices("chain-10", chain, "abcdefghijkl", 1024),
    Benchmark(
        "residual-10",
        residual_layers,
        tuple(map(tuple, ("md", "df", "fd", "dg", "gd", "dp", "pn"))),
        {},
        dict.fromkeys("mdfgpn", MATRIX_RANGE),
    ),
)
