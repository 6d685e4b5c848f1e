"""Count the triangles of a graph: one masked product, which never stores the paths of length two.

python examples/triangles.py EDGES
"""

import sys

import numpy as np

import einloom as el


def triangles(graph: el.SparseTensor) -> int:
    """Each edge points to its end of higher degree, so each triangle is met once and hubs have short rows."""
    ends, vertices = graph.coords[:, graph.coords[0] != graph.coords[1]], max(graph.shape)
    ranks = np.argsort(np.argsort(np.bincount(ends.ravel(), minlength=vertices)))
    upward = el.SparseTensor(np.sort(ranks[ends], axis=0), np.ones(ends.shape[1], bool), (vertices, vertices))
    return int(el.einsum("ij,jk,ik->", upward, upward, upward, dtype=np.int64))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"{triangles(el.read(sys.argv[1])):,} triangles")
