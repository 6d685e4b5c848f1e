from contextlib import nullcontext

import numpy as np
import scipy.sparse as sp
from hypothesis import given, note
from hypothesis import strategies as st

import einloom as el
from tests.cases import random_program
from tests.oracle import (
    DENSE_KINDS,
    DTYPES,
    SPARSE_KINDS,
    always_threaded,
    as_kind,
    assert_matches,
    dense,
    stored,
    whole_numbers,
)

seeds = st.integers(0, 2**32)


@st.composite
def einsums(draw, most_operands=4, dtypes=DTYPES):
    """Subscripts in any of NumPy's forms, operands of any kind, and the arrays that they stand for."""
    rng = np.random.default_rng(draw(seeds))
    letters = "abcde"[: draw(st.integers(1, 5))]
    extents = {letter: draw(st.sampled_from([2, 3, 5, 1, 4, 9, 17, 3, 2, 0])) for letter in letters + "XY"}
    extents["X"], extents["Y"] = extents["X"] % 4, extents["Y"] % 4
    batch = draw(st.sampled_from(["", "", "", "Y", "XY"]))
    common = draw(st.sampled_from(dtypes))
    terms, operands, arrays = [], [], []
    for _ in range(draw(st.integers(1, most_operands))):
        term = "".join(draw(st.lists(st.sampled_from(letters), max_size=4, unique=draw(st.integers(0, 5)) < 5)))
        own, at = batch[draw(st.integers(0, len(batch))) :], draw(st.integers(0, len(term)))
        broadcast = {letter for letter in term + own if draw(st.integers(0, 11)) == 11}
        shape = [1 if letter in broadcast else extents[letter] for letter in term[:at] + own + term[at:]]
        dtype = draw(st.sampled_from(dtypes)) if draw(st.integers(0, 3)) == 3 else common
        kind = draw(st.sampled_from(SPARSE_KINDS) | st.sampled_from(DENSE_KINDS))
        density = draw(st.sampled_from([0.4, 0.1, 1, 0.7, 0])) if kind in SPARSE_KINDS else 1
        operand, array = as_kind(whole_numbers(rng, shape, dtype, density), kind, rng)
        terms.append(term[:at] + "..." * bool(batch) + term[at:])
        operands.append(operand)
        arrays.append(array)
    used = draw(st.permutations(sorted(set("".join(terms)) - {"."})))
    output = "->" + "..." * bool(batch) + "".join(used[: draw(st.integers(0, len(used)))])
    return ",".join(terms) + draw(st.sampled_from([output, output, output, ""])), operands, arrays


def numpy_einsum(subscripts, *arrays):
    dtype = np.result_type(*arrays)
    wide = np.float32 if dtype == np.float16 else dtype
    with np.errstate(over="ignore"):
        return np.asarray(np.einsum(subscripts, *(array.astype(wide) for array in arrays), optimize=False)).astype(
            dtype
        )


def is_sparse(value):
    return sp.issparse(value) or isinstance(value, el.SparseTensor)


@given(einsums(), st.sampled_from([None, None, True, False]), st.booleans())
def test_any_einsum_equals_numpys(case, sparse, threaded):
    subscripts, operands, arrays = case
    with always_threaded() if threaded else nullcontext():
        result, repeated = (el.einsum(subscripts, *operands, sparse=sparse) for _ in range(2))
    np.testing.assert_array_equal(dense(repeated), dense(result), strict=True)
    assert_matches(result, numpy_einsum(subscripts, *arrays))
    if sparse is not None and np.ndim(dense(result)):
        assert is_sparse(result) == sparse
    for operand, array in zip(operands, arrays):
        np.testing.assert_array_equal(dense(operand), array)
        assert is_sparse(operand) or is_sparse(result) or not np.shares_memory(operand, result)


@given(einsums(most_operands=2, dtypes=["f8", "f4"]), seeds)
def test_nan_spreads_through_stored_entries_only(case, seed):
    subscripts, operands, arrays = case
    rng, masks, nans, poisoned = np.random.default_rng(seed), [], [], []
    for operand, array in zip(operands, arrays):
        masks.append(array != 0 if is_sparse(operand) else np.ones(array.shape, bool))
        nans.append(masks[-1] & (rng.random(array.shape) < 0.2))
        spoilt = np.where(nans[-1], np.nan, array).astype(array.dtype)
        poisoned.append(
            type(operand)(spoilt) if sp.issparse(operand) else el.sparse(spoilt) if is_sparse(operand) else spoilt
        )
    reached = [np.einsum(subscripts, *masks[:n], nans[n], *masks[n + 1 :]) for n in range(len(masks))]
    np.testing.assert_array_equal(np.isnan(dense(el.einsum(subscripts, *poisoned))), np.any(reached, axis=0))


@given(seeds)
def test_a_sparse_results_pattern_is_structural_and_sorted(seed):
    rng = np.random.default_rng(seed)
    extents = {letter: rng.integers(2, 6) for letter in "abcd"}
    terms = ["".join(rng.permutation(list("abcd"))[: rng.integers(1, 4)]) for _ in range(rng.integers(1, 4))]
    linked = terms[0] + "".join(term for term in terms if set(term) & set(terms[0]))
    terms = [term for term in terms if set(term) & set(terms[0])]
    output = "".join(dict.fromkeys([terms[0][0], *rng.permutation(list(linked))[: rng.integers(4)]]))
    arrays = [whole_numbers(rng, [extents[letter] for letter in term], "f8", 0.4) for term in terms]
    sparse = [n == 0 or rng.random() < 0.5 for n in range(len(terms))]
    subscripts = f"{','.join(terms)}->{output}"
    result = el.einsum(subscripts, *(el.sparse(a) if s else a for a, s in zip(arrays, sparse)), sparse=True)
    expected = np.einsum(subscripts, *((a != 0) | (not s) for a, s in zip(arrays, sparse)))
    np.testing.assert_array_equal(stored(result), expected)
    np.testing.assert_array_equal(result.coords, np.nonzero(expected))


@given(seeds, st.booleans(), st.booleans())
def test_any_program_equals_numpys(seed, reorder, threaded):
    function, operands, arrays = random_program(np.random.default_rng(seed))
    program = el.program(function, reorder=reorder)
    note(program.plan(*operands).explain())
    with always_threaded() if threaded else nullcontext():
        results = program(*operands)
    for result, expected in zip(results, function(*arrays), strict=True):
        np.testing.assert_allclose(dense(result), expected, rtol=1e-9, atol=1e-9, strict=True)
