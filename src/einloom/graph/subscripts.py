"""Einsum subscripts, in NumPy's string and interleaved forms."""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import NamedTuple

Label = str | int
Term = tuple[Label | EllipsisType, ...]


class Subscripts(NamedTuple):
    inputs: tuple[Term, ...]
    output: Term | None  # None if it is implicit


def parse(text: str) -> Subscripts:
    """Any letter, in any alphabet, is an index."""
    left, arrow, right = text.replace(" ", "").partition("->")

    def term(part: str) -> Term:
        before, dots, after = part.partition("...")
        for character in before + after:
            if character.isascii() and not character.isalpha():
                raise ValueError(f"unexpected {character!r} in {text!r}: write letters, ',', '->' and '...'")
        return (*before, *([...] if dots else []), *after)

    return Subscripts(tuple(map(term, left.split(","))), term(right) if arrow else None)


def split_interleaved(arguments: Sequence) -> tuple[Subscripts, Sequence]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`. A label may be a word too."""

    def term(labels: Iterable) -> Term:
        try:
            checked = tuple(label if label is ... or type(label) is str else operator.index(label) for label in labels)
        except TypeError:
            raise TypeError(
                "einsum takes a string of subscripts and then operands, or each operand followed by a list of integers"
            ) from None
        if checked.count(...) > 1 or any(isinstance(label, int) and label < 0 for label in checked):
            raise ValueError(f"the subscripts {list(checked)} must be integers from 0 up, and at most one Ellipsis")
        return checked

    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    pairs = len(arguments) // 2 * 2
    output = term(arguments[-1]) if len(arguments) > pairs else None
    return Subscripts(tuple(map(term, arguments[1:pairs:2])), output), arguments[:pairs:2]


def expand(subscripts: Subscripts, ndims: Sequence[int]) -> tuple[list[tuple[Label, ...]], tuple[Label, ...]]:
    """One label for each mode of each operand and of the output."""
    if len(subscripts.inputs) != len(ndims):
        raise ValueError(f"the subscripts name {len(subscripts.inputs)} operands, but {len(ndims)} were given")
    spare = [ndim - len(term) + (... in term) for term, ndim in zip(subscripts.inputs, ndims)]
    for position, (term, count) in enumerate(zip(subscripts.inputs, spare)):
        if count < 0 or (count and ... not in term):
            named = ndims[position] - count
            raise ValueError(f"operand {position} has {ndims[position]} modes, but its subscripts name {named}")
    dots = [f"...[{mode}]" for mode in range(-max(spare), 0)]

    def spelled(term: Term, count: int) -> tuple[Label, ...]:
        return tuple(one for label in term for one in (dots[len(dots) - count :] if label is ... else [label]))

    inputs = [spelled(term, count) for term, count in zip(subscripts.inputs, spare)]
    counts = Counter(label for term in inputs for label in term)
    if subscripts.output is None:
        single = [label for label, count in counts.items() if count == 1 and label not in dots]
        return inputs, (*dots, *sorted(single, key=lambda label: (isinstance(label, str), label)))
    if dots and ... not in subscripts.output:
        raise ValueError("the operands have modes under '...', so the output needs '...' too")
    output = spelled(subscripts.output, len(dots))
    for label in output:
        if label not in counts:
            raise ValueError(f"output index {label!r} is in no operand")
        if output.count(label) > 1:
            raise ValueError(f"index {label!r} appears twice in the output")
    return inputs, output
