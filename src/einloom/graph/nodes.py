"""The graph of a program: five kinds of operation, on nodes of one shape.

Every node labels its operands' modes with indices, as an einsum does. Indices are numbered from 0, the output's first
and in order, so two nodes that differ only in the names of their indices have equal fields.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import ClassVar, TypeVar

import numpy as np

from einloom.graph.spec import Spec, Symbol, is_symbolic, sized, sized_entries
from einloom.machine.cache import cached_property
from einloom.storage.blocks import Blocks, Term, product_structure, union
from einloom.storage.statistics import Support, volume
from einloom.storage.stored import Stored

Item = TypeVar("Item")
Indices = tuple[int, ...]
Tensor = np.ndarray | Stored
Flops = list[tuple[float, Indices]]  # a sum of terms, each a count times the extents of some indices


@dataclass(frozen=True)
class Input:
    position: int
    nnz: int | None
    device: str = "cpu"
    borrowed: bool = False  # a caller's mutable CSR arrays: no layout built for them outlives the call
    blocks: Blocks | None = None


@dataclass(frozen=True)
class Permuted(Input):
    """A dense input that is not one block in C order. The plan is right for any strides, but fastest for these."""

    order: Indices = ()  # its modes, from the slowest in memory to the fastest
    gaps: bool = False  # its rows are contiguous, but do not follow each other


@dataclass(frozen=True)
class Unsorted(Input):
    """A caller's list of coordinates, which is sorted only if a step needs that."""


@dataclass(frozen=True)
class Constant:
    """A scalar, kept as bytes so that NaN equals itself and -0.0 differs from 0.0."""

    bits: bytes


@dataclass(frozen=True)
class Contract:
    """The product of the operands in the type `accumulator`, reduced over the indices that the output lacks.

    Only stored entries take part: where there are none, a dense result holds the identity of `reduce`. An output index
    that no operand has is broadcast. No operand repeats an index.
    """

    accumulator: np.dtype
    reduce: str = "add"


@dataclass(frozen=True)
class Tropical(Contract):
    """Over a semiring: `reduce` is a maximum or a minimum, and the ufunc named `combine` takes the product's place."""

    combine: str = "add"


def combination(operation: Contract) -> str:
    return operation.combine if isinstance(operation, Tropical) else "multiply"


def identity(reduce: str, dtype: np.dtype) -> float:
    """The result of reducing no values of type `dtype` with the ufunc named `reduce`."""
    if reduce == "add":
        return dtype.type(0).item()
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if reduce == "maximum" else np.iinfo(dtype).max
    return reduce == "minimum" if dtype.kind == "b" else -math.inf if reduce == "maximum" else math.inf


@dataclass(frozen=True)
class Map:
    """`function` of the operands, cast to `types`, entry by entry; absent entries read as 0.

    A sparse result has the union of its sparse operands' patterns, and they have the result's indices. If `masked`,
    operand 0 is no argument of the function, and it alone gives the pattern.
    """

    function: Callable
    types: tuple[np.dtype, ...]
    masked: bool = False


class Opaque:
    """An operation that no pass looks into. It may be split along any index that an operand shares with the output."""

    view: ClassVar[bool] = False  # the result may share memory with an operand

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        raise NotImplementedError

    def flops(self, node: "Node") -> Flops:
        return []

    def blocks_of(self, node: "Node") -> Blocks | None:
        """The structure of a sparse result, if that is block-sparse."""
        return None

    def nnz(self, node: "Node") -> float:
        """Entries of a sparse result: by default, the operands' density is kept."""
        sparse = [operand for operand in node.operands if operand.sparse]
        return sum(o.spec.entries for o in sparse) * node.size / max(sum(o.size for o in sparse), 1)

    def __str__(self) -> str:
        return type(self).__name__.lower()


Operation = Input | Constant | Contract | Map | Opaque


