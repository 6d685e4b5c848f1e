"""Building contractions: einsum, and the products and reductions that are einsums in disguise."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from einloom.graph import indexing
from einloom.graph.nodes import Contract, Input, Map, Node, Opaque, Tensor, Tropical, identity, make_node
from einloom.graph.spec import checked_dtype
from einloom.storage.stored import no_entries

Labels = Sequence[Hashable]

SEMIRINGS = {"max-plus": ("maximum", "add"), "min-plus": ("minimum", "add"), "max-times": ("maximum", "multiply")}


def contract(
    terms: Iterable[tuple[Node, Labels]],
    output: Labels,
    dtype: np.dtype,
    sparse: bool,
    extents: Mapping | None = None,
    reduce: str = "add",
) -> Node:
    terms, operation = list(terms), Contract(np.dtype(np.float32) if dtype == np.float16 else dtype, reduce)
    inherits = sparse and any(operand.sparse and not set(labels).isdisjoint(output) for operand, labels in terms)
    node = make_node(operation, terms, output, dtype, inherits, extents)
    # With no index from a sparse operand there is no pattern to inherit, so the non-zeros are stored.
    return indexing.sparsify(node) if sparse and output and not inherits else node


@dataclass(frozen=True)
class Empty(Opaque):
    """The result of an operation with no terms: no entries if it is sparse, and `fill` throughout if it is dense."""

    dtype: np.dtype
    fill: float | None

    def run(self, operands: Sequence, shape: tuple[int, ...]) -> Tensor:
        return no_entries(shape, self.dtype) if self.fill is None else np.full(shape, self.fill, self.dtype)

    def nnz(self, node: Node) -> float:
        return 0


def without_terms(node: Node) -> Node | None:
    """`node` as an `Empty`, if it is a contraction or a map and its shapes or an empty input leave it nothing to do."""
    if isinstance(node.operation, Contract):
        if 0 not in node.extents and not any(isinstance(o.operation, Input) and o.spec.nnz == 0 for o in node.operands):
            return None
        fill = identity(node.operation.reduce, node.dtype)
    elif isinstance(node.operation, Map) and 0 in node.extents:
        fill = 0
    else:
        return None
    return replace(node, operation=Empty(node.dtype, None if node.sparse else fill))


def einsum(
    operands: Sequence[Node],
    inputs: Sequence[Labels],
    output: Labels,
    dtype: np.dtype | None = None,
    sparse: bool | None = None,
    semiring: str | None = None,
) -> Node:
    dtype = np.result_type(*(o.dtype for o in operands)) if dtype is None else checked_dtype(dtype, "dtype=")
    if sparse is None:
        sparse = is_sparse_result([labels for o, labels in zip(operands, inputs) if o.sparse], len(operands), output)
    extents = _extents(operands, inputs)
    terms = []
    for position, (operand, labels) in enumerate(zip(operands, inputs)):
        if len(set(labels)) < len(labels):
            operand, labels = indexing.diagonal(operand, labels), list(dict.fromkeys(labels))
        # A mode of extent 1 that is broadcast becomes an index of its own, summed over its one value.
        terms.append((operand, [a if n == extents[a] else (position, a) for a, n in zip(labels, operand.shape)]))
    node = contract(terms, output, dtype, sparse)
    return node if semiring is None else _over_semiring(node, semiring)


def _over_semiring(node: Node, semiring: str) -> Node:
    if semiring not in SEMIRINGS:
        raise ValueError(f"semiring must be one of {', '.join(SEMIRINGS)}, not {semiring!r}")
    if not isinstance(node.operation, Contract):
        raise ValueError("over a semiring, a sparse result needs an index of a sparse operand, since 0 is not absent")
    if node.dtype.kind != "f":
        raise TypeError(f"a semiring needs real floating-point numbers, not {node.dtype}; pass dtype=float")
    return replace(node, operation=Tropical(node.operation.accumulator, *SEMIRINGS[semiring]))


def is_sparse_result(sparse_inputs: Sequence[Labels], operands: int, output: Labels) -> bool:
    """Two or more indices, and every operand sparse or all of them in sparse operands that shared indices link."""
    groups: list[set] = []
    for labels in sparse_inputs:
        linked = [group for group in groups if group.intersection(labels)]
        groups = [group for group in groups if group not in linked] + [set(labels).union(*linked)]
    return len(output) >= 2 and (len(sparse_inputs) == operands or any(group >= set(output) for group in groups))


def _extents(operands: Sequence[Node], inputs: Sequence[Labels]) -> dict[Hashable, int]:
    found: dict[Hashable, tuple[int, int]] = {}
    for position, (operand, labels) in enumerate(zip(operands, inputs)):
        own: dict[Hashable, int] = {}
        for label, extent in zip(labels, operand.shape):
            if own.setdefault(label, extent) != extent:
                raise ValueError(f"index {label!r} is both {own[label]} and {extent} in operand {position}")
            known, where = found.get(label, (1, position))
            if known == 1:
                found[label] = extent, position
            elif extent not in (1, known):
                raise ValueError(f"index {label!r} is {known} in operand {where} but {extent} in operand {position}")
    return {label: extent for label, (extent, _) in found.items()}


def matmul(left: Node, right: Node) -> Node:
    if not left.ndim or not right.ndim:
        raise ValueError("'@' does not take scalars; use '*'")
    rows, columns = ["i"] * (left.ndim > 1), ["k"] * (right.ndim > 1)
    if left.shape[-1] != right.shape[-1 - len(columns)]:
        raise ValueError(f"'@' cannot multiply shapes {left.shape} and {right.shape}: the inner extents differ")
    batches = [list(range(2 - node.ndim, 0)) for node in (left, right)]
    inputs = [[*batches[0], *rows, "j"], [*batches[1], "j", *columns]]
    return einsum([left, right], inputs, [*max(batches, key=len), *rows, *columns])


def rearranged(node: Node, modes: Sequence[int | None]) -> Node:
    """`node` with its modes in the order `modes`: None adds a mode of extent 1, and those left out must have one."""
    if tuple(modes) == node.output:
        return node
    output = [(n,) if mode is None else mode for n, mode in enumerate(modes)]
    return contract([(node, node.output)], output, node.dtype, node.sparse, dict.fromkeys(output, 1))


def keeps_pattern(node: Node) -> bool:
    """Whether `node` has one value for each entry of its sparse operands."""
    sparse = [set(indices) for operand, indices in node.terms if operand.sparse]
    return node.sparse and isinstance(node.operation, Contract | Map) and all(s == set(node.output) for s in sparse)


def is_product(node: Node) -> bool:
    return isinstance(node.operation, Contract) and node.operation.reduce == "add"


def spliced(inner: Node, labels: list[Hashable], tag: Hashable) -> list[tuple[Node, list[Hashable]]]:
    """The operands of `inner`, given `labels` for its output; its other indices get labels of their own."""
    return [(o, [labels[i] if i < inner.ndim else (tag, i) for i in indices]) for o, indices in inner.terms]


def is_rearrangement(node: Node) -> bool:
    """Whether `node` only transposes its operand, or adds or drops modes of extent 1."""
    if not isinstance(node.operation, Contract) or len(node.operands) != 1:
        return False
    (operand,), changed = node.operands, set(node.output).symmetric_difference(node.inputs[0])
    return (operand.dtype, operand.sparse) == (node.dtype, node.sparse) and all(node.extents[i] == 1 for i in changed)
