"""Random einsums on sparse and dense operands, and the ways in which NumPy, SciPy and pydata/sparse evaluate them."""

from collections.abc import Callable, Iterator
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
import opt_einsum
import scipy.sparse as sp

WORK = 3e4, 3e7  # terms in the best order, were every operand dense or as sparse as it is
LARGEST = 8e6  # entries of any dense operand, result or intermediate of a peer
DTYPES = ("f8", "f8", "f8", "f4", "f4", "c16", "i8")


class Drawn(NamedTuple):
    subscripts: str
    operands: list[Any]
    path: list[tuple[int, ...]]

    @property
    def terms(self) -> list[str]:
        return self.subscripts.partition("->")[0].split(",")

    @property
    def extents(self) -> dict[str, int]:
        return {i: n for term, own in zip(self.terms, self.operands) for i, n in zip(term, own.shape)}

    def __str__(self) -> str:
        kinds = ",".join(o.format if sp.issparse(o) else "C" if o.flags.c_contiguous else "F" for o in self.operands)
        sizes = "x".join(str(n) for _, n in sorted(self.extents.items()))
        return f"{self.subscripts} {kinds} {sizes} {self.operands[0].dtype.str[1:]}"

    def steps(self) -> Iterator[tuple[tuple[int, ...], list[str], str]]:
        """The positions that each step of the path takes, their indices, and those of its result."""
        terms, output = self.terms, self.subscripts.partition("->")[2]
        for positions in self.path:
            taken = [terms[n] for n in positions]
            terms = [term for n, term in enumerate(terms) if n not in positions]
            kept = "".join(i for i in dict.fromkeys("".join(taken)) if i in "".join(terms) + output)
            terms.append(kept if terms else output)
            yield positions, taken, terms[-1]

    def pairwise(self, step: Callable, operands: list[Any]) -> Any:
        operands = list(operands)
        for positions, taken, kept in self.steps():
            result = step(taken, kept, *(operands[n] for n in positions))
            operands = [*(own for n, own in enumerate(operands) if n not in positions), result]
        return operands[0]


def draw(seed: int) -> Drawn:
    """The first expression of a seeded sequence whose work and tensors are within the bounds."""
    for attempt in count():
        rng = np.random.default_rng([seed, attempt])
        extents = {i: int(np.exp(rng.uniform(np.log(2), np.log(5000)))) for i in "abcde"[: rng.integers(2, 6)]}
        orders = rng.choice([1, 2, 2, 2, 3, 3, 4], rng.choice([1, 2, 2, 2, 3, 3, 4]))
        terms = ["".join(rng.permutation(list(extents))[:order]) for order in orders]
        used = sorted(set("".join(terms)))
        output = "".join(rng.permutation(used)[: rng.integers(min(len(used), 3) + 1)])
        shapes = [tuple(extents[i] for i in term) for term in terms]
        is_sparse = [seed % 3 > 0 and len(term) > 1 and rng.random() < 0.6 for term in terms]
        shares = [max(10 ** rng.uniform(-4, -1), 20 / prod(s)) if own else 1 for s, own in zip(shapes, is_sparse)]
        if (seed % 3 > 0) != any(is_sparse) or max(shares) > 1 or terms == [output]:
            continue
        subscripts = f"{','.join(terms)}->{output}"
        drawn = Drawn(subscripts, [], opt_einsum.contract_path(subscripts, *shapes, shapes=True)[0])
        work, sizes, left = 0, [prod(s) * share for s, share in zip(shapes, shares)], shares
        for positions, taken, kept in drawn.steps():
            terms_met = prod(extents[i] for i in set("".join(taken))) * prod(left[n] for n in positions)
            sizes.append(size := prod(extents[i] for i in kept))
            left = [*(own for n, own in enumerate(left) if n not in positions), min(1, terms_met / size)]
            work += terms_met
        if WORK[0] < work < WORK[1] and max(sizes) < LARGEST:
            dtype = rng.choice(DTYPES)
            return drawn._replace(operands=[_operand(rng, *own, dtype) for own in zip(shapes, shares, is_sparse)])
    raise AssertionError