@dataclass(frozen=True, eq=False)
class Node:
    operation: Operation
    operands: tuple["Node", ...] = field(repr=False)
    inputs: tuple[Indices, ...]  # the index of each mode of each operand
    extents: tuple[int, ...]  # of each index
    ndim: int
    dtype: np.dtype
    sparse: bool

    def __post_init__(self) -> None:
        if self.sparse and not self.is_symbolic and all("spec" in vars(o) for o in self.operands if o.sparse):
            _ = self.spec  # now, while the operands' are known: later it would recurse as deep as the program is long

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(self.extents) or (
            isinstance(self.operation, Input) and isinstance(self.operation.nnz, Symbol)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.extents[: self.ndim]

    @property
    def output(self) -> Indices:
        return tuple(range(self.ndim))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def terms(self) -> list[tuple["Node", Indices]]:
        return list(zip(self.operands, self.inputs))

    @cached_property
    def device(self) -> str:
        return self.operation.device if isinstance(self.operation, Input) else "cpu"

    @cached_property
    def spec(self) -> Spec:
        if self.blocks is not None:
            return Spec(self.shape, self.dtype, self.blocks.size, self.device, self.blocks)
        nnz = min(math.ceil(self._nnz()), self.size) if self.sparse else None
        return Spec(self.shape, self.dtype, nnz, self.device)

    @cached_property
    def blocks(self) -> Blocks | None:
        """The structure of a sparse node whose entries are whole blocks. Its data is then their flat values."""
        operation = self.operation
        if not self.sparse or self.dtype.char not in "fdFD" or isinstance(operation, Constant):
            return None
        if isinstance(operation, Input | Opaque):
            return operation.blocks if isinstance(operation, Input) else operation.blocks_of(self)
        if not (terms := self._block_terms):
            return None
        if isinstance(operation, Map):
            return terms[0][0] if operation.masked else union(terms, self.shape)
        return product_structure(terms, self.extents, self.ndim)[0] if operation.reduce == "add" else None

    @property
    def _block_terms(self) -> tuple[Term, ...]:
        """The sparse operands, if all of them are block-sparse."""
        terms = tuple((o.blocks, indices) for o, indices in self.terms if o.blocks is not None)
        return terms if len(terms) == sum(o.sparse for o in self.operands) else ()

    @property
    def support(self) -> Support:
        """The coordinate tuples that a contraction or a sparse map visits, over the indices of its sparse operands."""
        supports = [Support(frozenset(indices), o.spec.entries) for o, indices in self.terms if o.sparse]
        if isinstance(self.operation, Contract):
            joined = Support()
            for support in supports:
                joined = joined.join(support, self.extents)
            return joined
        if not self.sparse or not isinstance(self.operation, Map):
            return Support()
        distinct = {o: o.spec.entries for o in self.operands if o.sparse}
        return supports[0] if self.operation.masked else Support(supports[0].indices, sum(distinct.values()))

    @property
    def flops(self) -> float:
        """Of this node alone, done in one loop nest."""
        if isinstance(self.operation, Opaque):
            return sum(count * volume(indices, self.extents) for count, indices in self.operation.flops(self))
        support = self.support
        points = support.tuples * volume(set(range(len(self.extents))) - support.indices, self.extents)
        if isinstance(self.operation, Contract):
            points = product_structure(terms, self.extents, self.ndim)[1] if (terms := self._block_terms) else points
            return points * (len(self.operands) - 1 + (len(self.extents) > self.ndim))
        return points if self.operands else 0.0

    def _nnz(self) -> float:
        if isinstance(self.operation, Input):
            return self.operation.nnz or 0
        if isinstance(self.operation, Opaque):
            return self.operation.nnz(self)
        kept = self.support.project(self.output, self.extents)
        masks = [o.spec.entries for o, indices in self.terms if o.sparse and set(indices) >= set(self.output)]
        most = min(masks, default=math.inf) if isinstance(self.operation, Contract) else math.inf
        return min(kept.tuples * volume(set(self.output) - kept.indices, self.extents), most)


def make_node(
    operation: Operation,
    terms: Iterable[tuple[Node, Sequence[Hashable]]],
    output: Sequence[Hashable],
    dtype: np.dtype,
    sparse: bool,
    extents: Mapping | None = None,
) -> Node:
    """A node from operands labelled in any way. `extents` is needed for output labels that no operand has."""
    terms = list(terms)
    known = {label: extent for operand, labels in terms for label, extent in zip(labels, operand.shape)}
    numbers = {label: n for n, label in enumerate(dict.fromkeys([*output, *known]))}
    return Node(
        operation,
        tuple(operand for operand, _ in terms),
        tuple(tuple(numbers[label] for label in labels) for _, labels in terms),
        tuple(known[label] if label in known else (extents or {})[label] for label in numbers),
        len(output),
        dtype,
        sparse,
    )


def unaligned(
    operation: Opaque, operands: Sequence[Node], shape: Sequence[int], dtype: np.dtype, sparse: bool = False
) -> Node:
    """A node that shares no index with its operands."""
    terms = [(operand, [(n, mode) for mode in operand.output]) for n, operand in enumerate(operands)]
    return make_node(operation, terms, range(len(shape)), dtype, sparse, dict(enumerate(shape)))


def leaf(operation: Input | Constant, shape: tuple[int, ...], dtype: np.dtype, sparse: bool = False) -> Node:
    return Node(operation, (), (), shape, len(shape), dtype, sparse)


def constant(value: object, dtype: np.dtype | None = None) -> Node:
    array = np.asarray(value, dtype)
    return leaf(Constant(array.tobytes()), (), array.dtype)


def constant_value(node: Node) -> np.ndarray:
    assert isinstance(node.operation, Constant)
    return np.frombuffer(node.operation.bits, node.dtype).reshape(())


def depth_first(
    roots: Sequence[Item], operands: Callable[[Item], Sequence[Item]] = attrgetter("operands")
) -> tuple[Item, ...]:
    """Operands before their consumers."""
    done: dict[Item, None] = {}
    stack = list(reversed(roots))
    while stack:
        if waiting := [operand for operand in operands(stack[-1]) if operand not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return tuple(done)


@dataclass(frozen=True)
class Graph:
    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return depth_first(self.outputs)

    @cached_property
    def uses(self) -> Counter[Node]:
        """How often each node is an operand or an output."""
        return Counter([*self.outputs, *(operand for node in self.nodes for operand in node.operands)])

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in node.operands:
                found[operand].append(node)
        return found

    @cached_property
    def structure(self) -> tuple:
        """Equal for graphs that differ in their extents alone."""
        number = {node: n for n, node in enumerate(self.nodes)}.__getitem__
        nodes = ((n.operation, tuple(map(number, n.operands)), n.inputs, n.ndim, n.dtype, n.sparse) for n in self.nodes)
        return tuple(nodes), tuple(map(number, self.outputs))

    def rewrite(self, rule: Callable[[Node, Node], Node]) -> "Graph":
        """Replace each node by `rule(the node over its replaced operands, the node as it was)`."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            operands = tuple(new[operand] for operand in node.operands)
            new[node] = rule(node if operands == node.operands else replace(node, operands=operands), node)
        return Graph(tuple(new[output] for output in self.outputs))

    def with_sizes(self, sizes: Mapping[str, int]) -> "Graph":
        def rule(node: Node, _: Node) -> Node:
            extents, operation = sized(node.extents, sizes), node.operation
            if isinstance(operation, Input):
                operation = replace(operation, nnz=sized_entries(operation.nnz, extents, sizes))
            return replace(node, operation=operation, extents=extents) if node.is_symbolic else node

        return self.rewrite(rule)
