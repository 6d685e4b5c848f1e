"""Reverse-mode differentiation of a graph. The gradient of a sparse node is sparse, and within that node's pattern."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import reduce, singledispatch
from typing import Any

import numpy as np

from einloom.graph.adjoints import Pullback, one_hot, pullback, reselected
from einloom.graph.contraction import contract, keeps_pattern, rearranged
from einloom.graph.elementwise import Argument, Detach, Term, cast, elementwise, on_pattern, ones_at
from einloom.graph.indexing import Diagonal, Reshape, Select, Sparsify, Take, reshape, select
from einloom.graph.linalg import Eigh, Inverse, Solve, solve
from einloom.graph.nodes import Contract, Graph, Input, Map, Node, Opaque, combination, depth_first, make_node
from einloom.graph.topk import TakeAlong
from einloom.graph.tracer import CAPTURE, Tracer
from einloom.optimize.derivatives import argument_gradient


def tracked_nodes(graph: Graph, positions: Collection[int]) -> set[Node]:
    """Those that vary smoothly with the inputs at `positions`."""
    tracked: set[Node] = set()
    for node in graph.nodes:
        operation = node.operation
        is_source = isinstance(operation, Input) and operation.position in positions
        passes = node.dtype.kind in "fc" and not isinstance(operation, Detach)
        if passes and (is_source or not tracked.isdisjoint(node.operands[_is_masked(node) :])):
            tracked.add(node)
    return tracked


def gradients(graph: Graph, positions: Collection[int], given: Mapping[int, Node]) -> dict[int, Node]:
    """By position, for the inputs whose gradient is not 0 throughout. `given` has those of some outputs, by number."""
    tracked, terms, found = tracked_nodes(graph, positions), dict[Node, list[Node]](), {}
    for number, gradient in given.items():
        terms.setdefault(graph.outputs[number], []).append(gradient)
    token = CAPTURE.set(_nothing_to_capture)
    try:
        for node in reversed(graph.nodes):
            if node not in terms or node not in tracked:
                continue
            total = reduce(lambda *pair: elementwise(np.add, [*map(Argument, pair)]), terms.pop(node))
            if isinstance(node.operation, Input):
                found[node.operation.position] = _on_pattern_of(node, total)
            for position, operand in list(enumerate(node.operands))[_is_masked(node) :]:
                if operand in tracked and (own := _through(node.operation, node, position, total)):
                    terms.setdefault(operand, []).append(_in_type_of(operand, own))
    finally:
        CAPTURE.reset(token)
    return found


def worth_keeping(graph: Graph, backward: Iterable[Node], most_bytes: float) -> list[Node]:
    """The nodes of `graph` that `backward` reads and should not compute again. Element-wise ones cost less to redo."""

    def is_costly(node: Node) -> bool:
        operation = node.operation
        sums = isinstance(operation, Contract) and any(extent > 1 for extent in node.extents[node.ndim :])
        sparse_product = isinstance(operation, Contract) and node.sparse and not keeps_pattern(node)
        return sums or sparse_product or (isinstance(operation, Opaque) and not operation.view)

    kept = {node for node in graph.nodes if is_costly(node) and node.spec.nbytes <= most_bytes}
    return [node for node in depth_first([*backward], lambda own: () if own in kept else own.operands) if node in kept]


def _nothing_to_capture(value: object) -> Node:
    raise AssertionError(f"a rule of differentiation used {value!r}")


def _is_masked(node: Node) -> bool:
    return isinstance(node.operation, Map) and node.operation.masked


def _in_type_of(operand: Node, gradient: Node) -> Node:
    if gradient.dtype.kind == "c" and operand.dtype.kind != "c":
        gradient = elementwise(np.real, [Argument(gradient)])
    return cast(gradient, operand.dtype)


def _conjugate(node: Node) -> Node:
    return elementwise(np.conjugate, [Argument(node)]) if node.dtype.kind == "c" else node


def _pattern(node: Node, labels: Sequence[Hashable]) -> Term:
    """The earliest node that has the pattern of `node`, whose own values may be needed nowhere."""
    while keeps_pattern(node):
        sparse: Any = node.terms[:1] if _is_masked(node) else [term for term in node.terms if term[0].sparse]
        sources: set[Any] = (
            {(own, tuple(its)) for own, its in (_pattern(*term) for term in sparse)} if sparse[1:] else {sparse[0]}
        )
        if len(sources) > 1:
            break
        node, indices = sources.pop()
        labels = [labels[index] for index in indices]
    return node, labels


def _on_pattern_of(node: Node, gradient: Node) -> Node:
    """With an entry for each one of `node`."""
    if not node.sparse or _pattern(gradient, node.output) == (source := _pattern(node, node.output)):
        return gradient
    return on_pattern(rearranged(source[0], [source[1].index(mode) for mode in node.output]), gradient)


def _summed_onto(node: Node, position: int, terms: list[Term]) -> Node:
    """The product of `terms`, which have the indices of `node`, summed over all that one operand lacks."""
    operand, indices = node.terms[position]
    if operand.sparse:
        source, labels = _pattern(operand, indices)
        terms = [(ones_at(source), labels), *terms]
    dtype = np.result_type(operand.dtype, node.dtype, *(own.dtype for own, _ in terms if own.dtype.kind == "c"))
    return contract(terms, indices, dtype, operand.sparse, dict(enumerate(node.extents)))


@singledispatch
def _through(operation: Any, node: Node, position: int, gradient: Node) -> Node | None:
    """The gradient of one operand, from that of `node`."""
    raise TypeError(f"einloom has no gradient for {operation}; detach() its operand, or do this step in PyTorch")


@_through.register
def _contraction(operation: Contract, node: Node, position: int, gradient: Node) -> Node:
    others = [(_conjugate(own), indices) for n, (own, indices) in enumerate(node.terms) if n != position]
    if operation.reduce == "add":
        return _summed_onto(node, position, [(gradient, node.output), *others])
    # Terms that tie for the extreme share its gradient.
    every, extents = range(len(node.extents)), dict(enumerate(node.extents))
    masks: list[Term] = [(ones_at(own), indices) for own, indices in node.terms if own.sparse]
    terms = make_node(operation, node.terms, every, node.dtype, bool(masks))
    extreme = contract([*masks, (node, node.output)], every, node.dtype, bool(masks), extents)
    hits = elementwise(np.equal, [Argument(terms), Argument(extreme)], stored_only=True)
    count = Tracer(contract([(hits, every)], node.output, node.dtype, node.sparse))
    share = Tracer(gradient) / np.maximum(count, 1)
    return _summed_onto(
        node, position, [(hits, every), (share.node, node.output), *others * (combination(operation) == "multiply")]
    )


@_through.register
def _elementwise(operation: Map, node: Node, position: int, gradient: Node) -> Node | None:
    gradient = _on_pattern_of(node, gradient)

    def traced(operand: Node, indices: Sequence[int], dtype: np.dtype) -> Tracer:
        if operand.ndim:
            operand = rearranged(operand, [indices.index(i) if i in indices else None for i in node.output])
        if operand.sparse and node.sparse:
            operand = _on_pattern_of(node, operand)
        elif operand.sparse:
            operand = contract([(operand, operand.output)], operand.output, operand.dtype, False)
        return Tracer(cast(operand, dtype), stored_only=operand.sparse)

    arguments = (traced(*term, dtype) for term, dtype in zip(node.terms[operation.masked :], operation.types))
    both = (Tracer(own, stored_only=node.sparse) for own in (gradient, node))
    own = argument_gradient(operation.function, position - operation.masked, *both, *arguments)
    return None if own is None else _summed_onto(node, position, [(own.node, node.output)])


@_through.register(Select)
@_through.register(Diagonal)
@_through.register(Reshape)
@_through.register(Take)
@_through.register(TakeAlong)
def _selection(operation: Opaque, node: Node, position: int, gradient: Node) -> Node:
    source = node.operands[0]
    if isinstance(operation, Reshape):
        return reshape(gradient, source.shape)
    if isinstance(operation, Take) and not source.sparse:
        (wanted, indices), taken = node.terms[1], node.inputs[0][operation.mode]
        rows = one_hot(wanted, source.shape[operation.mode]), [*indices, taken]
        return _summed_onto(node, 0, [(gradient, node.output), rows])
    return pullback(node, _on_pattern_of(node, gradient))


@_through.register
def _pullback(operation: Pullback, node: Node, position: int, gradient: Node) -> Node | None:
    return None if position else reselected(node, _on_pattern_of(node, gradient))


@_through.register
def _sparsify(operation: Sparsify, node: Node, position: int, gradient: Node) -> Node:
    return _summed_onto(node, 0, [(gradient, node.output)])


def _adjoint(matrix: Node) -> Node:
    *batch, row, column = matrix.output
    return _conjugate(rearranged(matrix, [*batch, column, row]))


def _on_matrices(function: Callable, *matrices: Node) -> Node:
    return function(*map(Tracer, matrices)).node


@_through.register
def _inverse(operation: Inverse, node: Node, position: int, gradient: Node) -> Node:
    return _on_matrices(lambda inverse, g: -(inverse @ g @ inverse), _adjoint(node), gradient)


@_through.register
def _solve(operation: Solve, node: Node, position: int, gradient: Node) -> Node:
    own = solve(_adjoint(node.operands[0]), gradient)
    if not position:
        own = _on_matrices(lambda side, x: -(side @ x), own, _adjoint(node))
    return _summed_onto(node, position, [(own, [*node.output[:-2], *node.inputs[position][-2:]])])


@_through.register
def _eigh(operation: Eigh, node: Node, position: int, gradient: Node) -> Node:
    """For changes that keep the matrix Hermitian, and a loss that does not depend on the vectors' signs or phases."""

    def parts(packed: Node) -> tuple[Any, Any]:
        rows = (select(packed, [*[None] * (node.ndim - 2), own, None]) for own in (range(1), range(1, node.shape[-2])))
        return Tracer(next(rows)).real, Tracer(next(rows))

    (values, vectors), (of_values, of_vectors) = parts(node), parts(gradient)
    adjoint, gaps = Tracer(_adjoint(vectors.node)), values - Tracer(_adjoint(values.node))
    turn = adjoint @ of_vectors
    turn = np.where(gaps == 0, 0, (turn - Tracer(_adjoint(turn.node))) / (2 * np.where(gaps == 0, 1, gaps)))
    return ((vectors * of_values + vectors @ turn) @ adjoint).node
