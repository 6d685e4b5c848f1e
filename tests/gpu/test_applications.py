import json
from unittest import mock

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import einloom as el
from einloom import nn
from einloom.api import devices, operands
from einloom.cli.main import app
from tests.gpu.device import DEVICE, needs_gpu, put, pytestmark  # noqa: F401

rng = np.random.default_rng(0)
DENSE = np.einsum("ir,jr,kr->ijk", *(rng.random((n, 3)) for n in (9, 7, 5)))
SPARSE = el.sparse(DENSE * (rng.random(DENSE.shape) < 0.4))
FITS = {
    "cp": lambda x, **options: el.cp(x, 2, **options),
    "non-negative": lambda x, **options: el.cp(x, 2, nonnegative=True, init="svd", **options),
    "completion": lambda x, **options: el.cp(x, 2, completion=True, holdout=0.1, **options),
    "tucker": lambda x, **options: el.tucker(x, (3, 2, 2), **options),
}


@pytest.mark.parametrize(("name", "data"), [*((name, SPARSE) for name in FITS), ("cp", DENSE), ("tucker", DENSE)])
def test_a_decomposition_gives_the_model_that_it_gives_on_the_cpu(name, data):
    ours, theirs = (FITS[name](own, max_iter=3, tol=0) for own in (put(data), data))
    np.testing.assert_allclose(ours.history, theirs.history, 1e-7)
    np.testing.assert_allclose(ours.to_dense(), theirs.to_dense(), 1e-6, 1e-8)
    assert ours.score(put(data)) == pytest.approx(theirs.score(data))


def test_a_checkpoint_from_the_cpu_resumes_on_the_device(tmp_path):
    el.cp(SPARSE, 2, max_iter=2, tol=0, checkpoint=tmp_path / "run.npz")
    resumed = el.cp(put(SPARSE), 2, max_iter=4, tol=0, checkpoint=tmp_path / "run.npz")
    np.testing.assert_allclose(resumed.history, el.cp(SPARSE, 2, max_iter=4, tol=0).history, 1e-7)


def test_a_value_that_is_not_finite_is_located():
    with pytest.raises(ValueError, match=r"has nan at \(1, 0\)"):
        el.cp(put(np.array([[1, 2], [np.nan, 4]], "f2")), 1)


@needs_gpu
@pytest.mark.parametrize("name", FITS)
def test_an_iteration_copies_only_numbers_between_the_host_and_the_device(name, tmp_path):
    tensor = put(el.sparse(rng.random((300, 200, 40)) * (rng.random((300, 200, 40)) < 0.05)))
    profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    FITS[name](
        tensor, max_iter=6, tol=0, callback=lambda step: {3: profile.start, 6: profile.stop}.get(step.iteration, int)()
    )
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    sizes = [
        event["args"]["bytes"] for event in events if event.get("name", "").startswith(("Memcpy DtoH", "Memcpy HtoD"))
    ]
    assert 0 < max(sizes) < 40 * 2 * 8  # the smallest factor


def test_the_commands_take_a_device(tmp_path):
    el.write(tensor := tmp_path / "x.tns", put(SPARSE))
    el.write(vector := tmp_path / "v.npy", put(np.arange(5.0)))

    def run(*arguments, device=DEVICE):
        result = CliRunner().invoke(app, [*map(str, arguments), "--device", device], catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    run("run", "ijk,k->ij", tensor, vector, "-o", tmp_path / "y.tns")
    np.testing.assert_allclose(el.read(tmp_path / "y.tns").to_dense(), SPARSE.to_dense() @ np.arange(5.0))
    for command in ("cp", "tucker"):
        arguments = command, tensor, "--rank", 2, "--max-iter", 2
        assert run(*arguments) == run(*arguments, device="cpu")
    assert "Triton kernel" in run("plan", "ijk,kr->ijr", tensor, "5x64", device="cuda")


@pytest.mark.parametrize(
    "make", [lambda: nn.GCN(6, 8, 2, 3), lambda: nn.GATConv(6, 3), lambda: nn.GCN(6, 8, 2, 3, 1.0)]
)
def test_graph_layers_give_the_gradients_that_they_give_on_the_cpu(make):
    torch.manual_seed(0)
    model, x, edges, labels = make(), torch.randn(20, 6).relu(), torch.randint(20, (2, 50)), torch.randint(3, (20,))

    def gradients(x, edges):
        loss = nn.cross_entropy(model(x, edges), labels, labels >= 0)
        return [own.cpu() for own in torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True)]

    with mock.patch.object(operands, "DEVICE_TYPES", set()), mock.patch.object(devices, "DEVICE_TYPES", set()):
        expected = gradients(x, edges.clone())
    model.to(DEVICE)
    torch.testing.assert_close(gradients(el.sparse(x.to(DEVICE)), edges.to(DEVICE)), expected)


def test_wmd_and_als_give_what_they_give_on_the_cpu():
    counts, embeddings = SPARSE.sum(axis=2), rng.random((7, 3))
    for options in ({"tol": 0, "max_iter": 2}, {"k": 2, "reg": 1.0, "tol": 1e-3}):
        np.testing.assert_allclose(*(el.wmd(counts[:1], own, embeddings, **options) for own in (put(counts), counts)))
    np.testing.assert_allclose(*(el.als(own, 2, max_iter=3, steps=1).to_dense() for own in (put(counts), counts)), 1e-6)
