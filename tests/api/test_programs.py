import doctest
import importlib
import operator
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

import einloom as el
from tests.oracle import assert_matches, whole_numbers

RNG = np.random.default_rng(0)
SCALE = 2.0


def test_a_program_is_traced_once_for_each_shape_and_static_argument():
    traces = []

    @el.program
    def power(x, times, scale=1.0):
        traces.append(times)
        for _ in range(times):
            x = x * x
        return x * scale

    x = np.array([1, 1.5], np.float32)
    for times, scale in [(1, 2.0), (1, 3.0), (2, 3.0), (1, 4.0)]:
        assert_matches(power(x, times, scale=scale), x ** (2**times) * scale)
    assert traces == [1, 2]


def test_arguments_and_results_may_be_nested():
    @el.program
    def step(factors, weights):
        return {"sum": factors[0] + factors[1], "rest": [weights["w"] * 2, None, 3]}

    result = step([np.ones(2), np.arange(2.0)], {"w": np.ones(1)})
    np.testing.assert_equal(result, {"sum": [1, 2], "rest": [[2], None, 3]})


def test_captured_tensors_are_read_afresh():
    matrix, vector = sp.csr_array(np.eye(40)), np.ones(40)
    program = el.program(lambda x: matrix @ x + el.einsum("ij,j->i", matrix, vector))
    assert_matches(program(vector), 2 * vector)
    matrix.data[:], vector[0] = 3, 5
    assert_matches(program(vector), 6 * vector)
    matrix.data[1:] = 0
    matrix.eliminate_zeros()
    assert_matches(program(vector), np.eye(40)[0] * 30)


def test_a_name_that_is_bound_anew_is_noticed(monkeypatch):
    class Model:
        def shifted(self, x):
            return x + self.shift

        @el.program
        def forward(self, x):
            return helper(self.shifted(x)) * weights["outer"][0]

    helper = el.program(lambda x: x * SCALE)
    model, weights, x = Model(), {"outer": [np.ones(2)]}, np.ones(2)
    model.shift = 1.0
    assert_matches(helper(x), 2 * x)
    assert_matches(model.forward(x), 4 * x)
    model.shift = np.full(2, 2.0)
    assert_matches(model.forward(x), 6 * x)
    weights["outer"][0] = np.full(2, 10.0)
    assert_matches(model.forward(x), 60 * x)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert_matches(model.forward(x), 90 * x)
    assert_matches(helper(x), 3 * x)
    helper = np.negative
    assert_matches(model.forward(x), -30 * x)


def test_an_equal_number_or_an_edit_in_place_needs_no_new_trace():
    traces, scale, weights = [], 2.5, np.ones(2)
    program = el.program(lambda x: traces.append(x.shape) or x * scale * weights)
    for step in range(3):
        scale, weights[:] = float("2.5"), step
        assert_matches(program(np.ones(2)), 2.5 * weights)
    assert len(traces) == 1


@el.program
def doubled(x):
    return 2 * x


def test_a_program_is_pickled_as_a_function_is():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert_matches(pickle.loads(pickle.dumps(el.program(operator.neg)))(np.ones(2)), -np.ones(2))


def test_results_share_memory_with_nothing():
    x, matrix = np.arange(6.0), sp.csr_array(np.eye(3))
    results = el.program(lambda x: (x, x[1:], x.reshape(2, 3), np.real(x), (y := x + 1), y, y[:2]))(x)
    sparse = el.program(lambda m: (m, m * 2, m * 3))(matrix)
    arrays = [x, *results, *(getattr(m, name) for m in (matrix, *sparse) for name in ("data", "indices", "indptr"))]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    assert all(array.flags.writeable for array in arrays)


def test_programs_call_programs_and_may_be_methods():
    double = el.program(lambda x: x * 2)

    class Model:
        @el.program
        def forward(self, x):
            return double(double(x)) + 1

    assert_matches(Model().forward(np.ones(3)), np.full(3, 5.0))
    assert Model().forward.plan(el.spec("rows"), sizes={"rows": 3}).input_bytes == 24


def test_a_long_program():
    def iterate(a, x):
        for _ in range(400):
            x = np.tanh(a @ x) * 0.9 + x * x * 0.1
            a = a * 0.999
        return x

    a, x = RNG.random((5, 5)), RNG.random(5)
    assert_matches(el.program(iterate)(el.sparse(a), x), iterate(a, x))


