"""Einsums over semirings, against a list of all their terms."""

import numpy as np

import einloom as el
from tests.cases import pick, random_einsum
from tests.oracle import dense, stored


def check_random_semiring(seed, put, fetch=lambda result: result):
    subscripts, operands, arrays = random_einsum(rng := np.random.default_rng(seed))
    semiring, (terms, output) = pick(rng, ["max-plus", "min-plus", "max-times"]), subscripts.split("->")
    every = output + "".join(sorted(set(terms) - set(output + ",")))
    arrays = [array.real.astype(float) for array in arrays]
    operands = [el.sparse(array) if hasattr(own, "nnz") else array for own, array in zip(operands, arrays)]
    ones = [np.ones(array.shape) for array in arrays]
    spread = [np.einsum(f"{terms}->{every}", *ones[:n], own, *ones[n + 1 :]) for n, own in enumerate(arrays)]
    present = np.all([(own != 0) | (not hasattr(operand, "nnz")) for own, operand in zip(spread, operands)], axis=0)
    values = (np.prod if semiring == "max-times" else np.sum)(spread, axis=0)
    summed, (reduce, absent) = (
        tuple(range(len(output), len(every))),
        (np.min, np.inf) if "min" in semiring else (np.max, -np.inf),
    )
    result = fetch(el.einsum(subscripts, *map(put, operands), semiring=semiring))
    found = np.where(stored(result), dense(result), absent) if hasattr(result, "nnz") else result
    np.testing.assert_array_equal(found, reduce(values, summed, where=present, initial=absent))
