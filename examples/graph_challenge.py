"""Inference through the sparse layers of the MIT/IEEE/Amazon Sparse DNN Graph Challenge.

    python examples/graph_challenge.py IMAGES LAYER... [--repeat N]

Each file is a matrix: the images as rows, and each layer's weights from inputs to outputs.
"""

import argparse
import time

import numpy as np

import einloom as el

CEILING = 32


@el.program
def layer(weights: el.SparseTensor, activations: np.ndarray, bias: float) -> np.ndarray:
    """One kernel. Activations have a row for each neuron. The bias is negative, so a neuron without input stays 0."""
    return np.minimum(np.maximum(el.einsum("jk,jb->kb", weights, activations) + bias, 0), CEILING)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("layers", nargs="+")
    parser.add_argument("--repeat", type=int, default=1, help="go through the layers this often")
    parser.add_argument("--bias", type=float, default=-0.3, help="the default is that for 1,024 neurons")
    arguments = parser.parse_args()
    activations = el.read(arguments.images).astype(np.float32).T.to_dense()
    layers = [el.read(name).astype(np.float32) for name in arguments.layers]
    for weights in layers:
        weights.tune(layer, activations, arguments.bias, seconds=0)
    print(layer.plan(layers[0], activations, arguments.bias))

    start = time.perf_counter()
    for weights in layers * arguments.repeat:
        activations = layer(weights, activations, arguments.bias)
    seconds = time.perf_counter() - start
    edges = sum(weights.nnz for weights in layers) * arguments.repeat * activations.shape[1]
    active = activations.any(axis=0).sum()
    print(f"{active} of {activations.shape[1]} images stay active; the sum is {activations.sum():.6g}")
    print(f"{seconds * 1e3:.1f} ms, {edges / seconds / 1e9:.0f} billion edges a second")


if __name__ == "__main__":
    main()
