import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import einloom as el
from tests.gpu.device import DEVICE, REAL, assert_matches, fetched, needs_gpu, put, pytestmark  # noqa: F401

A = sp.random_array((30, 20), density=0.2, rng=0, format="csr")
X = np.random.default_rng(0).random((20, 5))


def test_a_sparse_tensor_moves_with_its_labels_and_works_alike():
    host = el.SparseTensor([[0, 1, 1], [2, 0, 2]], [1.0, 0.0, 3.0], (2, 3), {"row": ["a", "b"], "column": [4, 5, 6]})
    tensor = host.to(DEVICE)
    assert (host.device, tensor.device) == ("cpu", DEVICE)
    assert tensor.to(DEVICE) is tensor and host.to("cpu") is host
    for back in (tensor.to("cpu"), pickle.loads(pickle.dumps(tensor)).to("cpu"), tensor.T.T.to("cpu")):
        assert (back.coords.tolist(), back.values.tolist()) == (host.coords.tolist(), host.values.tolist())
        assert back.labels == host.labels
    assert_matches(tensor.to_dense(), host.to_dense())
    assert_matches(tensor.map(np.exp), host.map(np.exp).to_dense())
    assert_matches(tensor.with_values(put(np.arange(3))), host.with_values(np.arange(3)).to_dense())
    assert_matches((tensor * 2.5 + tensor)[[1, 1, 0]].sum(axis=1), (host.to_dense() * 3.5)[[1, 1, 0]].sum(axis=1))
    np.testing.assert_array_equal(tensor.to_scipy().toarray(), host.to_dense())


def test_writing_to_what_was_given_or_returned_changes_no_tensor():
    source = torch.sparse_csr_tensor(*map(put, (A.indptr, A.indices, A.data)), A.shape)
    tensor, scale = el.sparse(source), put(np.ones(20))
    first, second = (el.einsum("ij,j->ij", tensor, scale) for _ in range(2))
    for array in (
        source.values(),
        source.col_indices(),
        tensor.values,
        tensor.coords,
        first._indices(),
        first._values(),
    ):
        array.zero_()
    for result in (tensor, second, el.einsum("ij,j->ij", tensor, scale)):
        assert_matches(result, A.toarray())
    x = put(X)
    for same in el.program(lambda x: (x, x.T, x[1:], x.reshape(-1), np.real(x)))(x):
        same.zero_()
    assert_matches(x, X)


def test_pytorchs_sparse_tensors_are_read_afresh():
    matrix = torch.sparse_csr_tensor(*map(put, (A.indptr, A.indices, A.data)), A.shape)
    assert_matches(el.einsum("ij,jk->ik", matrix, put(X)), A @ X)
    matrix.col_indices().copy_(19 - matrix.col_indices())
    assert_matches(el.einsum("ij,jk->ik", matrix, put(X)), A[:, ::-1] @ X)


@pytest.mark.parametrize(
    ("pointers", "columns", "message"),
    [
        ([0, 1, 2], [0, 20], "index 20"),
        ([0, 1, 2], [-1, 0], "index -1"),
        ([0, 9, 2], [0, 1], "decreases"),
        ([0, 1, 3], [0, 1], "runs from 0 to 3"),
    ],
)
def test_damaged_indices_are_refused_before_any_kernel_reads_them(pointers, columns, message):
    arrays = map(put, (np.array(pointers), np.array(columns), np.ones(2)))
    with pytest.raises(ValueError, match=f"operand 0.*{message}"):
        el.einsum("ij,jk->ik", torch.sparse_csr_tensor(*arrays, (2, 20), check_invariants=False), put(X))


def test_errors_that_only_the_device_sees_are_raised():
    with pytest.raises(ValueError, match="index 20 is out of range"):
        el.program(lambda x, rows: x[rows])(put(X), put(np.array([3, 20])))
    with pytest.raises(np.linalg.LinAlgError):
        el.program(lambda x: np.linalg.inv(x))(put(np.zeros((3, 3))))


def test_operands_on_different_devices_are_refused():
    with pytest.raises(ValueError, match=f"operand 0 is on cpu, but operand 1 is on {DEVICE}"):
        el.einsum("ij,jk->ik", A, put(X))
    with pytest.raises(ValueError, match=f"operand 1 is on cpu, but operand 0 is on {DEVICE}"):
        put(A) @ X
    with pytest.raises(ValueError, match="the values are on cpu"):
        put(A).with_values(A.data)
    with pytest.raises(ValueError, match=f"on {DEVICE}, but the plan is for"):
        el.einsum_plan("jk->k", X)(put(X))
    with pytest.raises(TypeError, match="block-sparse"):
        el.einsum("jk,jk->", put(X), el.blocked(X, [[10, 10], [5]]))
    with pytest.raises(TypeError, match="float8"):
        el.einsum("jk->", put(X).to(torch.float8_e5m2))
    with pytest.raises(ValueError, match="not 'gpu'"):
        el.sparse(A).to("gpu")


