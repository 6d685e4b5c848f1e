"""Distributed tensors on devices give what NumPy gives. Without a GPU for each rank, the CPU and gloo stand in."""

import os

import numpy as np
import torch

import einloom as el
from einloom.api.operands import DEVICE_TYPES
from tests.cases import random_einsum, random_program
from tests.oracle import assert_matches

DEVICE = "cuda" if torch.cuda.device_count() >= el.process_count() else "cpu:0"
if DEVICE != "cuda":
    os.environ["TRITON_INTERPRET"] = "1"
    DEVICE_TYPES.add("cpu")

from einloom import nn  # noqa: E402  (it imports Triton)


def spread(operand, rng):
    return el.distribute(operand, mode=rng.integers(operand.ndim) if operand.ndim else None).to(DEVICE)


def fetched(result):
    whole = el.gather(result)
    assert result.device != "cpu" and str(whole.device).startswith(DEVICE[:3])
    return whole.cpu().numpy() if isinstance(whole, torch.Tensor) else whole.to("cpu")


for seed in range(*map(int, os.environ.get("EINLOOM_TEST_SEEDS", "0:12").split(":"))):
    subscripts, operands, arrays = random_einsum(rng := np.random.default_rng(seed))
    assert_matches(
        fetched(el.einsum(subscripts, *(spread(own, rng) for own in operands))), np.einsum(subscripts, *arrays)
    )
    function, operands, arrays = random_program(rng)
    for result, expected in zip(el.program(function)(*(spread(own, rng) for own in operands)), function(*arrays)):
        assert_matches(fetched(result), expected)

rng = np.random.default_rng(0)
a, b = rng.random((40, 3000)), rng.random((3000, 40))
operands, product = (
    (el.distribute(a, mode=1).to(DEVICE), el.distribute(b).to(DEVICE)),
    el.program(lambda a, b: (a @ b).max()),
)
planned, before = product.plan(*operands).comm_bytes, el.bytes_sent()
np.testing.assert_allclose(float(product(*operands)), (a @ b).max())
sent = el.bytes_sent() - before
assert el.from_local(np.array([sent])).sum().item() == planned > 0

tensor = el.sparse(rng.random((9, 7, 5)) * (rng.random((9, 7, 5)) < 0.4))
np.testing.assert_allclose(*(el.cp(own, 2, max_iter=2).history for own in (spread(tensor, rng), tensor)))
counts, embeddings = tensor.sum(axis=2), rng.random((7, 3))
np.testing.assert_allclose(
    *(el.wmd(counts[:1], own, embeddings, tol=0, max_iter=2) for own in (spread(counts, rng), counts))
)

torch.manual_seed(0)
x = spread(rng.random((12, 6), "f4"), rng)
model, edges = nn.GCN(6, 4, 2, 3).to(x.device), torch.randint(12, (2, 30)).to(x.device)
losses = el.gather(model(x, edges)).square().sum(), model(el.gather(x), edges).square().sum()
torch.testing.assert_close(*(torch.autograd.grad(loss, [*model.parameters()]) for loss in losses))
print("passed")