def _operand(rng: np.random.Generator, shape: tuple[int, ...], share: float, is_sparse: bool, dtype: str) -> Any:
    if not is_sparse:
        return rng.integers(1, 4, shape).astype(dtype, order=rng.choice(list("CCF")))
    entries = int(prod(shape) * share)
    coords = tuple(rng.integers(extent, size=entries) for extent in shape)
    (own := sp.coo_array((rng.integers(1, 4, entries).astype(dtype), coords), shape)).sum_duplicates()
    return own.asformat(rng.choice(["csr", "csr", "csc", "coo"])) if len(shape) == 2 else own


def _dense_step(taken: list[str], kept: str, *operands: np.ndarray) -> np.ndarray:
    return np.einsum(f"{','.join(taken)}->{kept}", *operands, optimize=len(operands) > 1)


def _scipy_step(taken: list[str], kept: str, *operands: Any) -> Any:
    """Sums, element-wise products and matrix products, which is what SciPy has."""
    if not any(map(sp.issparse, operands)):
        return _dense_step(taken, kept, *operands)

    def arranged(tensor: Any, term: str, wanted: str) -> Any:
        if summed := tuple(mode for mode, i in enumerate(term) if i not in wanted):
            tensor, term = tensor.sum(axis=summed if summed[1:] else summed[0]), [i for i in term if i in wanted]
        order = [term.index(i) for i in wanted]
        return tensor if order == sorted(order) else tensor.transpose(order)

    if len(operands) == 1:
        return arranged(operands[0], taken[0], kept)
    (a, b), (left, right) = operands, taken
    shared = "".join(i for i in left if i in right)
    rows, columns = ("".join(i for i in own if i in kept and i not in shared) for own in taken)
    extents = dict(zip(left + right, a.shape + b.shape))
    m, k, n = (prod(extents[i] for i in own) for own in (rows, shared, columns))
    a, b = arranged(a, left, rows + shared).reshape(m, k), arranged(b, right, shared + columns).reshape(k, n)
    if not set(shared) & set(kept):
        product, term = a @ b, rows + columns
    elif not rows or not columns:
        product, term = (a * b.T, rows + shared) if rows else (a.T * b, shared + columns)
    else:
        raise NotImplementedError
    return arranged(product.reshape([extents[i] for i in term]), term, kept) if term else product[0, 0]


def _pydata_step(taken: list[str], kept: str, *operands: Any) -> Any:
    import sparse

    if not any(isinstance(own, sparse.SparseArray) for own in operands):
        return _dense_step(taken, kept, *operands)
    if len(operands) == 1:
        return sparse.einsum(f"{taken[0]}->{kept}", *operands)
    return opt_einsum.contract(f"{','.join(taken)}->{kept}", *operands, backend="sparse")


def peers(drawn: Drawn) -> dict[str, list[Callable[[], Any]]]:
    """Each library's modes. Some raise, where it has no way to take a step."""
    subscripts, operands, path = drawn
    found: dict[str, list[Callable[[], Any]]] = {}
    if max(prod(own.shape) for own in operands) < LARGEST:

        def numpy(optimize: Any) -> np.ndarray:
            dense = [own.toarray() if sp.issparse(own) else own for own in operands]
            result = np.einsum(subscripts, *dense, optimize=optimize)
            return result.copy("K") if np.may_share_memory(result, operands[0].data) else result

        found["numpy"] = [lambda: numpy(["einsum_path", *path])]
        found["numpy"] += [lambda: numpy(False)] * (prod(drawn.extents.values()) < WORK[1])
    if any(map(sp.issparse, operands)):
        import sparse

        own = [
            sparse.COO(np.array((c := o.tocoo()).coords), c.data, o.shape) if sp.issparse(o) else o for o in operands
        ]
        found["scipy"] = [lambda: drawn.pairwise(_scipy_step, operands)]
        found["pydata"] = [lambda: drawn.pairwise(_pydata_step, own)]
    return found
