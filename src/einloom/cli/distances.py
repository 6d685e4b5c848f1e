"""`einloom wmd`: each query's nearest documents."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import einloom as el
from einloom.api.devices import moved
from einloom.cli.job import is_root, on_root, say, spread
from einloom.cli.options import Hardware, output_option, require_distinct
from einloom.cli.printing import printable
from einloom.io import check_writable
from einloom.io.words import read_lines, read_vectors, words_in


def wmd(
    *,
    queries: Annotated[Path, typer.Argument(help="A text file with one query on each line.")],
    documents: Annotated[Path, typer.Argument(help="A text file with one document on each line.")],
    vectors: Annotated[Path, typer.Argument(help="Word vectors, in the text format of GloVe or word2vec.")],
    top: Annotated[int, typer.Option(min=1, help="Documents to print for each query.")] = 3,
    output: Annotated[Path | None, output_option("Also write all distances, as to a .npy.")] = None,
    reg: Annotated[float, typer.Option(help="The regularisation.")] = 0.1,
    tol: Annotated[float, typer.Option(help="The mass that a plan may misplace.")] = 1e-8,
    max_iter: Annotated[int, typer.Option(min=1, help="Steps for each distance, at most.")] = 1000,
    encoding: Annotated[str, typer.Option(help="Of the queries and the documents.")] = "utf-8",
    hardware: Hardware,
) -> None:
    """Find each query's nearest documents by word mover's distance.

    It prints both line numbers, the distance, and the document.
    """
    require_distinct([queries, documents, vectors], {"--output": output})
    if output is not None:
        on_root(lambda: check_writable(output))
    texts = [read_lines(path, encoding) for path in (queries, documents)]
    for path, lines in zip((queries, documents), texts):
        if not lines:
            raise ValueError(f"{path} is empty, but needs a text on each line")
    tokens = [[words_in(line) for line in lines] for lines in texts]
    distinct = {word for lines in tokens for line in lines for word in line}
    known = read_vectors(vectors, distinct | {word.lower() for word in distinct})
    if not known:
        raise ValueError(f"{vectors} has a vector for none of the words")
    numbers = {word: number for number, word in enumerate(known)}
    asked, corpus = (_counted(path, lines, numbers) for path, lines in zip((queries, documents), tokens))
    corpus = moved(spread(corpus), hardware.device)
    measured = partial(el.wmd, asked, corpus, [*known.values()], reg, tol=tol, max_iter=max_iter)
    if output is None:
        distances, nearest = measured(k=top)
    else:
        every = measured()
        on_root(lambda: el.write(output, every))
        distances, nearest = np.sort(every)[:, :top], np.argsort(every, kind="stable")[:, :top]
    for query, place in zip(*np.nonzero(np.isfinite(distances))):
        document = nearest[query, place]
        say(f"{query + 1}\t{document + 1}\t{distances[query, place]:.6f}\t{printable(texts[1][document])}")


def _counted(path: Path, lines: list[list[str]], numbers: dict[str, int]) -> el.SparseTensor:
    """A word is looked up as it is written, and then in lower case."""
    found = [
        (row, numbers.get(word, numbers.get(word.lower(), -1)), word) for row, line in enumerate(lines) for word in line
    ]
    entries = np.array([(row, column) for row, column, _ in found if column >= 0], int).reshape(-1, 2).T
    unknown, empty = Counter(word for _, column, word in found if column < 0), len(lines) - len(np.unique(entries[0]))
    if is_root() and unknown:
        commonest = ", ".join(word for word, _ in unknown.most_common(3))
        print(
            f"{path}: dropped {unknown.total():,} of {len(found):,} words as unknown, such as {commonest}",
            file=sys.stderr,
        )
    if is_root() and empty:
        print(f"{path}: {empty:,} lines have no known word, and are infinitely far from all", file=sys.stderr)
    return el.SparseTensor(entries, np.ones(entries.shape[1]), (len(lines), len(numbers)))