def test_numbers_and_arrays_that_a_program_makes_come_along():
    program = el.program(lambda x, scale: (x @ np.tril(np.ones((5, 5)))) * scale)
    for scale in (2.0, -1.5):
        assert_matches(program(put(X), scale), X @ np.tril(np.ones((5, 5))) * scale)


def test_a_missing_device_is_named():
    with pytest.raises((ValueError, RuntimeError), match="no device cuda:99" if REAL else "no GPU to use"):
        el.sparse(A).to("cuda:99")


def test_a_missing_extra_is_named_and_planning_needs_none():
    script = """
import sys; sys.modules["triton"] = None
import einloom as el
print(el.einsum_plan("ij,jk->ik", el.spec((900, 900), nnz=5000, device="cuda"), el.spec((900, 64), device="cuda")))
assert "torch" not in sys.modules
el.sparse([[1.0]]).to("cuda")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Triton kernel" in done.stdout
    assert 'needs triton: pip install "einloom[gpu]"' in done.stderr


@needs_gpu
def test_too_little_memory_is_named():
    with pytest.raises(MemoryError, match=r"float64\[1000000, 1000000\]"):
        el.einsum("i,j->ij", *[put(np.ones(10**6))] * 2)
    x = put(np.ones(30_000))
    torch.cuda.set_per_process_memory_fraction(2**31 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(MemoryError, match="more on cuda:0"):
            el.einsum("i,j->ij", x, x)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_gpu
@pytest.mark.parametrize("switch", ["allow_tf32", "precision"])
def test_products_are_never_rounded_to_tf32(switch):
    a, b = np.random.default_rng(0).standard_normal((2, 512, 512)).astype("f4")
    torch.set_float32_matmul_precision("high") if switch == "precision" else setattr(
        torch.backends.cuda.matmul, switch, True
    )
    try:
        ours, theirs = fetched(el.einsum("ij,jk->ik", put(a), put(b))), fetched(put(a) @ put(b))
    finally:
        torch.set_float32_matmul_precision("highest")
    exact = a.astype("f8") @ b
    assert abs(ours - exact).max() < 1e-3 < abs(theirs - exact).max()


@needs_gpu
def test_cupy_arrays_give_cupy_arrays():
    cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    x = cupy.asarray(X[::-1])[::-1]
    for matrix in (put(A), *(sparse.csr_matrix(A).asformat(layout) for layout in ("csr", "csc", "coo"))):
        np.testing.assert_allclose(el.einsum("ij,jk->ik", matrix, x).get(), A @ X)
    scaled = el.einsum("ij,j->ij", sparse.csr_matrix(A), x[:, 0])
    np.testing.assert_allclose(scaled.get().toarray(), A.toarray() * X[:, 0])


@needs_gpu
def test_a_replayed_program_reads_new_operands_and_keeps_earlier_results():
    def function(a, x, scale):
        y = np.tanh(a @ x) * scale
        return y, np.linalg.inv(y.T @ y + np.eye(5)), a * (y @ x.T)

    program, tensors, calls = el.program(function, replay=True), (put(A), put(A * 2)), []
    with torch.profiler.profile() as profile:
        for step, which in enumerate([0, 0, 0, 0, 1, 1, 1, 0]):
            calls.append((program(tensors[which], put(X + step), 1.0 + step), A.toarray() * (1 + which), step))
    for results, a, step in calls:
        for result, expected in zip(results, function(a, X + step, 1.0 + step)):
            np.testing.assert_allclose(fetched(result), expected, 1e-7, 1e-10)
    assert sum(event.name == "cudaGraphLaunch" for event in profile.events()) == 5


@needs_gpu
def test_kernels_run_on_the_callers_stream():
    matrix, x = put(A), put(X)
    matrix @ x
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert_matches(matrix @ x.add_(1), A @ (X + 1))


@needs_gpu
def test_offsets_may_pass_31_bits():
    x = torch.ones((2**24 + 5, 128), dtype=torch.float16, device=DEVICE)
    x[-1] = 3
    matrix = put(sp.csr_array(([1, 2], ([0, 0], [0, len(x) - 1])), dtype="f4")).astype("f2")
    assert (matrix @ x).tolist() == [[7] * 128]
    assert el.program(lambda x: x * 2)(x)[-2:, -1].tolist() == [2, 6]
