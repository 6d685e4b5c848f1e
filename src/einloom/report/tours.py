"""The tour that a sweep takes through its tensor, and why."""

from collections.abc import Iterator
from itertools import groupby

from einloom.report.figures import format_seconds
from einloom.schedule.tours import Choice


def describe_tour(choice: Choice, known: bool) -> Iterator[str]:
    """Unless the pattern is `known`, the choice is for entries that fall uniformly."""
    (levels, bits, _, pieces), nodes = choice.tour.arrangement, choice.tour.nodes
    kind = "linearised" if len(levels) == 1 else "compressed fibres" + ", as stored" * (not bits)
    modes = " > ".join("+".join(map(str, level)) for level in levels)
    yield f"layout: {kind}, modes {modes}" + f", in {pieces} pieces for the threads" * (pieces > 1)
    if bits:
        runs = [(mode, len(list(run))) for mode, run in groupby(bits)]
        yield f"key bits, by mode: {' '.join(str(mode) + f'x{count}' * (count > 1) for mode, count in runs)}"
    if choice.candidates == 1 and choice.default_seconds is None:
        yield "why: it is too little work to repay another layout, or there is no room for one"
        return
    fibres = f"about {nodes[-1] / nodes[-2]:.3g} entries in a fibre; " if len(nodes) > 1 else ""
    time = f"modelled {format_seconds(choice.seconds)}"
    if choice.default_seconds is not None:
        time = f"measured {format_seconds(choice.seconds)}, against {format_seconds(choice.default_seconds)} by default"
    guessed = ", if entries fall uniformly" * (not known)
    yield f"why: {fibres}{time}, the best of {choice.candidates} candidates{guessed}"
