"""What a loop nest computes, before any loop is chosen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from einloom.machine.cache import cached_property

DENSE, COORDINATE, POSITION = "dense", "coordinate", "position"


class Index(NamedTuple):
    """A dense index, or the coordinate or the position of the current node in level `number` of the walked tensor."""

    kind: str
    number: int
    slot: int = 0  # among the coordinates of a level that has several modes

    @property
    def sparse(self) -> bool:
        return self.kind != DENSE

    def __str__(self) -> str:
        return f"{ {DENSE: 'k', COORDINATE: 'i', POSITION: 'p'}[self.kind] }{self.number}" + "'" * self.slot


class Expr:
    dtype: np.dtype

    @property
    def children(self) -> tuple["Expr", ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        """The deepest level whose node the value depends on, or -1."""
        return max((child.depth for child in self.children), default=-1)

    @cached_property
    def dense(self) -> frozenset[Index]:
        """The dense indices that the value depends on."""
        return frozenset().union(*(child.dense for child in self.children))

    def depends_on(self, index: Index) -> bool:
        return index.number <= self.depth if index.sparse else index in self.dense

    def parts(self) -> Iterator["Expr"]:
        yield self
        for child in self.children:
            yield from child.parts()


@dataclass(frozen=True)
class Access(Expr):
    buffer: int
    indices: tuple[Index, ...]
    dtype: np.dtype

    @cached_property
    def depth(self) -> int:
        return max((index.number for index in self.indices if index.sparse), default=-1)

    @cached_property
    def dense(self) -> frozenset[Index]:
        return frozenset(index for index in self.indices if not index.sparse)


@dataclass(frozen=True)
class Literal(Expr):
    value: float
    dtype: np.dtype


@dataclass(frozen=True)
class Occupied(Expr):
    """Whether the current node of the root level has entries below it."""

    dtype: np.dtype = np.dtype(bool)  # noqa: RUF009
    depth = 0


@dataclass(frozen=True)
class Apply(Expr):
    function: str  # a key of NATIVE
    arguments: tuple[Expr, ...]
    dtype: np.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.arguments


@dataclass(frozen=True)
class Fold(Expr):
    """`body` reduced over a dense index, or over the fibre below the current node of the level above `index`."""

    reduce: str
    index: Index
    body: Expr
    dtype: np.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.body,)

    @cached_property
    def depth(self) -> int:
        return self.index.number - 1 if self.index.sparse else self.body.depth

    @cached_property
    def dense(self) -> frozenset[Index]:
        return self.body.dense - {self.index}


def cast(expr: Expr, dtype: np.dtype) -> Expr:
    if expr.dtype == dtype:
        return expr
    return Literal(expr.value, dtype) if isinstance(expr, Literal) else Apply("cast", (expr,), dtype)


# The NumPy functions that every back end generates inline, and for which kinds of argument. NumPy runs the rest.
NATIVE = {
    **dict.fromkeys(("add", "multiply", "where", "real", "imag", "equal", "not_equal", "asarray"), "biufc"),
    **dict.fromkeys(("subtract", "negative", "positive", "square", "conjugate"), "iufc"),
    **dict.fromkeys(("maximum", "minimum", "absolute", "less", "less_equal", "greater", "greater_equal"), "biuf"),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), "biufc"),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert"), "biu"),
    **dict.fromkeys(("divide", "reciprocal", "sqrt", "exp", "log"), "f"),
}
COSTLY = {"exp": 16, "log": 24, "divide": 8, "sqrt": 8}  # in instructions; the others take one
