import tracemalloc
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import einloom as el
from einloom.optimize.derivatives import GRADIENTS, SLOPES
from tests.gradients import check, check_random_einsum, check_random_program, on_cpu, with_leaves
from tests.seeds import seeds

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
A = sp.random_array((6, 5), density=0.4, rng=0, format="csr")


def leaf(*shape, dtype=torch.float64):
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


@pytest.mark.parametrize("seed", seeds(60))
def test_the_gradient_of_any_einsum_equals_pytorchs(seed):
    check_random_einsum(seed, on_cpu)


@pytest.mark.parametrize("seed", seeds(30))
def test_the_gradient_of_any_program_equals_finite_differences(seed):
    check_random_program(seed, on_cpu)


@pytest.mark.parametrize(
    "function", [f for f in SLOPES | GRADIENTS if isinstance(f, np.ufunc)], ids=lambda f: f.__name__
)
def test_each_function_has_its_derivative(function):
    arguments = [(0.1 + 0.8 * leaf(3, 4 + n)[:, :4] + (function is np.arccosh)).detach() for n in range(function.nin)]
    program = el.program(lambda *own: function(*own) + own[0])
    check(program, [own.requires_grad_() for own in arguments], twice=False)
    if "D" * function.nin + "->" in " ".join(function.types) and function not in (
        np.sign,
        np.rint,
        np.maximum,
        np.minimum,
        np.fmax,
        np.fmin,
    ):
        check(program, [(own.detach() * (1 + 0.3j)).requires_grad_() for own in arguments], twice=False)


