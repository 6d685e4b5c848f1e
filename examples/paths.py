"""The best paths of three hops from an entity of a knowledge graph, by the scores that embeddings give its triples.

python examples/paths.py triples.tsv antibiotic

The file has a head, a relation and a tail on each line. Each path found is the best one to its end.
"""

import sys

import numpy as np

import einloom as el

HOPS, COUNT = 3, 5


@el.program
def best_scores(scores, start):
    """Of the best path to each entity, after each hop."""
    reached = [start]
    for _ in range(HOPS):
        reached.append(el.einsum("h,hrt->t", reached[-1], scores, semiring="max-plus"))
    return reached


def best_paths(scores: el.SparseTensor, start: int) -> list[tuple[float, list[int]]]:
    """Each with its score, as entities and relations in turn."""
    reached = best_scores(scores, np.where(np.arange(len(scores)) == start, 0.0, -np.inf))
    (heads, relations, tails), paths = scores.coords, []
    for total, end in zip(*el.topk(reached[-1], COUNT)):
        path = [end]
        for before in reached[-2::-1] if total > -np.inf else ():
            last = np.where(tails == path[0], before[heads] + scores.values, -np.inf).argmax()
            path[:0] = heads[last], relations[last]
        paths += [(total, path)] * (len(path) > 1)
    return paths


def scored(path: str) -> tuple[el.SparseTensor, np.ndarray, np.ndarray]:
    """The triples with their scores under a CP model, and the names of the entities and of the relations."""
    columns = np.loadtxt(path, str, delimiter="\t", comments=None).T
    (entities, ends), (relations, kinds) = (np.unique(own, return_inverse=True) for own in (columns[::2], columns[1]))
    triples = el.SparseTensor(
        [ends[0], kinds, ends[1]], np.ones(len(kinds)), (len(entities), len(relations), len(entities))
    )
    return el.einsum("hrt,hk,rk,tk->hrt", triples, *el.cp(triples, 32).balanced()), entities, relations


if __name__ == "__main__":
    scores, entities, relations = scored(sys.argv[1])
    for total, path in best_paths(scores, entities.tolist().index(sys.argv[2])):
        print(
            f"{total:.3f}", *(f"-{relations[own]}->" if place % 2 else entities[own] for place, own in enumerate(path))
        )
