"""Checking gradients against finite differences and PyTorch's own, on whichever device `put` takes arrays to."""

import numpy as np
import torch

import einloom as el
from tests.cases import random_einsum, random_program
from tests.oracle import stored


def on_cpu(array):
    return array if isinstance(array, el.SparseTensor) else torch.from_numpy(np.array(array))


def densified(result):
    is_dense = isinstance(result, torch.Tensor) and result.layout == torch.strided
    return result if is_dense else torch.as_tensor(result.to_dense() if hasattr(result, "to_dense") else result)


def with_leaves(function, operands, rng, put, dtype="f8"):
    """`function` of the operands' values alone, with dense results, and random such values."""

    def drawn(shape):
        return (rng.uniform(-1.5, 1.5, shape) + (1j * rng.random(shape) if dtype == "c16" else 0)).astype(dtype)

    patterns = [put(el.sparse(own)) if hasattr(own, "nnz") else None for own in operands]
    leaves = [
        put(np.asarray(drawn(p.nnz if p is not None else own.shape))).requires_grad_()
        for own, p in zip(operands, patterns)
    ]

    def of_values(*values):
        results = function(*(own if p is None else p.with_values(own) for own, p in zip(values, patterns)))
        return tuple(map(densified, results if isinstance(results, tuple) else [results]))

    return of_values, leaves, patterns


def check(function, leaves, twice=True):
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(function, leaves, fast_mode=True, check_undefined_grad=False)
    assert not twice or torch.autograd.gradgradcheck(function, leaves, fast_mode=True, check_undefined_grad=False)


def check_random_einsum(seed, put):
    subscripts, operands, _ = random_einsum(rng := np.random.default_rng(seed))
    dtype = "c16" if seed % 4 == 0 else "f8"
    function, leaves, patterns = with_leaves(lambda *own: el.einsum(subscripts, *own), operands, rng, put, dtype)
    dense = [
        own if p is None else own.new_zeros(p.shape).masked_scatter(put(stored(p.to("cpu"))), own)
        for own, p in zip(leaves, patterns)
    ]
    (ours,), theirs = function(*leaves), torch.einsum(subscripts, *dense)
    torch.testing.assert_close(ours, theirs)
    weights = torch.randn_like(theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(own, leaves, weights, materialize_grads=True) for own in (ours, theirs))
    )


def check_random_program(seed, put):
    function, operands, _ = random_program(rng := np.random.default_rng(seed))
    check(*with_leaves(el.program(function, reorder=seed % 3 > 0), operands, rng, put)[:2], twice=seed % 2 == 0)