PROGRAMS = {
    "solve": (lambda a, b: np.linalg.solve(a + 4 * np.eye(3), b), [(2, 3, 3), (3, 2)]),
    "inverse": (lambda a: np.linalg.inv(a + 4 * np.eye(3)), [(3, 3)]),
    "eigh": (lambda a: ((own := np.linalg.eigh(a + a.T))[0], own[1] ** 2), [(4, 4)]),
    "topk": (lambda a: el.topk(a, 2)[0], [(3, 5)]),
    "diagonal": (lambda a, s: (el.einsum("iij->ij", a), el.einsum("ii->i", s[:5]) ** 2), [(3, 3, 2), A]),
    "entry": (lambda s: s[2, 0] * s[0, 0] + s[5].sum() * s[[1, 1, -1]], [A]),
    "rows": (lambda a: np.take(a, [[0, 2], [2, -1]], axis=1) ** 2, [(2, 4)]),
    "sparsified": (lambda a: el.einsum("ij->ji", a, sparse=True) @ a, [(3, 2)]),
    "sinkhorn": (
        lambda c, k, u: el.einsum("qw,wd->qd", k, c / el.einsum("qw,qd->wd", np.exp(k), np.exp(u))),
        [A, (2, 6), (2, 5)],
    ),
    "spgemm": (lambda s, t: np.tanh(s @ t.T) * (s @ s.T), [A, A[::-1]]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_opaque_and_sampled_steps_have_first_and_second_derivatives(name):
    function, operands = PROGRAMS[name]
    operands = [np.empty(own) if isinstance(own, tuple) else own for own in operands]
    check(*with_leaves(el.program(function), operands, np.random.default_rng(0), on_cpu)[:2])


@pytest.mark.parametrize(
    ("layout", "learns"), [*product([torch.sparse_coo, torch.sparse_csr], [False, True]), (torch.sparse_csc, False)]
)
def test_pytorchs_sparse_tensors_get_sparse_gradients(layout, learns):
    matrix, x = torch.tensor(A.toarray()).to_sparse(layout=layout).requires_grad_(learns), leaf(5, 3)
    el.einsum("ij,jk->ik", matrix, x).sum().backward()
    np.testing.assert_allclose(x.grad, A.T @ np.ones((6, 3)))
    if learns:
        assert matrix.grad.layout == layout
        np.testing.assert_allclose(matrix.grad.to_dense(), (A.toarray() != 0) * x.detach().numpy().sum(1))


def test_the_sum_of_a_product_of_identities_has_the_gradient_1_on_each_entry():
    first, second = (torch.ones(3, requires_grad=True) for _ in range(2))
    eye = el.sparse(np.eye(3))
    (eye.with_values(first) @ eye.with_values(second)).sum().backward()
    assert first.grad.tolist() == second.grad.tolist() == [1, 1, 1]


def test_backward_through_a_huge_matrix_needs_memory_for_its_entries_and_rows_only():
    side, values = 1_000_000, leaf(3)
    pattern, u = el.SparseTensor([[0, 5, side - 1], [7, 5, 0]], np.ones(3), (side, side)), leaf(side, 2)
    tracemalloc.start()
    el.program(lambda s, u: (s * np.exp(u @ u.T)) @ u)(pattern.with_values(values), u).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows, columns = u.detach()[[0, 5, -1]], u.detach()[[7, 5, 0]]
    torch.testing.assert_close(values.grad, (rows * columns).sum(1).exp() * columns.sum(1))
    assert peak < 12 * u.nbytes


def test_a_learned_tensor_keeps_its_history_through_its_methods():
    def function(values):
        tensor = el.sparse(A).with_values(values).T.map(np.exp)
        return tensor.values, (tensor * 2).to_dense(), tensor.sum(axis=0), tensor @ np.ones(6)

    check(function, [leaf(A.nnz)])
    with torch.no_grad():
        assert isinstance(el.sparse(A).with_values(leaf(A.nnz)) @ np.ones(5), torch.Tensor)


@pytest.mark.parametrize("changed", ["dense", "sparse"])
def test_a_tensor_that_changed_after_the_forward_pass_is_an_error(changed):
    matrix, x, w = torch.tensor(A.toarray()).to_sparse_csr(), leaf(5, 3).detach(), leaf(3, 2)
    loss = el.einsum("ij,jk,kl->", matrix, x, w)
    (x if changed == "dense" else matrix.values()).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_arrays_that_autograd_cannot_watch_are_kept_as_they_were():
    matrix, x, w = A.copy(), np.ones((5, 3)), leaf(3)
    loss = el.einsum("ij,jk,k->", matrix, x, w)
    matrix.data[:], matrix.indices[:], x[:] = 0, 0, 0
    loss.backward()
    np.testing.assert_allclose(w.grad, A.sum())


def test_captured_parameters_get_gradients_and_detach_stops_them():
    w, traces = leaf(5), []
    program = el.program(lambda s: traces.append(1) or (own := s @ w) * own.detach())
    for _ in range(3):
        w.grad = None
        program(A).sum().backward()
        with torch.no_grad():
            assert not program(A).requires_grad
    np.testing.assert_allclose(w.grad, A.T @ (A @ w.detach().numpy()))
    assert len(traces) == 2


def test_what_has_no_gradient_says_so():
    with pytest.raises(TypeError, match="no gradient for qr"):
        el.program(lambda a: np.linalg.qr(a)[0])(leaf(3, 2))
    with pytest.raises(TypeError, match="requires a gradient"):
        el.sparse(leaf(3, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_summed_in_float32(dtype):
    matrix, x = torch.ones(2, 5000, dtype=dtype).to_sparse(), torch.ones(5000, 3, dtype=dtype, requires_grad=True)
    result = el.einsum("ij,jk->ik", matrix, x)
    result.sum().backward()
    torch.testing.assert_close(result, torch.full((2, 3), 5000, dtype=dtype), rtol=0, atol=0)
    torch.testing.assert_close(x.grad, torch.full_like(x, 2), rtol=0, atol=0)
    assert el.einsum("ij,jk->ik", matrix, x.detach().float()).dtype == torch.float32


def test_it_works_inside_a_compiled_model():
    tensor, scaled = el.sparse(A), el.program(lambda x, y: np.tanh(x) * y)

    def model(x, values):
        hidden = el.einsum("ij,jk->ik", tensor, x.sin()).cos() + tensor.with_values(values) @ x
        return scaled(hidden, 2.0).sum()

    leaves = leaf(5, 3), leaf(A.nnz)
    for _ in range(2):
        losses = model(*leaves), torch.compile(model, backend="aot_eager")(*leaves)
        torch.testing.assert_close(*((loss, *torch.autograd.grad(loss, leaves)) for loss in losses))
