"""The cost of contracting two tensors, in the time of one flop of a dense matrix product."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from einloom.graph.nodes import Contract, Graph, Map, Node
from einloom.storage.blocks import Blocks, product_structure
from einloom.storage.statistics import Support, volume

# Ratios of the times of our own kernels on an AMD Zen 5, rounded to a power of two.
NEST_FLOP = 2.0  # a flop in a generated loop nest
DENSE_ENTRY = 32.0  # writing an entry of a dense intermediate and reading it again
ENTRY = DENSE_ENTRY / 2  # either of the two
STEP = 2e5  # starting a step
SPARSE_ENTRY = 512.0  # an entry of an operand or the result of a sparse-sparse product
SPARSE_PAIR = 64.0  # a multiply-add in a sparse-sparse product
FORBIDDEN = 1e12


class Tree(NamedTuple):
    """An operand, or the product of two trees."""

    members: int  # a bit for each operand below
    indices: frozenset[int]
    support: Support
    cost: float = 0.0
    children: tuple["Tree", ...] = ()
    order: tuple[int, ...] = ()  # of an operand's indices, or of those of `blocks`
    blocks: Blocks | None = None

    @property
    def sparse(self) -> bool:
        return bool(self.support.indices)

    def entries(self, extents: Sequence[int]) -> float:
        return self.support.tuples * volume(self.indices - self.support.indices, extents)


@dataclass(frozen=True)
class CostModel:
    """Rates the trees of one contraction."""

    leaves: tuple[Tree, ...]
    output: frozenset[int]
    extents: tuple[int, ...]
    may_densify: bool  # false for a sparse result, whose pattern must not depend on the order
    entry: float = DENSE_ENTRY

    def kept(self, members: int) -> frozenset[int]:
        """The indices that are still needed once the operands `members` are multiplied."""
        return self.output.union(*(leaf.indices for leaf in self.leaves if not leaf.members & members))

    def product(self, left: Tree, right: Tree, kept: frozenset[int] | None = None) -> Tree:
        """The cheapest way to multiply two trees, keeping each sparse intermediate sparse or making it dense."""
        kept = self.kept(left.members | right.members) if kept is None else kept
        ways = (self._product(a, b, kept) for a in self._forms(left) for b in self._forms(right))
        return min(ways, key=lambda tree: tree.cost)

    def _forms(self, tree: Tree) -> Iterator[Tree]:
        yield tree
        if tree.sparse and tree.children and self.may_densify:
            yield tree._replace(support=Support(), cost=tree.cost + DENSE_ENTRY * volume(tree.indices, self.extents))

    def _product(self, left: Tree, right: Tree, kept: frozenset[int]) -> Tree:
        extents, involved = self.extents, left.indices | right.indices
        indices, order, blocks = involved & kept, tuple[int, ...](), None
        if left.sparse and right.sparse:  # dense tails take part entry by entry
            a, b = (Support(tree.indices, tree.entries(extents)) for tree in (left, right))
            joined = a.join(b, extents)
            support = joined.project(indices, extents)
            cost = SPARSE_PAIR * joined.tuples + SPARSE_ENTRY * (a.tuples + b.tuples + support.tuples)
            if a.indices == b.indices:  # a merge at worst, and nothing at all on one pattern
                expanded = a.tuples + b.tuples - left.support.tuples - right.support.tuples
                cost = SPARSE_PAIR * (a.tuples + b.tuples) + SPARSE_ENTRY * expanded
            if masking := masked_product(left, right):  # whose entries are never stored
                product, mask = masking
                saved = product.support.tuples - mask.entries(extents) - _turned_entries(product, mask)
                cost = -SPARSE_ENTRY * saved
        elif left.sparse or right.sparse:  # fused into the walk over the sparse side, so no intermediate is stored
            walked = left.support if left.sparse else right.support
            support = walked.project(indices, extents)
            cost = NEST_FLOP * 2 * walked.tuples * volume(involved - walked.indices, extents)
        else:
            support = Support()
            flops, entries = (1 + (involved != indices)) * volume(involved, extents), volume(indices, extents)
            if left.blocks is not None or right.blocks is not None:
                terms = [(tree.blocks, tree.order or tuple(tree.indices)) for tree in (left, right)]
                blocks, flops = dense_product(terms, order := tuple(sorted(indices)), extents)
                entries = entries if blocks is None else blocks.size
            cost = flops + self.entry * entries
            if any(_spans(leaf, indices, left, right) or _pairs(leaf, indices, left, right) for leaf in self.leaves):
                cost *= FORBIDDEN
        cost += left.cost + right.cost
        return Tree(left.members | right.members, indices, support, cost, (left, right), order, blocks)


def dense_product(
    terms: Sequence[tuple[Blocks | None, Sequence[int]]], output: Iterable[int], extents: Sequence[int]
) -> tuple[Blocks | None, float]:
    """Of dense or block-sparse operands: the structure of the result, if it has one, and the flops."""
    kept = list(output)
    involved = list(dict.fromkeys([*kept, *(index for _, indices in terms for index in indices)]))
    structures = tuple((blocks, tuple(map(involved.index, own))) for blocks, own in terms if blocks is not None)
    if not structures:
        return None, 2 * volume(involved, extents)
    blocks, points = product_structure(structures, tuple(extents[index] for index in involved), len(kept))
    inherits = any(index < len(kept) for _, indices in structures for index in indices)
    return blocks if inherits else None, 2.0 * points


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.operation, Contract | Map) and all(extent == 1 for extent in node.extents[node.ndim :])


def is_nest(node: Node) -> bool:
    """Whether the scheduler is likely to give `node` a loop nest."""
    if _is_elementwise(node) or not isinstance(node.operation, Contract):
        return _is_elementwise(node)
    walks = any(operand.sparse and operand.blocks is None for operand in node.operands)
    return walks or all(set(indices) == set(node.inputs[0]) for indices in node.inputs)


def is_fused(node: Node, graph: Graph) -> bool:
    """Whether the scheduler is likely to compute `node` inside its one reader."""
    readers = graph.readers[node]
    return _is_elementwise(node) and graph.uses[node] == len(readers) == 1 and is_nest(readers[0])


def masked_product(left: Tree, right: Tree) -> tuple[Tree, Tree] | None:
    """A sparse-sparse product and its mask, if one of two trees is such a product over the indices of the other."""
    for product, mask in ((left, right), (right, left)):
        factors = product.children
        sparse = factors and all(tree.sparse for tree in (product, mask, *factors))
        if sparse and product.indices == mask.indices and factors[0].indices != factors[1].indices:
            return product, mask
    return None


def _turned_entries(product: Tree, mask: Tree) -> float:
    """Of the factors that must be transposed, since a masked product goes by the rows of its mask."""
    if not mask.order:
        return 0.0
    fitting = [f for f in product.children if f.order[:1] in ((), mask.order[:1]) or f.order[-1:] == mask.order[-1:]]
    return sum(factor.support.tuples for factor in product.children if factor not in fitting)


def _spans(leaf: Tree, indices: frozenset[int], left: Tree, right: Tree) -> bool:
    """Whether a dense product would be the first to cover every position of a sparse operand that is still to come."""
    waiting = leaf.sparse and not leaf.members & (left.members | right.members)
    return waiting and leaf.indices <= indices and not (leaf.indices <= left.indices or leaf.indices <= right.indices)


def _pairs(leaf: Tree, indices: frozenset[int], left: Tree, right: Tree) -> bool:
    """Whether a dense product would join the rows of different modes of a sparse tensor that is still to come.

    A walk multiplies such rows once for each fibre anyway, and could share no partial result that holds their product.
    """
    waiting = leaf.sparse and len(leaf.indices) > 2 and not leaf.members & (left.members | right.members)
    modes = leaf.indices & left.indices, leaf.indices & right.indices
    return waiting and indices == left.indices | right.indices and bool(modes[0] - modes[1] and modes[1] - modes[0])
