"""A Transformer layer with pruned weights and attention in a sliding window, beside the same layer in dense NumPy.

    python examples/pruned_transformer.py [PATTERN]

PATTERN is a file with the first feed-forward matrix's pattern, such as one from the Deep Learning Matrix Collection.
Without it, and for the other matrices, the smallest 90% of random weights are pruned. Activations have a row for each
feature and a column for each token.
"""

import sys
import timeit
from typing import Any

import numpy as np

import einloom as el

TOKENS, WINDOW, KEPT = 512, 32, 0.1
RNG = np.random.default_rng(0)


def normalised(x: Any) -> Any:
    centred = x - x.mean(axis=0)
    return centred / np.sqrt((centred * centred).mean(axis=0) + 1e-5)


def layer(x: Any, window: Any, query: Any, key: Any, value: Any, up: Any, down: Any) -> Any:
    """The same lines run on dense arrays and, as a program, on sparse tensors."""
    inputs = normalised(x)
    scores = (query @ inputs).T @ (key @ inputs) / len(x) ** 0.5
    weights = window * np.exp(scores)  # the scores are computed inside the window only
    x = x + (weights @ (value @ inputs).T / weights.sum(axis=1, keepdims=True)).T
    return x + down @ np.maximum(up @ normalised(x), 0)


def pruned(rows: int, columns: int) -> el.SparseTensor:
    weights = RNG.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)
    return el.sparse(weights * (abs(weights) > np.quantile(abs(weights), 1 - KEPT)))


def main() -> None:
    up = el.read(sys.argv[1]) if sys.argv[1:] else pruned(2048, 512)
    hidden, features = up.shape
    up = up.with_values(RNG.normal(0, (hidden / up.nnz) ** 0.5, up.nnz).astype(np.float32))
    window = el.sparse((abs(np.arange(TOKENS)[:, None] - np.arange(TOKENS)) <= WINDOW).astype(np.float32))
    tensors = [window, *(pruned(features, features) for _ in range(3)), up, pruned(features, hidden)]
    x, arrays = RNG.normal(size=(features, TOKENS)).astype(np.float32), [tensor.to_dense() for tensor in tensors]

    program = el.program(layer)
    up.tune(program, x, *tensors, seconds=0)  # which prepares every sparse matrix in the call
    print(program.plan(x, *tensors))
    np.testing.assert_allclose(program(x, *tensors), layer(x, *arrays), atol=1e-3)
    for name, call in (("einloom", lambda: program(x, *tensors)), ("dense NumPy", lambda: layer(x, *arrays))):
        print(f"{name}: {min(timeit.repeat(call, number=1, repeat=20)) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