@pytest.mark.parametrize("dtype", ["f8", "c8"])
def test_linear_algebra(dtype):
    def function(a, b):
        gram = a @ a.conj().transpose(0, 2, 1) + np.eye(4, dtype=dtype)
        return (
            np.linalg.solve(gram, b),
            np.linalg.solve(gram, b[:, 0]),
            np.linalg.eigh(gram)[0],
            abs(np.linalg.eigh(gram)[1]),
            *np.linalg.qr(a),
        )

    a, b = whole_numbers(RNG, (3, 4, 6), dtype), whole_numbers(RNG, (4, 2), dtype)
    for result, expected in zip(el.program(function)(a, b), function(a, b), strict=True):
        assert_matches(result, expected)


def test_topk():
    values, positions = el.topk(np.array([[1, np.nan, 7, 7, -2], [0, 1, 2, 3, 4]]), 3)
    assert (values.tolist(), positions.tolist()) == ([[7, 7, 1], [4, 3, 2]], [[2, 3, 0], [4, 3, 2]])
    assert el.topk(np.array([0, 200, 3], np.uint8), 10)[1].tolist() == [1, 2, 0]


def test_attention_on_a_graph():
    mask = (RNG.random((30, 30)) < 0.2) | np.eye(30, dtype=bool)
    q, k, v = RNG.normal(size=(3, 30, 20))

    @el.program
    def attend(mask, q, k, v):
        scores = mask * (q @ k.T)
        weights = scores.map(lambda s: np.exp(s - scores.max(axis=1, keepdims=True)))
        return (weights / weights.sum(axis=1, keepdims=True)) @ v

    assert_matches(attend(sp.csr_array(mask), q, k, v), softmax(np.where(mask, q @ k.T, -np.inf), axis=1) @ v)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, TypeError, "has no data"),
        (lambda x: np.sort(x), TypeError, "np.sort does not take a traced value"),
        (lambda x: np.add.reduce(x), TypeError, "operands only"),
        (lambda x: SimpleNamespace(x=x + 1), TypeError, "not in a SimpleNamespace"),
        (lambda x: (row for row in x), TypeError, "not in a generator"),
        (lambda x: x + np.ones(4), ValueError, r"\(2, 3\) and \(4,\) do not broadcast"),
        (lambda x: x @ x, ValueError, "inner extents"),
        (lambda x: x.reshape(4, -1), ValueError, "cannot reshape"),
        (lambda x: x[2], ValueError, "index 2 is out of range"),
        (lambda x: np.take(x, [3], axis=1), ValueError, "index 3 is out of range"),
        (lambda x: x.sum(axis=2), ValueError, "axis 2"),
        (lambda x: np.linalg.solve(x, x), ValueError, "square"),
    ],
)
def test_a_mistake_in_a_program(function, error, message):
    with pytest.raises(error, match=message):
        el.program(function)(np.ones((2, 3)))


def test_a_traced_value_cannot_leave_its_program():
    leaked = []
    el.program(lambda x: leaked.append(x) or x)(np.ones(2))
    for use in (
        lambda: leaked[0] + 1,
        lambda: el.einsum("i", leaked[0]),
        lambda: el.program(lambda y: y + leaked[0])(1.0),
    ):
        with pytest.raises(TypeError, match="outside the program"):
            use()


def test_a_plan_from_specs_runs_on_matching_operands():
    program = el.program(lambda a, b: a @ b)
    plan = program.plan(el.spec(("m", "k"), nnz=3), el.spec(("k", 2)), sizes={"m": 3, "k": 3})
    assert plan.flops == 12
    assert_matches(plan(sp.csc_array(np.eye(3)), np.ones((3, 2))), np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"operand 1 is float64\[3, 4\], but the plan is for float64\[3, 2\]"):
        plan(sp.csr_array(np.eye(3)), np.ones((3, 4)))
    with pytest.raises(ValueError, match="'k' needs a size"):
        program.plan(el.spec((3, "k")), el.spec(("k", 2)))
    with pytest.raises(ValueError, match="inner extents"):
        program.plan(el.spec((3, "k")), el.spec(("n", 2)), sizes={"k": 1, "n": 1})


@pytest.mark.parametrize("module", ["api.blocks", "api.eager", "api.labels", "api.program", "api.tensor", "graph.spec"])
def test_docstring_examples(module):
    failed, tried = doctest.testmod(importlib.import_module(f"einloom.{module}"))
    assert tried and not failed


def test_entries_taken_from_a_big_endian_operand_are_in_this_machines_order():
    x = np.arange(6.0).reshape(3, 2)
    result = el.program(lambda x: np.take(x, [2, 2, 0], axis=0))(x.astype(">f8"))
    np.testing.assert_array_equal(result, x[[2, 2, 0]], strict=True)
