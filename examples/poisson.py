"""Topics of a corpus, by Poisson factorisation or by latent Dirichlet allocation. Both are one sampled quotient.

python examples/poisson.py questions.txt --model lda
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import digamma

import einloom as el

PRIOR = 0.1  # the shape of the gamma and Dirichlet priors


@el.program
def assigned(counts, of_documents, of_words):
    """The counts that each topic explains in each document, and of each word."""
    shares = counts / (of_documents @ of_words.T)
    return of_documents * (shares @ of_words), of_words * (shares.T @ of_documents)


def fitted(counts: el.SparseTensor, topics: int, model: str, iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean-field inference. It gives each topic's expected share of each document, and each word's of each topic."""
    rng = np.random.default_rng(0)
    shapes = [rng.gamma(100, 0.01, (extent, topics)) for extent in counts.shape]
    rates = [np.ones(topics), np.ones(topics)]
    for _ in range(iterations):
        if model == "lda":
            scales = np.exp(digamma(shapes[0].sum(1, keepdims=True))), np.exp(digamma(shapes[1].sum(0)))
        else:
            rates[0] = PRIOR + shapes[1].sum(0) / rates[1]
            rates[1] = PRIOR + shapes[0].sum(0) / rates[0]
            scales = rates
        shapes = [PRIOR + own for own in assigned(counts, *(np.exp(digamma(a)) / b for a, b in zip(shapes, scales)))]
    return shapes[0] / shapes[0].sum(1, keepdims=True), shapes[1] / shapes[1].sum(0)


def counted(lines: list[str]) -> tuple[el.SparseTensor, list[str]]:
    """Without the 30 commonest words and those that occur once."""
    documents = [re.findall(r"(?<![\w:])[a-z]{2,}(?![\w:])", line.lower()) for line in lines]
    words = [word for word, n in Counter(w for own in documents for w in own).most_common()[30:] if n > 1]
    numbers = {word: number for number, word in enumerate(words)}
    entries = np.array([(row, numbers[w]) for row, own in enumerate(documents) for w in own if w in numbers]).T
    return el.SparseTensor(entries, np.ones(entries.shape[1]), (len(lines), len(words))), words


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="one document on each line")
    parser.add_argument("--model", choices=("poisson", "lda"), default="poisson")
    parser.add_argument("--topics", type=int, default=12)
    parser.add_argument("--encoding", default="utf-8")
    options = parser.parse_args()
    counts, words = counted(options.corpus.read_text(options.encoding).split("\n"))
    of_documents, of_words = fitted(counts, options.topics, options.model, 200)
    for column in of_words.T:
        print(*(words[number] for number in el.topk(column, 8)[1]))
    chances = el.einsum("dw,dk,wk->dw", counts.map(np.ones_like), of_documents, of_words).values
    alone = (counts.sum(axis=0) / counts.sum())[counts.coords[1]]
    perplexities = (np.exp(-np.average(np.log(own), weights=counts.values)) for own in (chances, alone))
    print("perplexity {:.0f} on these documents, and {:.0f} without topics".format(*perplexities))
