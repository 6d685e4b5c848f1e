"""What people write for NumPy, SciPy, opt_einsum and PyTorch either gives the same answer or says why it cannot."""

import warnings

import numpy as np
import opt_einsum
import pytest
import scipy.sparse as sp
import torch
from scipy.special import softmax

import einloom as el
from tests.oracle import assert_matches, whole_numbers

RNG = np.random.default_rng(0)
X, Y = whole_numbers(RNG, (3, 4, 4), "f8", 0.5), whole_numbers(RNG, (4, 4, 2), "c16")

FORMS = """
np.tensordot(x, Y)
np.tensordot(Y, x, ([1, 0], [1, -1]))
np.dot(x, Y)
np.inner(x, Y[..., 0])
np.outer(x[0], [1, 2])
np.vdot(x[:2] * 1j, Y)
np.vecdot(x[0] * 1j, Y[..., 0], axis=0)
np.kron(x[0], Y)
np.linalg.multi_dot([Y[..., 0], x[0], x[1, 0]])
np.linalg.matrix_power(x, 3)
np.einsum(x, [0, 1, 2], Y, [2, 1, 3], optimize=True)
opt_einsum.contract("aij,jkb,cki->abc", x, Y, x)
x.diagonal(1, 2, 0)
np.trace(x, -1)
np.diag(x[0, 1]) + np.diag(x[1])
np.moveaxis(x, (0, 1), (-1, 0))
np.expand_dims(x.mT, (0, -1)).squeeze(0)
x.reshape(6, 8, order="F").ravel()
np.broadcast_to(x[:, :1], (2, 3, 5, 4))
np.zeros_like(x) + np.full_like(x, 2.5, "i4")
x[1, [3, 0]]
x[1, :, [3, 0, 0]]
x[None, :, [[1], [2]]]
np.clip(x, 0.5, 2)
np.count_nonzero(x, (0, 2))
x.any(1) ^ (x >= 0).all(2)
np.sum(x, axis=0, out=None)
x.argmax(1) + np.argmin(x)
np.var(x + 1j * x, 1, ddof=1)
x.std(keepdims=True)
np.linalg.norm(x)
np.linalg.norm(x, 3, 1)
np.linalg.norm(x, -np.inf, 0, True)
np.linalg.norm(x, 1, (2, 0)) + np.linalg.norm(x, np.inf, (2, 0))
"""


@pytest.mark.parametrize("form", FORMS.strip().splitlines())
def test_a_form_gives_numpys_answer(form):
    function = eval(f"lambda x: {form}", {"np": np, "opt_einsum": opt_einsum, "Y": Y})
    assert_matches(el.program(function)(X), function(X))
    assert_matches(function(el.sparse(X)), function(X))


def test_statistics_of_a_sparse_tensor_cost_its_entries_only():
    x = el.SparseTensor([[0, 5], [1, 2]], [3.0, -4.0], (10**9, 10**9))
    assert np.linalg.norm(x) == 5 and x.any() and not x.all() and np.vdot(x, x) == 25
    np.testing.assert_allclose(x.var(), 25e-18)


def test_factorisations_name_their_parts():
    gram = X[0] @ X[0].T
    values, r = el.program(lambda a: (np.linalg.eigh(a).eigenvalues, np.linalg.qr(a).R))(gram)
    assert_matches(values, np.linalg.eigvalsh(gram))
    assert_matches(r, np.linalg.qr(gram).R)


def test_einsum_takes_the_options_and_labels_of_numpy_and_opt_einsum():
    a, b = X[0], X[1]
    for optimize in (True, "greedy", np.einsum_path("ij,jk", a, b)[0]):
        assert_matches(el.einsum("ij,jk", a, b, optimize=optimize), a @ b)
    arguments = a, ["up", "bond"], b, ["bond", "down"]
    assert_matches(el.einsum(*arguments), opt_einsum.contract(*arguments))


def test_only_a_single_entry_has_a_truth_value():
    assert el.sparse([2.0]) and not el.sparse([0.0]) and float(el.sparse([[2.5]])) == 2.5
    for tensor in (el.sparse(X), el.blocked(X, [(3,), (4,), (4,)])):
        with pytest.raises(ValueError, match="not a single number"):
            bool(tensor != tensor)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.asarray(x).sum(), "cannot become a NumPy array"),
        (softmax, "cannot become a NumPy array"),
        (lambda x: sp.csr_array(X[0]).multiply(x), "cannot become a NumPy array"),
        (lambda x: np.sin(x, out=x), "cannot write into an array"),
        (lambda x: X[0].copy().__iadd__(x), r"a = a \+ x"),
        (lambda x: x.__setitem__(0, 1), "never changes"),
        (lambda x: x[x > 0], "mask of booleans"),
        (lambda x: x[[0, 1], [1, 2]], "one array of positions"),
        (lambda x: np.where(x > 0), "two choices"),
        (np.linalg.svd, "np.linalg.svd does not take"),
    ],
)
def test_what_needs_data_or_a_write_is_refused(function, message):
    for run, operand in ((el.program(function), X[0]), (function, el.sparse(X[0]))):
        with pytest.raises(TypeError, match=message):
            run(operand)


def test_pytorchs_functions_point_to_numpys():
    weights = torch.ones(4, 4, dtype=torch.float64)
    torch.testing.assert_close(el.program(lambda x: weights @ x - weights * x)(weights), 3 * weights)
    with pytest.raises(TypeError, match=r"relu does not take a traced value.*NumPy's functions"):
        el.program(lambda x: torch.relu(x))(weights)


def test_pytorchs_habits_that_would_go_wrong_get_a_warning():
    weights = torch.ones(2, 2, requires_grad=True)
    with pytest.warns(UserWarning, match="keeps the order"):
        el.program(lambda x: x.transpose(0, 1))(weights)
    with pytest.warns(UserWarning, match="pass the parameters as arguments") as caught:
        el.program(lambda x: x @ torch.tanh(weights))(torch.ones(2))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert el.program(lambda x: x.astype(torch.float64) @ weights.T)(torch.ones(2)).dtype == torch.float64


def test_a_result_without_a_gradient_from_an_operand_that_requires_one():
    x = torch.tensor(X, requires_grad=True)
    torch.testing.assert_close(el.program(lambda x: (x > 0).sum(0))(x), (x > 0).sum(0))
    torch.testing.assert_close(el.program(lambda x: x.detach() * 2)(x), x.detach() * 2)


def test_scipys_operators_defer():
    a, b = sp.csr_array(X[0]), X[1]
    for operand, run in ((b, el.program), (el.sparse(b), lambda function: function)):
        assert_matches(run(lambda x: (a + x) * (a @ x) - a * x)(operand), (X[0] + b) * (X[0] @ b) - X[0] * b)


def test_a_star_on_a_matrix_class_warns_that_it_is_no_product_of_matrices():
    matrix, vector = sp.csr_matrix(X[0]), X[1, 0]
    for function in (lambda a, x: a * x, lambda a, x: 2 * a.T * x, lambda a, x: matrix * x, lambda a, x: a**2):
        with pytest.warns(UserWarning, match="element-wise in einloom"):
            el.program(function)(matrix, vector)
    with warnings.catch_warnings(action="error"):
        quiet = el.program(lambda a, x, c: (c * a.multiply(x)) @ x * x)
        assert_matches(quiet(matrix, vector, 2.0), 2 * (X[0] * vector) @ vector * vector)
