"""Turning dense products, sums of them, transposed sums and all work on blocks into the operations of `strided.py`.

A sum becomes a chain of steps that add to one array. Element-wise work on blocks becomes work on their flat values.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from einloom.graph.blocked import Entries, Filled, has_blocks
from einloom.graph.contraction import Empty, contract
from einloom.graph.indexing import Select
from einloom.graph.linear import Sums, Weights, is_whole
from einloom.graph.loop import Loop
from einloom.graph.nodes import (
    Contract,
    Graph,
    Indices,
    Input,
    Map,
    Node,
    Permuted,
    constant,
    leaf,
    make_node,
    unaligned,
)
from einloom.schedule.strided import Form, Listed, Product, Repeat, Strided, Sum
from einloom.storage.blocks import Blocks, product_structure

TURNED_FROM = 2048  # entries, from which transposing tiles in registers repays a step of its own

Read = tuple[Node, Form]


def is_matrix_product(node: Node) -> bool:
    """Whether `node` has two dense floating-point operands, sums over both, and is more than a dot product."""
    if type(node.operation) is not Contract or len(node.operands) != 2 or node.dtype.kind not in "fc":
        return False
    left, right = ({index for index in indices if node.extents[index] > 1} for indices in node.inputs)
    output = {index for index in node.output if node.extents[index] > 1}
    dense = not any(operand.sparse for operand in node.operands) and 0 not in node.extents
    if left <= right or right <= left:  # a batch of vectors, which a nest takes together where they are interleaved
        longer, indices = max(node.terms, key=lambda term: len((left | right).intersection(term[1])))
        modes = longer.operation.order if isinstance(longer.operation, Permuted) else longer.output
        if (left & right & output).intersection([indices[mode] for mode in modes if longer.shape[mode] > 1][-1:]):
            return False
    return dense and bool(left & right - output) and bool(left ^ right) and left ^ right <= output <= left | right


def _is_packed(node: Node) -> bool:
    """Whether `node` becomes a `Product`."""
    if not isinstance(node.operation, Contract) or not has_blocks(node):
        return is_matrix_product(node)
    return len(node.operands) == 2 and not _spanning(node)


def _spanning(node: Node) -> bool:
    """Whether a contraction is element-wise work, perhaps followed by a sum over indices that both operands have."""
    long = [{index for index in own if node.extents[index] > 1} for own in (*node.inputs, node.output)]
    every = set().union(*long)
    return (every == long[-1] and (every in long[:-1])) or all(own == every for own in long[:-1])


def lower(graph: Graph) -> Graph:
    return _Lowering(graph).result


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.sums, self.new = Sums(graph, shared=False), dict[Node, Node]()
        for node in graph.nodes:
            if node in self.sums.weights and self._is_chain(node):
                self.new[node] = self._chain(node, self.sums.weights[node], node.blocks)
            elif not (self.sums.absorbs(node) and has_blocks(node)):
                self.new[node] = self._lowered(node)
        self.result = Graph(tuple(self.new[output] for output in graph.outputs))

    def _is_chain(self, node: Node) -> bool:
        terms = list(self.sums.weights[node])
        if has_blocks(node) or any(operand.blocks is not None for operand, _ in terms):
            return True
        if not all(is_whole(node, indices) for _, indices in terms):
            return False
        fastest = {tuple(index for index in indices if node.extents[index] > 1)[-1:] for _, indices in terms}
        return any(self._joins(node, operand) for operand, _ in terms) or (
            len(fastest) > 1 and node.size >= TURNED_FROM
        )

    def _joins(self, node: Node, operand: Node) -> bool:
        """Whether a product can be added straight to the sum `node`."""
        is_alone = sum(other is operand for other, _ in self.sums.weights[node]) == 1
        return self.sums.private.get(operand) is node and is_alone and _is_packed(operand)

    def _read(self, operand: Node, indices: Indices) -> Read:
        return self.new[operand], Form(indices, operand.blocks)

    def _chain(self, node: Node, weights: Weights, blocks: Blocks | None) -> Node:
        """Products come last. A tensor made for this sum alone has a step of its own, after which it is freed."""

        def link(term: tuple[Node, Indices, float]) -> Node | None:
            return term[0] if term[0].operands and self.sums.private.get(term[0]) is node else None

        listed = sorted(((*term, w) for term, w in weights.items()), key=lambda term: self._joins(node, term[0]))
        chain, result = list[Read](), Form(node.output, blocks)
        for terms in (list(own) for _, own in groupby(listed, link)):
            operand, indices, weight = terms[0]
            if self._joins(node, operand):
                labels = [*indices, *range(operand.ndim, len(operand.extents))]
                reads = [self._read(o, tuple(labels[index] for index in own)) for o, own in operand.terms]
                extents = (*node.shape, *operand.extents[operand.ndim :])
                total = _step(Product, extents, [*chain, *reads], result, [weight], node.dtype, bool(chain))
            else:
                reads, own_weights = [self._read(*term[:2]) for term in terms], [term[2] for term in terms]
                weighted = [1] * len(chain) + own_weights
                total = _step(Sum, node.shape, [*chain, *reads], result, weighted, node.dtype, bool(chain))
            chain = [(total, result)]
        return chain[0][0]

    def _lowered(self, node: Node) -> Node:
        operation, result = node.operation, Form(node.output, node.blocks)
        if not all(operand in self.new for operand in node.operands):
            return node  # within a chain
        reads = [self._read(*term) for term in node.terms]
        tensors, shape = [tensor for tensor, _ in reads], node.shape if node.blocks is None else (node.blocks.size,)
        if isinstance(operation, Loop):
            return unaligned(Repeat(node), tensors, shape, node.dtype, node.sparse and node.blocks is None)
        if has_blocks(node) and isinstance(operation, Contract | Map) and 0 in node.extents:
            return unaligned(Empty(node.dtype, 0), tensors, shape, node.dtype)
        if _is_packed(node):
            assert isinstance(operation, Contract)
            product = _step(Product, node.extents, reads, result, [1], operation.accumulator)
            return (
                product
                if product.dtype == node.dtype
                else contract([(product, node.output)], node.output, node.dtype, False)
            )
        if not has_blocks(node):
            return node if tuple(tensors) == node.operands else replace(node, operands=tuple(tensors))
        if isinstance(operation, Input):
            return leaf(replace(operation, nnz=None), (node.spec.entries,), node.dtype)
        if isinstance(operation, Entries):
            assert reads[0][1].blocks is not None
            return unaligned(Listed(reads[0][1].blocks), [reads[0][0]], node.shape, node.dtype, sparse=True)
        if isinstance(operation, Filled):
            return self._onto(*node.terms[0], node.shape, node.blocks)
        if isinstance(operation, Select):
            read = reads[0][0], Form(node.output, node.operands[0].blocks, operation.parts(node.operands[0].shape))
            return _step(Sum, node.shape, [read], result, [1], node.dtype)
        if isinstance(operation, Map) and not node.sparse:
            dense = [self._onto(o, o.output, o.shape, None) if o.sparse else self.new[o] for o in node.operands]
            return replace(node, operands=tuple(dense))
        if isinstance(operation, Contract | Map):
            return self._on_values(node)
        return unaligned(operation, tensors, shape, node.dtype)  # type: ignore[arg-type]

    def _onto(self, operand: Node, indices: Indices, shape: Sequence[int], blocks: Blocks | None) -> Node:
        """`operand`, whose modes have `indices`, in the given structure. A dense sum is never formed whole."""
        result = Form(tuple(range(len(shape))), blocks)
        if (read := self._read(operand, indices))[1] == result or not operand.ndim:
            return read[0]
        terms = {(operand, operand.output): 1.0}
        if not operand.sparse and operand in self.sums.weights and not self._is_chain(operand):
            terms = self.sums.weights[operand]
        reads = [self._read(o, tuple(indices[m] if m < operand.ndim else len(shape) for m in own)) for o, own in terms]
        dtype = operand.dtype if operand.dtype.char in "fdFD" else np.dtype(float)
        return _step(Sum, shape, reads, result, list(terms.values()), dtype)

    def _on_values(self, node: Node) -> Node:
        """A map or a product on the flat values of one structure, and then any sum."""
        operation, terms = node.operation, node.terms
        shape, blocks = node.shape, node.blocks
        if isinstance(operation, Map):
            operation, terms = replace(operation, masked=False), terms[operation.masked :]
        else:
            first = next(indices for o, indices in terms if o.blocks is not None)
            order = [*(first if len(first) == len(node.extents) > node.ndim else range(len(node.extents)))]
            shape = tuple(node.extents[index] for index in order)
            terms = [(o, tuple(map(order.index, indices))) for o, indices in terms]
            structures = tuple((o.blocks, indices) for o, indices in terms if o.blocks is not None)
            blocks = product_structure(structures, shape, len(shape))[0]
        assert blocks is not None
        flat = [(own, ["entry"] * own.ndim) for own in (self._onto(*term, shape, blocks) for term in terms)]
        if isinstance(operation, Map):
            return make_node(operation, flat, ["entry"], node.dtype, False, {"entry": blocks.size})
        if not node.ndim:
            return contract(flat, [], node.dtype, False)
        values = flat[0][0] if len(flat) == 1 else contract(flat, ["entry"], node.dtype, False)
        read, result = (values, Form(tuple(order), blocks)), Form(node.output, node.blocks)
        if read[1] == result and values.dtype == node.dtype:
            return values
        return _step(Product, node.extents, [read, (constant(1, node.dtype), Form(()))], result, [1], node.dtype)


def _step(
    kind: type[Strided],
    extents: Sequence[int],
    reads: Sequence[Read],
    result: Form,
    weights: Sequence[float],
    dtype: np.dtype,
    adds: bool = False,
) -> Node:
    ndim, forms = len(result.indices), [form for _, form in reads]
    if kind is Sum:  # each mode of extent 1 that the result lacks gets an index of its own
        forms = [f._replace(indices=tuple(i if i < ndim else ndim + m for m, i in enumerate(f.indices))) for f in forms]
        extents = [*extents, *[1] * (max((i for form in forms for i in form.indices), default=0) + 1 - ndim)]
    operation = kind(tuple(extents), (*forms, result), tuple(weights), adds)
    shape = extents[:ndim] if result.blocks is None else [result.blocks.size]
    return unaligned(operation, [tensor for tensor, _ in reads], shape, dtype)
